"""Streams of chats: `python -m tests.benchmarks.streams [--quick]`.

Times are this process's CPU time, on SQLite. The targets: opening a stream late in a long chat costs at most twice what
it does at turn 10; a turn costs at most twice as much beside 500 open streams of other chats; and those streams lose
nothing of what another agent then does in their chats.
"""

import sys
import tempfile
import time
from pathlib import Path

import anyio

from stateward.engine import Agent, Archive, UserQueryReceived
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from tests.benchmarks import scaled
from tests.support.streams import View, read

GROWTH = 2.0
HELLO, ANSWER = UserQueryReceived(content="Hello"), "Here is an answer of some ten words for you."


def chatting(store):
    return Agent(assistant(ScriptedModel(default=ANSWER)), store=store)


async def best_of(work, times):
    async def once():
        began = time.process_time()
        for _ in range(times):
            await work()
        return (time.process_time() - began) / times

    return min([await once() for _ in range(3)])


async def opening(store, turns):
    async with chatting(store) as agent, Archive(store) as archive:
        for _ in range(turns):
            await agent.asend(f"long {turns}", HELLO, start=True)
        cursor = (await read(archive, f"long {turns}", after="turn"))[0].cursor
        return await best_of(lambda: read(archive, f"long {turns}", after=cursor), 50)


async def beside_streams(store, count):
    """What a turn costs with no streams and with many, and how many of those then get all of a second turn."""
    views = {f"chat {n}": View() for n in range(count)}

    async def listen(agent, id):
        async for update in agent.stream(id):
            views[id].add(update)

    async def until_each_has(turns):
        with anyio.move_on_after(60):
            while not all(view.rest and len(view.outcomes) == turns for view in views.values()):
                await anyio.sleep(0.05)

    async with chatting(store) as agent, chatting(store) as other, anyio.create_task_group() as group:
        for id in views:
            await agent.arun(HELLO, id=id)
        alone = await best_of(lambda: agent.arun(HELLO), 50)
        for id in views:
            group.start_soon(listen, agent, id)
        await until_each_has(1)
        beside = await best_of(lambda: agent.arun(HELLO), 50)
        for id in views:
            await other.asend(id, HELLO)
        await until_each_has(2)
        group.cancel_scope.cancel()
    return alone, beside, sum(list(view.texts.values()) == [ANSWER] * 2 for view in views.values())


async def main(folder):
    turns, count = scaled(1_000, 100), scaled(500, 50)
    early, late = [await opening(folder / "long.db", each) for each in (10, turns)]
    print(f"Opening from a cursor: {early * 1e3:.2f} ms at turn 10, {late * 1e3:.2f} ms at turn {turns:,}")
    alone, beside, whole = await beside_streams(folder / "many.db", count)
    print(f"A turn: {alone * 1e3:.2f} ms alone, {beside * 1e3:.2f} ms beside {count} open streams")
    print(f"Streams that lost nothing: {whole} of {count}")
    return late <= GROWTH * early and beside <= GROWTH * alone and whole == count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(0 if anyio.run(main, Path(name)) else "a target was missed")
