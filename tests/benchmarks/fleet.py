"""How fast `stateward run fleet` takes a file of readings, beside a bare SQLite commit for each."""

import contextlib
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from stateward.engine import Archive
from tests.benchmarks import progress, scaled
from tests.support.cli import PROGRAM

DEVICES, READINGS = 200, scaled(100_000, 5_000)


def write(path, count):
    """A reading a minute from each device. One in a hundred is offline, and on five devices one in five."""
    chance, start, lines = random.Random(1), datetime(2024, 3, 1), ["device,time,status"]
    for n in range(count):
        minute, device = divmod(n, DEVICES)
        is_down = chance.random() < (0.2 if device < 5 else 0.01)
        lines.append(f"d{device},{start + timedelta(minutes=minute)},{'offline' if is_down else 'online'}")
    path.write_text("\n".join(lines))


def bare_commits_a_second(path, count=2_000):
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t(x)")
    started = time.perf_counter()
    for _ in range(count):
        db.execute("INSERT INTO t VALUES (?)", ("x" * 200,))
    seconds = time.perf_counter() - started
    db.close()
    return count / seconds


def main(count=READINGS, jobs=DEVICES):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder / "readings.csv", count)
        bare = bare_commits_a_second(folder / "bare.db")
        words = [*PROGRAM, "run", "fleet", "readings.csv", "--quiet", "--jobs", str(jobs)]
        no_webhooks = {key: value for key, value in os.environ.items() if not key.startswith("STATEWARD_")}
        for label in ("first time", "again"):
            progress(f"{count:,} readings, {label}")
            started, used = time.perf_counter(), sum(os.times()[2:4])
            done = subprocess.run(words, cwd=folder, env=no_webhooks, capture_output=True, text=True)
            seconds, cpu = time.perf_counter() - started, sum(os.times()[2:4]) - used
            assert done.returncode in (0, 3), done.stderr
            with contextlib.closing(Archive(folder / "stateward.db")) as archive:
                records = [record for n in range(DEVICES) for record in archive.get(f"device-d{n}").records]
            assert sum(record.key is not None for record in records) == count
            print(
                f"{label}: {seconds:.0f} s ({cpu:.0f} s of CPU), {count / seconds:,.0f} readings/s, "
                f"{count / seconds / bare:.2f} of bare commits ({bare:,.0f}/s); {len(records):,} records, "
                f"{(folder / 'stateward.db').stat().st_size / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
