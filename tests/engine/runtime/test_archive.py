"""Reading and removing runs."""

from datetime import timedelta

import anyio
import pytest

from stateward.engine import (
    Agent,
    Archive,
    Chunk,
    MachineChanged,
    Message,
    Reply,
    RunNotFound,
    StatewardError,
    StoreError,
)
from stateward.engine.runtime import watcher
from stateward.engine.testing import ScriptedModel, Streamed
from tests.support.families import items, joining
from tests.support.kit import Answer, Note, Ok, asking, single
from tests.support.time import virtual


@pytest.mark.anyio
async def test_watch_streams_records_and_chunks_and_a_reader_that_leaves_cancels_nothing(location):
    model, gate, seen = ScriptedModel(Streamed("Hel", "lo")), anyio.Event(), []

    async def work(run, event):
        await gate.wait()
        await run.ask(model, "Hi", stream=True)
        return Ok()

    agent = Agent(single(work), store=location)

    async def read():
        async for item in agent.watch("r"):
            seen.append(item.text if isinstance(item, Chunk) else item.type)
            gate.set()

    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(id="r"))
        leaver = agent.watch("r")
        await anext(leaver)
        await leaver.aclose()
        group.start_soon(read)
    assert seen == ["Started", "LLMRequestSent", "Hel", "lo", "LLMResponseReceived", "Ok"]
    assert [record.seq async for record in Archive(location).watch("r", after=2)] == [3, 4]


@pytest.mark.anyio
async def test_watch_follows_a_run_that_another_agent_drives(location):
    agent = Agent(asking(), store=location)
    await agent.arun(id="r")
    assert [record.type async for record in agent.watch("r", until="waiting")] == ["Started"]
    seen = []
    async for record in Archive(location).watch("r"):
        seen.append(record.type)
        if record.seq == 1:
            await agent.asend("r", Answer())
    assert seen == ["Started", "Answer"]


@virtual
async def test_runs_filters_and_prune_removes_only_what_ended_long_ago(location):
    agent = Agent(asking(), store=location)
    await agent.asend("old", Answer(), start=True)
    await agent.arun(id="old and waiting")
    await anyio.sleep(7200)
    await agent.asend("new", Answer(), start=True)

    def ids(**filters):
        return [outcome.id for outcome in agent.runs(**filters)]

    assert (ids(status="done"), ids(state="ask")) == (["new", "old"], ["old and waiting"])
    assert (ids(since=timedelta(hours=1)), ids(before=timedelta(hours=1), status="done")) == (
        ["new"],
        ["old"],
    )
    with pytest.raises(ValueError, match="running, waiting, done"):
        ids(status="finished")
    assert agent.prune(timedelta(hours=1)) == ["old"]
    assert ids() == ["new", "old and waiting"]


@pytest.mark.anyio
async def test_delete_takes_children_along_and_refuses_a_child_alone(location):
    agent = Agent(joining(asking(), over=items(1, 2)), store=location)
    child = (await agent.arun(id="r")).pending[0]
    with pytest.raises(StoreError, match="is a child of 'r'"):
        agent.delete(child.id)
    agent.delete("r")
    assert agent.runs(children=True) == []
    with pytest.raises(RunNotFound):
        await agent.asend("r", Answer())


@pytest.mark.anyio
async def test_delete_refuses_a_run_at_work(location):
    async def work(run, event):
        with pytest.raises(StoreError, match="is working now"):
            Archive(location).delete(run.id)
        return Ok()

    assert (await Agent(single(work), store=location).arun()).status == "done"


def test_a_run_deleted_and_started_again_elsewhere_is_not_mistaken_for_the_old_one(location):
    first, second = (Agent(asking(lambda s: s.on(Note).at_most(1).stay()), store=location) for _ in range(2))
    first.send("r", Note(), start=True)
    second.delete("r")
    second.run(id="r")
    assert len(first.send("r", Note()).records) == 2


def test_an_agent_does_not_delete_another_machines_run(location):
    Agent(asking(), store=location).run(id="r")
    other = Agent(single(lambda run, event: Ok()), store=location)
    with pytest.raises(MachineChanged, match="belongs to machine 'asking'"):
        other.delete("r")
    assert other.get("r").status == "waiting"


class Torrent:
    """A model that streams its whole answer before any reader gets a turn."""

    name = "fake:torrent"

    async def complete(self, request, on_chunk=None):
        words = [f"{n} " for n in range(350)]
        for word in words:
            on_chunk(Chunk(text=word))
        return Reply(message=Message(role="assistant", content="".join(words)))


async def watched(answers, location):
    async def talk(run, event):
        await anyio.wait_all_tasks_blocked()
        for n in range(answers):
            await run.ask(Torrent(), str(n), stream=True)
        return Ok()

    agent = Agent(single(talk), store=location)
    await agent.asend("r", Note(), start=True, wait=False)
    reader = agent.watch("r")
    await anext(reader)
    await agent.aresume("r")
    return [item async for item in reader]


@pytest.mark.anyio
@pytest.mark.slow
async def test_a_reader_that_falls_behind_gets_all_the_text_or_is_told(monkeypatch):
    monkeypatch.setattr(watcher, "MAX_CHUNKS", 100)
    chunks = [item.text for item in await watched(2, None) if isinstance(item, Chunk)]
    assert "".join(chunks).split() == [str(n) for n in range(350)] * 2
    with pytest.raises(StatewardError, match="watch it again with after=1"):
        await watched(60, None)
