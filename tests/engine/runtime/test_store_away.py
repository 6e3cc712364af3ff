"""While the store is away, only those who need it wait: the event loop goes on."""

import contextlib
import sqlite3
import threading

import anyio
import pytest

from stateward.engine import Agent, Archive, MemoryStore, SQLiteStore, StoreError
from stateward.engine.journal import sqlite_file
from stateward.engine.journal.store import Store
from stateward.engine.loop import threads
from tests.support.families import items, joining
from tests.support.kit import Answer, Gate, Go, Note, Ok, asking, eventually, single


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.anyio
async def test_a_cancelled_caller_lets_go_of_its_run_once_the_lock_is_free(tmp_path):
    """This task holds the lock, so a loop that waited for it would wait for the store's whole timeout."""
    gate, path = Gate(), tmp_path / "runs.db"
    agent = Agent(single(gate), store=SQLiteStore(path, timeout=600))
    with contextlib.ExitStack() as outage:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: agent.arun(id="r"))
            await gate.entered.wait()
            outage.enter_context(locked(path))
            group.cancel_scope.cancel()
        assert (await agent.aget("r"))._head.owner is not None
    assert (await Agent(single(gate), store=path).aresume("r")).event.kind == "unknown"


@pytest.mark.anyio
async def test_an_agents_first_run_waits_for_the_lock_without_holding_up_the_loop(tmp_path):
    agent = Agent(asking(), store=SQLiteStore(tmp_path / "runs.db", timeout=600))
    async with anyio.create_task_group() as group:
        with locked(tmp_path / "runs.db"):
            group.start_soon(lambda: agent.arun(id="r"))
            await anyio.wait_all_tasks_blocked()
    assert agent.get("r").status == "waiting"


@pytest.mark.anyio
async def test_commits_to_a_slow_disk_leave_the_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "SLOW_COMMIT", -1)
    store, committers = SQLiteStore(tmp_path / "runs.db"), set()
    store._db._connection("write").set_trace_callback(lambda sql: committers.add(threading.get_ident()))
    assert (await Agent(asking(), store=store).arun()).status == "waiting"
    assert committers and threading.get_ident() not in committers


class Distant(MemoryStore):
    """It notes the calls that are made on the loop's thread."""

    nonblocking = in_memory = False

    def __init__(self):
        super().__init__()
        self.on_the_loop, loop_thread = set(), threading.get_ident()

        def noted(name, method):
            def call(*args, **kwargs):
                if threading.get_ident() == loop_thread:
                    self.on_the_loop.add(name)
                return method(*args, **kwargs)

            return call

        for name in Store.__abstractmethods__:
            setattr(self, name, noted(name, getattr(self, name)))


@pytest.mark.anyio
async def test_no_async_call_uses_a_distant_store_on_the_loop(tmp_path):
    store = Distant()
    async with Agent(joining(asking(lambda s: s.on(Note).stay()), over=items(1, 2)), store=store) as agent:
        agent.subscribe(Go, lambda event: 1 / 0)
        await agent.arun(Go(), id="r")
        outcome = await (await agent.aget("r")).aload()
        assert (len(outcome.to_dict()["pending"]), len(outcome.children), outcome.usage.calls) == (2, 2, 0)
        assert (outcome.to_graph()["name"], outcome.path, outcome.event) == (outcome.machine, ["each"], Go())
        await agent.asend(outcome.pending[0].id, Note(), key="k")
        await agent.asend(outcome.pending[0].id, Answer(), key="answer", wait=False)
        await agent.afork("r", new_id="fork")
        await agent.acancel("r")
        assert len([record async for record in agent.watch("r")]) > 2
        assert await agent.adead_letters() and await agent.aredeliver() == 0
        await agent.aexport(tmp_path / "runs.jsonl", ["r"])
        assert await agent.aprune(0) == ["r"]
        assert "r" in await agent.aimport(tmp_path / "runs.jsonl")
        await agent.adelete("r")
    async with Archive(store) as archive:
        assert [run.id for run in await archive.aruns()] == ["fork"]
    assert store.on_the_loop == set()


@pytest.mark.anyio
async def test_plain_functions_cannot_take_every_thread_from_the_store(monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 2)
    store, release, busy = Distant(), threading.Event(), []
    hog = Agent(single(lambda run, event: busy.append(run.id) or (release.wait(60) and Ok())))
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(hog.arun)
        await eventually(lambda: len(busy) == 2)
        with anyio.fail_after(20):
            assert (await Agent(asking(), store=store).arun()).status == "waiting"
        release.set()


@pytest.mark.anyio
async def test_an_event_in_a_write_whose_outcome_is_unknown_is_not_offered_again():
    class Doubtful(Distant):
        doubts = False

        def commit(self, writes):
            made = super().commit(writes)
            if self.doubts and any(write.records for write in writes):
                self.doubts = False
                raise StoreError("the reply was lost")
            return made

    gate, store = Gate(), Doubtful()
    agent = Agent(single(gate, lambda s: s.on(Note).stay(), repeatable=True), store=store)
    await agent.asend("r", Go(), start=True, wait=False)
    await gate.entered.wait()
    store.doubts = True
    with pytest.raises(StoreError, match="the reply was lost"):
        await agent.asend("r", Note(), wait=False)
    gate.opened.set()
    assert (await agent.aresume("r")).event == Ok(n=1)
