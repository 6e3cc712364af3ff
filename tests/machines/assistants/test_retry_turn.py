"""Carrying on after a hand-over: `RetryTurn`, and bugs that keep the chat."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    EventRefused,
    Failed,
    Failure,
    Limits,
    Machine,
    Retry,
    State,
    tool,
)
from stateward.engine.testing import Scenario, ScriptedModel, Streamed, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import RetryTurn, Turn, transcript
from tests.machines.assistants.conftest import Shop
from tests.machines.assistants.messages import results
from tests.machines.assistants.phased import chats, closed, crashes, failed, query, said
from tests.support import handed_over
from tests.support.providers import PROTOCOLS, Answer, Error, FakeProvider, overflow
from tests.support.time import virtual

SMALL = tool_call("refund", order="7", amount=5)
DOWN = Failure("transient", "overloaded")
ONCE = Retry(attempts=1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("outage", [Error(503), Answer("It is ref", cut="close")])
def test_the_model_is_sent_the_very_prompt_that_failed(start, shop, protocol, outage):
    call = Answer(calls=[("refund", {"order": "7", "amount": 5})], thinking="Hmm.")
    with FakeProvider(call, outage, outage, "Refunded.") as fake:
        agent, outcome = start(fake.model(protocol), retry=ONCE)
        assert (outcome.state, outcome.pending) == ("handed_over", [])
        assert agent.send("chat", RetryTurn()).state == "handed_over"
        outcome = agent.send("chat", RetryTurn())
    assert fake.requests[1].body == fake.requests[2].body == fake.requests[3].body
    assert [message.content for message in transcript(outcome)] == ["Hello", "", "paid 5", "Refunded."]
    assert shop.done == [("refund", "7", 5)]
    with pytest.raises(EventRefused, match="does not take RetryTurn"):
        agent.send("chat", RetryTurn())


def test_a_query_that_was_too_long_is_tried_as_it_was_written(start):
    with FakeProvider(overflow(), "Read.") as fake:
        agent, outcome = start(fake.model("openai"), "A long text")
        assert outcome.event.code == "context_overflow"
        agent.send("chat", RetryTurn())
    assert said(fake.requests[-1]) == [("user", "A long text")]


def test_a_call_in_doubt_is_not_made_again_without_a_person(start):
    made = []

    def pay() -> str:
        made.append(1)
        raise Failure("unknown", "no reply")

    model = ScriptedModel(tool_call(pay), tool_call(pay))
    agent, _ = start(model, tools=[pay])
    [call] = agent.send("chat", RetryTurn()).pending
    assert "may or may not" in results(model.requests[1])[0] and "may have taken effect" in call.event.reason
    assert made == [1]


@pytest.mark.parametrize(
    ("call", "options", "code"),
    [
        (SMALL, {"repeats": 2}, "loop"),
        (SMALL, {"rounds": 2}, "rounds"),
        (SMALL, {"limits": Limits(calls=3)}, "calls"),
        (tool_call("refund"), {}, "bad_arguments"),
    ],
)
def test_the_turns_bounds_start_afresh(start, call, options, code):
    model = ScriptedModel(call, call, call, call, "Done.")
    agent, outcome = start(model, **options)
    assert outcome.event.code == code
    assert agent.send("chat", RetryTurn()).event.content == "Done."
    assert len(results(model.requests[-1])) == 4


def test_it_is_one_row_in_a_machine_of_ones_own():
    model = ScriptedModel(DOWN, "Back.")
    turn, outage = Turn(model, retry=ONCE), State("outage")
    rows = turn.rows(answered=closed, handed_over=outage, failed=failed)
    machine = Machine("m", rows, outage.on(RetryTurn).to(turn), outage.after(60).to(failed), initial=turn)
    assert machine.check(strict=True)
    agent = Agent(machine)
    assert [run.id for run in agent.run(query(), id="r").pending] == ["r"]
    assert agent.send("r", RetryTurn()).event.content == "Back."


@virtual
async def test_a_timer_can_try_it_again():
    model = ScriptedModel(Streamed("Ba", DOWN), "Back.")
    turn = Turn(model, retry=ONCE)
    again = turn.between_turns.handed_over.after(600).at_most(3, per="turn").to(turn)
    machine = Machine("m", chats(turn), again, initial=turn)
    assert machine.check(strict=True)
    async with Agent(machine) as agent, agent.serving():
        await agent.arun(query(), id="chat")
        await anyio.sleep(700)
        assert agent.get("chat").state == "answered"
    assert model.requests[0] == model.requests[1]


def test_a_chat_that_the_first_release_handed_over_is_tried_again(tmp_path):
    model, paid = ScriptedModel("It is refunded."), []
    with Agent(handed_over.chat(model, paid), store=handed_over.unpacked(tmp_path)) as agent:
        before = agent.get("outage")
        outcome = agent.send("outage", RetryTurn())
        assert model.requests[0].messages == list(before.prompts.values())[-1].messages
        assert [m.content for m in transcript(outcome)] == [
            "Refund 20",
            "",
            "Refunded 20.",
            "It is refunded.",
        ]
    assert paid == []


def broken(**options):
    @tool(**options)
    def broken(part: int = 0) -> str:
        raise KeyError(f"hunter{part}")

    return broken


@pytest.mark.parametrize("approval", [False, True])
@pytest.mark.parametrize("repeatable", [False, True])
def test_a_bug_hands_over_and_the_model_never_sees_what_was_raised(start, shop, approval, repeatable):
    model = ScriptedModel([tool_call("broken"), SMALL], tool_call("broken"))
    tools = [broken(approval=approval, repeatable=repeatable), shop.refund]
    agent, outcome = start(model, tools=tools, hand_over_on_bug=True)
    for call in outcome.pending:
        outcome = agent.send("chat", Approve(call=call.id))
    assert (outcome.status, outcome.state, outcome.event.kind) == ("waiting", "handed_over", "bug")
    assert "hunter0" in outcome.log.last(Failed).traceback
    outcome = agent.send("chat", RetryTurn())
    told, paid = results(model.requests[1])
    assert "hunter" not in model.requests[1].model_dump_json() and "KeyError" not in told
    assert ("broke" in told, "may or may not" in told, paid) == (True, not repeatable, "paid 5")
    assert any(call.event.reason for call in outcome.pending) == (not repeatable)


def test_the_traceback_of_each_of_two_bugs_is_journalled(start):
    model = ScriptedModel([tool_call("broken", part=1), tool_call("broken", part=2)])
    _, outcome = start(model, tools=[broken()], hand_over_on_bug=True)
    assert sorted(failure.traceback.split()[-1] for failure in outcome.log.all(Failed)) == [
        "'hunter1'",
        "'hunter2'",
    ]


@pytest.mark.slow
def test_no_crash_makes_a_retried_turn_repeat_a_message_or_an_effect():
    def machine(shop):
        def reply(request):
            shop.asked = [*getattr(shop, "asked", ()), request]
            return SMALL if not results(request) else DOWN if len(shop.asked) == 2 else "Done."

        return assistant(ScriptedModel(default=reply), tools=shop.tools, retry=ONCE, hand_over_on_bug=True)

    def once(outcome, shop):
        assert len(shop.done) <= 1 and "failed" not in outcome.path[:-1]
        for request in getattr(shop, "asked", ()):
            assert [role for role, _ in said(request)] in (["user"], ["user", "assistant", "tool"])

    scenario = Scenario(machine, query(), deps=Shop, answers=[RetryTurn()] * 3, invariants=[once])
    assert {trial.outcome.path[-2] for trial in crashes(scenario)} == {"answered"}
