"""What durability costs, and whether it holds: `python -m tests.benchmarks.durability [storage|monitor|kills]`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import anyio

from stateward.engine import Agent, Machine, State, fold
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
    for count in (2_000, 20_000):
        with Agent(machine, store=folder / f"{count}.db") as agent:
            for n in range(count):
                agent.send("r", Note(text=f"{n:08}" * 128), start=True)
        sizes.append((folder / f"{count}.db").stat().st_size)
        print(f"{count:,} messages of 1 KB: {sizes[-1] / 1e6:.2f} MB")
    print(f"ratio {sizes[1] / sizes[0]:.2f} (targets: at most 4 MB, and a ratio of at most 11)")


def resuming(folder):
    """A new agent sends one event to a stored monitor. The two sizes take turns."""
    seconds = {10_000: [], 1_000_000: []}
    for count in seconds:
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
        f"resuming: {small * 1e3:.0f} ms at 10,000 events, {large * 1e3:.0f} ms at 1,000,000: {large / small:.2f}x"
    )


def kills(folder):
    command = [sys.executable, "-m", "tests.support.kills", folder, "1000", "7"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(json.dumps(found, indent=2))
    assert found["exits"] == {"0": 1}
    assert not any(found["faults"].values())


def main(chosen=()):
    parts = {"storage": storage, "monitor": resuming, "kills": kills}
    for name in chosen or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
