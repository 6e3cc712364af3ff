"""Races, most of them found by the simulation, each as the smallest story that shows it."""

import contextlib
import threading

import anyio
import pytest

from stateward.engine import Agent, EventRefused, Final, Hook, Machine, MemoryStore, State, hook
from stateward.engine.core.records import Sender
from stateward.engine.runtime.envelope import Envelope
from tests.support.families import items, joining
from tests.support.kit import Answer, Gate, Go, Note, Ok, asking, done, eventually, kinds, single


@pytest.mark.anyio
async def test_a_cancel_queued_behind_a_send_that_loses_is_not_lost():
    class Slow(MemoryStore):
        nonblocking = in_memory = False

        def commit(self, writes, **options):
            if any(record.type == "Answer" for write in writes for record in write.records):
                under_way.set()
                overtaken.wait(30)
            return super().commit(writes, **options)

    async def answer():
        with contextlib.suppress(EventRefused):
            await mine.asend("r", Answer())

    ask, rework, store = State("ask"), State("rework"), Slow()
    rows = [ask.on(Answer).to(Final("accepted")), ask.on(Note).to(rework), rework.on(Go).to(done)]
    mine, theirs = (Agent(Machine("m", rows, initial=ask), store=store) for _ in range(2))
    under_way, overtaken = threading.Event(), threading.Event()
    await mine.arun(id="r")
    async with anyio.create_task_group() as group:
        group.start_soon(answer)
        await eventually(under_way.is_set)
        group.start_soon(mine.acancel, "r")
        await anyio.wait_all_tasks_blocked()
        await theirs.asend("r", Note())
        overtaken.set()
    assert kinds(mine.get("r"))[1:] == [("move", "Note"), ("end", "Cancelled")]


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


@pytest.mark.anyio
async def test_mail_is_taken_once_though_one_fetch_of_it_is_slow():
    class Slow(MemoryStore):
        nonblocking = in_memory = False

        def mail(self, *, run=None, owner=None):
            found = super().mail(run=run, owner=owner)
            if run and found and not stalled.is_set():
                stalled.set()
                carry_on.wait(30)
            return found

    gate, store, stalled, carry_on = Gate(), Slow(), threading.Event(), threading.Event()
    owner, other = (Agent(single(gate, lambda s: s.on(Note).stay()), store=store) for _ in range(2))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: owner.arun(id="r"))
        await gate.entered.wait()
        group.start_soon(other.asend, "r", Note())
        await eventually(stalled.is_set)
        mailbox = owner._local.runners["r"].mailbox
        with anyio.move_on_after(0.2):  # later fetches get the chance to overtake it
            await mailbox.fetch()
            await eventually(lambda: not store.mail(run="r"))
            await mailbox.fetch()
        carry_on.set()
        await eventually(lambda: not store.mail(run="r"))
        await mailbox.fetch()
        gate.opened.set()
    assert owner.get("r").log.count(Note) == 1


@pytest.mark.anyio
async def test_a_sender_is_not_told_a_state_from_before_another_owner_took_its_mail():
    class Overtaken(MemoryStore):
        def head(self, run):
            return older.pop() if older else super().head(run)

    store, older = Overtaken(), []
    mine, theirs = (Agent(asking(), store=store) for _ in range(2))
    await mine.arun(id="r")
    waiting, envelope = store.head("r"), Envelope(Answer(), "{}", Sender())
    envelope.mark_stored(store.post("r", envelope.body()))
    await theirs.aresume("r")
    older.append(waiting)
    assert (await mine._local.run_until_idle("r", envelope=envelope)).status == "done"


@pytest.mark.anyio
async def test_an_activity_that_a_hook_around_the_run_cuts_short_is_not_run_again():
    @hook("wrap", "run")
    async def impatient(call, proceed):
        async with anyio.create_task_group() as group:
            group.start_soon(cancel_once_entered, group.cancel_scope)
            await proceed()

    async def cancel_once_entered(scope):
        await gate.entered.wait()
        scope.cancel()
        gate.opened.set()

    gate = Gate()
    outcome = await Agent(single(gate), hooks=[impatient]).arun()
    assert (gate.count, outcome.status, outcome.event.kind) == (1, "failed", "unknown")


@pytest.mark.anyio
async def test_a_run_that_has_ended_stays_so_if_a_sender_is_cancelled_while_loading_it():
    class Slow(MemoryStore):
        nonblocking = in_memory = False

        def mail(self, *, run=None, owner=None):
            if run and has_ended:
                loading.set()
                carry_on.wait(30)
            return super().mail(run=run, owner=owner)

    has_ended, loading, carry_on = False, threading.Event(), threading.Event()
    agent = Agent(single(lambda run, event: Ok()), store=Slow())
    has_ended = (await agent.arun(id="r")).status == "done"
    async with anyio.create_task_group() as group:
        group.start_soon(agent.asend, "r", Note())
        await eventually(loading.is_set)
        group.cancel_scope.cancel()
        carry_on.set()
    await agent.aclose()
    assert agent.get("r").status == "done"
