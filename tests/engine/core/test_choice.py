from datetime import datetime

import anyio
import pytest

from stateward import diagrams
from stateward.engine import (
    Agent,
    Approve,
    Choice,
    DefinitionError,
    Each,
    Event,
    EventRefused,
    Failed,
    Failure,
    Group,
    Joined,
    Limits,
    Machine,
    MemoryStore,
    Retry,
    State,
    Timeout,
    only_after,
    recover,
    state,
    tool,
)
from stateward.engine.core.inbox import Inbox
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.run_state import RunState
from stateward.engine.core.scheduler import Scheduler, phase_on_load
from stateward.engine.testing import Scenario, VirtualClock, rehearse
from stateward.engine.views.compatibility import review
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up
from tests.support.routed import PATHS, Signed, Ticket, Tried, desk


def never(log, event):
    return False


@pytest.mark.anyio
@pytest.mark.parametrize("size", PATHS)
async def test_choices_start_a_run_follow_each_other_and_take_failures(size):
    async with Agent(desk(), deps=[]) as agent:
        outcome = await agent.arun(Ticket(size=size))
    assert " ".join(outcome.path) == PATHS[size]
    assert outcome.log.count(Ticket) == 1
    assert outcome.log.count(Failed) == outcome.path.count("triage")


def test_a_timer_leads_through_a_choice_and_a_late_answer_is_told_which_state_timed_out():
    with VirtualClock() as clock, Agent(desk(), deps=[]) as agent:
        agent.run(Ticket(size=20), id="t")
        clock.advance(61, agent)
        assert agent.get("t").path[-2:] == ["answered", "dropped"]
        assert agent.get("t").log.count(Timeout) == 1
        with pytest.raises(EventRefused, match="'sign' timed out"):
            agent.send("t", Signed())


def test_the_input_is_heard_of_once_and_keeps_its_sender():
    seen, counts, route, ask = [], [], Choice("route"), State("ask")

    @state
    async def work(run, answer: Answer) -> Ok:
        counts.append((run.log.count(Answer), answer.text, run.came_from))
        return Ok()

    def counting(log, answer):
        counts.append(log.count(Answer))
        return True

    rows = [ask.on(Answer).to(route), route.on(Answer).when(counting).to(work), work.on(Ok).to(done)]
    with Agent(Machine("m", rows, initial=ask)) as agent:
        agent.subscribe(Answer, seen.append)
        agent.run(id="r")
        outcome = agent.send("r", Answer(text="yes"), actor="ana", key="k")
    assert counts == [1, (1, "yes", "ask")]
    assert len(seen) == 1
    assert [(r.origin, r.actor, r.key) for r in outcome.records if r.type == "Answer"] == [
        ("outside", "ana", "k"),
        ("engine", "ana", None),
    ]


def test_passing_on_an_outside_event_does_not_start_a_new_turn():
    first, second = Choice("first"), Choice("second")
    rows = [first.on(Go).at_most(2, per="turn", otherwise=done).to(second), second.on(Go).to(first)]
    assert Agent(Machine("m", rows, initial=first)).run(Go()).path.count("second") == 2


def test_one_approval_is_not_made_two_by_a_choice():
    paid = []

    @tool
    def pay() -> None:
        paid.append(1)

    @state(tools=[pay])
    async def work(run, event) -> Ok:
        await run.call(pay)
        return Ok()

    ask, route = State("ask"), Choice("route")
    rows = [
        ask.on(Approve).to(route),
        route.on(Approve).to(work),
        work.on(Ok).at_most(1).to(route, again=True),
    ]
    agent = Agent(Machine("m", rows, initial=ask, require=only_after(pay, Approve, each=True)))
    agent.run(id="r")
    assert agent.send("r", Approve()).event.kind == "denied"
    assert paid == [1]


@pytest.mark.parametrize("stored", ["ready", "busy", "settled"])
def test_a_new_owner_carries_on_from_every_record_in_a_choice(stored):
    machine = desk()
    records = Agent(machine, deps=[]).run(Ticket(size=21), id="r").records
    records += Agent(machine, deps=[]).run(Ticket(size=3), id="r").records
    starts = [n for n, record in enumerate(records) if record.seq == 1]
    cuts = [n for n, record in enumerate(records[:-1]) if "chosen" in records[n + 1].detail]
    assert len(cuts) == 6
    for cut in cuts:
        interpreter = Interpreter(machine, RunState(machine._table, "r"), Limits(), None)
        for record in records[max(n for n in starts if n <= cut) : cut + 1]:
            interpreter.replay(record)
        interpreter.resume()
        phase = phase_on_load(interpreter, stored, False)
        scheduler = Scheduler(interpreter, Inbox("r"), None, "desk", records[cut].seq, phase, ())
        while not interpreter.unsaved:
            assert scheduler.next_action(records[cut + 1].time) == "continue"
        assert [record for record, _ in interpreter.unsaved] == [records[cut + 1]]


