"""Each store's steps a second, its time to notice a death, and its listings: `python -m tests.benchmarks.stores`.

A step is one transition out of a state whose activity does nothing, made durable before the next begins.
Both databases sync every commit to the same disk. PostgreSQL is started here, on loopback.
"""

import contextlib
import functools
import multiprocessing
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import anyio
import trio

from stateward.engine import Agent, Archive, Machine, MemoryStore, state
from stateward.engine.journal import open_store
from tests.benchmarks import progress, scaled
from tests.support import postgres
from tests.support.kit import Ok, done, single
from tests.support.writes import write

STEPS, SECONDS, ROUNDS = 20, scaled(1.5, 0.3), scaled(3, 1)
FEW, MANY = scaled((10_000, 100_000), (1_000, 10_000))
LOADS = {"1 run": (1, 1), "100 runs": (1, 100), "2 processes x 100 runs": (2, 100)}
LISTINGS = {
    **{f"runs(status={status!r})": {"status": status} for status in ("running", "failed", "cancelled")},
    **{
        f"runs(status={status!r}, limit=50)": {"status": status, "limit": 50}
        for status in ("waiting", "done")
    },
    "runs(limit=50)": {"limit": 50},
}

forks = multiprocessing.get_context("fork")


async def nothing(run, event) -> Ok:
    return Ok()


states = [state(name=f"s{n}")(nothing) for n in range(STEPS)]
chain = Machine("chain", [a.on(Ok).to(b) for a, b in pairwise([*states, done])], initial=states[0])


async def load(store, at_once, start):
    """The steps taken, when the last was, and the CPU time that they cost this process."""
    statuses = []

    async def one_after_another():
        while time.time() < start + SECONDS:
            statuses.append((await agent.arun()).status)

    async with Agent(chain, store=store) as agent:
        await agent.arun()
        await anyio.sleep(max(start - time.time(), 0))
        cpu = time.process_time()
        async with anyio.create_task_group() as group:
            for _ in range(at_once):
                group.start_soon(one_after_another)
        assert set(statuses) == {"done"}
        return len(statuses) * STEPS, time.time(), time.process_time() - cpu


def throughput(store, processes, at_once):
    """Steps a second, and microseconds of the workers' CPU for each."""
    with ProcessPoolExecutor(processes, forks) as pool:
        start = time.time() + 1
        jobs = [pool.submit(trio.run, load, store, at_once, start) for _ in range(processes)]
        steps, ends, cpu = zip(*(job.result() for job in jobs), strict=True)
    return sum(steps) / (max(ends) - start), sum(cpu) / sum(steps) * 1e6


def takeover(store):
    """Seconds from `kill -9` of a run's owner until a serving process has taken the run up."""
    working = forks.Event()

    async def hang(run, event) -> Ok:
        working.set()
        await anyio.sleep_forever()

    async def serve():
        async with Agent(single(hang), store=store) as agent, agent.serving():
            await anyio.sleep(0.5)
            victim.kill()
            killed = time.time()
            while (outcome := agent.runs(limit=1)[0]).status == "running":
                await anyio.sleep(0.05)
            return outcome.records[-1].time - killed

    victim = forks.Process(target=lambda: trio.run(Agent(single(hang), store=store).arun))
    victim.start()
    working.wait()
    seconds = trio.run(serve)
    victim.join()
    return seconds


def family(id, child):
    return [write(id, awaits=1), write(f"{id}/1.0", parent=id, status=child)]


def filled(location, count):
    """A store of `count` runs, half done and half waiting for a child's approval, and ten of each rarer status."""
    store = open_store(location)
    for n in range(10):
        ended = [write(f"{status} {n}", status=status) for status in ("failed", "cancelled")]
        store.commit([*ended, *family(f"busy {n}", "running")])
    for first in range(0, count, 500):
        progress(f"storing {first:,} of {count:,} runs")
        store.commit([write(str(n), status="done") for n in range(first, first + 250)])
        store.commit([w for n in range(first + 250, first + 500) for w in family(str(n), "waiting")])
    return store


def listings(new_location):
    """Each listing's best milliseconds among FEW runs and among MANY, timed in turn so that noise hits both."""
    with Archive(filled(new_location(), FEW)) as small, Archive(filled(new_location(), MANY)) as large:
        for name, options in LISTINGS.items():
            calls = [functools.partial(archive.runs, **options) for archive in (small, large)]
            times = [[timeit.timeit(call, number=1) * 1e3 for call in calls] for _ in range(100)]
            yield name, *map(min, zip(*times, strict=True))


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stores = {"SQLite": folder / "runs.db"}
        new_locations = {
            "memory": MemoryStore,
            "SQLite": lambda: Path(tempfile.mkdtemp(dir=folder), "runs.db"),
        }
        if postgres.programs():
            server = stack.enter_context(postgres.Server(durable=True))
            stores["PostgreSQL"], new_locations["PostgreSQL"] = server.new_store(), server.new_store
        else:
            print("PostgreSQL's server programs are not installed, so it is left out.")
        for name, shape in LOADS.items():
            rounds = [[throughput(store, *shape) for store in stores.values()] for _ in range(ROUNDS)]
            medians = [
                list(map(statistics.median, zip(*of_one, strict=True)))
                for of_one in zip(*rounds, strict=True)
            ]
            for kind, (rate, cpu) in zip(stores, medians, strict=True):
                ratio = rate / medians[0][0]
                print(
                    f"{name:24}{kind:12}{rate:8,.0f} steps/s  {ratio:4.2f} of SQLite  {cpu:5.0f} µs of CPU each"
                )
        for kind, store in stores.items():
            times = [takeover(store) for _ in range(ROUNDS)]
            print(f"{'takeover after kill -9':24}{kind:12}{min(times):8.1f} to {max(times):.1f} s")
        for kind, new_location in new_locations.items():
            for name, few, many in listings(new_location):
                print(
                    f"{name:36}{kind:12}{many:6.2f} ms among {MANY:,}  {many / few:4.2f} of that among {FEW:,}"
                )


if __name__ == "__main__":
    main()
