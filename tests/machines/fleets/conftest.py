import pytest

from stateward.machines.fleets.practice import PracticeSite


@pytest.fixture
def site():
    with PracticeSite() as site:
        yield site
