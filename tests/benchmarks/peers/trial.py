"""One contender at one workload, in a process of its own: `python -m ...trial WORK CONTENDER SIZE`."""

import asyncio
import contextlib
import gc
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import anyio
import sniffio
import trio

from tests.benchmarks.peers import theirs


async def build(contender, steps, closing, store=None, pause=0):
    if contender.startswith("langgraph"):
        durability = contender.partition(" ")[2] or "sync"
        return await theirs.langgraph_counter(steps, store, pause, durability, closing)
    if contender == "burr":
        return theirs.burr_counter(steps, pause)
    from tests.benchmarks.peers import ours

    return ours.counter(steps, store, pause)


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@contextlib.contextmanager
def timed():
    """Wall seconds, and those of them that the garbage collector took."""
    took = {"collecting": 0.0}

    def collector(phase, info):
        took["collecting"] += time.perf_counter() * (1 if phase == "stop" else -1)

    gc.collect()  # or the garbage of start-up may or may not be collected on the clock
    gc.callbacks.append(collector)
    started = time.perf_counter()
    yield took
    took["seconds"] = time.perf_counter() - started
    gc.callbacks.remove(collector)


async def together(once, runs, expected):
    """The time for this many at once, and how much the resident memory had grown at its highest."""
    before, highest, results = resident(), 0, []

    async def one():
        nonlocal highest
        results.append(await once())
        if len(results) % 100 == 1:
            highest = max(highest, resident())

    with timed() as took:
        if sniffio.current_async_library() == "asyncio":
            await asyncio.gather(*(one() for _ in range(runs)))
        else:
            async with trio.open_nursery() as nursery:
                for _ in range(runs):
                    nursery.start_soon(one)
    assert results == [expected] * runs
    return took | {"bytes": (highest - before) / runs}


async def queries(contender, size):
    from tests.benchmarks.peers import ours

    hooked = []
    make = {
        "stateward": ours.query,
        "langchain": theirs.langchain_query,
        "pydantic-ai": theirs.pydantic_ai_query,
    }
    once = make[contender](lambda: hooked.append(1))
    await once()
    with timed() as took:
        answers = [await once() for _ in range(size)]
    assert (answers, len(hooked)) == (["3"] * size, 5 * (size + 1))
    return took | {"units": size}


async def trial(work, contender, size):
    if work == "query":
        return await queries(contender, size)
    steps, runs = {"loop": (size, 1), "durable": (size, 1), "many": (10, size), "sleepers": (5, size)}[work]
    async with contextlib.AsyncExitStack() as closing:
        folder = closing.enter_context(tempfile.TemporaryDirectory())
        stores = [
            f"{folder}/{name}.db" if work in ("durable", "many") else None for name in ("warm", "timed")
        ]
        await (await build(contender, 20, closing, stores[0]))()
        once = await build(contender, steps, closing, stores[1], 0.05 if work == "sleepers" else 0)
        return await together(once, runs, steps) | {"units": steps * runs}


if __name__ == "__main__":
    work, contender, size = sys.argv[1:]
    if contender.endswith("rare gc"):
        gc.set_threshold(50_000)
    backend = "trio" if contender.endswith("trio") else "asyncio"
    print(json.dumps(anyio.run(trial, work, contender, int(size), backend=backend)))
