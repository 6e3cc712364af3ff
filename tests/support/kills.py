"""Two workers share a store and many runs, and are killed with SIGKILL at seeded random moments.

Run as `python -m tests.support.kills FOLDER KILLS SEED [STORE [CUSTOMERS]]`; it prints what it found as JSON.
Each worker has CUSTOMERS senders at work at once. Workers are forked from this process, which opens no store and
starts no thread, so that a kill costs no start-up.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import anyio
import trio

from stateward.engine import (
    Agent,
    Approve,
    Archive,
    Each,
    EventRefused,
    Failed,
    Final,
    Group,
    Joined,
    Machine,
    Retry,
    Run,
    State,
    recover,
    state,
    tool,
)
from tests.support.kit import Go, Note, Ok


def log(folder, name, line):
    """One write to a file opened for appending: whole or absent, whenever the process dies."""
    with open(folder / name, "a") as file:
        file.write(line + "\n")


def lines(folder, name):
    return (folder / name).read_text().splitlines() if (folder / name).exists() else []


async def effect(run, what):
    await anyio.sleep(random.random() * 0.004)
    log(run.deps, "effects", f"{run.id} {what} {run.key}")
    await anyio.sleep(random.random() * 0.004)


@tool
async def charge_card(run: Run) -> None:
    await effect(run, "charge")


@tool(repeatable=True)
async def print_label(run: Run) -> None:
    await effect(run, "label")


@state
async def reserve(run, event) -> Ok:
    await effect(run, "reserve")
    return Ok()


@state(repeatable=True)
async def charge(run, event) -> Ok:
    await run.call(charge_card)
    await run.call(print_label)
    return Ok()


async def was_charged(run, failure):
    return Ok() if any(line.endswith(failure.key) for line in lines(run.deps, "effects")) else None


ask, person, done = State("ask"), State("person"), Final("done")
person.on_enter(lambda run, event: log(run.deps, "pages", run.id))
parcel = Machine("parcel", reserve.on(Ok).to(done), initial=reserve)
pack = Each("pack", parcel, over=lambda log, event: [Go(n=1), Go(n=2)])
machine = Machine(
    "order",
    Group("open", reserve, ask, charge, pack, person).on(Note).stay(),
    reserve.on(Ok).to(ask),
    ask.on(Approve).to(charge),
    charge.on(Ok).to(pack),
    pack.on(Joined).when(lambda log, joined: joined.ok).to(done),
    pack.on(Joined).to(person),
    recover(charge, retry=Retry(attempts=5, wait=0.002), verify=was_charged, escalate=person),
    reserve.on(Failed).to(person),
    person.on(Go).to(done),
    initial=reserve,
)


async def customer(agent, folder, chance, newest, spread):
    while True:
        run = f"order-{chance.randrange(max(newest - spread, 0), newest)}"
        note = f"note-{chance.getrandbits(64)}"
        for event, key in ((Note(), note), (Note(), note), (Approve(), "approve")):
            with contextlib.suppress(EventRefused):
                await agent.asend(run, event, key=key, start=Go(), wait=chance.random() < 0.5)
                log(folder, "acknowledged", f"{run} {key}")
        newest += 1


async def work(folder, store, seed, newest, customers):
    async with (
        Agent(machine, store=store, deps=folder).serving() as agent,
        anyio.create_task_group() as group,
    ):
        for n in range(customers):
            group.start_soon(customer, agent, folder, random.Random(f"{seed} {n}"), newest, 2 * customers)
        parent = os.getppid()
        while os.getppid() == parent:  # a test that gives up must leave no worker behind
            await anyio.sleep(0.5)
        os._exit(1)


async def finish(folder, store):
    """Only serving, and an approval for each run that lacks one, bring every run to rest."""
    async with Agent(machine, store=store, deps=folder) as agent, agent.serving():
        with anyio.fail_after(90):
            while unfinished := [
                o
                for o in agent.runs(status=["running", "waiting"])
                if o.state != "person" or o.status == "running"
            ]:
                for outcome in unfinished:
                    if (outcome.state, outcome.status) == ("ask", "waiting"):
                        await agent.asend(outcome.id, Approve(), key="approve")
                await anyio.sleep(0.01)


def fork(function, *arguments):
    if pid := os.fork():
        return pid
    try:
        trio.run(function, *arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def massacre(folder, kills, seed, store, customers):
    chance, workers, exits = random.Random(seed), [], Counter()
    for kill in range(kills):
        progress = len(lines(folder, "acknowledged"))
        while len(workers) < 2:
            workers.append(fork(work, folder, store, chance.random(), progress // 6 + customers, customers))
        # However slow the host, a kill comes only after more work, and then at a random moment.
        deadline = time.monotonic() + 30
        while len(lines(folder, "acknowledged")) == progress and time.monotonic() < deadline:
            time.sleep(0.005)
        if time.monotonic() >= deadline:
            sys.exit(f"no event was acknowledged for 30 s after kill {kill}")
        time.sleep(chance.random() * 0.25)
        for victim in [workers.pop(chance.randrange(2))] + (workers if kill == kills - 1 else []):
            os.kill(victim, signal.SIGKILL)
            exits[os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])] += 1
    exits[os.waitstatus_to_exitcode(os.waitpid(fork(finish, folder, store), 0)[1])] += 1
    return {"kills": exits.pop(-signal.SIGKILL, 0), "exits": dict(exits), **audit(folder, store)}


def audit(folder, store):
    runs = {outcome.id: outcome for outcome in Archive(store).runs(children=True)}
    orders = [outcome for outcome in runs.values() if outcome.parent is None]
    records = [record for outcome in runs.values() for record in outcome.records]
    keys = Counter(f"{record.run} {record.key}" for record in records if record.key)
    effects = [line.split() for line in lines(folder, "effects")]
    times = Counter((run, what) for run, what, _ in effects)
    paged = set(lines(folder, "pages"))
    return {
        "runs": len(orders),
        "done": sum(outcome.status == "done" for outcome in orders),
        "escalated": sum(outcome.state == "person" for outcome in orders),
        "acknowledged": len(lines(folder, "acknowledged")),
        "interruptions": sum(r.type == "Resumed" or r.data.get("code") == "interrupted" for r in records),
        "faults": {
            "lost events": sorted(set(lines(folder, "acknowledged")) - set(keys)),
            "events taken twice": [key for key, count in keys.items() if count > 1],
            "effects done twice": [pair for pair, count in times.items() if count > 1 and pair[1] != "label"],
            "repeats under a new key": [
                run
                for run, keys in Counter(e[0] for e in set(map(tuple, effects)) if e[1] == "label").items()
                if keys > 1
            ],
            "done without its effect": [
                o.id
                for o in orders
                if o.status == "done" and not (times[o.id, "reserve"] and times[o.id, "charge"])
            ],
            "neither ended nor escalated": [o.id for o in orders if o.state not in ("done", "person")],
            "escalated without a page": [o.id for o in orders if o.state == "person" and o.id not in paged],
        },
    }


def survive(folder, kills, seed, *more):
    """For a test: do it all in a new process, require that nothing went wrong, and return what it found."""
    command = [sys.executable, "-m", __name__, *map(str, (folder, kills, seed, *more))]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, ""), ended.stderr
    found = json.loads(ended.stdout)
    assert (found["kills"], found["exits"]) == (kills + 1, {"0": 1}), found
    assert not any(found["faults"].values()), found["faults"]
    return found


def main(folder, kills, seed, store=None, customers=4):
    where = Path(folder)
    print(json.dumps(massacre(where, int(kills), int(seed), store or where / "runs.db", int(customers))))


if __name__ == "__main__":
    main(*sys.argv[1:])
