"""What hooks and `run.call` cost. Run it as `python -m tests.benchmarks.hooks`."""

import time

import trio

from stateward.engine import Agent, Call, hook, tool
from stateward.engine.hooks.chain import resolve_hooks, run_chain
from tests.benchmarks import scaled
from tests.support.kit import Go, Ok, single

CALLS = scaled(2_000, 500)
ROUNDS = scaled(9, 3)


async def add(a: int, b: int) -> int:
    return a + b


def trivial(part, point="tool"):
    async def wrap(call, proceed):
        return await proceed()

    return [hook(part, point)(wrap if part == "wrap" else lambda *arguments: None) for _ in range(3)]


async def per_call(work, hooks=()):
    """Microseconds of CPU for each `work(run, n)`, inside one activity on the store in memory."""
    took = []

    async def activity(run, event):
        started = time.process_time()
        for n in range(CALLS):
            await work(run, n)
        took.append((time.process_time() - started) / CALLS * 1e6)
        return Ok()

    outcome = await Agent(single(activity), hooks=hooks).arun(Go())
    assert outcome.status == "done", outcome.event
    return took[0]


def chain_alone(hooks):
    async def perform(arguments):
        return 1

    return lambda run, n: run_chain(
        resolve_hooks("tool", hooks), Call("tool", "add", {"a": n, "b": 1}, run, "k"), perform
    )


async def measure():
    typed = tool(add)
    cases = {
        "run.call(function)": (lambda run, n: run.call(add, n, 1), ()),
        "  with three hooks at another point": (
            lambda run, n: run.call(add, n, 1),
            trivial("before", "model"),
        ),
        "  with three before hooks": (lambda run, n: run.call(add, n, 1), trivial("before")),
        "run.call(tool), validated": (lambda run, n: run.call(typed, n, 1), ()),
        **{
            f"the chain alone, three {part} hooks": (chain_alone(trivial(part)), ())
            for part in ("before", "after", "wrap")
        },
    }
    best = dict.fromkeys(cases, float("inf"))
    for number in range(1, ROUNDS + 1):
        for name, case in cases.items():
            best[name] = min(best[name], await per_call(*case))
            if number == ROUNDS:
                print(f"{name:40} {best[name]:7.1f} µs {best[name] / best['run.call(function)']:6.2f}")


if __name__ == "__main__":
    trio.run(measure)
