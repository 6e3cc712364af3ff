"""The stream of a chat that runs on Temporal."""

import anyio
import pytest

from stateward.engine import Approve, Failure, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, Streamed, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt
from tests.support.streams import folded, live_text, read

pytestmark = pytest.mark.temporal


@tool(approval=True)
async def pay() -> str:
    """Pay."""
    return "paid"


def test_a_worker_streams_text_and_a_client_gets_the_same_chat_whole(cluster):
    broken = Streamed("Wr", Failure("transient", "cut"), pause=0.5)
    model = ScriptedModel(tool_call(pay), broken, Streamed("Pa", "id.", pause=0.5), tool_call(pay))
    machine = assistant(model, tools=[pay])
    worker, client = cluster(machine), cluster.client(machine)

    async def follow(event, after):
        await client.asend("chat", event, start=after is None, wait=False)
        with anyio.fail_after(60):
            return await read(worker, after=after)

    async def scene():
        updates, hello = [], UserQueryReceived(content="Pay")
        for event in (hello, Approve(call="chat/5.0"), hello, Interrupt()):
            updates += await follow(event, updates[-1].cursor if updates else None)
        return updates, await read(client)

    updates, replayed = anyio.run(scene)
    view = folded(updates)
    assert view == folded(replayed)
    assert [each.outcome for each in updates if each.type == "rested"] == [
        "waiting",
        "answered",
        "waiting",
        "interrupted",
    ]
    assert (live_text(updates), live_text(replayed)) == (["Wr", None, "Pa", "id."], ["Paid."])
    assert (view.statuses, list(view.settled.values())) == (
        [("pay", "ok"), ("pay", "cancelled")],
        ["approved", "withdrawn"],
    )
