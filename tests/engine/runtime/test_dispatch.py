"""Which row takes an event, and what a visit does."""

import asyncio
import threading

import anyio
import pytest
import transitions

from stateward.engine import (
    Agent,
    Event,
    EventRefused,
    Failed,
    Final,
    Limits,
    Machine,
    State,
    Timeout,
    state,
)
from tests.support.kit import Answer, Go, Note, Ok, asking, done, gave_up, kinds, raising, single
from tests.support.time import virtual


class Shout(Answer): ...


def test_transitions_makes_the_decision(monkeypatch):
    agent = Agent(asking())
    agent.run(id="r")
    with monkeypatch.context() as patch:
        patch.setattr(transitions.Transition, "_eval_conditions", lambda self, data: False)
        with pytest.raises(EventRefused):
            agent.send("r", Answer())
    assert agent.send("r", Answer()).status == "done"


@pytest.mark.parametrize(("event", "ends_in"), [(Shout(text="x"), "a"), (Shout(), "b"), (Answer(), "c")])
def test_the_first_matching_row_wins_and_rows_take_subclasses(event, ends_in):
    ask = State("ask")
    machine = Machine(
        "m",
        ask.on(Answer).when(lambda log, e: e.text).to(Final("a")),
        ask.on(Shout).to(Final("b")),
        ask.on(Event).to(Final("c")),
        initial=ask,
    )
    outcome = Agent(machine).send("r", event, start=True)
    assert (outcome.state, outcome.event) == (ends_in, event)
    assert outcome.records[-1].type == type(event).__name__


@pytest.mark.parametrize("name", ["", "*", "=", "a b\n'\"", "état"])
def test_any_text_is_a_state_name(name):
    first, middle = State("first"), State(name)
    agent = Agent(Machine("m", first.on(Go).to(middle), middle.on(Go).to(done), initial=first))
    agent.send("r", Go(), start=True)
    assert agent.send("r", Go()).path == ["first", name, "done"]


@pytest.mark.anyio
async def test_a_move_commits_then_runs_exit_enter_and_the_activity():
    order, ask = [], State("ask")

    @state
    async def work(run, event):
        order.append("activity")
        return Ok()

    ask.on_exit(lambda run, event: order.append(f"exit ask, store says {agent.get('r').state}"))

    @work.on_enter
    async def entered(run, event):
        order.append(f"enter work with {type(event).__name__}")

    machine = Machine(
        "m",
        ask.on(Go).to(work),
        work.on(Ok).to(done),
        initial=ask,
        on_enter=lambda run, event: order.append(f"in {run.state}"),
        on_exit=[lambda run, event: order.append(f"out {run.state}")],
    )
    work.on_enter(lambda run, event: order.append("added after the machine was built"))
    agent = Agent(machine)
    await agent.asend("r", Go(), start=True)
    assert order == [
        *("in ask", "exit ask, store says work", "out ask", "in work", "enter work with Go"),
        *("activity", "out work", "in done"),
    ]


@virtual
async def test_stay_only_records_and_leaves_the_activity_and_its_timer_alone():
    async def slow(run, event):
        await anyio.sleep(10)
        return Ok(n=run.log.count(Note))

    agent = Agent(single(slow, lambda s: s.on(Note).stay(), lambda s: s.after(11).to(gave_up)))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(id="r"))
        await anyio.sleep(5)
        outcome = await agent.asend("r", Note())
    assert (outcome.path, outcome.event, anyio.current_time()) == (["work", "done"], Ok(n=1), 10)


def test_again_gives_the_earlier_input_and_at_most_falls_through():
    seen = []

    async def work(run, event):
        seen.append((event, run.attempt))
        return Note()

    machine = single(
        work, lambda s: s.on(Note).at_most(2).to(s, again=True), lambda s: s.on(Note).to(gave_up)
    )
    assert Agent(machine).run(Go(n=7)).state == "gave_up"
    assert seen == [(Go(n=7), 1), (Go(n=7), 2), (Go(n=7), 3)]


