"""`assistant(check=...)`: an answer is held back until it passes."""

import json
from dataclasses import replace

import anyio
import pytest
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Approve,
    Chunk,
    Event,
    Failed,
    Failure,
    Final,
    FinalResponseReady,
    Hook,
    Machine,
    Retry,
    UserQueryReceived,
    at_most_once,
    tool,
)
from stateward.engine.correction import Verdict, judge
from stateward.engine.hooks import Validate
from stateward.engine.testing import Scenario, ScriptedModel, Streamed, replay, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import DegradedAnswer, HandedOver, Interrupt, RetryTurn, Turn, transcript
from tests.machines.assistants.crashes import breaches_after_a_crash


async def is_right(run, answer):
    return Verdict(ok=answer.content.startswith("right"), feedback="Count again.", score=len(answer.content))


def said(messages):
    return [message.content for message in messages]


def answers(outcome):
    return [event.content for event in outcome.log.all(FinalResponseReady)]


def query(text="Next"):
    return UserQueryReceived(content=text)


def test_a_failed_draft_is_told_to_the_model_and_to_nobody_else(start):
    model = ScriptedModel("wrong", "right", "right again")
    agent, outcome = start(model, check=is_right)
    assert outcome.event == FinalResponseReady(content="right") and not outcome.degraded
    assert outcome.path == ["think", "drafting.check", "think", "drafting.check", "deliver", "answered"]
    *before, feedback = said(model.requests[1].messages)
    assert before == ["Hello", "wrong"] and "Count again." in feedback
    outcome = agent.send("chat", query())
    assert said(model.requests[2].messages) == ["Hello", "right", "Next"]
    assert answers(outcome) == ["right", "right again"]
    assert said(transcript(outcome)) == ["Hello", "right", "Next", "right again"]


def test_one_that_never_passes_is_handed_over_and_each_turn_and_retry_has_its_own_attempts(start):
    model = ScriptedModel(*("wrong" + "!" * n for n in range(5)), "right")
    agent, outcome = start(model, check=is_right, attempts=2)
    assert (outcome.state, outcome.event.code, len(model.requests)) == ("handed_over", "not_passed", 2)
    assert outcome.event.reason == "no answer passed its check in 2 attempts."
    assert (agent.send("chat", query()).state, len(model.requests)) == ("handed_over", 4)
    outcome = agent.send("chat", RetryTurn())
    assert answers(outcome) == ["right"]
    for first in model.requests[2], model.requests[4]:
        assert said(first.messages) == ["Hello", "[Stopped before answering.]", "Next"]


def test_with_degrade_the_best_is_given_and_marked_and_a_later_answer_is_plain(start):
    def scored(run, answer):
        return Verdict(
            ok=answer.content == "right", feedback=f"not {answer.content}", score=len(answer.content)
        )

    model = ScriptedModel("bad", "the best", "worse", "right")
    agent, outcome = start(model, check=scored, degrade=True)
    assert outcome.event == DegradedAnswer(content="the best", feedback="not the best")
    assert (outcome.state, outcome.degraded) == ("answered", True)
    assert type(agent.send("chat", query()).event) is FinalResponseReady
    assert said(model.requests[-1].messages) == ["Hello", "the best", "Next"]


def test_the_same_draft_twice_ends_it_early(start):
    model = ScriptedModel(default="wrong")
    _, outcome = start(model, check=is_right, attempts=9, chat=False)
    assert (outcome.status, outcome.state, len(model.requests)) == ("failed", "handed_over", 2)


@pytest.mark.parametrize(
    ("edits", "score", "options", "ending"),
    [
        ("abcd", None, {}, (4, None)),
        ("abcd", 0, {}, (3, "no_progress")),
        ("abcd", 0, {"patience": 1}, (2, "no_progress")),
        ("abcd", 0, {"patience": None}, (4, None)),
        ("ab", None, {}, (3, "same_result")),
    ],
)
def test_the_same_words_after_further_calls_are_a_new_attempt_until_patience_runs_out(
    start, shop, edits, score, options, ending
):
    def looked_at_d(run, answer):
        return Verdict(ok=("lookup", "d") in shop.done, score=score)

    replies = (reply for edit in edits for reply in (tool_call("lookup", order=edit), "Done."))
    _, outcome = start(ScriptedModel(*replies, default="Done."), check=looked_at_d, attempts=4, **options)
    last = outcome.log.last(Verdict)
    assert (last.attempt, last.stopped) == ending