def test_a_fork_at_any_record_takes_the_same_path(tmp_path):
    with Agent(desk(), deps=[], store=tmp_path / "runs.db") as agent:
        whole = agent.run(Ticket(size=2), id="r")
        for at in range(1, len(whole.records)):
            agent.fork("r", at=at, new_id=f"f{at}")
            assert agent.resume(f"f{at}").path == whole.path


def test_a_fork_that_replaces_the_input_of_a_choice_goes_the_other_way():
    with Agent(desk(), deps=[]) as agent:
        agent.run(Ticket(size=0), id="r")
        agent.fork("r", at=1, new_id="f", replace=Ticket(size=5_000))
        assert agent.resume("f").path == ["route", "size", "dropped"]


@pytest.mark.slow
def test_a_rehearsal_takes_the_rows_of_choices_and_finds_nothing():
    result = rehearse(Scenario(desk(), Ticket(size=1), deps=list), combinations=5)
    assert result, result
    assert not [row for row in result.untaken if row.startswith("triage")]


def test_an_input_that_no_row_takes_fails_clearly():
    route = Choice("route")
    machine = Machine("m", route.on(Go).when(never).to(done), initial=route)
    failure = Agent(machine).run(Go()).event
    assert (failure.kind, failure.state, failure.code) == ("bug", "route", "no_row")
    assert "the choice 'route' was given Go, and no row took it. Add route.on(Go).to(" in failure.message
    with pytest.raises(EventRefused, match="starts in 'route', which takes Go, not Note"):
        Agent(machine).run(Note())


def test_a_guard_that_raises_is_a_failure_that_rows_can_take():
    route = Choice("route")
    rows = [route.on(Go).when(lambda log, go: 1 / go.n).to(done), route.on(Failed).to(gave_up)]
    outcome = Agent(Machine("m", rows, initial=route)).run(Go())
    assert (outcome.state, outcome.event.source, outcome.event.error) == (
        "gave_up",
        "guard",
        "ZeroDivisionError",
    )


def test_a_circle_of_choices_runs_out_of_steps():
    route = Choice("route")
    machine = Machine("m", route.on(Go).to(route), route.on(Failed).to(gave_up), initial=route)
    failure = Agent(machine, limits=Limits(steps=10)).run(Go()).event
    assert (failure.kind, failure.code) == ("exhausted", "steps")


def test_a_deferred_event_waits_for_the_state_after_the_choice():
    ask, route, read = State("ask"), Choice("route"), State("read")
    rows = [ask.defer(Note), ask.on(Answer).to(route), route.on(Answer).to(read), route.on(Note).to(gave_up)]
    agent = Agent(Machine("m", rows, read.on(Note).to(done), initial=ask))
    agent.run(id="r")
    agent.send("r", Note())
    assert agent.send("r", Answer()).path == ["ask", "route", "read", "done"]


def test_a_groups_timer_and_its_rows_that_stay_do_not_hold_a_choice():
    ask, route = State("ask"), Choice("route")
    form = Group("form", ask, route)
    rows = [form.after(5).to(route), form.on(Note).stay(), ask.on(Note).to(route), form.on(Event).to(done)]
    with VirtualClock() as clock, Agent(Machine("m", rows, initial=ask)) as agent:
        agent.run(id="timed")
        agent.run(id="noted")
        assert agent.send("noted", Note()).path == ["ask", "route", "done"]
        clock.advance(6, agent)
        assert agent.get("timed").path == ["ask", "route", "done"]


@pytest.mark.parametrize("how", ["fails", "times out"])
def test_a_group_that_is_left_through_a_choice_is_retried_without_repeating_a_call(how):
    charges = []

    def charge() -> None:
        charges.append(1)

    @state
    async def pay(run, go: Go) -> Ok:
        await run.call(charge)
        return Ok()

    @state
    async def ship(run, ok: Ok) -> Tried:
        if not run.log.count(Failed) + run.log.count(Timeout):
            await anyio.sleep(10 * (how == "times out"))
            raise Failure("transient", "busy")
        return Tried()

    start, triage, pause = Choice("start"), Choice("triage"), State("pause")
    steps = Group("steps", start, pay, ship, triage)
    rows = [start.on(Go).to(pay), pay.on(Ok).to(ship), ship.on(Tried).to(done), ship.on(Failed).to(triage)]
    rows += [ship.after(5).to(triage), triage.on(Event).to(pause), pause.after(1).to(steps, again=True)]
    with VirtualClock(), Agent(Machine("m", rows, initial=steps)) as agent:
        assert agent.run(Go()).path.count("pay") == 2
    assert charges == [1]


