"""Nobody waits for ever: not a sender, not the next driver, and not a program that is shutting down."""

import threading

import anyio
import pytest

from stateward.engine import (
    Agent,
    Hook,
    Machine,
    MachineChanged,
    MemoryStore,
    State,
    StoreError,
    state,
)
from tests.support.families import items, joining
from tests.support.kit import Answer, Go, Note, Ok, asking, done, eventually, interrupt, raising, single
from tests.support.time import virtual


def test_a_blocking_call_in_an_async_activity_fails_rather_than_stops_every_run():
    helper, outcomes = Agent(single(raising())), []

    async def work(run, event):
        return helper.run().event

    thread = threading.Thread(target=lambda: outcomes.append(Agent(single(work)).run()), daemon=True)
    thread.start()
    thread.join(10)
    assert "await agent.arun(" in outcomes[0].event.message


@virtual
async def test_a_run_may_answer_the_run_whose_activity_waits_for_it():
    @state
    async def request(run, event) -> Ok:
        await agent.asend("clerk", Note(text=run.id), start=True)
        return Ok()

    @state
    async def reply(run, note: Note) -> Ok:
        await agent.asend(note.text, Answer())
        return Ok()

    idle, wait = State("idle"), State("wait")
    machine = Machine(
        "m",
        idle.on(Go).to(request),
        idle.on(Note).to(reply),
        reply.on(Ok).to(done),
        request.defer(Answer),
        request.on(Ok).to(wait),
        wait.on(Answer).to(done),
        initial=idle,
    )
    agent = Agent(machine)
    with anyio.fail_after(60):
        assert (await agent.asend("customer", Go(), start=True)).status == "done"


@pytest.mark.anyio
@pytest.mark.parametrize("file", [None, "runs.db"])
async def test_what_a_hook_sends_to_its_own_run_is_taken_before_the_run_rests(tmp_path, file):
    async def approve(run, event):
        if run.state == "ask":
            await agent.asend(run.id, Answer())

    async with Agent(asking(on_enter=[approve]), store=file and tmp_path / file) as agent:
        assert (await agent.arun()).status == "done"


@virtual
@pytest.mark.parametrize("how", ["serving", "close"])
async def test_background_work_is_cut_short_when_the_grace_runs_out(how):
    finished = []

    async def slow(run, event):
        await anyio.sleep(100)
        finished.append(run.id)
        return Ok()

    machine, store = single(slow), MemoryStore()
    agent = Agent(machine, store=store)
    if how == "serving":
        async with agent.serving(grace=5):
            await agent.asend("r", Go(), start=True, wait=False)
            await anyio.sleep(1)
    else:
        await agent.asend("r", Go(), start=True, wait=False)
        await anyio.sleep(1)
        await agent.aclose(grace=5)
    assert store.head("r").owner is None
    await anyio.sleep(200)
    assert (finished, agent.get("r").status) == ([], "running")


class Flaky(MemoryStore):
    broken = ""

    def commit(self, writes):
        if self.broken == "commit":
            raise StoreError("the disk is full")
        return super().commit(writes)

    def seen(self, run, key):
        if self.broken == "seen":
            self.broken = ""
            raise StoreError("cannot read")
        return super().seen(run, key)


@pytest.mark.anyio
async def test_a_run_that_the_store_failed_under_is_let_go_once_the_store_mends():
    async def work(run, event):
        store.broken = "commit"
        return Ok()

    machine, store = single(work), Flaky()
    async with Agent(machine, store=store) as first, Agent(machine, store=store) as second:
        with pytest.raises(StoreError):
            await first.arun(id="r")
        store.broken = ""
        with anyio.fail_after(5):
            assert (await second.aresume("r")).event.kind == "unknown"


@pytest.mark.anyio
async def test_a_parent_whose_child_cannot_continue_is_left_free_for_a_version_that_can():
    def version(name):
        ask = State(name)
        child = Machine("child", ask.on(Answer).to(done), initial=ask)
        return Agent(joining(child, over=items(0)), store=store)

    store = MemoryStore()
    async with version("ask") as old, version("renamed") as new:
        await old.arun(id="r")
        with pytest.raises(MachineChanged):
            await new.aresume("r")
        with anyio.fail_after(5):
            assert (await old.asend("r", Answer())).status == "done"


