"""What a `Spawn` does in one process: when ends are taken, scopes, the queue, and what children share."""

import itertools

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Child,
    ChildEnded,
    Choice,
    DefinitionError,
    Each,
    EventRefused,
    Failed,
    Failure,
    Group,
    Hook,
    Joined,
    Limits,
    Machine,
    Retry,
    Run,
    Spawn,
    Spawned,
    State,
    anywhere,
    at_most_once,
    recover,
    state,
    tool,
)
from stateward.engine.core import spawning
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.support.kit import Answer, Go, Note, Ok, asking, done, gave_up, raising, single
from tests.support.spawners import desk, ends, gathering, is_last, items, job


@pytest.fixture
def clock():
    with VirtualClock() as clock:
        yield clock


def sleeping(seconds, name="busy", **options):
    async def activity(run, event) -> Ok:
        await anyio.sleep(seconds)
        return Ok()

    return state(name=name, **options)(activity)


def test_a_run_that_waits_only_for_children_returns_when_they_have_ended(clock):
    outcome = Agent(gathering(job(), 3, 1, 2)).run(id="r")
    assert (outcome.status, outcome.path, clock.elapsed) == ("done", ["launch", "wait", "done"], 3)
    assert outcome.log.last(Spawned).ids == ("r/1.0", "r/1.1", "r/1.2")
    heard = [(e.spawn, e.result(Ok).n, e.remaining) for e in outcome.log.all(ChildEnded)]
    assert heard == [("launch", 1, 2), ("launch", 2, 1), ("launch", 3, 0)]


def test_a_run_that_waits_for_the_outside_returns_at_once_and_goes_on_taking_events(clock):
    agent = Agent(desk(job()))
    agent.run(id="r")
    statuses = [agent.send("r", Go(n=n)).status for n in (60, 30)]
    assert (statuses, clock.elapsed, agent.get("r").status) == (["waiting"] * 2, 0, "waiting")
    clock.advance(60)  # with no worker
    assert [ended.result(Ok).n for ended in agent.get("r").log.all(ChildEnded)] == [30, 60]


@pytest.mark.anyio
async def test_on_each_loop_and_store(location):
    async with Agent(gathering(job(unit=0), 1, 0, 2), store=location) as agent:
        outcome = await agent.arun(id="r")
        assert (outcome.status, [run.id for run in outcome.pending]) == ("waiting", ["r/1.1"])
        assert (await agent.asend("r", Answer())).status == "done"


def test_an_end_never_interrupts_work_and_is_kept_for_the_state_that_waits_for_it(clock):
    launch, busy, chat, wait = (
        Spawn("launch", job(), over=items(1)),
        sleeping(10),
        State("chat"),
        State("wait"),
    )
    rows = [launch.on(Spawned).to(busy), busy.on(Ok).to(chat), chat.on(Note).to(wait)]
    hears = Group("hears", busy, wait)
    agent = Agent(
        Machine("m", rows, Group("scope", launch, hears, chat), hears.on(ChildEnded).to(done), initial=launch)
    )
    assert agent.run(id="r").path == ["launch", "busy", "chat"]
    assert agent.send("r", Note()).path[-2:] == ["wait", "done"]


def test_an_end_does_not_cut_a_retry_short(clock):
    launch, wait = Spawn("launch", job(), over=items(1)), State("wait")
    flaky = state(name="flaky", repeatable=True)(raising(Failure("transient", "busy")))
    retried = recover(flaky, retry=Retry(wait=10, jitter=0), escalate=gave_up)
    rows = [launch.on(Spawned).to(flaky), flaky.on(Ok).to(wait), retried, anywhere.on(ChildEnded).to(done)]
    outcome = Agent(Machine("m", rows, initial=launch)).run()
    assert (outcome.path[-3:], clock.elapsed) == (["flaky", "wait", "done"], 10)


@pytest.mark.parametrize("defers", [True, False])
def test_an_end_that_the_guards_refuse_is_gone_unless_it_is_deferred(clock, defers):
    launch, first, second = Spawn("launch", job(), over=items(2, 1)), State("first"), State("second")
    machine = Machine(
        "m",
        launch.on(Spawned).to(first),
        first.on(ChildEnded).when(lambda log, ended: ended.child.index == 0).to(second),
        [first.defer(ChildEnded)] * defers,
        second.on(ChildEnded).to(done),
        initial=launch,
    )
    outcome = Agent(machine).run()
    assert outcome.log.count(ChildEnded) == 2
    assert outcome.status == ("done" if defers else "failed")
    assert defers or "no spawned child is left" in outcome.event.message
    assert ("lost child" in [warning.rule for warning in machine.check().warnings]) is not defers


