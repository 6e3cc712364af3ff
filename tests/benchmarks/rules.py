"""What rules on tools cost: `python -m tests.benchmarks.rules [--quick] [--approved]`.

Each turn of one long chat on SQLite makes a call for a new order. With `--approved`, a person approves each call.
Every turn is played in all the chats, young and old, in a random order. The rules' cost is the mean of the differences
in CPU time from the same turn with no rule, with its 95% interval. A second chat with no rule shows the noise.
The count of the engine's functions that a turn enters hardly has any.
"""

import asyncio
import contextlib
import functools
import gc
import itertools
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

from stateward.engine import Agent, ToolCallSucceeded
from stateward.engine.core import snapshot
from tests.benchmarks import progress, scaled
from tests.support.refund_chat import QUESTIONS, functions_entered, machine, play, say, say_to_a_new_agent

AGES = EARLY, LATE = 10, scaled(1_000, 200)
APPROVED = "--approved" in sys.argv
TURNS, RECORDS = (13, 169) if APPROVED else (20, snapshot.WHOLE_EVERY)
"""The turns that are timed from each age on, and the records between snapshots. The turns must hold one snapshot in
every chat. An approved turn has 13 records, or 14 with rules, so those chats need an interval that suits both."""
ROUNDS = scaled(3, 1)
HOWS = ONE, NEW = "one agent", "a new agent each turn"
BASE, CONTROL = "no rule", "no rule again"


def reads_every_call(log):
    return sum(call.name == "sign_in" for call in log.all(ToolCallSucceeded)) == 1


async def milliseconds(work):
    started = time.process_time()
    await work
    return (time.process_time() - started) * 1_000


async def functions(work):
    with functions_entered() as entered:
        await work
    return len(entered)


async def make_stores(chat, path):
    """By age: the path of a store that has the chat up to that turn."""
    stores = {}
    for start, end in itertools.pairwise((0, *AGES)):
        progress(f"playing {path.stem} up to turn {end}")
        await play(chat, path, range(start, end - 1))
        # The old chats all end with a snapshot, so that their next ones fall on the same turn.
        with mock.patch.object(snapshot, "WHOLE_EVERY", 1 if end == LATE else RECORDS):
            await play(chat, path, [end - 1])
        stores[end] = shutil.copy(path, path.with_suffix(f".{end}.db"))
    return stores


async def play_round(chats, measure, results):
    """Add each turn's measure to `results[how, name, age]`. `chats` has each machine and its stores, by name."""
    async with contextlib.AsyncExitStack() as stack:
        folder, players = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for how, (name, (chat, stores)), age in itertools.product(HOWS, chats.items(), AGES):
            path = shutil.copy(stores[age], folder / f"{len(players)}.db")
            if how == ONE:
                player = functools.partial(say, await stack.enter_async_context(Agent(chat, store=path)))
            else:
                player = functools.partial(say_to_a_new_agent, chat, path)
            await player("refund first")
            await player("refund second")
            players.append((results[how, name, age], player))
        for turn in range(TURNS):
            # A slow turn empties the processor's caches for the next, so only like turns are neighbours.
            for half in (players[: len(players) // 2], players[len(players) // 2 :]):
                for measures, player in random.sample(half, len(half)):
                    measures.append(await measure(player(f"refund timed-{turn}")))
    gc.collect()


def minus(these, those):
    return [this - that for this, that in zip(these, those, strict=True)]


def mean_and_spread(values):
    return statistics.mean(values), 2 * statistics.stdev(values) / len(values) ** 0.5


def report(how, names, took, entered):
    early, late = (statistics.mean(took[how, BASE, age]) for age in AGES)
    print(
        f"\nOn {how}, a turn with no rule takes {early:.1f} ms at turn {EARLY} and {late:.1f} ms at {LATE:,}."
    )
    heads = (f"ms at {EARLY}", f"ms at {LATE:,}", "growth, ms", "functions", f"{LATE:,} to {EARLY}")
    print(f"{'Added to it by':48}", *(f"{head:>15}" for head in heads))
    for name in names:
        added = [minus(took[how, name, age], took[how, BASE, age]) for age in AGES]
        times = ("{:+.2f} ± {:.2f}".format(*mean_and_spread(each)) for each in (*added, minus(*added[::-1])))
        first, last = (
            statistics.mean(minus(entered[how, name, age], entered[how, BASE, age])) for age in AGES
        )
        ratio = "" if name == CONTROL else f"{last / first:.2f} times"
        print(f"{name:48}", *(f"{cell:>15}" for cell in (*times, f"{first:.0f}, {last:.0f}", ratio)))


async def rule_code_run_with_no_rule():
    async with Agent(machine()) as agent:
        await say(agent, "sign_in ann")
        with functions_entered() as entered:
            await say(agent, "refund 1")
    return [code.co_name for code in entered if Path(code.co_filename).parent.name == "rules"]


async def main(approval):
    snapshot.WHOLE_EVERY = RECORDS
    gc.disable()  # or a full collection would fall to whichever chat was at work
    print("With no rule, a turn enters these functions of the rules:", await rule_code_run_with_no_rule())
    questions = {**QUESTIONS, "reads every call": reads_every_call}
    if approval:
        questions = {does: questions[does] for does in ("does not read the log", "stops at the first hit")}
    with tempfile.TemporaryDirectory() as folder:
        plain, ruled = machine(approval=approval), machine(lambda log: True, approval=approval)
        chats = dict.fromkeys((BASE, CONTROL), (plain, await make_stores(plain, Path(folder, "plain.db"))))
        stores = await make_stores(ruled, Path(folder, "ruled.db"))
        for does, question in questions.items():
            chats[f"rules, with a guard that {does}"] = machine(question, approval=approval), stores
        took, entered = defaultdict(list), defaultdict(list)
        for number in range(ROUNDS):
            progress(f"timing round {number + 1} of {ROUNDS}")
            await play_round(chats, milliseconds, took)
        progress("counting functions")
        await play_round(chats, functions, entered)
    for how in HOWS:
        report(how, list(chats)[1:], took, entered)


if __name__ == "__main__":
    asyncio.run(main(APPROVED))