@virtual
async def test_a_failed_read_strands_no_sender():
    async def slow(run, event):
        await anyio.sleep(1)

    async def send(key):
        try:
            await agent.asend("r", Note(), key=key)
        except StoreError:
            await agent.asend("r", Note(), key=key)

    agent = Agent(asking(lambda ask: ask.on(Note).stay(), on_enter=[slow]), store=(store := Flaky()))
    store.broken = "seen"
    with anyio.fail_after(60):
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: agent.arun(id="r"))
            await anyio.sleep(0.5)
            for key in "abc":
                group.start_soon(send, key)
    assert agent.get("r").log.count(Note) == 3


@pytest.mark.anyio
async def test_a_server_finishes_a_join_that_was_interrupted_after_a_child_woke_it():
    class Stall(Hook):
        points, armed = ("handoff",), False

        async def wrap(self, call, proceed):
            if self.armed:
                self.armed = False
                stalled.set()
                await anyio.sleep_forever()
            return await proceed(call.input)

    stalled, stall = anyio.Event(), Stall()
    async with Agent(joining(asking(), over=items(0)), hooks=[stall]) as agent:
        await agent.arun(id="r")
        stall.armed = True
        await interrupt(lambda: agent.asend("r", Answer()), stalled)
        async with agent.serving():
            await eventually(lambda: agent.get("r").status == "done", 3)


@pytest.mark.anyio
async def test_a_subscriber_that_raises_what_is_no_exception_does_not_end_the_loop():
    class Odd(BaseException): ...

    def fussy(event):
        raise Odd

    async with Agent(single(raising())) as agent:
        agent.subscribe(Ok, fussy)
        assert [(await agent.arun()).status for _ in range(2)] == ["done", "done"]
        assert len(agent.dead_letters()) == 2


@virtual
async def test_waiting_for_ones_own_run_is_an_error():
    async def work(run, event):
        return (await agent.arun(id=run.id)).event

    agent = Agent(single(work))
    assert "its own work" in (await agent.arun()).event.message


@pytest.mark.anyio
async def test_a_waiting_run_still_waits_after_its_sender_is_cancelled(tmp_path):
    def cancels_its_sender(log, note):
        sender.cancel()
        return True

    machine = asking(lambda ask: ask.on(Note).when(cancels_its_sender).stay())
    async with Agent(machine, store=tmp_path / "runs.db") as agent:
        await agent.arun(id="r")
        with anyio.CancelScope() as sender:
            await agent.asend("r", Note())
        assert (sender.cancelled_caught, agent.get("r").status) == (True, "waiting")


@pytest.mark.anyio
async def test_a_sender_is_answered_when_its_own_agent_takes_over_and_reads_its_mail_first():
    posted, read, working, finish = threading.Event(), threading.Event(), [], anyio.Event()

    class Slow(MemoryStore):
        in_memory = False  # so that mail is posted from a thread

        def post(self, run, body):
            number = super().post(run, body)
            posted.set()
            read.wait(10)
            return number

        def mail(self, *, run=None, owner=None):
            return super().mail(run=run) if run else []  # the first owner never hears of it

    async def enter(run, event):
        working.append(run.id)
        if len(working) == 2:  # the heir has read the mail, and cannot take it until this hook returns
            read.set()
            await eventually(lambda: heir._local._router.posted)
            await anyio.sleep(0.01)

    @state(repeatable=True)
    async def work(run, event) -> Ok:
        await finish.wait()
        return Ok()

    async def send():
        await heir.asend("r", Note(), wait=False)
        finish.set()

    work.on_enter(enter)
    machine, store = Machine("m", work.on(Ok).to(done), work.on(Note).stay(), initial=work), Slow()
    async with Agent(machine, store=store) as owner, Agent(machine, store=store) as heir:
        with anyio.fail_after(10):
            async with anyio.create_task_group() as group:
                async with anyio.create_task_group() as first:
                    first.start_soon(lambda: owner.arun(id="r"))
                    await eventually(lambda: working)
                    group.start_soon(send)
                    await eventually(posted.is_set)
                    first.cancel_scope.cancel()
                group.start_soon(heir.aresume, "r")
        assert (heir.get("r").status, heir.get("r").log.count(Note)) == ("done", 1)
