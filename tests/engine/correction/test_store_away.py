"""While the store does not answer, self-correction neither stops the event loop nor holds a cancellation."""

import asyncio
import threading

import anyio
import pytest

from stateward.engine import Agent, Failure
from stateward.engine.correction import Breaker, Monitor, breaker_guard, sample_buffer
from stateward.engine.correction.circuit import Circuit
from stateward.engine.correction.history import History
from tests.support.kit import Go, Ok, eventually, single

pytestmark = pytest.mark.anyio


class Stall:
    """Once `begin` is called, writes to a store's breakers and tallies wait in their threads for `end`."""

    def __init__(self, store):
        self.reached, self._going = threading.Event(), threading.Event()
        self.begin, self.end = self._going.clear, self._going.set
        self.end()
        update = store.update

        def stalled(space, key, change):
            if space in (Circuit.SPACE, History.SPACE) and not self._going.is_set():
                self.reached.set()
                assert self._going.wait(10), "the event loop or a cancellation waited for the store"
            return update(space, key, change)

        store.update = stalled


@pytest.fixture
def stalling(tmp_path, monkeypatch):
    """An agent whose call fails if `Go.n` is 1, and stalls the store as it ends if `Go.n` is 2 or 3."""
    monkeypatch.setattr(breaker_guard, "GRACE", 0.05)
    monkeypatch.setattr(sample_buffer, "DELAY", 999)

    async def work(run, go):
        if go.n >= 2:
            stall.begin()
        if go.n % 2:
            raise Failure("transient", "HTTP 500")
        return Ok()

    terms = Breaker(failures=1, cooldown=0)
    agent = Agent(single(work, dependency="eu"), store=tmp_path / "runs.db", hooks=[terms])
    stall = Stall(agent._store)
    yield agent, stall
    stall.end()


async def breaker_is(agent, wanted):
    async def reached():
        return (await Monitor(agent).ahealth())["eu"].breaker == wanted

    await eventually(reached)


@pytest.mark.parametrize("moment", ["failure", "probe claimed", "probe failed", "probe succeeded"])
async def test_a_cancellation_is_not_held_and_the_breaker_is_right_afterwards(stalling, moment):
    agent, stall = stalling
    if moment != "failure":
        await agent.arun(Go(n=1))
    if moment == "probe claimed":
        stall.begin()
    async with anyio.create_task_group() as group:
        group.start_soon(agent.arun, Go(n=3 if "fail" in moment else 2))
        await eventually(stall.reached.is_set)
        group.cancel_scope.cancel()
        cancelled = anyio.current_time()
    assert anyio.current_time() - cancelled < 5
    stall.end()
    await breaker_is(agent, "closed" if moment == "probe succeeded" else "open")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_asyncios_own_cancellation_is_not_held_either(stalling, anyio_backend):
    agent, stall = stalling
    await agent.arun(Go(n=1))
    stall.begin()
    task = asyncio.create_task(agent.arun(Go()))
    await eventually(stall.reached.is_set)
    task.cancel()
    assert (await asyncio.wait([task], timeout=5))[0] == {task}


async def test_a_failure_that_is_not_cancelled_waits_for_a_slow_store_and_is_counted_once(stalling):
    agent, stall = stalling
    async with anyio.create_task_group() as group:

        async def fail():
            assert (await agent.arun(Go(n=3))).event.tier == "systemic"

        group.start_soon(fail)
        await eventually(stall.reached.is_set)
        await anyio.sleep(3 * breaker_guard.GRACE)
        stall.end()
    assert (await Monitor(agent).ahealth())["eu"].failures == 1


async def test_healthy_calls_go_on_while_a_health_check_waits_for_the_store(stalling):
    agent, stall = stalling
    await agent.arun(Go(n=2))
    async with anyio.create_task_group() as group:
        group.start_soon(Monitor(agent).ahealth)
        await eventually(stall.reached.is_set)
        assert (await agent.arun(Go())).status == "done"
        stall.end()
    assert (await Monitor(agent).ahealth())["eu"].calls == 2
