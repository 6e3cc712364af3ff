"""What a chat is told of a call that went for approval and was then cancelled."""

import anyio
import pytest

from stateward.engine import Agent, Approve, Cancelled, ChildEnded, Message, ToolCall, UserQueryReceived, tool
from stateward.engine.core.joins import Child
from stateward.engine.testing import ScriptedModel, VirtualClock, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, transcript
from stateward.machines.assistants.conversation import Conversation
from stateward.machines.assistants.endings import IN_DOUBT
from stateward.machines.assistants.events import ApprovalRequested, ApprovalsNeeded, ToolsRequested


def cancelled_refund(how, approved, repeatable=False):
    """The outcome, what the model is told of the refund, and the warning when it asks for the same again."""

    @tool(approval=True, repeatable=repeatable)
    async def refund(order: str) -> str:
        await anyio.sleep_forever()

    async def lookup() -> str:
        return "found"

    calls = [tool_call("lookup"), tool_call(refund, order="7")]
    model = ScriptedModel(default=lambda request: calls if request.messages[-1].role == "user" else "Sorry.")

    async def main():
        async with Agent(assistant(model, tools=[lookup, refund])) as agent:
            [call] = (await agent.arun(UserQueryReceived(content="Refund"), id="chat")).pending
            if approved:
                await agent.asend(call.id, Approve(), wait=False)
                await anyio.sleep(1)
            await (agent.acancel(call.id) if how == "cancel" else agent.asend("chat", Interrupt()))
            outcome = await (await agent.aresume("chat")).aload()
            _, told = (message.content for message in transcript(outcome) if message.role == "tool")
            [again] = (await agent.asend("chat", UserQueryReceived(content="Again"))).pending
            assert [m.content for m in model.requests[-1].messages if m.role == "tool"] == ["found", told]
            return outcome, told, again.event.reason

    with VirtualClock() as clock:
        return clock.run(main)


@pytest.mark.parametrize(("how", "state"), [("cancel", "handed_over"), ("interrupt", "interrupted")])
def test_an_approved_call_that_is_cancelled_is_in_doubt(how, state):
    outcome, told, warning = cancelled_refund(how, approved=True)
    assert outcome.state == state
    assert IN_DOUBT in told and "may have taken effect" in warning
    assert how == "interrupt" or outcome.event.kind == "unknown"


@pytest.mark.parametrize(("how", "state"), [("cancel", "answered"), ("interrupt", "interrupted")])
def test_a_call_that_is_cancelled_before_approval_was_not_made(how, state):
    outcome, told, warning = cancelled_refund(how, approved=False)
    assert (outcome.state, warning) == (state, "")
    assert "not made" in told


def test_a_repeatable_call_that_is_cancelled_does_not_stop_the_turn():
    outcome, _, warning = cancelled_refund("cancel", approved=True, repeatable=True)
    assert (outcome.state, warning) == ("answered", "")


def test_a_cancellation_that_the_first_release_recorded_keeps_its_words_and_so_its_prompts_keys():
    reply = Message(
        role="assistant", content="", tool_calls=(ToolCall(id="1", name="refund", arguments="{}"),)
    )
    child = Child(id="c", index=0, status="cancelled", state="awaiting_approval", type=Cancelled.__tag__)
    chat = Conversation(history=[])
    chat.apply(ToolsRequested(message=reply))
    chat.apply(ApprovalsNeeded(calls=(ApprovalRequested(name="refund", arguments={}, index=0),)))
    chat.apply(ChildEnded(child=child))
    assert chat.transcript()[-1].content == (
        "The call was cancelled. It needed approval, and had no effect unless that had just been given."
    )
