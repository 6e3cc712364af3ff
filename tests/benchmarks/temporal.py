"""What a step costs on Temporal, and where: `python -m tests.benchmarks.temporal`. It needs Linux and `temporal`.

A step is one transition out of a state whose activity does nothing. The development server, the workers and this
client share the host, and the store is a SQLite file. CPU time depends far less on other load than rates do.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import anyio

from stateward.engine import Agent
from stateward.engine.temporal import TemporalAgent
from tests.benchmarks.stores import STEPS, chain
from tests.support.temporal import Server, worker

LOADS = {"1 run": (1, 1, 3), "20 runs": (1, 20, 1), "2 workers, 20 runs": (2, 20, 1)}
"""Workers, runs at once, and rounds."""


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


def main():
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as name, Server(folder := Path(name)) as server:
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; CPU is in ms a step")
        print(
            f"{'':20}{'steps/s':>9}{'server':>8}{'workers':>9}{'client':>8}{'local steps/s':>15}{'local CPU':>11}"
        )
        for label, (workers, at_once, rounds) in LOADS.items():
            with contextlib.ExitStack() as stack:
                start = (folder, "tests.benchmarks.stores:chain", server.address, "-q", "--queue", label)
                pids = [stack.enter_context(worker(*start)).pid for _ in range(workers)]
                agent = TemporalAgent(chain, server.address, store=folder / "runs.db", queue=label)
                parts = [[server.process.pid], pids, [os.getpid()]]
                rate, served, worked, asked = anyio.run(
                    measure, agent, at_once, rounds, parts, backend="trio"
                )
            local = Agent(chain, store=folder / "local.db")
            local_rate, spent = anyio.run(measure, local, at_once, rounds * 10, parts[2:], backend="trio")
            print(
                f"{label:20}{rate:9.0f}{served:8.1f}{worked:9.1f}{asked:8.1f}{local_rate:15.0f}{spent:11.2f}"
            )


if __name__ == "__main__":
    main()