def test_the_bound_on_checks_does_not_grow_with_the_rounds_of_tool_calls(shop):
    machine = assistant(ScriptedModel(), tools=shop.tools, check=is_right, attempts=4, chat=False)
    tries_of_each_check = refusals_by_a_hook = Retry().attempts
    assert machine.check().visits["drafting.check"] == 4 * tries_of_each_check * refusals_by_a_hook


@pytest.mark.anyio
@pytest.mark.parametrize("cut", [False, True])
async def test_no_draft_is_streamed_or_kept_as_an_interrupted_answer(cut):
    class Slow(Hook):
        points = ("model",)

        async def after(self, call, reply):
            await anyio.sleep(0.01)
            if cut and reply.text == "wrong draft":
                reached.set()
                await anyio.sleep_forever()

    model, seen, reached = ScriptedModel(Streamed("wrong ", "draft"), "right"), [], anyio.Event()

    async def watch():
        async for item in agent.watch("chat"):
            seen.append(item)

    async def interrupt():
        await reached.wait()
        await agent.asend("chat", Interrupt())

    async with (
        Agent(assistant(model, check=is_right), hooks=[Slow()]) as agent,
        anyio.create_task_group() as group,
    ):
        group.start_soon(watch)
        group.start_soon(interrupt)
        outcome = await agent.arun(query("Hello"), id="chat")
        if cut:
            assert outcome.state == "interrupted"
            outcome = await agent.asend("chat", query())
        await anyio.wait_all_tasks_blocked()
        group.cancel_scope.cancel()
    assert seen and not [item for item in seen if isinstance(item, Chunk)]
    assert answers(outcome) == ["right"] and "wrong" not in str(said(transcript(outcome)))


@pytest.mark.anyio
async def test_a_check_can_be_interrupted_and_a_query_waits_for_it():
    began, release = anyio.Event(), anyio.Event()

    async def slow(run, answer):
        if answer.content == "unchecked":
            began.set()
            await release.wait()
        return Verdict(ok=True)

    model = ScriptedModel("unchecked", "second")
    async with Agent(assistant(model, check=slow)) as agent:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: agent.arun(query("Hello"), id="chat"))
            await began.wait()
            group.start_soon(agent.asend, "chat", query())
            await anyio.wait_all_tasks_blocked()
            await agent.asend("chat", Interrupt())
        assert answers(await agent.aresume("chat")) == ["second"]
    assert said(model.requests[1].messages) == ["Hello", "[Stopped before answering.]", "Next"]


def test_the_check_sees_the_query_and_this_turns_results_and_tools_may_be_called_again(start, shop):
    seen = []

    async def grounded(run, answer):
        seen.append((answer.query, [result.content for result in answer.results]))
        return await is_right(run, answer)

    calls = [tool_call("lookup", order=order) for order in "12"]
    model = ScriptedModel(calls[0], "wrong", calls[1], "right", "right")
    agent, _ = start(model, check=grounded)
    agent.send("chat", query())
    first, second = (f"order {order} cost 250" for order in "12")
    assert seen == [("Hello", [first]), ("Hello", [first, second]), ("Next", [])]
    assert shop.done == [("lookup", "1"), ("lookup", "2")]
    roles = " ".join(message.role for message in model.requests[3].messages)
    assert roles == "user assistant tool assistant user assistant tool"
    assert said(model.requests[4].messages) == ["Hello", "", first, "", second, "right", "Next"]


