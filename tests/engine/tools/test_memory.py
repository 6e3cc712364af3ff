import anyio
import pytest

from stateward.engine import Agent, Failure, Memo, Memory, MemoryRead, NotStorable, Retry, recover
from tests.support.calls import result_of
from tests.support.kit import Go, Ok, asking, interrupt, single
from tests.support.processes import ForkedProgram

pytestmark = pytest.mark.anyio


@pytest.fixture
def memory(location):
    with Agent(asking(), store=location) as agent:
        yield agent.memory


async def test_values_come_back_and_namespaces_are_apart(memory):
    values = [0, False, "", [], {"a": [1.5, None, "é\0😀"]}, 10**30]
    for n, value in enumerate(values):
        await memory.write("a", str(n), value)
    await memory.write("a%", "0", "other")
    assert [await memory.read("a", str(n)) for n in range(len(values))] == values
    assert await memory.read("b", "0") is None and await memory.search("a", "other") == []


async def test_search_ranks_stems_and_follows_changes(memory):
    await memory.write("n", "one", {"note": "Ana likes green teas at the café"})
    await memory.write("n", "two", "green fields")
    await memory.write("n", "three", "nothing here")

    async def keys(query, **options):
        return [memo.key for memo in await memory.search("n", query, **options)]

    assert await keys("GREEN tea") == ["one", "two"]
    assert await keys("green tea", limit=1) == await keys("cafe") == ["one"]
    await memory.write("n", "one", "coffee")
    await memory.write("n", "two", None)
    assert await keys("green tea") == [] and await keys("coffee") == ["one"]
    assert await keys("\"coffee* NOT (text: '; --") == ["one"] and await keys("") == await keys("*") == []


async def test_what_would_not_come_back_is_refused(memory):
    for value in (float("nan"), (1, 2), {1: 2}, object(), "\ud800"):
        with pytest.raises(NotStorable, match="not JSON data"):
            await memory.write("n", "k", value)
    for key in ("", "a\0", "\ud800", None, 7):
        with pytest.raises(ValueError, match="key must be text"):
            await memory.read("n", key)
    with pytest.raises(ValueError, match="1 or more"):
        await memory.search("n", "tea", limit=-1)


@pytest.mark.parametrize("stop_after", ["read", "write"])
async def test_a_replayed_activity_sees_what_it_saw_and_writes_once(location, stop_after):
    reached, seen = anyio.Event(), []

    async def stop(step):
        if step == stop_after and not reached.is_set():
            reached.set()
            await anyio.sleep_forever()

    async def count(run, event):
        seen.append(n := await run.memory.read("counts", "visits") or 0)
        await stop("read")
        await run.memory.write("counts", "visits", n + 1)
        await stop("write")
        return Ok()

    machine = single(count, repeatable=True)
    async with Agent(machine, store=location) as agent:
        await interrupt(lambda: agent.arun(Go(), id="a"), reached)
        await agent.memory.write("counts", "visits", 50)
    async with Agent(machine, store=location) as agent:
        assert (await agent.aresume("a")).status == "done" and seen == [0, 0]
        assert await agent.memory.read("counts", "visits") == (1 if stop_after == "read" else 50)


async def test_a_run_reads_its_own_writes_and_cannot_change_its_log():
    async def body(run):
        found = []
        for value in ([1], [2], [1]):
            await run.memory.write("n", "k", value)
            found.append(await run.memory.read("n", "k"))
        found[0].append(9)
        return found

    found, outcome = await anyio.to_thread.run_sync(result_of, body)
    assert found == [[1, 9], [2], [1]] and outcome.log.all(MemoryRead)[0].values == ([1],)


async def test_an_activity_that_failed_on_what_it_read_reads_afresh():
    async def wait_for_flag(run, event):
        if not await run.memory.read("flags", "ready"):
            await agent.memory.write("flags", "ready", True)
            raise Failure("transient", "not yet")
        return Ok()

    agent = Agent(single(wait_for_flag, lambda work: recover(work, retry=Retry(attempts=2, wait=0))))
    assert (await agent.arun(Go())).status == "done"


def test_memory_can_be_kept_elsewhere():
    class Elsewhere(Memory):
        async def search(self, namespace, query, *, limit=10):
            return [Memo(namespace=f"{namespace}/shared", key=query, value=limit)]

    found, _ = result_of(lambda run: run.memory.search("n", "tea", limit=3), memory=Elsewhere())
    assert [(memo.key, memo.value) for memo in found] == [("tea", 3)]


def test_a_killed_process_counts_once_and_another_finds_it(tmp_path):
    program = ForkedProgram(
        tmp_path,
        """
        import os
        from stateward.engine import *

        class Counted(Event):
            found: str

        @state(repeatable=True)
        async def count(run, event):
            visits = (await run.memory.read("people", "ana") or {"visits": 0})["visits"] + 1
            await run.memory.write("people", "ana", {"visits": visits, "likes": "green tea"})
            if die:
                os._exit(9)
            return Counted(found=str((await run.memory.search("people", "teas"))[0].value["visits"]))

        agent = Agent(Machine("m", count.on(Counted).to(Final("done")), initial=count), store="runs.db")
        """,
    )
    program("die = True; agent.run(id='a')", exits=9)
    assert program("die = False; print(agent.run(id='a').event.found, agent.run().event.found)") == "1 2"
