import threading
import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from stateward.engine import (
    Agent,
    Event,
    Failure,
    Final,
    Machine,
    Retry,
    Started,
    State,
    StatewardError,
    recover,
    state,
)
from stateward.engine.loop import threads
from stateward.engine.runtime import watcher
from stateward.engine.testing import VirtualClock
from tests.support.kit import Ok, single, until


class Resolved(Event):
    pass


@state
def flaky(run, event: Started) -> Resolved:
    raise Failure("transient", "down")


paged, reminded, done, dropped = State("paged"), State("reminded"), Final("done"), Final("dropped")
MACHINE = Machine(
    "pager",
    flaky.on(Resolved).to(done),
    recover(flaky, retry=Retry(attempts=3, wait=10, jitter=0), escalate=paged),
    paged.on(Resolved).to(done),
    paged.after(3600).to(reminded),
    reminded.on(Resolved).to(done),
    reminded.after(timedelta(days=1)).to(dropped),
    initial=flaky,
)


def test_retry_waits_take_virtual_time_and_no_real_time():
    started = time.perf_counter()
    with VirtualClock(start=datetime(2030, 1, 1)) as clock:
        outcome = Agent(MACHINE).run()
        assert (outcome.state, clock.elapsed) == ("paged", 30)
        assert clock.now == datetime(2030, 1, 1, 0, 0, 30, tzinfo=UTC)
        assert outcome.updated == clock.now.timestamp()
    assert time.perf_counter() - started < clock.elapsed


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_a_served_agents_timers_fire_each_at_its_own_time(store, tmp_path):
    with VirtualClock() as clock, Agent(MACHINE, store=store and tmp_path / store) as agent:
        began = agent.run(id="r").updated
        clock.advance(3599, agent)
        assert agent.get("r").state == "paged"
        clock.advance(1, agent)
        assert agent.get("r").state == "reminded"
        clock.advance(timedelta(days=2), agent)
        assert [r.time - began for r in agent.get("r").records[-2:]] == [3600, 3600 + 86400]
        assert clock.elapsed == 30 + 3600 + 2 * 86400


def test_the_work_that_a_timer_starts_at_the_last_instant_is_finished():
    def slow(run, event):
        time.sleep(0.01)
        return Resolved()

    first, second = state(name="first")(slow), state(name="second")(slow)
    rows = paged.on(Resolved).to(done), first.on(Resolved).to(second), second.on(Resolved).to(done)
    with VirtualClock() as clock:
        agent = Agent(Machine("m", rows, paged.after(60).to(first), initial=paged))
        agent.run(id="r")
        clock.advance(60, agent)
        assert (agent.get("r").status, clock.elapsed) == ("done", 60)


def test_an_unserved_timer_fires_at_the_next_drive():
    with VirtualClock() as clock:
        agent = Agent(MACHINE)
        agent.run(id="r")
        clock.advance(timedelta(hours=2))
        assert agent.get("r").state == "paged"
        assert agent.resume("r").state == "reminded"


def test_async_code_runs_on_the_clock_and_its_errors_come_back():
    async def nap(seconds):
        await anyio.sleep(seconds)
        return 1 / (seconds - 7)

    with VirtualClock() as clock:
        assert (clock.run(nap, 8), clock.elapsed) == (1, 8)
        with pytest.raises(ZeroDivisionError):
            clock.run(nap, 7)


def test_real_time_is_back_after_the_block():
    with VirtualClock(start=datetime(2001, 1, 1)) as clock:
        pass
    outcome = Agent(Machine("m", paged.on(Resolved).to(done), initial=paged)).run()
    assert abs(outcome.created - time.time()) < 60
    with pytest.raises(StatewardError, match="with VirtualClock"):
        clock.advance(1)


def test_the_clock_waits_for_a_plain_activity_that_outlasts_a_tick(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "TICK", 0.05)

    def slow(run, event):
        time.sleep(0.7)
        return Ok()

    with VirtualClock() as clock:
        assert Agent(single(slow), store=tmp_path / "runs.db").run().status == "done"
        assert clock.elapsed == 0


def test_the_clock_leaps_past_a_plain_activity_that_is_stuck_even_while_serving(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "TICK", 0.05)
    monkeypatch.setattr(threads, "STUCK_AFTER", 0.3)
    freed = threading.Event()
    machine = single(lambda run, event: freed.wait(30) and Ok(), lambda work: work.after(60).to(dropped))

    async def served(agent):
        async with agent.serving():
            return await agent.arun()

    with VirtualClock() as clock:
        outcome = clock.run(served, Agent(machine, store=tmp_path / "runs.db"))
        freed.set()
    assert (outcome.state, clock.elapsed) == ("dropped", 60)


def slow_after(wait):
    """Waits for `Started` or for a timer, then works for 100 s."""

    @state
    async def work(run, event) -> Started:
        await anyio.sleep(100)
        return Started()

    idle = State("idle")
    rows = [idle.on(Started).to(work), idle.after(wait).to(work), work.on(Started).to(Final("done"))]
    return Machine("slow", rows, initial=idle)


@pytest.mark.parametrize("begun_by", ["a timer", "an event"])
def test_advance_lets_exactly_that_time_pass_and_leaves_longer_work_under_way(location, begun_by):
    with VirtualClock() as clock:
        agent = Agent(slow_after(2), store=location)
        agent.run(id="r")
        if begun_by == "an event":
            agent.send("r", Started(), wait=False)
        for total in (5, 10, 15):
            clock.advance(5, agent)
            assert (clock.elapsed, agent.get("r").state, agent.get("r").status) == (total, "work", "running")
        clock.advance(100, agent)
        outcome = agent.get("r")
        assert (clock.elapsed, outcome.path) == (115, ["idle", "work", "done"])
        assert outcome.updated - outcome.created == (102 if begun_by == "a timer" else 100)


def test_a_blocking_call_after_advance_sees_the_work_through():
    with VirtualClock() as clock:
        agent = Agent(slow_after(2))
        agent.run(id="r")
        clock.advance(5, agent)
        assert (agent.resume("r").status, clock.elapsed) == ("done", 102)


def test_work_in_the_background_goes_on_for_a_test_that_only_polls(monkeypatch):
    monkeypatch.setattr("stateward.engine.testing.virtual.PAUSE", 0.05)
    with VirtualClock():
        agent = Agent(slow_after(1_000))
        agent.send("r", Started(), start=True, wait=False)
        until(lambda: agent.get("r").status == "done", seconds=20)
