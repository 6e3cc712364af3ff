"""How building, checking and fanning out grow with size.

    python tests/benchmarks/composition.py

Times are this process's CPU time. The targets: 1,000 states build and check in about a second, and a state or
a child costs at most twice as much when there are ten times as many.
"""

import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from stateward.engine import (
    Agent,
    Each,
    Event,
    Final,
    Group,
    Joined,
    Machine,
    Retry,
    State,
    at_most_once,
    followed_by,
    only_after,
    recover,
    state,
)

GROWTH = 2.0
done, failed = Final("done"), Final("failed", status="failed")


class Item(Event):
    pass


class Redo(Event):
    pass


async def work(run, event) -> Item:
    return Item()


def table(size):
    """Half the states work and half are their retries, in groups with a timer, all inside one bounded loop."""
    steps, ask = [state(name=f"s{n}")(work) for n in range(size // 2)], State("ask")
    groups = [Group(f"g{n}", *steps[n : n + 10]) for n in range(0, len(steps), 10)]
    return Machine(
        "large",
        [a.on(Item).to(b) for a, b in pairwise([*steps, done])],
        [recover(step, retry=Retry(), escalate=ask) for step in steps],
        [group.after(600).to(ask) for group in groups],
        ask.on(Redo).at_most(3).to(steps[0]),
        ask.after(3600).to(failed),
        initial=steps[0],
        require=[only_after(done, Item), at_most_once(done), followed_by(steps[1], done, failed)],
    )


def build_and_check(size):
    report = table(size).check(strict=True)
    assert report.ok and len(report.proved) == 3 and len(report.visits) >= size, report


def fan_out(size, store):
    step = state(work)
    each = Each(
        "each", Machine("child", step.on(Item).to(done), initial=step), over=lambda log, e: [Item()] * size
    )
    with Agent(Machine("parent", each.on(Joined).to(done), initial=each), store=store) as agent:
        assert len(agent.run().event.results(Item)) == size


def seconds(job, size):
    started = time.process_time()
    job(size)
    return time.process_time() - started


def main():
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, job, large in (
            ("states built and checked", build_and_check, 1000),
            ("children, in memory", lambda size: fan_out(size, None), 10_000),
            ("children, on SQLite", lambda size: fan_out(size, Path(folder, f"{size}.db")), 10_000),
        ):
            job(10)
            few, many = seconds(job, large // 10), seconds(job, large)
            growth = many / few / 10
            print(
                f"{name}: {large // 10:,} in {few:.2f} s, {large:,} in {many:.2f} s; each costs {growth:.2f}x"
            )
            missed |= growth > GROWTH
    return missed


if __name__ == "__main__":
    sys.exit(main())
