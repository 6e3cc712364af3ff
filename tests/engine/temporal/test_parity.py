"""Each scene is played with a local agent and on Temporal, and must leave the same journal."""

import threading
import time

import anyio
import pytest

from stateward.engine import (
    Event,
    EventRefused,
    Failed,
    Failure,
    Final,
    Group,
    Limits,
    Machine,
    Retry,
    RunNotFound,
    State,
    ToolCallSucceeded,
    hook,
    recover,
    state,
)
from stateward.engine.correction import Breaker
from tests.support.kit import Answer, Go, Note, Ok, asking, done, gave_up, raising, single, until

pytestmark = pytest.mark.temporal


def refusal(call, kind=EventRefused):
    with pytest.raises(kind) as raised:
        call()
    return str(raised.value)


def test_retries_are_the_machines_states_and_guards_see_the_calls_of_the_work(both):
    def scene(make):
        seen, failing = [], raising(*[Failure("transient", "busy")] * 2)

        def double(n: int) -> int:
            seen.append("double")
            return n * 2

        @state
        async def work(run, go: Go) -> Ok:
            seen.append(run.key)
            await run.call(double, go.n)
            return await failing(run, go)

        def enter(run, event):
            seen.append(("enter", run.state, run.key))

        machine = Machine(
            "retrying",
            work.on(Ok).when(lambda log, ok: log.last(ToolCallSucceeded).result == 4).to(done),
            recover(work, retry=Retry(attempts=3, wait=0.05), escalate=gave_up),
            initial=work,
            on_enter=enter,
        )
        return make(machine).run(Go(n=2), id="r", actor="ana", metadata={"team": "a"}).path, seen

    path, seen = both(scene)
    assert path == ["work", "work.retry", "work", "work.retry", "work", "done"]
    assert seen.count("double") == 1


def test_sending_refuses_starts_and_ignores_repeats_as_it_does_locally(both):
    def scene(make):
        def polite(log, note):
            return note.text != "rude"

        agent = make(asking(lambda ask: ask.on(Note).when(polite).stay()))
        return [
            refusal(lambda: agent.send("r", Note()), RunNotFound),
            agent.send("r", Note(text="\0" + "é" * 3_000), key="k", actor="ana", start=True).event,
            len(agent.send("r", Note(text="again"), key="k").records),
            refusal(lambda: agent.send("r", Note(text="rude"))),
            refusal(lambda: agent.send("r", Go())),
            refusal(lambda: agent.run(Go(), id="r")),
            agent.run(id="r").status,
            agent.send("r", Note(text="\0"), wait=False, metadata={"\0": "x" * 2_000}).event,
            agent.send("r", Answer(), key="last", actor="bo").status,
            agent.send("r", Answer(), key="last").status,
            refusal(lambda: agent.send("r", Answer())),
            agent.cancel("r").status,
        ]

    said = both(scene)
    assert "did not pass" in said[3] and "does not take Go" in said[4] and "has ended" in said[10]


def test_every_way_for_work_to_go_wrong_is_the_same_failure(both):
    class Opaque(Event):
        value: object

    def scene(make):
        @state
        async def work(run, go):
            if go.n == 5:
                await anyio.sleep(60)
            return [lambda: 7, lambda: Opaque(value={1}), lambda: 1 / 0, Answer, Ok, None, Note][go.n]()

        @hook("before", "run")
        def veto(call):
            if call.input == Go(n=7):
                raise Failure("denied", "not that one")

        broken = State("broken")
        broken.on_enter(lambda run, event: 1 / 0)
        machine = Machine(
            "faulty",
            work.on(Ok).when(lambda log, ok: [][0]).to(done),
            work.on(Note).to(broken),
            broken.on(Answer).to(done),
            initial=work,
        )
        agent = make(machine, limits=Limits(seconds=1.5), hooks=[veto])
        return [
            (e.kind, e.source, e.message) for n in range(8) if (e := agent.run(Go(n=n), id=f"r{n}").event)
        ]

    def ending(outcome):
        return outcome.status, [(record.kind, record.type) for record in outcome.records]

    kinds = [kind for kind, _, _ in both(scene, ending)]
    assert kinds == ["bug"] * 5 + ["exhausted", "bug", "denied"]


@pytest.mark.parametrize("how", ["timer", "event", "cancel"])
def test_leaving_a_state_stops_its_activity_before_the_next_hooks_run(both, how):
    def scene(make):
        seen, began, left = [], threading.Event(), Final("left")

        @state
        async def work(run, go) -> Ok:
            try:
                began.set()
                await anyio.sleep(60)
            finally:
                seen.append("stopped")

        left.on_enter(lambda run, event: seen.append("entered"))
        leave = work.after(seconds=2) if how == "timer" else work.on(Answer)
        agent = make(Machine("slow", work.on(Ok).to(done), leave.to(left), initial=work))
        agent.send("r", Go(), start=True, wait=False)
        assert began.wait(60)
        finish = {"timer": agent.resume, "cancel": agent.cancel, "event": lambda id: agent.send(id, Answer())}
        return finish[how]("r").status, seen

    assert both(scene) == (
        ("cancelled", ["stopped"]) if how == "cancel" else ("done", ["stopped", "entered"])
    )


