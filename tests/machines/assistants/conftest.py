import pytest

from stateward.engine import Agent, Retry, UserQueryReceived, tool
from stateward.machines import assistant


class Shop:
    """Two tools, and a record of what they really did."""

    def __init__(self):
        self.done = []

        @tool
        async def lookup(order: str) -> str:
            """Find an order."""
            self.done.append(("lookup", order))
            return f"order {order} cost 250"

        @tool(approval=lambda args: args.amount > 100)
        async def refund(order: str, amount: float) -> str:
            """Pay an order back."""
            self.done.append(("refund", order, amount))
            return f"paid {amount:g}"

        self.lookup, self.refund, self.tools = lookup, refund, [lookup, refund]


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def start(shop):
    """Starts the run "chat" with a query, and gives its agent and outcome. Retries do not wait."""
    agents = []

    def start(model, query="Hello", *, store=None, limits=None, agent_hooks=(), **options):
        machine = assistant(model, **{"tools": shop.tools, "retry": Retry(wait=0), **options})
        agents.append(Agent(machine, store=store, limits=limits, hooks=agent_hooks))
        return agents[-1], agents[-1].run(UserQueryReceived(content=query), id="chat")

    yield start
    for agent in agents:
        agent.close()
