"""Every kind of store, for tests that hold each to the same contract."""

import pytest

from stateward.engine import MemoryStore
from stateward.engine.journal import open_store


@pytest.fixture(params=["memory", "sqlite"])
def location(request, tmp_path):
    """What to pass as `store=`. Agents that are given the same one share their runs."""
    return MemoryStore() if request.param == "memory" else tmp_path / "runs.db"


@pytest.fixture
def store(location):
    opened = open_store(location)
    yield opened
    opened.close()