def test_a_guard_sees_the_earlier_ends_and_no_later_one(clock):
    seen, busy, wait = [], sleeping(10), State("wait")
    launch = Spawn("launch", job(), over=items(1, 2, 3))

    def is_third(log, ended):
        seen.append(log.count(ChildEnded))
        return seen[-1] == 2

    rows = [launch.on(Spawned).to(busy), busy.on(Ok).to(wait), wait.on(ChildEnded).when(is_third).to(done)]
    assert (Agent(Machine("m", rows, initial=launch)).run().status, seen) == ("done", [0, 1, 2])


def test_a_choice_passes_an_end_on_and_it_is_in_the_log_once(clock):
    launch, wait, route = Spawn("launch", job(), over=items(1, 2)), State("wait"), Choice("route")
    rows = [route.on(ChildEnded).when(is_last).to(done), route.on(ChildEnded).to(wait)]
    machine = Machine("m", launch.on(Spawned).to(wait), wait.on(ChildEnded).to(route), rows, initial=launch)
    outcome = Agent(machine).run()
    assert (outcome.status, outcome.log.count(ChildEnded)) == ("done", 2)


def test_a_guard_that_raises_is_a_failure_and_the_end_is_still_recorded(clock):
    outcome = Agent(
        gathering(job(), 1, more=lambda wait: wait.on(ChildEnded).when(lambda log, e: 1 / 0).stay())
    ).run()
    assert (outcome.event.source, ends(outcome)) == ("guard", [("note", "1.0", "done")])


@pytest.mark.parametrize(
    ("hears", "n", "degraded"), [(False, -1, True), (False, 1, False), (True, -1, False)]
)
def test_a_failure_that_no_row_takes_degrades_the_parent(clock, hears, n, degraded):
    agent = Agent(desk(job(), hears=hears))
    agent.send("r", Go(n=n), start=True)
    clock.advance(1)
    outcome = agent.get("r")
    assert (outcome.degraded, outcome.log.count(ChildEnded)) == (degraded, 1)
    assert (outcome.log.last(ChildEnded).result(Failed) is not None) == (n < 0)


@pytest.mark.parametrize("how", ["leaving the group", "cancelling"])
def test_children_are_cancelled_with_their_scope_whether_at_work_waiting_or_queued(clock, how):
    worked = []
    agent = Agent(desk(job(worked), limit=1))
    agent.run(id="r")
    for n in (0, 60, 60):
        agent.send("r", Go(n=n))
        clock.advance(1)
    outcome = agent.send("r", Note()) if how == "leaving the group" else agent.cancel("r")
    assert [child.status for child in outcome.children] == ["cancelled"] * 2
    assert [(kind, status) for kind, _, status in ends(outcome)] == [("note", "cancelled")] * 3
    clock.advance(600, agent)
    assert (worked, outcome.degraded) == ([0], False)


def test_a_deadline_fires_while_the_caller_waits_and_the_end_of_the_run_cancels(clock):
    outcome = Agent(gathering(job(), 1, 60, more=lambda wait: wait.after(5).to(gave_up))).run()
    assert (outcome.state, clock.elapsed) == ("gave_up", 5)
    assert ends(outcome) == [("stay", "1.0", "done"), ("note", "1.1", "cancelled")]


def test_waiting_with_no_child_is_a_deadlock(clock):
    outcome = Agent(gathering(job())).run()
    assert (outcome.status, outcome.event.kind, outcome.state) == ("failed", "bug", "wait")


def test_the_limit_holds_and_a_child_that_waits_gives_up_its_place(clock):
    outcome = Agent(gathering(job(), 0, 0, 1, 1, 1, 1, limit=2)).run()
    assert (outcome.status, len(outcome.pending), clock.elapsed) == ("waiting", 2, 2)


def test_the_queue_moves_while_the_parent_works(clock):
    worked, busy = [], sleeping(10)
    launch = Spawn("launch", job(worked), over=items(1, 2, 3), limit=1)
    outcome = Agent(Machine("m", launch.on(Spawned).to(busy), busy.on(Ok).to(done), initial=launch)).run()
    assert (worked, [status for *_, status in ends(outcome)]) == ([1, 2, 3], ["done"] * 3)


def test_many_ends_do_not_use_up_the_steps_and_a_loop_through_the_spawn_does(clock):
    launch, wait, note = Spawn("launch", job(), over=items(*[1] * 30)), State("wait"), sleeping(0)
    rows = [launch.on(Spawned).to(wait), wait.on(ChildEnded).when(is_last).to(done)]
    machine = Machine("m", rows, wait.on(ChildEnded).to(note), note.on(Ok).to(wait), initial=launch)
    assert Agent(machine, limits=Limits(steps=10)).run().status == "done"
    assert "endless loop" not in [fault.rule for fault in machine.check().faults]
    again = Spawn("again", job(), over=items(1))
    looping = Machine("m", again.on(Spawned).to(wait), wait.on(ChildEnded).to(again), initial=again)
    assert Agent(looping, limits=Limits(steps=10)).run().event.code == "steps"
    assert "endless loop" in [fault.rule for fault in looping.check().faults]


