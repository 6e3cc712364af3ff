"""Opening a stream, what it reads from the store, and following a chat that another process runs."""

import collections

import anyio
import pytest

from stateward.engine import Agent, Approve, Archive, MemoryStore, RunNotFound, UserQueryReceived, tool
from stateward.engine import updates as u
from stateward.engine.testing import ScriptedModel, Streamed, tool_call
from stateward.machines import assistant
from tests.support.processes import ForkedProgram
from tests.support.streams import folded, live_text, read
from tests.support.time import virtual

HELLO = UserQueryReceived(content="Hello")


@tool(approval=True)
async def pay() -> str:
    """Pay."""
    return "paid"


class Counting(MemoryStore):
    """Counts, by run, the heads and records that are read."""

    def __init__(self):
        super().__init__()
        self.reads = collections.Counter()

    def head(self, run):
        self.reads[run] += 1
        return super().head(run)

    def records(self, run, after, upto):
        self.reads[run] += upto - after
        return super().records(run, after, upto)

    def versions_of(self, runs):
        return {run: MemoryStore.head(self, run).version for run in runs}


@pytest.mark.anyio
async def test_an_archive_follows_what_another_agent_does_on_every_store(location):
    model = ScriptedModel(tool_call(pay), "Paid.")
    async with Agent(assistant(model, tools=[pay], chat=False), store=location) as agent:
        await agent.arun(HELLO, id="chat")
        async with Archive(location) as archive:
            updates = []
            with anyio.fail_after(20):
                async for update in archive.stream("chat"):
                    updates.append(update)
                    if isinstance(update, u.Rested) and update.waits:
                        await agent.asend(update.waits[0].run, Approve(), wait=False)
            assert archive._store.versions_of(["chat", "none"]) == {
                "chat": archive._store.head("chat").version
            }
    view = folded(updates)
    assert (view.statuses, view.rest.text, view.rest.ended) == ([("pay", "ok")], "Paid.", True)


@pytest.mark.slow
@virtual
async def test_a_crash_in_mid_answer_takes_back_what_the_dead_process_had_streamed(tmp_path):
    source = """
        import os, anyio
        from stateward.engine import Agent, UserQueryReceived
        from stateward.engine.testing import ScriptedModel, Streamed
        from stateward.machines import assistant

        async def main():
            agent = Agent(assistant(ScriptedModel(Streamed("Lost", "!", pause=0.05))), store="runs.db")
            await agent.asend("chat", UserQueryReceived(content="Hello"), start=True, wait=False)
            async for update in agent.stream("chat"):
                if update.type == "text_added":
                    print(update.cursor, flush=True)
                    os._exit(9)
    """
    cursor = ForkedProgram(tmp_path, source)("anyio.run(main)", exits=9)
    async with Agent(assistant(ScriptedModel(Streamed("Found."))), store=tmp_path / "runs.db") as agent:
        assert await read(agent, after=cursor, until="now") == []
        await agent.aresume("chat")
        assert live_text(await read(agent, after=cursor)) == [None, "Found."]


@virtual
async def test_opening_late_in_a_chat_reads_no_more_than_opening_early():
    store, costs = Counting(), []
    async with Agent(assistant(ScriptedModel(default="Yes.")), store=store) as agent:
        for turns in (10, 40):
            for _ in range(turns):
                await agent.asend("chat", HELLO, start=True)
            store.reads.clear()
            updates = await read(agent, after="turn")
            assert folded(updates).outcomes == [("answered", None)]
            assert live_text(await read(agent, after=updates[0].cursor)) == ["Yes."]
            costs.append(store.reads["chat"])
        assert len(folded(await read(agent)).outcomes) == 50
    assert costs[0] == costs[1]


@pytest.mark.anyio
async def test_a_stream_reads_nothing_when_another_chat_changes():
    store = Counting()
    machine = assistant(ScriptedModel(default="Yes."))
    async with Agent(machine, store=store) as agent, Agent(machine, store=store) as other:
        await agent.arun(HELLO, id="chat")
        rested = anyio.Event()

        async def listen():
            async for update in agent.stream("chat"):
                if isinstance(update, u.Rested):
                    rested.set()

        async with anyio.create_task_group() as group:
            group.start_soon(listen)
            await rested.wait()
            await anyio.sleep(0.05)
            store.reads.clear()
            for each in (agent, other) * 2:
                await each.arun(HELLO)
                await anyio.sleep(0.015)
            assert store.reads["chat"] == 0
            group.cancel_scope.cancel()


@virtual
async def test_what_cannot_be_streamed_is_refused_with_the_reason():
    async with Agent(assistant(ScriptedModel(tool_call(pay)), tools=[pay])) as agent:
        [call] = (await agent.arun(HELLO, id="chat")).pending
        with pytest.raises(RunNotFound):
            await read(agent, "none")
        with pytest.raises(ValueError, match="is a child of 'chat'"):
            await read(agent, call.id)
        with pytest.raises(ValueError, match="until='waiting' must be"):
            await read(agent, until="waiting")
        for after in ("", 3, "1-1", "1-99-0", "3-2-0", "1-1-0~../x-1-1-0", "1-1-0" + "~1.1-0-0-0" * 50_000):
            with pytest.raises(ValueError, match="is not a cursor"):
                await read(agent, after=after)
        assert agent._watcher.followers == {}


@virtual
async def test_a_stream_of_a_chat_that_is_deleted_raises():
    async with Agent(assistant(ScriptedModel("Yes."))) as agent:
        await agent.arun(HELLO, id="chat")
        with pytest.raises(RunNotFound), anyio.fail_after(5):
            async for update in agent.stream("chat"):
                if isinstance(update, u.Rested):
                    await agent.adelete("chat")