def test_a_thread_that_returns_after_its_state_was_left_is_recorded_late(both):
    def scene(make):
        began, release, ask = threading.Event(), threading.Event(), State("ask")

        @state
        def work(run, go) -> Ok:
            began.set()
            release.wait(60)
            return Ok(n=1)

        rows = work.on(Ok).to(done), work.on(Note).to(ask), ask.on(Answer).to(done)
        agent = make(Machine("late", rows, initial=work))
        agent.send("r", Go(), start=True, wait=False)
        assert began.wait(60)
        agent.send("r", Note())
        release.set()
        until(lambda: agent.get("r").records[-1].kind == "late")
        return agent.send("r", Answer()).path

    assert both(scene) == ["work", "ask", "done"]


def test_deferred_events_wait_for_a_state_that_takes_them_and_a_run_may_send_to_itself(both):
    def scene(make):
        ask = State("ask")

        @state
        async def work(run, go) -> Ok:
            await agent.asend(run.id, Answer(text="early"))
            return Ok(n=run.log.count(Answer))

        inner = Group("inner", work)
        agent = make(
            Machine("held", work.on(Ok).to(ask), inner.defer(Answer), ask.on(Answer).to(done), initial=inner)
        )
        return agent.run(Go(), id="r").event

    assert both(scene) == Answer(text="early")


def test_a_state_hook_may_answer_its_own_run(both):
    def scene(make):
        async def approve(run, event):
            if run.state == "ask":
                await agent.asend(run.id, Answer(), actor="policy")

        agent = make(asking(on_enter=approve))
        return agent.run(id="r").status

    assert both(scene) == "done"


def test_a_timer_fires_with_nobody_waiting_and_what_lost_the_race_is_recorded(cluster):
    agent = cluster(asking(lambda ask: ask.after(seconds=1.5).to(gave_up)))
    deadline = agent.run(id="r").records[0].detail["timers"][0][2]
    until(lambda: agent.get("r").status == "failed")
    assert deadline <= agent.get("r").updated <= time.time()
    assert "came too late" in refusal(lambda: agent.send("r", Answer()))
    assert [record.kind for record in agent.get("r").records] == ["start", "move", "late"]


@pytest.mark.parametrize("backend", ["trio", pytest.param("asyncio", marks=pytest.mark.postgres)])
def test_events_that_come_while_an_activity_writes_share_one_sequence_with_its_calls(
    cluster, backend, request
):
    if backend == "asyncio":
        cluster.store = request.getfixturevalue("postgres_url")
    calls = []

    async def effect(n: int) -> int:
        calls.append(n)
        return n

    async def work(run, go):
        async def lane(n):
            while run.log.count(Note) < 12:
                await run.call(effect, n := n + 2)
                await anyio.sleep(0.02)

        async with anyio.create_task_group() as group:
            group.start_soon(lane, 0)
            group.start_soon(lane, 1)
        return Ok(n=len(calls))

    def has_worked(log, note):
        return log.count(ToolCallSucceeded) > 0

    agent = cluster(single(work, lambda work: work.on(Note).when(has_worked).stay()), backend=backend)
    agent.send("r", Go(), start=True, wait=False)
    until(lambda: len(calls) > 2)
    for n in range(12):
        agent.send("r", Note(text=str(n)), wait=False)
    outcome = agent.resume("r")
    records = outcome.records
    assert outcome.event == Ok(n=len(set(calls)))
    assert [r.data["text"] for r in records if r.kind == "stay"] == [str(n) for n in range(12)]
    results = [r for r in records if r.type == "ToolCallSucceeded"]
    assert sorted(r.data["result"] for r in results) == sorted(calls)
    assert all(records[r.cause - 1].data["arguments"] == {"n": r.data["result"]} for r in results)


def test_a_breaker_is_shared_through_the_store(both):
    def scene(make):
        machine = single(raising(*[Failure("transient", "down")] * 9), dependency="eu")
        agent = make(machine, hooks=[Breaker("eu", failures=2, notify=lambda notice: None)])
        events = [agent.run(Go(), id=f"r{n}").event for n in range(3)]
        return [event.kind for event in events if isinstance(event, Failed)]

    assert both(scene) == ["transient", "transient", "unavailable"]


@pytest.mark.parametrize("raises", [False, True])
def test_work_that_a_run_hook_cancels_counts_as_interrupted(both, raises):
    def scene(make):
        starts = []

        @hook("wrap", "run")
        async def impatient(call, proceed):
            with anyio.move_on_after(0.5):
                return await proceed()
            if raises:
                raise Failure("transient", "too slow")

        async def work(run, event):
            starts.append(run.attempt)
            await anyio.sleep(30)

        machine = single(work, lambda s: recover(s, retry=Retry(attempts=2, wait=0)))
        return make(machine, hooks=[impatient]).run(id="r").event.kind, starts

    assert both(scene, tell=lambda run: run.status) == ("unknown", [1])