def test_too_many_children_are_refused_at_once(clock, monkeypatch):
    monkeypatch.setattr(spawning, "MAX_ALIVE", 5)
    outcome = Agent(gathering(job(), over=lambda log, event: itertools.repeat(Go(n=1)))).run()
    assert (outcome.event.kind, outcome.event.code, outcome.children) == ("exhausted", "children", [])


def test_a_mistake_in_over_or_in_a_first_event_is_a_failure(clock):
    assert (
        "Return a list of events" in Agent(gathering(job(), over=lambda log, event: Go())).run().event.message
    )
    ended = Agent(gathering(job(), over=lambda log, event: [Note()])).run().event
    assert "takes Go, not Note" in ended.result(Failed).message


def test_a_spawn_has_no_timer():
    launch = Spawn("launch", job())
    with pytest.raises(DefinitionError, match="put it in a Group"):
        Machine("m", launch.on(Spawned).to(done), launch.after(1).to(done), initial=launch)


def test_an_event_goes_to_the_one_child_that_takes_it(clock):
    agent = Agent(desk(job()))
    agent.send("r", Go(n=0), start=True)
    clock.advance(1)
    assert [run.id for run in agent.get("r").pending] == ["r/2.0", "r"]
    assert ends(agent.send("r", Answer())) == [("stay", "2.0", "done")]
    agent.send("r", Go(n=0)), agent.send("r", Go(n=0)), clock.advance(1)
    with pytest.raises(EventRefused, match="2 children"):
        agent.send("r", Answer())
    child = agent.get("r").pending[0].id
    agent.send(child, Answer())
    assert len(ends(agent.get("r"))) == 2


def test_an_each_leaves_spawned_children_alone_and_its_own_ends_are_not_offered(clock):
    launch, wait = Spawn("launch", job(), over=items(5)), State("wait")
    race = Each("race", job(name="racer"), over=items(1, 9), join="first")
    rows = [launch.on(Spawned).to(race), race.on(Joined).to(wait), wait.on(ChildEnded).to(done)]
    outcome = Agent(Machine("m", rows, initial=launch)).run()
    assert (outcome.event.result(Ok), clock.elapsed) == (Ok(n=5), 5)


def test_a_child_of_an_each_may_spawn(clock):
    inner = gathering(job(), 1, 60, more=lambda wait: wait.after(5).to(gave_up))
    both = Each("both", inner, over=items(1, 2))
    outcome = Agent(Machine("m", both.on(Joined).to(done), initial=both)).run()
    assert ([child.state for child in outcome.children], clock.elapsed) == (["gave_up"] * 2, 5)


def test_recursion_stops_at_its_depth(clock):
    deeper, wait = Spawn("deeper", lambda: doll, depth=2), State("wait")
    rows = [deeper.on(Spawned).to(wait), deeper.on(Failed).to(done), wait.on(ChildEnded).to(done)]
    doll = Machine("doll", rows, initial=deeper)
    assert Agent(doll).run().children[0].children[0].event.code == "depth"
    endless = Spawn("deeper", lambda: never)
    never = Machine("never", endless.on(Spawned).to(done), initial=endless)
    with pytest.raises(DefinitionError, match=r"Write Spawn\('deeper', ..., depth=4\)"):
        never.check()


def test_a_queued_child_has_the_deps_actor_and_metadata_of_when_it_was_spawned(clock):
    seen = []

    async def work(run, go) -> Ok:
        seen.append((run.deps, run.actor, run.metadata["n"], run.parent))
        await anyio.sleep(1)
        return Ok()

    agent = Agent(desk(single(work), limit=1), deps="deps")
    agent.run(Go(), id="r")
    for n, actor in enumerate(("ann", "bob", "cy")):
        agent.send("r", Go(), actor=actor, metadata={"n": n})
    clock.advance(5)
    assert seen == [("deps", actor, n, "r") for n, actor in enumerate(("ann", "bob", "cy"))]


def test_a_handoff_hook_may_change_deny_or_answer(clock):
    class Gate(Hook):
        points = ("handoff",)

        async def wrap(self, call, proceed):
            if call.input.n == 2:
                raise Failure("denied", "not that one")
            if call.input.n == 3:
                return Child(id=call.key, index=2, status="done")
            call.input = Go(n=7)
            return await proceed()

    worked = []
    outcome = Agent(gathering(job(worked), 1, 2, 3, hooks=[Gate()])).run()
    assert (worked, len(outcome.children)) == ([7], 1)
    assert sorted(end[1:] for end in ends(outcome)) == [("1.0", "done"), ("1.1", "failed"), ("1.2", "done")]


