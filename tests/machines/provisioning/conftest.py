import pytest

from stateward.machines.provisioning.practice import PracticeCloud


@pytest.fixture
def cloud():
    with PracticeCloud("eu", "us") as cloud:
        yield cloud
