"""How building, checking, fanning out, nesting and answering grow with size.

    python -m tests.benchmarks.composition [--quick] [WORDS OF A ROW'S NAME]

Times are this process's CPU time. The targets: 1,000 states build and check in about a second, and a state, a child,
a level or an answer costs at most twice as much when there are ten times as many.
"""

import gc
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from stateward.engine import (
    Agent,
    Approve,
    Each,
    Event,
    Final,
    Group,
    Joined,
    Machine,
    Retry,
    State,
    UserQueryReceived,
    at_most_once,
    followed_by,
    only_after,
    recover,
    state,
)
from tests.benchmarks import progress, scaled
from tests.support.families import addressed, chat_with_approvals, nested
from tests.support.kit import Answer

GROWTH = 2.0
ANSWERS = 30
QUERY = UserQueryReceived(content="Refund them.")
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


def seconds(job, *args):
    started = time.process_time()
    job(*args)
    return time.process_time() - started


def build_and_check(size, store):
    def job():
        report = table(size).check(strict=True)
        assert report.ok and len(report.proved) == 3 and len(report.visits) >= size, report

    return seconds(job) / size


def one_step():
    step = state(work)
    return Machine("child", step.on(Item).to(done), initial=step)


def fan_out(size, store):
    def job():
        assert len(agent.run().event.results(Item)) == size

    each = Each("each", one_step(), over=lambda log, e: [Item()] * size)
    with Agent(Machine("parent", each.on(Joined).to(done), initial=each), store=store) as agent:
        return seconds(job) / size


def nested_time(depth, store):
    with Agent(nested(one_step(), depth), store=store) as agent:
        return statistics.median(seconds(agent.run) for _ in range(5)) / depth


def nested_bytes(depth, store):
    with Agent(nested(one_step(), depth), store=store) as agent:
        last = agent.run().records[-1]
    assert last.type == "Joined"
    return len(last.payload) / depth


def answering(agent, sends):
    """The median cost of a send, over a sample of these that is spread evenly."""
    gc.collect()
    sample = sends[:: max(len(sends) // ANSWERS, 1)][:ANSWERS]
    return statistics.median(seconds(agent.send, *send) for send in sample)


def calls_in_one_chat(size, store):
    with Agent(chat_with_approvals(size), store=store) as agent:
        calls = agent.run(QUERY, id="chat").pending
        return answering(agent, [("chat", Approve(call=call.id)) for call in calls])


def chats_of_one_call(size, store):
    with Agent(chat_with_approvals(1), store=store) as agent:
        chats = [agent.run(QUERY) for _ in range(size)]
        # The oldest, which the agent has in memory only if it keeps them all.
        return answering(agent, [(chat.id, Approve(call=chat.pending[0].id)) for chat in chats[:ANSWERS]])


def children_by_parent(size, store):
    with Agent(addressed(size), store=store) as agent:
        return answering(agent, [("r", Answer(text=child.id)) for child in agent.run(id="r").pending])


def children_directly(size, store):
    with Agent(addressed(size), store=store) as agent:
        return answering(agent, [(child.id, Answer(text=child.id)) for child in agent.run().pending])


ROWS = (
    ("a state built and checked", build_and_check, 1_000, ["memory"]),
    ("a child run and joined", fan_out, 10_000, ["memory", "SQLite"]),
    ("a level of nested children", nested_time, 30, ["SQLite"]),
    ("a level of a nested result", nested_bytes, 30, ["memory"]),
    ("an approval, by calls waiting in the chat", calls_in_one_chat, 5_000, ["memory", "SQLite"]),
    ("an approval, by chats waiting", chats_of_one_call, 5_000, ["SQLite"]),
    ("an answer sent to the parent, by children waiting", children_by_parent, 5_000, ["memory", "SQLite"]),
    ("an answer sent to the child, by children waiting", children_directly, 5_000, ["memory", "SQLite"]),
)
"""What is measured, the function that gives the cost of one, the full size, and the stores."""


def measure(job, size, store):
    with tempfile.TemporaryDirectory() as folder:
        return job(size, Path(folder, "runs.db") if store == "SQLite" else None)


def main(words):
    missed = False
    for name, job, full, stores in ROWS:
        large = scaled(full, min(full, 500))
        for store in stores if words in name else ():
            progress(f"{name}, {store}")
            _, few, many = (measure(job, size, store) for size in (10, large // 10, large))
            costs = [
                f"{cost:,.0f} bytes" if job is nested_bytes else f"{cost * 1e3:.2f} ms"
                for cost in (few, many)
            ]
            print(
                f"{name}, {store}: {costs[0]} at {large // 10:,}, {costs[1]} at {large:,}; {many / few:.2f}x",
            )
            missed |= many / few > GROWTH
    return missed


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