def test_rounds_and_rules_count_across_attempts(start, shop):
    model = ScriptedModel(tool_call("lookup", order="1"), "wrong", tool_call("lookup", order="2"))
    assert start(model, check=is_right, rounds=1)[1].event.code == "rounds"
    shop.done.clear()
    pay = tool_call("refund", order="7", amount=20)
    rule = at_most_once(shop.refund, per="order")
    _, outcome = start(ScriptedModel(pay, "wrong", pay, "right"), check=is_right, require=[rule])
    assert answers(outcome) == ["right"] and shop.done == [("refund", "7", 20)]


def test_an_approval_in_a_further_attempt_warns_of_a_repeat_and_does_not_renew_the_attempts(start, shop):
    pay = tool_call("refund", order="7", amount=250)
    model = ScriptedModel(pay, "wrong", pay, "wrong!", "right")
    agent, outcome = start(model, check=is_right, attempts=2)
    outcome = agent.send("chat", Approve(call=outcome.pending[0].id))
    assert "already succeeded" in outcome.pending[0].event.reason and len(shop.done) == 1
    outcome = agent.send("chat", Approve(call=outcome.pending[0].id))
    assert outcome.event.code == "not_passed" and len(outcome.event.results) == 2
    assert any("Count again." in text for text in said(model.requests[3].messages))


class Total(BaseModel):
    amount: int


def test_a_typed_answer_is_checked_typed_and_comes_back_typed_from_the_store(start, tmp_path):
    def big(run, answer):
        return Verdict(ok=answer.output.amount > 10, score=answer.output.amount)

    model = ScriptedModel(Total(amount=1), Total(amount=11), Total(amount=3), Total(amount=2))
    options = {"check": big, "output": Total, "attempts": 2, "degrade": True}
    agent, outcome = start(model, store=tmp_path / "runs.db", **options)
    assert outcome.event.output == Total(amount=11)
    agent.send("chat", query())
    with Agent(assistant(model, **options), store=tmp_path / "runs.db") as later:
        passed, best = later.get("chat").log.all(FinalResponseReady)
    assert (passed.output, best.output) == (Total(amount=11), Total(amount=3))
    assert isinstance(best, DegradedAnswer) and not isinstance(passed, DegradedAnswer)


def test_the_fallback_keeps_the_turn_and_its_answers_are_checked(start):
    first = ScriptedModel("wrong", Failure("permanent", "down"), "right again", name="a:first")
    second = ScriptedModel("wrong too", "right", name="a:second")
    agent, outcome = start(first, fallback=second, check=is_right)
    assert answers(outcome) == ["right"] and len(first.requests) == 2
    assert [said(request.messages)[1] for request in second.requests] == ["wrong", "wrong too"]
    assert agent.send("chat", query()).event.content == "right again"


@pytest.mark.parametrize(
    ("error", "state"), [(Failure("permanent", "no database"), "handed_over"), (KeyError("x"), "failed")]
)
def test_a_check_that_raises_gives_no_answer_even_with_degrade(start, error, state):
    async def broken(run, answer):
        raise error

    _, outcome = start(ScriptedModel("unchecked"), check=broken, degrade=True)
    assert (outcome.state, answers(outcome)) == (state, [])


def test_a_judge_is_retried_and_its_troubles_stay_out_of_the_conversation(start):
    overflow = Failure("permanent", "too long", code="context_overflow")
    referee = ScriptedModel(
        Failure("transient", "busy"), overflow, {"ok": True, "feedback": ""}, name="a:judge"
    )
    model = ScriptedModel("one", "two")
    agent, outcome = start(model, check=judge(referee, "It is polite."))
    assert (outcome.state, len(model.requests)) == ("handed_over", 1)
    assert answers(agent.send("chat", query())) == ["two"]
    assert said(model.requests[1].messages)[0] == "Hello"
    assert json.loads(referee.requests[-1].messages[-1].content)["work"]["query"] == "Next"


