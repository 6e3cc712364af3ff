"""The simulation in tests/simulation/, over many seeds: `python -m tests.benchmarks.simulation [SEEDS [FIRST]]`."""

import gc
import multiprocessing
import sys
import time
from collections import Counter

from tests.benchmarks import progress, scaled
from tests.simulation.scenario import Simulation

SEEDS = scaled(100_000, 200)


def play(seed):
    simulation = Simulation(seed)
    try:
        problems = simulation.play()
    except Exception as error:
        problems = [repr(error)]
    counts = Counter(f"requests {request.answer}" for request in simulation.requests)
    return seed, problems, counts + simulation.struck + Counter(effects=len(simulation.effects))


def collect_rarely():
    gc.freeze()
    gc.set_threshold(100_000)


def main(seeds=SEEDS, first=0):
    began, totals, failed = time.monotonic(), Counter(), 0
    for seed in range(20):  # so that every worker starts with the machines warm
        play(seed)
    # The leases of crashed agents keep their simulations in memory, so each worker is soon replaced.
    with multiprocessing.Pool(initializer=collect_rarely, maxtasksperchild=5) as pool:
        played = pool.imap_unordered(play, range(first, first + seeds), chunksize=100)
        for number, (seed, problems, counts) in enumerate(played, 1):
            progress(f"{number:,} of {seeds:,} seeds")
            totals += counts
            if problems:
                failed += 1
                print(f"seed {seed}: {'; '.join(problems)}")
    for name, count in sorted(totals.items()):
        print(f"{count:>10,} {name}")
    print(f"{failed:,} of {seeds:,} seeds failed, in {(time.monotonic() - began) / 60:.0f} minutes")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
