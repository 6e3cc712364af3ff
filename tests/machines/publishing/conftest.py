import pytest

from stateward.machines.publishing.practice import PracticePlatform


@pytest.fixture
def social():
    with PracticePlatform() as platform:
        yield platform


@pytest.fixture
def blog():
    with PracticePlatform() as platform:
        yield platform
