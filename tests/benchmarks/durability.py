"""What durability costs, and whether it holds.

`python -m tests.benchmarks.durability [storage|monitor|kills|postgres-kills] [--kills 1000] [--seed 7]`
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import anyio

from stateward.engine import Agent, Machine, State, fold
from tests.benchmarks import progress, scaled
from tests.support import kills, postgres
from tests.support.kit import Go, Note


@fold(Go, start=0)
def total(so_far: int, go: Go) -> int:
    return so_far + go.n


def monitor(answers):
    def report(log, note):
        answers.append((log.fold(total), log.count(Go, within=timedelta(milliseconds=100)) >= 0))
        return True

    watch = State("watch")
    rows = [watch.on(Go).stay(), watch.on(Note).when(report).stay()]
    return Machine("monitor", rows, initial=watch, forever=True, folds=[total])


async def feed(store, events, at_once):
    async with Agent(monitor([]), store=store) as agent:
        await agent.arun(id="r")

        async def sender():
            for event in events:
                await agent.asend("r", event)

        async with anyio.create_task_group() as group:
            for _ in range(at_once):
                group.start_soon(sender)


def storage(folder):
    """One message to a commit, in a machine that is not declared to live for ever."""
    chat = State("chat")
    machine = Machine("chat", chat.on(Note).stay(), initial=chat, tolerate=["dead end"])
    sizes = []
    for count in scaled((2_000, 20_000), (200, 2_000)):
        progress(f"storing {count:,} messages")
        with Agent(machine, store=folder / f"{count}.db") as agent:
            for n in range(count):
                agent.send("r", Note(text=f"{n:08}" * 128), start=True)
        sizes.append((folder / f"{count}.db").stat().st_size)
        print(f"{count:,} messages of 1 KB: {sizes[-1] / 1e6:.2f} MB")
    print(f"ratio {sizes[1] / sizes[0]:.2f} (targets: at most 4 MB for 2,000, and a ratio of at most 11)")


def resuming(folder):
    """A new agent sends one event to a stored monitor. The two sizes take turns."""
    few, many = scaled((10_000, 1_000_000), (2_000, 20_000))
    seconds = {few: [], many: []}
    for count in seconds:
        progress(f"feeding a monitor {count:,} events")
        anyio.run(feed, folder / f"{count}.db", (Go(n=1) for _ in range(count)), 250)
    for _ in range(15):
        for count, taken in seconds.items():
            with Agent(monitor(answers := []), store=folder / f"{count}.db") as agent:
                started = time.perf_counter()
                agent.send("r", Note())
                taken.append(time.perf_counter() - started)
            assert answers == [(count, True)]
    small, large = (statistics.median(taken) for taken in seconds.values())
    print(
        f"resuming: {small * 1e3:.0f} ms at {few:,} events, {large * 1e3:.0f} ms at {many:,}: {large / small:.2f}x"
    )


def killing(count, seed, on_postgres):
    """If it finds a fault it keeps its folder, with the store or a dump of it."""
    folder, started, found = Path(tempfile.mkdtemp(prefix="stateward-kills-")), time.monotonic(), None
    progress(f"making {count:,} kills")
    with postgres.Server() if on_postgres else contextlib.nullcontext() as server:
        try:
            found = kills.run(folder, count, seed, *([server.url()] if server else []))
            print(json.dumps(found | {"seconds": round(time.monotonic() - started)}, indent=2))
        finally:
            if found and not found["faults"]:
                shutil.rmtree(folder)
            else:
                if server:
                    dump = [postgres.programs() / "pg_dump", "--file", folder / "runs.sql", server.url()]
                    subprocess.run(dump, check=True)
                print(f"The store and the workers' files are kept in {folder}.", file=sys.stderr)
    return found["faults"]


def main():
    costs, stores = {"storage": storage, "monitor": resuming}, {"kills": False, "postgres-kills": True}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"of {', '.join([*costs, *stores])}; by default all")
    parser.add_argument("--kills", type=int, default=scaled(1_000, 10))
    parser.add_argument("--seed", type=int, default=7)
    options, failed = parser.parse_args(), []
    for name in options.parts or [*costs, *stores]:
        if name in costs:
            with tempfile.TemporaryDirectory() as folder:
                costs[name](Path(folder))
        elif name not in stores:
            parser.error(f"there is no part {name!r}")
        elif stores[name] and not postgres.programs():
            print(f"{name}: skipped, since PostgreSQL's server programs were not found")
        elif killing(options.kills, options.seed, on_postgres=stores[name]):
            failed.append(name)
    sys.exit(f"found faults: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
