"""A fork that may repeat an effect does nothing of its own accord, and only what it takes releases it."""

from datetime import UTC, datetime

import pytest

from stateward.engine import Agent, Event, EventRefused, Failure, Final, Machine, State, hook, state, tool
from stateward.engine.core.typed_text import TypedText
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.support.kit import Answer, Ok, done

PAY = "the activity of 'pay'"


class Retire(Event): ...


class Unheard(Event): ...


@pytest.fixture
def clock():
    with VirtualClock(start=datetime(2030, 1, 1, tzinfo=UTC)) as clock:
        yield clock


def paying(paid):
    @state
    async def pay(run, event) -> Ok:
        paid.append(run.id)
        return Ok()

    return pay


def nightly(paid):
    idle, pay = State("idle"), paying(paid)
    rows = idle.at("02:30").to(pay), idle.on(Retire).to(done), pay.on(Ok).to(idle)
    return Machine("nightly", *rows, initial=idle, forever=True)


def cooling_off(paid):
    ask, cool, pay = State("ask"), State("cool"), paying(paid)
    return Machine(
        "cooling",
        ask.on(Answer).to(cool),
        cool.after(60).to(pay),
        cool.on(Answer).when(lambda log, e: e.text == "stop").to(done),
        pay.on(Ok).to(done),
        initial=ask,
    )


def thinking(paid):
    @state(repeatable=True)
    async def think(run, event) -> Answer:
        return Answer(text=(await run.ask(ScriptedModel(default="a"), "q")).text)

    pay, rest = paying(paid), State("rest")
    rows = think.on(Answer).to(pay), pay.on(Ok).to(rest), rest.on(Retire).to(done)
    return Machine("thinking", *rows, initial=think)


def test_an_overdue_timer_fires_only_on_resume(clock, location):
    with Agent(nightly(paid := []), store=location) as agent:
        agent.run(id="r")
        clock.advance(86_400, agent)
        assert agent.fork("r", at=1, new_id="f").repeats == [PAY]
        with pytest.raises(EventRefused, match="overdue"):
            agent.send("f", Retire())
        clock.advance(86_400, agent)
        assert paid == ["r", "r"]
        agent.resume("f")
        assert paid == ["r", "r", "f"]


@pytest.mark.parametrize("options", [{}, {"replace": Answer(text="other")}])
def test_a_wait_with_a_deadline_is_held_is_pending_and_takes_its_answer(clock, options):
    with Agent(cooling_off(paid := [])) as agent:
        agent.send("r", Answer(text="go"), start=True)
        clock.advance(99, agent)
        left, answered = (agent.fork("r", at=2, **options) for _ in range(2))
        assert [(run.id, run.takes) for run in left.pending] == [(left.id, ("Answer",))]
        with pytest.raises(EventRefused, match="did not pass"):
            agent.send(left.id, Answer(text="what?"))
        assert agent.send(answered.id, Answer(text="stop")).status == "done"
        clock.advance(99, agent)
        assert (paid, agent.get(left.id).records) == (["r"], left.records)


def test_a_wait_with_no_timer_is_not_held(clock):
    with Agent(cooling_off([])) as agent:
        agent.send("r", Answer(text="go"), start=True)
        clock.advance(99, agent)
        fork = agent.fork("r", at=1)
        assert (fork.repeats, fork._head.phase) == ([PAY], "settled")


def test_a_fork_of_a_fork_inherits_the_effects_after_its_point(clock):
    with Agent(thinking(paid := [])) as agent:
        agent.run(id="r")
        fork = agent.fork("r", at=3, replace="b")
        for _ in range(3):
            reply = next(record.seq for record in fork.records if record.type == "LLMResponseReceived")
            assert [agent.fork(fork.id, at=at).repeats for at in (1, reply, None)] == [[PAY]] * 3
            fork = agent.fork(fork.id, at=reply, replace="c")
        clock.advance(99, agent)
        assert (fork.repeats, paid) == ([PAY], ["r"])
        agent.resume(fork.id)
        assert (agent.fork(fork.id).repeats, agent.fork(fork.id, at=1).repeats) == ([], [PAY])


@pytest.mark.parametrize("event", [Unheard(), Ok()])
def test_an_event_that_no_later_state_takes_leaves_a_fork_held(clock, location, event):
    with Agent(thinking(paid := []), store=location) as agent:
        agent.run(id="r")
        fork = agent.fork("r", at=4)
        with pytest.raises(EventRefused, match="still held"):
            agent.send(fork.id, event)
        clock.advance(99, agent)
        assert (paid, agent.get(fork.id).records) == (["r"], fork.records)
        assert (agent.send(fork.id, Retire()).status, paid) == ("done", ["r", fork.id])


def test_a_key_that_the_original_had_leaves_a_fork_held(clock):
    with Agent(cooling_off(paid := [])) as agent:
        agent.send("r", Answer(text="go"), start=True, key="k")
        clock.advance(99, agent)
        assert agent.send(agent.fork("r", at=2).id, Answer(text="go"), key="k").state == "cool"
        clock.advance(99, agent)
        assert paid == ["r"]


def test_an_event_that_a_hook_denies_leaves_a_fork_held(clock):
    @hook("before", "run")
    def deny(call):
        if call.run.id == "f":
            raise Failure("denied", "not you")

    with Agent(cooling_off(paid := []), hooks=[deny]) as agent:
        agent.send("r", Answer(text="go"), start=True)
        clock.advance(99, agent)
        agent.fork("r", at=2, new_id="f")
        with pytest.raises(EventRefused, match="not you"):
            agent.send("f", Answer(text="stop"))
        clock.advance(99, agent)
        assert (paid, agent.get("f").state, agent.get("f")._head.phase) == (["r"], "cool", "held")


@pytest.mark.parametrize("is_final", [False, True])
def test_a_hooks_call_is_listed_and_waits_for_resume(is_final):
    paged, ask, told = [], State("ask"), Final("told") if is_final else State("told")

    async def page() -> None:
        paged.append(1)

    @told.on_enter
    async def tell(run, event):
        await run.call(page)

    rows = [ask.on(Answer).to(told), *([] if is_final else [told.on(Retire).to(done)])]
    with Agent(Machine("telling", *rows, initial=ask)) as agent:
        agent.send("r", Answer(text="a"), start=True)
        fork = agent.fork("r", at=2, replace=Answer(text="b"))
        assert (fork.repeats, paged) == (["the call page {}"], [1])
        agent.resume(fork.id)
        assert paged == [1, 1]


def test_a_misfit_is_explained_with_no_index_and_a_bare_failure_is_not_text():
    @tool
    async def count() -> int:
        return 1

    @state(repeatable=True, tools=[count])
    async def work(run, event) -> Ok:
        await run.call(count)
        return Ok()

    with Agent(Machine("counting", work.on(Ok).to(done), initial=work)) as agent:
        agent.run(id="r")
        with pytest.raises(EventRefused, match=r"does not fit \(Input should"):
            agent.fork("r", at=3, replace="x")
    with Agent(thinking([])) as agent:
        agent.run(id="r")
        for text in ("Failure", 'Failure("transient", "down")', " Reply "):
            with pytest.raises(EventRefused, match="needs its fields as JSON"):
                agent.fork("r", at=3, replace=TypedText(text))
        with pytest.raises(EventRefused) as refused:
            agent.fork("r", at=3, replace=TypedText("Failure"))
        advice = str(refused.value).partition("write ")[2].rstrip(".")
        agent.fork("r", at=3, replace=TypedText(advice), new_id="f")
        assert agent.resume("f").log.all(Answer)[-1].text == "Failure"
