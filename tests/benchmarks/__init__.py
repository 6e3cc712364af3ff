"""What the benchmarks share: a quick mode, and output that shows they are alive.

Python imports this before any benchmark, so each of them accepts `--quick` and flushes every line it prints.
"""

import os
import sys
import threading
import time

if "--quick" in sys.argv:
    sys.argv.remove("--quick")
    os.environ["QUICK_BENCHMARKS"] = "1"  # so that subprocesses are quick too
QUICK = bool(os.environ.get("QUICK_BENCHMARKS"))
PROGRESS_SECONDS = 10

sys.stdout.reconfigure(line_buffering=True)
_doing, _reporter = "", None


def scaled(full, quick):
    """The size or number of rounds to use in this mode."""
    return quick if QUICK else full


def progress(doing):
    """Say what the benchmark is doing now. The latest such text is shown on stderr every ten seconds."""
    global _doing, _reporter
    _doing = doing
    if not _reporter:
        _reporter = threading.Thread(target=_report, daemon=True)
        _reporter.start()


def _report():
    began = time.monotonic()
    while True:
        time.sleep(PROGRESS_SECONDS)
        # Not print(): a benchmark may fork while this thread holds the stream's lock.
        os.write(2, f"  ... {_doing} ({time.monotonic() - began:.0f} s)\n".encode())