def test_a_monitor_that_wakes_through_a_choice_gets_its_retries_back():
    @state(repeatable=True)
    async def poll(run, event) -> Ok:
        if run.log.count(Failed) == run.log.count(Ok):
            raise Failure("transient", "every other try")
        return Ok()

    idle, due = State("idle"), Choice("due")
    rows = [
        poll.on(Ok).to(idle),
        idle.after(60).to(due),
        idle.on(Note).stay(),
        due.on(Timeout).to(poll, again=True),
    ]
    retried = recover(poll, retry=Retry(attempts=2, wait=1), escalate=gave_up)
    with VirtualClock() as clock, Agent(Machine("m", rows, retried, initial=poll, forever=True)) as agent:
        agent.run(Go(), id="r")
        clock.advance(200, agent)
        assert (agent.get("r").state, agent.get("r").log.count(Ok)) == ("idle", 4)


def test_a_schedule_of_a_group_fires_once_each_time_through_a_choice():
    idle, due = State("idle"), Choice("due")
    group = Group("open", idle, due)
    rows = [
        group.at("0 * * * *").stay(),
        idle.at("30 * * * *").to(due),
        due.on(Timeout).to(idle),
        idle.on(Note).stay(),
    ]
    with (
        VirtualClock(start=datetime(2030, 1, 1, 0, 10)) as clock,
        Agent(Machine("m", rows, initial=group, forever=True)) as agent,
    ):
        agent.run(id="r")
        clock.advance(3 * 3600, agent)
        assert (agent.get("r").path.count("due"), agent.get("r").log.count(Timeout)) == (3, 6)


def test_a_history_returns_to_the_state_before_the_choice():
    first, second, route, paused = State("first"), State("second"), Choice("route"), State("paused")
    form = Group("form", first, second, route)
    rows = [first.on(Go).to(second), second.on(Answer).to(route), route.on(Answer).to(paused)]
    machine = Machine("m", rows, paused.on(Go).to(form.history()), second.on(Go).to(done), initial=form)
    assert machine.check()
    agent = Agent(machine)
    agent.run(id="r")
    assert [agent.send("r", event).state for event in (Go(), Answer(), Go())] == [
        "second",
        "paused",
        "second",
    ]


def test_a_child_that_is_only_a_choice_gives_its_input_as_its_result():
    route = Choice("route")
    child = Machine(
        "child", route.on(Go).when(lambda log, go: go.n).to(done), route.on(Go).to(gave_up), initial=route
    )
    each, after = Each("each", child, over=lambda log, event: [Go(n=0), Go(n=7)]), Choice("after")
    joined = (
        Agent(Machine("m", each.on(Joined).to(after), after.on(Joined).to(done), initial=each)).run().event
    )
    assert [child.status for child in joined.children] == ["failed", "done"]
    assert joined.result(1, Go) == Go(n=7)


@pytest.mark.parametrize(
    "row", [lambda c: c.after(1).to(done), lambda c: c.on(Note).stay(), lambda c: c.defer(Note)]
)
def test_a_choice_cannot_wait(row):
    route = Choice("route")
    with pytest.raises(DefinitionError, match="'route' is a Choice, which is left at once"):
        Machine("m", route.on(Go).to(done), row(route), initial=route)


def test_stored_runs_are_compared_with_a_changed_choice():
    def machine(least):
        route = Choice("route")
        return Machine("m", route.on(Go).when(lambda log, go: go.n >= least).to(done), initial=route)

    def partings(least):
        services = Agent(machine(least), store=store)._services
        return {found.run: found.parting and found.parting.would for found in review(services, "m", 0)}

    store = MemoryStore()
    for n in (1, 5):
        Agent(machine(3), store=store).run(Go(n=n), id=f"r{n}")
    assert partings(3) == {"r1": None, "r5": None}
    assert partings(0) == {"r1": "go to done", "r5": None}
    assert partings(9) == {"r1": None, "r5": "end the run as failed, since no row takes it"}
    assert "least: 3 → 9" in str(diagrams.diff(machine(3).to_graph(), machine(9).to_graph()))


def test_it_is_drawn_as_a_diamond():
    machine = desk()
    [line] = [line for line in machine.to_dot().splitlines() if line.strip().startswith("s_route [")]
    assert "shape=diamond" in line
    assert 's_route{"<b>route</b>"}' in machine.to_mermaid()
