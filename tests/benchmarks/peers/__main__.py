"""Stateward beside its peers: `uv run --group peers python -m tests.benchmarks.peers [--quick] [WORK ...]`.

Every trial is a new process, warmed up, and checks its own results. Contenders take turns round after round, so
a slow spell of the host falls on all of them. Figures are wall time, and a ratio is of medians.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version

from tests.benchmarks import progress, scaled

ROUNDS = scaled(7, 3)
RARE = "stateward, rare gc"
QUIET = {"LANGSMITH_TRACING": "false", "BURR_TELEMETRY_ENABLED": "false", "PYTHONDONTWRITEBYTECODE": ""}

# Each workload: its sizes, what a unit is, and the ratio wanted over each peer.
WORK = {
    "loop": ([2_000], "step", {"burr": 2, "langgraph": 15}),
    "durable": ([scaled(2_000, 500)], "step", {"langgraph": 5}),
    "many": (
        [scaled(1_000, 200)],
        "step",
        {"langgraph sync": 19, **scaled({"langgraph async": 19, RARE: None}, {})},
    ),
    "sleepers": (
        scaled([2_000, 10_000], [2_000]),
        "step",
        {"burr": 1.8, **scaled({"stateward on trio": None, RARE: None}, {})},
    ),
    "query": ([scaled(200, 100)], "query", {"langchain": 10, **scaled({"pydantic-ai": None}, {})}),
    "import": ([1], "process", {"langgraph": 3}),
}
# Who also does ten times the first size, in the same rounds. A quick run leaves this out.
TENFOLD = {"import": [], "many": ["stateward", RARE], "sleepers": ["stateward", "burr", RARE]}
IMPORTS = {"stateward": "stateward.engine", "langgraph": "langgraph.graph"}


def trial(work, contender, size, environment):
    if work == "import":
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {IMPORTS[contender]}"], env=environment, check=True)
        return {"seconds": time.perf_counter() - started, "units": 1, "collecting": 0}
    command = [sys.executable, "-m", "tests.benchmarks.peers.trial", work, contender, str(size)]
    return json.loads(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )


def compare(work, environment):
    sizes, unit, peers = WORK[work]
    trials = {(name, size): [] for size in sizes for name in ("stateward", *peers)}
    trials |= {(name, sizes[0] * 10): [] for name in scaled(TENFOLD.get(work, ["stateward"]), [])}

    def cost(name, size, collector=True):
        return statistics.median(
            (r["seconds"] - (0 if collector else r["collecting"])) / r["units"] for r in trials[name, size]
        )

    def row(name, size, results):
        each = sorted(r["seconds"] / r["units"] * 1e6 for r in results)
        line = f"{work:9}{size:>7,}  {name:20}{cost(name, size) * 1e6:>10,.0f} µs a {unit}"
        line += f" ({each[0]:,.0f} to {each[-1]:,.0f})"
        if work == "sleepers":
            line += f", {statistics.median(r['bytes'] for r in results) / 1000:.1f} KB a run"
        if size not in sizes:
            whole, own = (cost(name, size, gc) / cost(name, sizes[0], gc) for gc in (True, False))
            line += f"  {whole:.2f} of its cost at {sizes[0]:,}; {own:.2f} outside the garbage collector"
        elif name != "stateward":
            ratio = cost(name, size) / cost("stateward", size)
            line += f"  {ratio:.2f}x"
            if target := peers[name]:
                line += f"  (target {target}x: {'met' if ratio >= target else 'MISSED'})"
        return line

    for number in range(1, ROUNDS + 1):
        for (name, size), results in trials.items():
            progress(f"{work}, round {number} of {ROUNDS}: {name} at {size:,}")
            results.append(trial(work, name, size, environment))
            if number == ROUNDS:
                print(row(name, size, results))


def main(chosen=()):
    print(
        ", ".join(
            f"{name} {version(name)}" for name in ("langgraph", "langchain", "burr", "pydantic-ai-slim")
        )
    )
    with tempfile.TemporaryDirectory() as cache:
        # A quick run uses the bytecode that is already there, since compiling the peers is slow.
        environment = {**os.environ, **QUIET, **scaled({"PYTHONPYCACHEPREFIX": cache}, {})}
        for contender in scaled(IMPORTS, ()):
            progress(f"compiling {contender}")
            trial("import", contender, 1, environment)  # so that neither pays for compiling
        for work in chosen or WORK:
            compare(work, environment)


if __name__ == "__main__":
    main(sys.argv[1:])
