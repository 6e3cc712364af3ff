"""A page of runs, and of the inbox, in a small store and in a large one: `python -m tests.benchmarks.listing`.

A page is up to 50 runs. Each time is the best of many, and the two stores are timed in turn, so that noise hits both.
"""

import contextlib
import functools
import sys
import tempfile
import timeit
from pathlib import Path

from stateward.engine import Archive, MemoryStore
from stateward.engine.journal import open_store
from stateward.engine.journal.store import Query
from tests.benchmarks import progress, scaled
from tests.support import postgres
from tests.support.crowd import FILTERS, crowd

FEW, MANY, ROUNDS = 1_000, scaled(100_000, 10_000), scaled(40, 10)
TARGET, SLACK = 2.0, 2.0
"""A page among MANY may cost TARGET times one among FEW, and SLACK milliseconds more."""


def filled(location, count):
    store = open_store(location)
    for first in range(0, count, 1_000):
        progress(f"storing {first:,} of {count:,} runs")
        store.commit(list(crowd(range(first, first + 1_000))))
    return Archive(store)


def page(archive, inbox=False, **filters):
    return (archive.inbox if inbox else archive.runs)(limit=50, **filters)


def best(calls, rounds):
    times = [[timeit.timeit(call, number=1) * 1e3 for call in calls] for _ in range(rounds)]
    return map(min, zip(*times, strict=True))


def main():
    missed = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        new_locations = {
            "memory": MemoryStore,
            "SQLite": lambda: Path(tempfile.mkdtemp(dir=folder), "runs.db"),
        }
        if postgres.programs():
            new_locations["PostgreSQL"] = stack.enter_context(postgres.Server()).new_store
        else:
            print("PostgreSQL's server programs are not installed, so it is left out.")
        for kind, new_location in new_locations.items():
            with filled(new_location(), FEW) as small, filled(new_location(), MANY) as large:
                print(f"{kind:30}{'runs':>5}{f'ms, {FEW:,}':>12}{f'ms, {MANY:,}':>14}{'ratio':>7}")
                for name, filters in FILTERS.items():
                    progress(f"{kind}: {name}")
                    calls = [functools.partial(page, archive, **filters) for archive in (small, large)]
                    (runs,) = {len(call()) for call in calls}  # or the two pages could not be compared
                    few, many = best(calls, ROUNDS)
                    print(f"  {name:28}{runs:5}{few:12.2f}{many:14.2f}{many / few:7.2f}")
                    if many > TARGET * few + SLACK:
                        missed.append(f"{kind}: {name}")
                few, many = best([functools.partial(a._store.counts, Query()) for a in (small, large)], 3)
                print(f"  {'counting all by state':33}{few:12.2f}{many:14.2f}{many / few:7.2f}")
    sys.exit(f"over the target: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
