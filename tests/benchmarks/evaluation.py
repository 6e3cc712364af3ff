"""How long stored runs take to evaluate: `python -m tests.benchmarks.evaluation [--quick]`.

Each run is a chat of two turns on SQLite, with four model calls and two tool calls, made one at a time with a scripted
model. Times are this process's CPU time. Memory is the peak that Python allocates during an evaluation.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from stateward.engine import Agent, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, evaluate, tool_call
from stateward.machines import assistant
from tests.benchmarks import progress, scaled

RUNS = scaled(1_000, 200)
MOST_TIME, MOST_BYTES = 1.5, 1_000
"""The targets: the ratio to the time that the runs took to make, and the growth of the peak for each further run."""


@tool(repeatable=True)
async def get_order(order: str) -> dict[str, str]:
    """Look up an order."""
    return {"order": order, "status": "sent", "address": "1 Long Road " * 20}


def reply(request):
    last = request.messages[-1]
    return tool_call(get_order, order=last.content) if last.role == "user" else "It has been sent."


def shop(system="Be brief."):
    return assistant(ScriptedModel(default=reply), tools=[get_order], system=system)


def timed(work):
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    return result, time.process_time() - cpu, time.perf_counter() - wall


def make(path):
    with Agent(shop(), store=path) as agent:
        for n in range(RUNS):
            for turn in range(2):
                agent.send(str(n), UserQueryReceived(content=f"{n}-{turn}"), start=True)


def peak(machine, path, count):
    progress(f"tracing the memory of {count} runs")
    tracemalloc.start()
    evaluate(machine, path, map(str, range(count)))
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.db")
        progress("making the runs")
        _, made, made_wall = timed(lambda: make(path))
        progress("evaluating them, unchanged")
        same, took, took_wall = timed(lambda: evaluate(shop(), path))
        progress("evaluating them with another prompt")
        changed, took_changed, _ = timed(lambda: evaluate(shop("Be kind."), path))
        assert len(same.passed) == len(changed.failed) == RUNS
        few, all_ = (peak(shop(), path, count) for count in (RUNS // 5, RUNS))
    growth = (all_ - few) / (RUNS - RUNS // 5)
    print(f"{RUNS:,} runs: made in {made:.1f} s of CPU ({made_wall:.1f} s in all)")
    print(f"unchanged: {took:.1f} s of CPU ({took_wall:.1f} s in all), {took / made:.2f} times as long")
    print(f"with another prompt: {took_changed:.1f} s of CPU, {took_changed / made:.2f} times as long")
    print(
        f"peak memory: {few / 1e6:.1f} MB for a fifth of them, {all_ / 1e6:.1f} MB for all, {growth:,.0f} bytes a run"
    )
    sys.exit(None if took / made <= MOST_TIME and growth <= MOST_BYTES else "a target was missed")


if __name__ == "__main__":
    main()
