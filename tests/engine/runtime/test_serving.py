import gc
import weakref

import anyio
import pytest
import trio

from stateward.engine import Agent, Machine, State, state
from tests.support.kit import (
    Answer,
    Gate,
    Go,
    Ok,
    asking,
    done,
    interrupt,
)
from tests.support.time import virtual


@virtual
async def test_serving_fires_timers_and_resumes_crashed_runs(location):
    gate, nap = Gate(), State("nap")
    work = state(name="work", repeatable=True)(gate)
    machine = Machine("m", work.on(Ok).to(nap), nap.after(86_400).to(done), initial=work)
    await interrupt(lambda: Agent(machine, store=location).arun(id="r"), gate.entered)
    gate.opened.set()
    async with Agent(machine, store=location).serving() as agent:
        await anyio.sleep(86_399)
        assert (agent.get("r").state, agent._local.runners) == ("nap", {})
        await anyio.sleep(2)
        assert agent.get("r").status == "done"


@virtual
async def test_leaving_serving_finishes_the_activity_and_leaves_the_next_for_another_driver(location):
    made = []

    async def activity(run, event):
        await anyio.sleep(10)
        made.append(run.state)
        return Ok()

    first, second = (state(name=name)(activity) for name in ("first", "second"))
    machine = Machine("m", first.on(Ok).to(second), second.on(Ok).to(done), initial=first)
    async with Agent(machine, store=location).serving() as agent:
        await agent.asend("r", Go(), start=True, wait=False)
        await anyio.sleep(1)
    assert (made, agent.get("r").state) == (["first"], "second")
    assert (await Agent(machine, store=location).aresume("r")).status == "done"
    assert made == ["first", "second"]


@virtual
async def test_serving_leaves_alone_a_run_that_it_cannot_continue(location, caplog):
    old = State("old")
    await Agent(
        Machine("asking", old.on(Go).to(done), old.after(5).to(done), initial=old), store=location
    ).arun(id="a")
    async with Agent(asking(lambda s: s.after(10).to(done)), store=location).serving() as agent:
        await agent.arun(id="b")
        await anyio.sleep(60)
    assert [(o.id, o.status) for o in agent.runs()] == [("b", "done"), ("a", "waiting")]
    assert caplog.text.count("run 'a' is left as it is") == 1


@virtual
@pytest.mark.slow
async def test_a_waiting_run_holds_no_task_and_a_finished_one_no_memory(tmp_path):
    events = []

    async def remember(run, event):
        events.append(weakref.ref(event))

    agent = Agent(asking(lambda s: s.after(9).to(done), on_enter=remember), store=tmp_path / "s.db")
    before = trio.lowlevel.current_statistics().tasks_living
    for n in range(50):
        await agent.arun(Go(n=n), id=str(n))
    assert trio.lowlevel.current_statistics().tasks_living == before
    for n in range(50):
        await agent.asend(str(n), Answer())
    gc.collect()
    assert [event() for event in events] == [None] * 100