async def asks_twice(run, go) -> Ok:
    for _ in range(2):
        await run.ask(run.deps, "Dig.")
    return Ok()


def test_children_draw_on_the_parents_calls_and_their_usage_is_counted_once(clock):
    agent = Agent(
        gathering(single(asks_twice), 1, 2, 3), deps=ScriptedModel(default="Found."), limits=Limits(calls=4)
    )
    outcome = agent.run(id="r")
    assert (outcome.usage.calls, agent.get("r").usage.calls) == (4, 4)
    assert "calls" in [
        ended.result(Failed).code for ended in outcome.log.all(ChildEnded) if ended.result(Failed)
    ]


def test_the_parents_next_outside_event_renews_the_budget(clock):
    agent = Agent(desk(single(asks_twice)), deps=ScriptedModel(default="Found."), limits=Limits(calls=2))
    for _ in range(3):
        agent.send("r", Go(), start=True)
        clock.advance(1)
    assert [status for *_, status in ends(agent.get("r"))] == ["done"] * 3


def test_a_rule_holds_over_children_that_are_alive_and_those_that_have_ended(clock):
    paid = []

    @tool
    async def pay(run: Run) -> None:
        paid.append(run.id)

    async def work(run, go) -> Ok:
        await run.call(pay)
        await anyio.sleep(1)
        return Ok()

    agent = Agent(desk(single(work), require=at_most_once(pay)))
    agent.send("r", Go(), start=True), agent.send("r", Go()), clock.advance(5)
    agent.send("r", Go()), clock.advance(5)
    assert (len(paid), sorted(status for *_, status in ends(agent.get("r")))) == (
        1,
        ["done", "failed", "failed"],
    )
    assert not agent._services.cache.pop("r").run_state.unreported


def test_a_retry_of_the_group_repeats_no_child_that_was_done_and_no_finished_call(clock):
    calls, tries = [], raising(Failure("transient", "flaky"))

    async def effect(n: int) -> None:
        calls.append(n)

    async def work(run, go) -> Ok:
        await run.call(effect, go.n)
        await anyio.sleep(go.n)
        return Ok()

    launch, wait, check = (
        Spawn("launch", single(work), over=items(1, 60)),
        State("wait"),
        state(name="check")(tries),
    )
    steps = Group("steps", launch, wait, check)
    rows = [launch.on(Spawned).to(wait), wait.on(ChildEnded).to(check), check.on(Ok).to(done)]
    outcome = Agent(Machine("m", rows, recover(steps, retry=Retry(), escalate=gave_up), initial=steps)).run()
    assert (outcome.status, outcome.path.count("launch"), sorted(calls)) == ("done", 2, [1, 60])


def test_what_a_child_sends_comes_before_its_end(clock):
    async def work(run, go) -> Ok:
        await run.send(run.parent, Note(text="half way"))
        return Ok()

    outcome = Agent(gathering(single(work), 1, more=lambda wait: wait.on(Note).stay()), store=None)
    outcome.run(id="r"), clock.advance(1)
    assert [r.type for r in outcome.get("r").records if r.row][-2:] == ["Note", "ChildEnded"]


def test_a_monitor_keeps_nothing_of_children_that_have_ended(clock):
    rest, launch = State("rest"), Spawn("launch", job(unit=0.1), over=items(1, 1))
    rows = [rest.after(1).to(launch), launch.on(Spawned).to(rest), rest.on(Note).stay()]
    agent = Agent(Machine("monitor", rows, initial=rest, forever=True, keep=5), limits=Limits(steps=20))
    agent.run(id="r")
    clock.advance(50.5, agent)
    spawned = agent._services.cache.pop("r").run_state.spawned
    assert (len(ends(agent.get("r"))), spawned.pools, spawned.launches) == (100, {}, {})


def test_an_approval_two_levels_down_is_pending_at_the_top(clock):
    ask = State("ask")
    inner = gathering(Machine("approval", ask.on(Approve).to(done), initial=ask), 1)
    launch, wait = Spawn("outer", inner), State("wait")
    agent = Agent(Machine("m", launch.on(Spawned).to(wait), wait.on(ChildEnded).to(done), initial=launch))
    [pending] = agent.run(id="r").pending
    assert agent.send("r", Approve(call=pending.id)).status == "done"


def test_a_machine_with_no_spawn_stores_nothing_of_it():
    each = Each("each", asking())
    agent = Agent(Machine("m", each.on(Joined).to(done), initial=each))
    agent.run(id="r")
    outcome = agent.send("r", Answer())
    ended = outcome.log.last(ChildEnded)
    shown = [
        repr(ended),
        dict(ended),
        ChildEnded.model_json_schema(),
        *(r.to_dict() for r in outcome.records),
    ]
    assert "spawn" not in str(shown) and "remaining" not in str(shown)