@pytest.mark.parametrize(("per", "loops"), [("run", 2), ("turn", 4), ("input", 8)])
def test_at_most_counts_over_its_scope(per, loops):
    ask = State("ask")

    @state
    async def work(run, event):
        return Ok()

    machine = Machine(
        "m",
        ask.on(Go).to(work),
        work.on(Ok).at_most(2, per=per).to(work, again=True),
        work.on(Ok).when(lambda log, e: True, "fresh").at_most(1, per="turn").to(work),
        work.on(Ok).to(ask),
        initial=ask,
    )
    agent = Agent(machine)
    agent.send("r", Go(), start=True)
    assert sum("again" in r.detail for r in agent.send("r", Go()).records) == loops


@virtual
async def test_a_deferred_event_is_held_across_a_restart_until_a_state_takes_it(tmp_path):
    first, second, third = State("first"), State("second"), State("third")
    machine = Machine(
        "m",
        first.defer(Answer),
        first.on(Go).to(second),
        second.on(Go).to(third),
        third.on(Answer).when(lambda log, e: e.text == "a").stay(),
        third.on(Answer).to(done),
        initial=first,
    )
    for event in (Answer(text="a"), Answer(text="b"), Go(), Go()):
        outcome = await Agent(machine, store=tmp_path / "s.db").asend("r", event, start=True, actor="ana")
    assert (outcome.state, outcome.event) == ("done", Answer(text="b"))
    assert [(r.kind, r.cause, r.actor) for r in outcome.records[-2:]] == [
        ("stay", 2, "ana"),
        ("move", 3, "ana"),
    ]


def test_held_events_are_bounded():
    agent = Agent(asking(lambda s: s.defer(Note)), limits=Limits(queue=2))
    for _ in range(2):
        agent.send("r", Note(), start=True)
    with pytest.raises(EventRefused, match="already holds 2 deferred events"):
        agent.send("r", Note())


@virtual
async def test_a_refusal_names_the_state_and_what_it_takes_and_writes_nothing():
    agent = Agent(asking(lambda s: s.after(3600).to(gave_up)))
    await agent.arun(id="order-17")
    await anyio.sleep(19 * 60)
    with pytest.raises(EventRefused) as caught:
        await agent.asend("order-17", Go())
    assert str(caught.value) == (
        "run 'order-17' is in 'ask', which does not take Go.\nIt takes Answer, and times out in 41 min."
    )
    assert len(agent.get("order-17").records) == 1


@virtual
async def test_the_outside_cannot_forge_a_failure_a_timeout_or_an_activitys_result():
    async def slow(run, event) -> Ok:
        await anyio.sleep(10)
        return Ok(n=1)

    agent = Agent(single(slow))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(id="r"))
        await anyio.sleep(1)
        for event in (Failed(kind="bug"), Timeout(state="work", timer="1 s"), Ok(n=2)):
            with pytest.raises(EventRefused, match="may produce"):
                await agent.asend("r", event)
    assert agent.get("r").event == Ok(n=1)


@pytest.mark.parametrize(("result", "message"), [(None, "returned None"), (Note(), "no row took it")])
def test_a_result_that_no_row_takes_fails_the_run(result, message):
    outcome = Agent(single(lambda run, event: result)).run()
    assert (outcome.status, outcome.event.kind) == ("failed", "bug")
    assert message in outcome.event.message


def test_a_run_that_can_never_move_again_fails_rather_than_hangs():
    class Result(Event, internal=True): ...

    work = state(name="work")(lambda run, event: Result())
    rows = [work.on(Result).stay(), work.on(Failed).stay(), work.on(Timeout).to(done)]
    outcome = Agent(Machine("m", rows, initial=work)).run()
    assert outcome.status == "failed"
    assert "nothing more can happen in 'work'" in outcome.event.message


def test_a_guard_that_raises_is_a_failure_that_rows_can_route():
    def broken(log, event):
        raise KeyError("x")

    machine = asking(lambda s: s.on(Go).when(broken).to(done), lambda s: s.on(Failed).to(gave_up))
    outcome = Agent(machine).send("r", Go(), start=True)
    assert (outcome.state, outcome.event.source, outcome.event.name) == ("gave_up", "guard", "broken")
    assert "raise KeyError" in outcome.event.traceback


