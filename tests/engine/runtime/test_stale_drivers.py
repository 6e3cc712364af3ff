"""Races that the simulation found, each as the smallest story that shows it."""

import anyio
import pytest

from stateward.engine import Agent, EventRefused, Final, Hook, Machine, State
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, Note, asking, done, eventually


@pytest.mark.anyio
async def test_a_cancel_queued_behind_a_send_that_loses_is_not_lost(location):
    ask, rework = State("ask"), State("rework")
    rows = [ask.on(Answer).to(Final("accepted")), ask.on(Note).to(rework), rework.on(Go).to(done)]
    mine, theirs = (Agent(Machine("m", rows, initial=ask), store=location) for _ in range(2))

    async def send(agent, id, event, delay):
        for _ in range(delay):
            await anyio.lowlevel.checkpoint()
        try:
            await agent.asend(id, event)
        except EventRefused:
            return

    for n in range(12):
        await mine.arun(id=(id := str(n)))
        async with anyio.create_task_group() as group:
            group.start_soon(send, theirs, id, Note(), n % 4)
            group.start_soon(send, mine, id, Answer(), n // 4)
            await anyio.lowlevel.checkpoint()
            assert (await mine.acancel(id)).status in ("done", "cancelled")
        records = mine.get(id).records
        assert [record.source for record in records[1:]] == [record.target for record in records[:-1]]


@pytest.mark.anyio
async def test_a_parent_hears_of_a_child_that_ends_while_it_holds_an_older_copy(location):
    class Stall(Hook):
        points = ("run",)

        async def before(self, call):
            if call.run.id == child and not stalled.is_set():
                stalled.set()
                await carry_on.wait()

    machine, stalled, carry_on = joining(asking(), over=items(1)), anyio.Event(), anyio.Event()
    worker, approver = Agent(machine, store=location, hooks=[Stall()]), Agent(machine, store=location)
    child = (await approver.arun(Go(), id="r")).pending[0].id
    async with anyio.create_task_group() as group:
        group.start_soon(worker.aresume, "r")
        await stalled.wait()
        await approver.asend(child, Answer(), wait=False)
        await eventually(
            lambda: not approver._store.mail(run="r")
        )  # the worker has read that the child ended
        carry_on.set()
    assert worker.get("r").status == "done"
