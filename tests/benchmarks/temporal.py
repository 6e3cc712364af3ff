"""What a step and a child cost on Temporal, and where. It needs Linux and `temporal`.

    python -m tests.benchmarks.temporal [--quick] [steps] [fan_out]

A step is one transition out of a state whose activity does nothing, and a child is a run of one such step. The
development server, the workers and this client share the host, and the store is a SQLite file. CPU time depends far
less on other load than rates do. The target: a child costs no more in a fan-out of 600 than in one of 60.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import anyio

from stateward.engine import Agent
from stateward.engine.temporal import TemporalAgent
from tests.benchmarks import progress, scaled
from tests.benchmarks.stores import STEPS, chain
from tests.support.families import joining
from tests.support.kit import Go, Ok, single
from tests.support.temporal import Server, worker

LOADS = {"1 run": (1, 1, 3), "20 runs": (1, 20, 1), "2 workers, 20 runs": (2, 20, 1)}
"""Workers, runs at once, and rounds."""
GROWTH = 1.25


async def work(run, go):
    return Ok()


parent = joining(single(work), over=lambda log, go: [Go()] * go.n)


def cpu(*pids):
    ticks = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in pids]
    return sum(int(n) for pair in ticks for n in pair) / os.sysconf("SC_CLK_TCK")


async def measure(agent, at_once, rounds, parts):
    """Steps a second, and each part's milliseconds of CPU for a step."""

    async def runs(count):
        for _ in range(count):
            assert (await agent.arun()).status == "done"

    async with agent:
        await runs(1)
        before, began = [cpu(*pids) for pids in parts], time.monotonic()
        async with anyio.create_task_group() as group:
            for _ in range(at_once):
                group.start_soon(runs, rounds)
        steps, took = STEPS * at_once * rounds, time.monotonic() - began
        return steps / took, *(
            (cpu(*pids) - then) / steps * 1e3 for pids, then in zip(parts, before, strict=True)
        )


def steps(folder, server):
    print("CPU is in ms a step")
    print(
        f"{'':20}{'steps/s':>9}{'server':>8}{'workers':>9}{'client':>8}{'local steps/s':>15}{'local CPU':>11}"
    )
    for label, (workers, at_once, rounds) in LOADS.items():
        with contextlib.ExitStack() as stack:
            start = (folder, "tests.benchmarks.stores:chain", server.address, "-q", "--queue", label)
            pids = [stack.enter_context(worker(*start)).pid for _ in range(workers)]
            agent = TemporalAgent(chain, server.address, store=folder / "runs.db", queue=label)
            parts = [[server.process.pid], pids, [os.getpid()]]
            rate, served, worked, asked = anyio.run(measure, agent, at_once, rounds, parts, backend="trio")
        local = Agent(chain, store=folder / "local.db")
        local_rate, spent = anyio.run(measure, local, at_once, rounds * 10, parts[2:], backend="trio")
        print(
            f"{label:20}{rate:9.0f}{served:8.1f}{worked:9.1f}{asked:8.1f}{local_rate:15.0f}{spent:11.2f}",
        )


def fan_out(folder, server):
    """Returns whether the target was missed."""
    print("CPU is in seconds")
    print(f"{'children':20}{'elapsed':>9}{'server':>8}{'worker':>9}{'client':>8}{'ms a child':>15}")
    each = []
    with (
        worker(folder, "tests.benchmarks.temporal:parent", server.address, "-q") as process,
        TemporalAgent(parent, server.address, store=folder / "runs.db") as agent,
    ):
        agent.run(Go(n=2))
        pids = server.process.pid, process.pid, os.getpid()
        for size in (60, scaled(600, 120)):
            progress(f"{size} children")
            before, began = [cpu(pid) for pid in pids], time.monotonic()
            assert len(agent.run(Go(n=size)).event.results(Ok)) == size
            took = time.monotonic() - began
            served, worked, asked = (cpu(pid) - then for pid, then in zip(pids, before, strict=True))
            each.append((served + worked + asked) / size * 1e3)
            print(f"{size:<20}{took:9.1f}{served:8.1f}{worked:9.1f}{asked:8.1f}{each[-1]:15.1f}")
    print(f"each child costs {each[1] / each[0]:.2f}x")
    return each[1] / each[0] > GROWTH


def main(names):
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as name, Server(folder := Path(name)) as server:
        return any(job(folder, server) for job in (steps, fan_out) if not names or job.__name__ in names)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
