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

ROUNDS = 5
QUIET = {"LANGSMITH_TRACING": "false", "BURR_TELEMETRY_ENABLED": "false", "PYTHONDONTWRITEBYTECODE": ""}

# Each workload: its sizes, what a unit is, and the ratio wanted over each peer. Ten times the first size is run too.
WORK = {
    "loop": ([2_000], "step", {"burr": 1.5, "langgraph": 10}),
    "durable": ([2_000], "step", {"langgraph": 3}),
    "many": ([1_000], "step", {"langgraph sync": 12, "langgraph async": 12}),
    "sleepers": ([2_000, 10_000], "step", {"stateward on trio": None, "burr": 1.5}),
    "query": ([200], "query", {"langchain": 8, "pydantic-ai": None}),
    "import": ([1], "process", {"langgraph": 3}),
}
IMPORTS = {"stateward": "stateward.engine", "langgraph": "langgraph.graph"}


def trial(work, contender, size, environment):
    if work == "import":
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {IMPORTS[contender]}"], env=environment, check=True)
        return {"seconds": time.perf_counter() - started, "units": 1}
    command = [sys.executable, "-m", "tests.benchmarks.peers.trial", work, contender, str(size)]
    return json.loads(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )


def compare(work, size, peers, environment):
    trials = {contender: [] for contender in ("stateward", *peers)}
    for _ in range(ROUNDS):
        for contender, results in trials.items():
            results.append(trial(work, contender, size, environment))
    cost = {
        name: statistics.median(r["seconds"] / r["units"] for r in results)
        for name, results in trials.items()
    }
    for name, results in trials.items():
        ratio, target = cost[name] / cost["stateward"], peers.get(name)
        line = f"{work:9}{size:>7,}  {name:18}{cost[name] * 1e6:>12,.0f} µs a {WORK[work][1]}"
        if work == "sleepers":
            line += f", {statistics.median(r['bytes'] for r in results) / 1000:.1f} KB a run"
        if name != "stateward":
            line += f"  {ratio:.2f}x"
        if target:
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
            sizes, _, peers = WORK[work]
            for size in sizes:
                compare(work, size, peers, environment)
            if work != "import":
                compare(work, sizes[0] * 10, {}, environment)


if __name__ == "__main__":
    main(sys.argv[1:])
