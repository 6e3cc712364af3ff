"""Stateward beside its peers: `uv run --group peers python -m tests.benchmarks.peers [WORK ...]`.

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

ROUNDS = 7
RARE = "stateward, rare gc"
QUIET = {"LANGSMITH_TRACING": "false", "BURR_TELEMETRY_ENABLED": "false", "PYTHONDONTWRITEBYTECODE": ""}

# Each workload: its sizes, what a unit is, and the ratio wanted over each peer.
WORK = {
    "loop": ([2_000], "step", {"burr": 1.5, "langgraph": 10}),
    "durable": ([2_000], "step", {"langgraph": 3}),
    "many": ([1_000], "step", {"langgraph sync": 12, "langgraph async": 12, RARE: None}),
    "sleepers": ([2_000, 10_000], "step", {"stateward on trio": None, "burr": 1.5, RARE: None}),
    "query": ([200], "query", {"langchain": 8, "pydantic-ai": None}),
    "import": ([1], "process", {"langgraph": 3}),
}
# Who also does ten times the first size, in the same rounds.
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
    trials |= {(name, sizes[0] * 10): [] for name in TENFOLD.get(work, ["stateward"])}
    for _ in range(ROUNDS):
        for (name, size), results in trials.items():
            results.append(trial(work, name, size, environment))

    def cost(name, size, collector=True):
        return statistics.median(
            (r["seconds"] - (0 if collector else r["collecting"])) / r["units"] for r in trials[name, size]
        )

    for (name, size), results in trials.items():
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
        print(line, flush=True)


def main(chosen=()):
    print(
        ", ".join(
            f"{name} {version(name)}" for name in ("langgraph", "langchain", "burr", "pydantic-ai-slim")
        )
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, **QUIET, "PYTHONPYCACHEPREFIX": cache}
        for contender in IMPORTS:
            trial("import", contender, 1, environment)  # so that neither pays for compiling
        for work in chosen or WORK:
            compare(work, environment)


if __name__ == "__main__":
    main(sys.argv[1:])
