"""Reading, forking, moving and removing runs."""

from datetime import timedelta

import anyio
import pytest

from stateward.engine import (
    Agent,
    Archive,
    Chunk,
    Each,
    Final,
    Joined,
    Machine,
    RunNotFound,
    State,
    StoreError,
    state,
)
from stateward.engine.testing import ScriptedModel, Streamed
from tests.support.kit import Answer, Go, Note, Ok, asking, done, single
from tests.support.time import virtual


def shop(charged):
    async def charge(amount: int) -> None:
        charged.append(amount)

    @state(repeatable=True)
    async def pay(run, event):
        await run.call(charge, 5)
        return Ok()

    ask = State("ask")
    return Machine(
        "shop",
        ask.on(Answer).when(lambda log, e: e.text == "yes").to(pay),
        ask.on(Answer).to(Final("declined")),
        ask.after(100).to(Final("expired")),
        pay.on(Ok).to(done),
        initial=ask,
    )


def family():
    each = Each("each", asking(), over=lambda log, event: [Go(n=1), Go(n=2)])
    return Machine("parent", each.on(Joined).to(done), initial=each)


@virtual
async def test_a_fork_takes_its_own_answer_names_its_parent_and_leaves_it_alone(location):
    """Field case: a fork must not reuse the old answer."""
    agent = Agent(shop(charged := []), store=location)
    await agent.arun(id="r")
    original = (await agent.asend("r", Answer(text="yes"))).records
    await anyio.sleep(1000)
    fork = await agent.afork("r", at=1)
    assert (fork.status, fork.forked_from, fork.repeats) == (
        "waiting",
        "r",
        ['the call charge {"amount": 5}'],
    )
    assert (await agent.asend(fork.id, Answer(text="no"))).path == ["ask", "declined"]
    assert (agent.get("r").records, charged) == (original, [5])


@virtual
async def test_a_fork_that_would_repeat_an_effect_waits_to_be_resumed(location):
    agent = Agent(shop(charged := []), store=location)
    await agent.asend("r", Answer(text="yes"), start=True)
    async with agent.serving():
        fork = await agent.afork("r", at=2, new_id="f")
        await anyio.sleep(1000)
    assert (fork.state, len(fork.repeats), charged) == ("pay", 1, [5])
    assert ((await agent.aresume("f")).status, charged) == ("done", [5, 5])


@virtual
async def test_a_fork_after_a_finished_call_carries_on_without_making_it_again(location):
    agent = Agent(shop(charged := []), store=location)
    original = await agent.asend("r", Answer(text="yes"), start=True)
    assert original.records[3].type == "ToolCallSucceeded"
    fork = await agent.afork("r", at=4)
    assert (fork.status, fork.repeats, charged) == ("done", [], [5])


def test_a_fork_outside_the_run_says_where_it_can_be():
    agent = Agent(asking())
    agent.run(id="r")
    with pytest.raises(ValueError, match="has records 1 to 1"):
        agent.fork("r", at=2)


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
async def test_delete_takes_children_along_and_refuses_a_run_at_work(location):
    agent = Agent(family(), store=location)
    child = (await agent.arun(id="r")).pending[0]
    with pytest.raises(StoreError, match="is a child of 'r'"):
        agent.delete(child.id)
    agent.delete("r")
    assert agent.runs(children=True) == []
    with pytest.raises(RunNotFound):
        await agent.asend("r", Answer())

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


@pytest.mark.parametrize("resave", [lambda t: t.encode(), lambda t: t.replace("\n", "\r\n").encode("utf-16")])
def test_an_export_carries_on_in_another_store(location, tmp_path, resave):
    agent, file = Agent(family(), store=location), tmp_path / "runs.jsonl"
    first, second = agent.run(id="r").pending
    agent.send(first.id, Answer(text="é \u2028 \0"), key="k")
    assert len(agent.export(file, ["r"])) == 3
    file.write_bytes(resave(file.read_text()))
    other = Agent(family(), store=tmp_path / "other.db")
    assert (len(other.import_(file)), other.import_(file)) == (3, [])
    assert [o.records for o in other.runs(children=True)] == [o.records for o in agent.runs(children=True)]
    assert other.get("r").to_graph() == agent.machine.to_graph()
    other.send(first.id, Answer(), key="k")
    assert other.send("r", Answer(text="2")).event.results(Answer) == [
        Answer(text="é \u2028 \0"),
        Answer(text="2"),
    ]
    assert agent.get(second.id).status == "waiting"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: lines[:-1], "has 0 of the 1 records of run 'b'"),
        (lambda lines: [*lines[:-1], lines[-1][:40]], "line 6 of .* cannot be read"),
        (lambda lines: lines[1:], "an export starts with"),
        (lambda lines: ['{"stateward": 2}\n', *lines[1:]], "from a newer Stateward"),
        (lambda lines: [line.replace('"seq":1', '"seq":"x"') for line in lines], "line 2 of .*seq"),
        (lambda lines: [], "is empty"),
    ],
)
def test_a_bad_export_is_explained_and_adds_nothing(tmp_path, spoil, message):
    agent, file, other = Agent(asking()), tmp_path / "runs.jsonl", Agent(asking())
    for run in "ab":
        agent.run(id=run)
    agent.export(file)
    file.write_text("".join(spoil(file.read_text().splitlines(keepends=True))))
    with pytest.raises(StoreError, match=message):
        other.import_(file)
    assert other.runs() == []


def test_an_import_never_overwrites_a_different_run(tmp_path):
    agent, other = Agent(asking()), Agent(asking())
    agent.run(Go(n=1), id="r")
    other.run(Go(n=2), id="r")
    agent.export(tmp_path / "runs.jsonl")
    with pytest.raises(StoreError, match="already has a different run 'r'"):
        other.import_(tmp_path / "runs.jsonl")
    assert other.get("r").event == Go(n=2)
