"""How many steps each store takes, and how soon it notices a death: `python -m tests.benchmarks.stores`.

A step is one transition out of a state whose activity does nothing, made durable before the next begins.
Both databases sync every commit to the same disk. PostgreSQL is started here, on loopback.
"""

import contextlib
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import anyio
import trio

from stateward.engine import Agent, Machine, state
from tests.support import postgres
from tests.support.kit import Ok, done, single

STEPS, SECONDS, ROUNDS = 20, 1.5, 3
LOADS = {"1 run": (1, 1), "100 runs": (1, 100), "2 processes x 100 runs": (2, 100)}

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


def main():
    with contextlib.ExitStack() as stack:
        stores = {"SQLite": Path(stack.enter_context(tempfile.TemporaryDirectory()), "runs.db")}
        if postgres.programs():
            stores["PostgreSQL"] = stack.enter_context(postgres.Server(durable=True)).new_store()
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


if __name__ == "__main__":
    main()
