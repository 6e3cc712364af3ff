"""Chats as the first release left them: one handed over in an outage, and one that holds a query during an approval.

tests/fixtures/handed-over-1.db.gz was made by that release, with `python -m tests.support.handed_over`, and is never
made again.
"""

import gzip
import tempfile
from pathlib import Path

from stateward.engine import Agent, Failure, Retry, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, Streamed, tool_call
from stateward.machines import assistant

FIXTURE = Path(__file__).parents[1] / "fixtures" / "handed-over-1.db.gz"
CENTURIES = 1e10


def chat(model, paid, **options):
    @tool(approval=lambda args: args.amount > 100)
    async def refund(amount: int) -> str:
        """Pay money back."""
        paid.append(amount)
        return f"Refunded {amount}."

    waits = {"approval_timeout": CENTURIES, "idle": CENTURIES}
    return assistant(model, tools=[refund], retry=Retry(attempts=1), **waits, **options)


def unpacked(folder):
    (folder / "runs.db").write_bytes(gzip.decompress(FIXTURE.read_bytes()))
    return folder / "runs.db"


if __name__ == "__main__":
    assert not FIXTURE.exists()
    cut_off = Streamed("It is ref", Failure("transient", "overloaded"))
    script = ScriptedModel(tool_call("refund", amount=20), cut_off, tool_call("refund", amount=500))
    with tempfile.TemporaryDirectory() as folder:
        with Agent(chat(script, []), store=Path(folder, "runs.db")) as agent:
            assert agent.run(UserQueryReceived(content="Refund 20"), id="outage").state == "handed_over"
            agent.run(UserQueryReceived(content="Refund 500"), id="waiting")
            assert agent.send("waiting", UserQueryReceived(content="No, wait!")).state == "approvals"
        FIXTURE.write_bytes(gzip.compress(Path(folder, "runs.db").read_bytes()))
