"""Makes docs/images/explorer.png from a run of the assistant, on a scripted model and a virtual clock."""

import tempfile
from datetime import datetime
from pathlib import Path

import anyio

from stateward.engine import Agent, Approve, Failure, UserQueryReceived, tool
from stateward.engine.hooks import Redact
from stateward.engine.testing import ScriptedModel, Streamed, VirtualClock, tool_call
from stateward.machines import assistant
from tests.diagrams.browser import browser_page


@tool(repeatable=True)
async def find_order(order: str) -> str:
    """Look an order up."""
    await anyio.sleep(0.3)
    return "Espresso machine, 249.00, sold to ana@example.com."


@tool(approval=lambda args: args.amount > 100)
async def refund(order: str, amount: float) -> str:
    """Pay an order back."""
    await anyio.sleep(0.8)
    return f"Refunded {amount:.2f}."


def ticket():
    model = ScriptedModel(
        Streamed(Failure("transient", "503, the model is overloaded"), pause=0.6),
        tool_call(find_order, order="A-1042"),
        ["It arrived damaged, so I will refund it.", tool_call(refund, order="A-1042", amount=249)],
        "I have refunded 249.00 to your card.",
    )
    system = "Check an order before you refund it."
    with VirtualClock(start=datetime(2030, 1, 1, 9)) as clock:
        agent = Agent(
            assistant(model, tools=[find_order, refund], system=system, chat=False), hooks=[Redact()]
        )
        waiting = agent.run(UserQueryReceived(content="Order A-1042 arrived cracked."), id="ticket-88")
        clock.advance(42)
        return agent.send(waiting.id, Approve(call=waiting.pending[0].id), actor="support")


def main():
    with tempfile.TemporaryDirectory() as folder, browser_page(scale=1.5) as page:
        (file := Path(folder, "run.html")).write_text(ticket().to_html(), encoding="utf-8")
        page.goto(file.as_uri())
        page.get_by_role("option").filter(has_text="I have refunded").first.click()
        page.mouse.move(0, 0)
        page.screenshot(path=Path(__file__).parents[3] / "docs/images/explorer.png")


if __name__ == "__main__":
    main()
