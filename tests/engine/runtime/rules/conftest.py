import pytest

from stateward.engine import Agent
from tests.support.bank import Bank, Teller


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def teller():
    return Teller()


@pytest.fixture
def start():
    """Gives an agent that has started the run "chat", or found it."""
    agents = []

    def start(machine, **options):
        agents.append(Agent(machine, **options))
        agents[-1].run(id="chat")
        return agents[-1]

    yield start
    for agent in agents:
        agent.close()