def test_a_failing_hook_skips_the_activity_but_not_the_other_hooks():
    activity, paged = raising(), []
    work = state(name="work")(activity)
    work.on_enter(lambda run, event: 1 / 0)
    work.on_enter(lambda run, event: paged.append(True))
    outcome = Agent(Machine("m", work.on(Ok).to(done), initial=work)).run()
    assert (outcome.status, outcome.event.source, paged, activity.tries) == ("failed", "hook", [True], [])


def test_a_failing_hook_on_a_final_state_does_not_look_like_success():
    ask, end = State("ask"), Final("end")
    end.on_enter(lambda run, event: 1 / 0)
    outcome = Agent(Machine("m", ask.on(Go).to(end), initial=ask)).send("r", Go(), start=True)
    assert (outcome.status, kinds(outcome)[-1]) == ("failed", ("end", "Failed"))


@pytest.mark.parametrize("error", [SystemExit(3), asyncio.CancelledError(), StopIteration()])
def test_unusual_exceptions_fail_only_their_own_run(error):
    agent = Agent(single(raising(error)), loop="asyncio")
    assert [agent.run().status for _ in range(2)] == ["failed", "done"]


@pytest.mark.anyio
async def test_plain_activities_block_no_other_run():
    everyone = threading.Barrier(60, timeout=30)

    def work(run, event):
        everyone.wait()
        run.emit(Note(text="from a thread"))
        return Ok()

    agent = Agent(single(work))
    async with anyio.create_task_group() as group:
        for _ in range(60):
            group.start_soon(agent.arun)
    assert [kinds(o)[1:] for o in agent.runs()] == [[("note", "Note"), ("move", "Ok")]] * 60


@pytest.mark.anyio
@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.slow
async def test_thousands_of_runs_are_in_flight_at_once(tmp_path, durable):
    arrived, all_here = [], anyio.Event()

    async def work(run, event):
        arrived.append(run.id)
        if len(arrived) == 2000:
            all_here.set()
        await all_here.wait()
        return Ok(n=1 // event.n)

    agent = Agent(single(work), store=tmp_path / "s.db" if durable else None)
    async with anyio.create_task_group() as group:
        for n in range(2000):
            group.start_soon(agent.arun, Go(n=n))
    assert (len(agent.runs(status="done")), len(agent.runs(status="failed"))) == (1999, 1)


@pytest.mark.anyio
async def test_a_run_can_send_to_itself_from_a_hook_and_from_an_activity():
    ask = State("ask")

    @state
    async def work(run, event) -> Ok:
        await agent.asend(run.id, Note())
        return Ok()

    @ask.on_enter
    async def answer(run, event):
        await agent.asend(run.id, Go())

    agent = Agent(Machine("m", ask.on(Go).to(work), work.on(Note).stay(), work.on(Ok).to(done), initial=ask))
    await agent.arun(id="r")
    records = [record async for record in agent.watch("r")]
    assert [record.type for record in records] == ["Started", "Go", "Note", "Ok"]


def test_every_record_carries_its_run_time_cause_and_metadata():
    agent = Agent(asking(lambda s: s.on(Note).stay()))
    agent.run(id="r", metadata={"tenant": "t"})
    agent.send("r", Note(), metadata={"trace": 1})
    records = agent.send("r", Answer(), actor="ana").records
    assert [(r.run, r.seq, r.cause, r.actor) for r in records] == [
        ("r", 1, None, None),
        ("r", 2, 1, None),
        ("r", 3, 1, "ana"),
    ]
    assert [r.metadata for r in records] == [{"tenant": "t"}, *[{"tenant": "t", "trace": 1}] * 2]
    assert (records[2].source, records[2].target, records[2].row) == ("ask", "done", "Answer")
    assert {r.fingerprint for r in records} == {agent.machine.fingerprint}
    assert 1.7e9 < records[0].time <= records[2].time
