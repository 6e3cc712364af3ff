"""A parent that waits for children is "running" while one of them works."""

import anyio
import pytest

from stateward.engine import Agent, Machine, State, state
from tests.support.families import items, joining
from tests.support.kit import Answer, Gate, Go, Note, Ok, done


def family(gate, depth=1):
    ask, again, work = State("ask"), State("again"), state(name="work")(gate)
    rows = [ask.on(Answer).to(work), work.on(Ok).to(again), again.on(Answer).to(done)]
    machine = Machine("child", rows, initial=ask)
    for level in range(depth):
        machine = joining(machine, lambda each: each.on(Note).stay(), name=f"level {level}", over=items(1))
    return machine


@pytest.mark.anyio
@pytest.mark.parametrize("depth", [1, 2])
async def test_a_parent_is_running_from_its_childs_answer_until_the_family_rests(location, depth):
    gate, seen = Gate(), []
    agent = Agent(family(gate, depth), store=location)
    before = await agent.arun(Go(), id="r")
    stale = await agent.aget("r")
    answered = await agent.asend(before.pending[0].id, Answer(), wait=False)
    await gate.entered.wait()
    during = await agent.aget("r")
    assert (answered.status, during.status, during.pending, during.takes) == ("running", "running", [], ())
    assert stale.pending == []
    assert [[run.id for run in await agent.aruns(status=s)] for s in ("running", "waiting")] == [["r"], []]

    async def watch():
        _ = [record async for record in agent.watch("r", until="waiting")]
        seen.append([run.state for run in agent.get("r").pending])

    with anyio.fail_after(20):
        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await anyio.wait_all_tasks_blocked()
            gate.opened.set()
    assert (seen, agent.get("r").status) == ([["again"]], "waiting")


@pytest.mark.anyio
async def test_a_limit_counts_the_runs_that_are_listed(location):
    gate = Gate()
    async with Agent(family(gate), store=location) as agent:
        for n in range(6):
            await agent.arun(Go(), id=str(n))
        for n in (0, 4, 5):
            await agent.asend(str(n), Answer(), wait=False)
        assert [run.id for run in agent.runs(status="waiting", limit=2)] == ["3", "2"]
        assert [run.id for run in agent.runs(status="running", limit=3)] == ["5", "4", "0"]
        gate.opened.set()
