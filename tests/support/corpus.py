"""Tests over the files in the folder that STATEWARD_CORPUS names."""

import os
from pathlib import Path

import pytest


def each_file_of(name):
    """Makes a test of each JSON file of a set, given as `path`, or one that skips if there are none."""
    folder = os.environ.get("STATEWARD_CORPUS")
    files = sorted(Path(folder, name).glob("*.json")) if folder else []
    none = pytest.param(None, marks=pytest.mark.skip(reason=f"STATEWARD_CORPUS names no folder with {name}/"))
    each = pytest.mark.parametrize("path", files or [none], ids=lambda path: path and path.stem)
    return lambda test: pytest.mark.corpus(each(test))
