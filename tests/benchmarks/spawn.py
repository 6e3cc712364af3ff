"""Many spawned children, and a monitor that spawns without end: `python -m tests.benchmarks.spawn [--quick] [MANY]`.

Times are this process's CPU time. The targets: a child costs at most twice as much among ten times as many, and a
monitor's last tenth costs at most twice its second, with at most 20 MB more memory and a snapshot that does not grow.
`MANY` is how many children the monitor spawns. Its store takes about 1.4 KB for each, in the temporary folder.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

from stateward.engine import Agent, ChildEnded, Machine, Spawn, Spawned, State
from stateward.engine.testing import VirtualClock
from tests.benchmarks import progress, scaled
from tests.support.kit import Go, Note, Ok, single
from tests.support.spawners import gathering

GROWTH, MORE_MEGABYTES = 2.0, 20
AT_A_TIME = 50


async def work(run, go) -> Ok:
    return Ok()


def one_among(size, store, limit):
    with Agent(gathering(single(work), *[1] * size, limit=limit), store=store) as agent:
        began = time.process_time()
        outcome = agent.run()
        spent = time.process_time() - began
        assert (outcome.status, outcome.log.count(ChildEnded)) == ("done", size)
    return spent / size


def wide(folder):
    large, missed = scaled(10_000, 1_000), False
    for name, limit in (("memory", 100), ("SQLite", 100), ("SQLite", large)):
        progress(f"{large:,} children, {name}")
        _, few, many = (
            one_among(size, None if name == "memory" else folder / f"{size}-{limit}.db", limit)
            for size in (10, large // 10, large)
        )
        print(
            f"a child spawned and heard of, {name}, limit={limit:,}: {few * 1e3:.2f} ms at {large // 10:,}, "
            f"{many * 1e3:.2f} ms at {large:,}; {many / few:.2f}x"
        )
        missed |= many / few > GROWTH
    return missed


def megabytes():
    """Resident now, which only Linux tells."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def monitor(folder, total):
    rest, launch = State("rest"), Spawn("launch", single(work), over=lambda log, event: [Go()] * AT_A_TIME)
    rows = [rest.after(1).to(launch), launch.on(Spawned).to(rest), rest.on(ChildEnded).stay()]
    machine = Machine("monitor", rows, rest.on(Note).stay(), initial=rest, forever=True, keep=20)
    rounds, tenths = total // 10 // AT_A_TIME, []
    with VirtualClock() as clock, Agent(machine, store=folder / "monitor.db") as agent:
        agent.run(id="m")
        for tenth in range(1, 11):
            progress(f"the monitor's tenth {tenth}")
            began = time.process_time()
            clock.advance(rounds, agent)
            cost = (time.process_time() - began) / (rounds * AT_A_TIME)
            tenths.append((cost, megabytes(), len(agent._store.snapshot("m") or "")))
        clock.advance(0.5, agent)
        run_state = agent._services.cache.pop("m").run_state
        assert (run_state.log.count(ChildEnded), run_state.spawned.pools) == (rounds * AT_A_TIME * 10, {})
    for tenth in (2, 10):
        cost, memory, size = tenths[tenth - 1]
        print(
            f"a monitor that has spawned {tenth * rounds * AT_A_TIME:,}: {cost * 1e3:.2f} ms a child, "
            f"{memory:.0f} MB resident, a snapshot of {size:,} bytes"
        )
    (early, memory, size), last = tenths[1], tenths[-1]
    return last[0] > GROWTH * early or last[1] > memory + MORE_MEGABYTES or last[2] > GROWTH * size


def main(total=None):
    with tempfile.TemporaryDirectory() as folder:
        missed = monitor(Path(folder), total or scaled(1_000_000, 10_000))
        return wide(Path(folder)) or missed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
