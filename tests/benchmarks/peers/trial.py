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


async def together(once, runs, expected):
    """Seconds for this many at once, and how much the resident memory had grown at its highest."""
    gc.collect()  # or the garbage of start-up may or may not be collected on the clock
    before, highest, results = resident(), 0, []

    async def one():
        nonlocal highest
        results.append(await once())
        if len(results) % 100 == 1:
            highest = max(highest, resident())

    started = time.perf_counter()
    if sniffio.current_async_library() == "asyncio":
        await asyncio.gather(*(one() for _ in range(runs)))
    else:
        async with trio.open_nursery() as nursery:
            for _ in range(runs):
                nursery.start_soon(one)
    seconds = time.perf_counter() - started
    assert results == [expected] * runs
    return seconds, highest - before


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
    gc.collect()
    started = time.perf_counter()
    answers = [await once() for _ in range(size)]
    seconds = time.perf_counter() - started
    assert (answers, len(hooked)) == (["3"] * size, 5 * (size + 1))
    return {"seconds": seconds, "units": size}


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
        seconds, grown = await together(once, runs, steps)
    return {"seconds": seconds, "units": steps * runs, "bytes": grown / runs}


if __name__ == "__main__":
    work, contender, size = sys.argv[1:]
    backend = "trio" if contender.endswith("trio") else "asyncio"
    print(json.dumps(anyio.run(trial, work, contender, int(size), backend=backend)))