def test_output_hooks_see_only_what_passed_and_a_refusal_goes_back_to_the_model(start):
    seen = []

    def is_polite(text):
        seen.append(text)
        return "idiot" not in text

    model = ScriptedModel("wrong", "right, idiot", "right")
    _, outcome = start(model, check=is_right, agent_hooks=[Validate(check=is_polite)])
    assert answers(outcome) == ["right"] and seen == ["right, idiot", "right"]
    assert "is_polite" in model.requests[2].messages[-1].content
    _, outcome = start(
        ScriptedModel(default="right, idiot"), check=is_right, hooks=[Validate(check=is_polite)]
    )
    assert (outcome.state, outcome.usage.calls) == ("handed_over", 3)


@pytest.mark.parametrize(
    ("drafts", "degrade", "told"),
    [
        (["wrong", "right"], False, "right"),
        (["wrong", "wrong!"], False, "stopped with no answer"),
        (["wrong", "bad"], True, '"did_not_pass_its_check"'),
    ],
)
def test_a_parent_gets_a_subagents_answer_only_as_it_was_given(start, drafts, degrade, told):
    helper = assistant(ScriptedModel(*drafts), check=is_right, attempts=2, degrade=degrade, name="helper")
    model = ScriptedModel(tool_call("helper", content="Count"), "Done.")
    start(model, tools=[tool(helper, description="Counts.")])
    result = model.requests[1].messages[-1].content
    assert told in result and ("wrong" in result) == degrade


class SignedIn(Event):
    """The user is known."""


def test_each_phase_has_its_own_check_and_a_tool_may_leave_in_a_further_attempt():
    @tool
    async def sign_in() -> SignedIn:
        """Sign in."""
        return SignedIn()

    model = ScriptedModel("wrong", tool_call(sign_in), "wrong!", "right")
    guest = Turn(model, tools=[sign_in], name="guest", check=is_right, attempts=2)
    member = Turn(model, name="member", check=is_right, attempts=2)
    ends = {"closed": Final("closed"), "failed": Final("failed", status="failed")}
    machine = Machine(
        "m", guest.on(SignedIn).to(member), guest.chat_rows(**ends), member.chat_rows(**ends), initial=guest
    )
    assert machine.check(strict=True), machine.check(strict=True)
    with Agent(machine) as agent:
        outcome = agent.run(query("Hello"))
    assert (outcome.state, answers(outcome)) == ("member.answered", ["right"])
    assert "wrong" not in said(model.requests[2].messages)


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attempts": 1},
        {"degrade": True, "fallback": ScriptedModel(), "output": Total},
        {"retry": Retry(attempts=1)},
    ],
)
def test_the_table_passes_a_strict_check(shop, chat, options):
    machine = assistant(
        ScriptedModel(), tools=shop.tools, check=is_right, chat=chat, withdraw_on_query=True, **options
    )
    assert machine.check(strict=True), machine.check(strict=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"degrade": True}, "check="),
        ({"attempts": 5}, "use retry="),
        ({"patience": None}, "check="),
        ({"check": is_right, "patience": 0}, "or None"),
        ({"check": lambda answer: True}, r"function of \(run, answer\)"),
        ({"check": "polite"}, r"function of \(run, answer\)"),
        ({"check": is_right, "attempts": 0}, "whole number from 1"),
    ],
)
def test_options_that_cannot_work_are_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        assistant(ScriptedModel(), **options)


def checked_chat(last, **options):
    """A chat whose model pays, drafts twice in vain, and then says `last`. Its replies depend only on the prompt."""

    def reply(request):
        told = said(request.messages)
        if len(told) == 1:
            return tool_call("pay")
        return "wrong" if len(told) == 3 else last if "wrong!" in told else "wrong!"

    def machine(paid):
        @tool
        async def pay() -> str:
            """Pay."""
            paid.append(1)
            return "Paid."

        return assistant(ScriptedModel(default=reply), tools=[pay], check=is_right, chat=False, **options)

    return Scenario(machine, query("Pay"), deps=list)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "degrade", "given"),
    [
        ("no", True, ["wrong!"]),
        pytest.param("right", False, ["right"], marks=pytest.mark.slow),
        pytest.param("no", False, [], marks=pytest.mark.slow),
    ],
)
def test_a_crash_at_any_record_changes_neither_the_attempts_nor_the_answer(last, degrade, given):
    def as_without_a_crash(outcome, paid):
        assert len(paid) <= 1
        if not (isinstance(outcome.event, HandedOver) and outcome.event.kind == "unknown"):
            assert [verdict.attempt for verdict in outcome.log.all(Verdict)] == [1, 2, 3]
            assert answers(outcome) == given and isinstance(outcome.event, DegradedAnswer) == degrade

    scenario = replace(checked_chat(last, degrade=degrade), invariants=[as_without_a_crash])
    assert replay(scenario).broken == {} and breaches_after_a_crash(scenario) == {}


