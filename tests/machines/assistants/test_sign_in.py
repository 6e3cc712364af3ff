"""Signing in once: among several tries in one reply, and in a turn that stops."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Event,
    Final,
    Machine,
    ToolCallSucceeded,
    UserQueryReceived,
    hook,
    only_if,
    tool,
)
from stateward.engine.testing import Scenario, ScriptedModel, VirtualClock, replay, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, RetryTurn, Turn, transcript
from tests.machines.assistants.crashes import breaches_after_a_crash

GO = UserQueryReceived(content="Go")


class LetIn(Event, internal=True):
    customer: str


class SignOut(Event):
    pass


@tool(repeatable=True)
async def sign_in(customer: str) -> LetIn:
    return LetIn(customer=customer)


async def newsletter() -> str:
    raise TimeoutError


@tool(approval=True)
async def subscribe() -> str:
    return "done"


def first_customer(log, arguments):
    return not any(call.name == "sign_in" for call in log.all(ToolCallSucceeded))


def test_calls_are_judged_in_the_order_of_the_reply_however_long_their_hooks_take():
    @hook("before", "tool")
    async def slower_for_the_earlier(call):
        await anyio.sleep(5 - int(call.input["customer"]))

    model = ScriptedModel([tool_call(sign_in, customer=str(n)) for n in range(4)], "Hello.")
    machine = assistant(model, tools=[sign_in], require=[only_if(sign_in, first_customer)])
    with VirtualClock():
        log = Agent(machine, hooks=[slower_for_the_earlier]).run(GO).log
    assert [call.result for call in log.all(ToolCallSucceeded)] == [{"customer": "0"}]


def shop(beside=newsletter, guard=lambda log, event: True):
    reply = [tool_call(sign_in, customer="ann"), tool_call(beside)]
    first = ScriptedModel(default=lambda request: "Who are you?" if request.messages[1:] else reply)
    anonymous = Turn(first, tools=[sign_in, beside], name="anonymous")
    member = Turn(ScriptedModel(default="Hello, Ann."), name="member")
    ends = {"closed": Final("closed"), "failed": Final("failed", status="failed")}
    return Machine(
        "shop",
        anonymous.on(LetIn).when(guard, "may").to(member),
        anonymous.between_turns.on(SignOut).to(anonymous.between_turns),
        anonymous.chat_rows(**ends),
        member.chat_rows(**ends),
        initial=anonymous,
        require=[only_if(sign_in, first_customer)],
    )


@pytest.mark.parametrize("event", [RetryTurn(), GO])
def test_a_phase_that_was_earned_before_a_hand_over_begins_when_the_chat_goes_on(event, location):
    with Agent(shop(), store=location) as agent:
        assert agent.run(GO, id="chat").state == "anonymous.handed_over"
    with Agent(shop(), store=location) as agent:
        outcome = agent.send("chat", event)
        assert (outcome.state, outcome.log.count(LetIn)) == ("member.answered", 1)
        roles = ["user", "assistant", "tool", "tool", *["user"] * (event is GO), "assistant"]
        assert [message.role for message in transcript(outcome)] == roles


def test_so_does_one_that_was_earned_before_an_interruption():
    agent = Agent(shop(subscribe))
    agent.run(GO, id="chat")
    agent.send("chat", Interrupt())
    assert agent.send("chat", GO).state == "member.answered"


def test_it_does_not_if_the_chat_has_moved_meanwhile():
    agent = Agent(shop())
    agent.run(GO, id="chat")
    agent.send("chat", SignOut())
    assert agent.send("chat", GO).state == "anonymous.answered"


def test_its_guard_is_asked_once_when_the_chat_goes_on():
    verdicts = [False]
    agent = Agent(shop(guard=lambda log, event: verdicts[0]))
    agent.run(GO, id="chat")
    assert agent.send("chat", GO).event.content == "Who are you?"
    verdicts[0] = True
    assert agent.send("chat", GO).state == "anonymous.answered"


@pytest.mark.slow
def test_no_crash_loses_the_phase():
    def signed_in_once(outcome, deps):
        return outcome.log.count(LetIn) == 1

    scenario = Scenario(shop(), GO, answers=[RetryTurn()], invariants=[signed_in_once])
    assert replay(scenario).outcome.log.count(LetIn) == 1
    assert breaches_after_a_crash(scenario) == {}
