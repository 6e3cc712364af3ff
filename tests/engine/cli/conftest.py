import shutil
from pathlib import Path

import pytest

from tests.support.cli import folder  # noqa: F401


@pytest.fixture
def shop(folder, monkeypatch):  # noqa: F811
    """The current folder, holding shop.py."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    shutil.copy(Path(__file__).with_name("shop.py"), folder)
    return folder
