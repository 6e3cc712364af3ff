"""Every kind of store, for tests that hold each to the same contract."""

import pytest

from stateward.engine import MemoryStore
from stateward.engine.journal import open_store

pytest_plugins = ["tests.support.postgres"]


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def location(request, tmp_path):
    """What to pass as `store=`. Agents that are given the same one share their runs."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return MemoryStore() if request.param == "memory" else tmp_path / "runs.db"


@pytest.fixture
def store(location):
    opened = open_store(location)
    yield opened
    opened.close()