@pytest.mark.parametrize("fallback", [None, ScriptedModel(name="a:second")])
def test_a_check_may_be_added_while_a_call_waits_for_approval(start, shop, tmp_path, fallback):
    model = ScriptedModel(tool_call("refund", order="7", amount=250), "wrong", "right")
    _, outcome = start(model, store=tmp_path / "runs.db", fallback=fallback)
    machine = assistant(model, tools=shop.tools, fallback=fallback, check=is_right)
    with Agent(machine, store=tmp_path / "runs.db") as agent:
        outcome = agent.send("chat", Approve(call=outcome.pending[0].id))
        assert answers(outcome) == ["right"] and len(shop.done) == 1
    assert "Count again." in model.requests[-1].messages[-1].content


def test_text_beside_a_call_is_in_no_transcript_and_the_model_is_still_sent_it(start):
    model = ScriptedModel("wrong", ["wrong", tool_call("lookup", order="1")], "right", "right")
    agent, _ = start(model, check=is_right)
    outcome = agent.send("chat", query())
    assert said(transcript(outcome)) == ["Hello", "", "order 1 cost 250", "right", "Next", "right"]
    assert model.requests[3].messages[1] == model.requests[2].messages[-2]
    assert model.requests[3].messages[1].content == "wrong"
    unchecked = start(ScriptedModel(["Looking.", tool_call("lookup", order="1")], "Done."))[1]
    assert said(transcript(unchecked))[1] == "Looking."


def quotes(run, answer):
    return Verdict(ok=answer.content == "right", feedback=f"It says {answer.content}")


def gives_up(run, answer):
    raise Failure("permanent", f"cannot read {answer.content}")


QUOTING = {
    "feedback": {"check": quotes},
    "a check's failure": {"check": gives_up},
    "a check's bug": {"check": lambda run, answer: int(answer.content), "hand_over_on_bug": True},
    "a judge's bad reply": {"check": judge(ScriptedModel(default="It says SECRET"), "It is right.")},
    "an answer of the wrong type": {"check": quotes, "output": Total},
}


@pytest.mark.parametrize("options", QUOTING.values(), ids=QUOTING)
def test_what_quotes_a_held_answer_is_in_the_log_and_not_in_the_hand_over_or_the_next_turn(start, options):
    model = ScriptedModel(default='{"amount": "SECRET"}')
    agent, outcome = start(model, **options)
    assert outcome.state == "handed_over" and "SECRET" not in outcome.event.model_dump_json()
    assert outcome.log.last(Failed).message not in outcome.event.reason
    asked = len(model.requests)
    agent.send("chat", query())
    assert "SECRET" not in repr(model.requests[asked].messages)


@pytest.mark.parametrize("check", [quotes, lambda run, answer: int(answer.content)])
def test_a_parent_is_told_nothing_that_quotes_a_subagents_held_answer(start, check):
    helper = assistant(ScriptedModel(default="SECRET"), check=check, name="helper")
    model = ScriptedModel(tool_call("helper", content="Count"), "Done.")
    start(model, tools=[tool(helper, description="Counts.")])
    told = model.requests[1].messages[-1]
    assert told.is_error and "SECRET" not in told.content


def test_the_person_who_takes_over_has_the_feedback(start):
    _, outcome = start(ScriptedModel(default="SECRET"), check=quotes)
    assert outcome.log.last(Verdict).feedback == "It says SECRET"
    assert "It says SECRET" in outcome.log.last(Failed).message
