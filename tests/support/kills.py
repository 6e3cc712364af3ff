"""Two workers and two racers share a store, and are paused, and killed with SIGKILL, at seeded random moments.

Run as `python -m tests.support.kills FOLDER KILLS SEED [STORE [CUSTOMERS]]`; it prints what it found as JSON.
`kill_workload` is what the workers do, with CUSTOMERS senders each, and `kill_audit` judges the result. Workers are
forked from this process, which opens no store and starts no thread, so that a kill costs no start-up.
"""

import importlib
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

from stateward.engine import Approve, Event
from stateward.engine.core.events import subclasses
from tests.support.kill_audit import audit, stuck
from tests.support.kill_workload import LEASE, Client, chats, log, orders, race, reviews, serving, work

BACKENDS = ("trio", "asyncio")
PATIENCE = 10
"""Seconds in which nothing is recorded, after which a run that is not at rest counts as stuck."""


async def settle(agents):
    """Wait until every run is at rest, or nothing moves any more. Returns those that have not ended."""
    seen, since = None, time.monotonic()
    while True:
        await anyio.sleep(0.1)
        runs = [run for agent in agents for run in agent.runs(status=["running", "waiting"], children=True)]
        if (latest := [(run.id, run.updated) for run in runs]) != seen:
            seen, since = latest, time.monotonic()
        elif not stuck(runs) or time.monotonic() > since + PATIENCE:
            return runs


async def finish(folder, store):
    """Serving alone must bring every run to rest. Then an approval for each that waits for one must end it."""
    async with serving([orders, chats, reviews], folder, store) as agents:
        for fault in stuck(await settle(agents)):
            log(folder, "stuck", fault)
        limit = anyio.Semaphore(20)

        async def approve(client, run):
            async with limit:
                await client.send(run.id, Approve())

        async with anyio.create_task_group() as group:
            for n, agent in enumerate(agents):
                client = Client(agent, folder, random.Random(n))
                for run in agent.runs(status="waiting", children=True):
                    if run.state in ("ask", "awaiting_approval"):
                        group.start_soon(approve, client, run)
        await settle(agents)


def fork(backend, function, *arguments):
    if pid := os.fork():
        return pid
    try:
        anyio.run(function, *arguments, backend=backend)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def warm_up(has_lease):
    """Do here, once, what each new worker would otherwise spend most of its short life on."""
    modules = ["anyio._backends._trio", "anyio._backends._asyncio", "sqlite3"]
    if has_lease:
        modules += [f"stateward.engine.journal.postgres.{name}" for name in ("schema", "leases", "listener")]
    for module in modules:
        importlib.import_module(module)
    for kind in subclasses(Event):
        kind.model_rebuild(raise_errors=False)
    for machine in (orders, chats, reviews):
        machine.to_graph()


def pause(worker, seconds):
    os.kill(worker, signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        os.kill(worker, signal.SIGCONT)


def massacre(folder, kills, seed, store, customers):
    chance, workers, racers, exits, pauses = random.Random(seed), [], [], Counter(), []
    has_lease, acknowledged = "://" in str(store), folder / "acknowledged"
    (folder / "bank").mkdir(parents=True)
    acknowledged.touch()
    warm_up(has_lease)

    def more_work():
        """However slow the host, a pause or a kill comes only after more work, and then at a random moment."""
        size, deadline = acknowledged.stat().st_size, time.monotonic() + 30
        while acknowledged.stat().st_size < size + 100:  # about three events
            if time.monotonic() > deadline:
                sys.exit(f"hardly an event was acknowledged in 30 s after kill {exits.total()}")
            time.sleep(0.005)
        time.sleep(chance.random() * 0.15)

    for kill in range(kills):
        while len(workers) < 2:
            workers.append(fork(chance.choice(BACKENDS), work, folder, store, chance.random(), customers))
        while len(racers) < 2:
            racers.append(fork(chance.choice(BACKENDS), race, folder, store, chance.random()))
        more_work()
        is_long = has_lease and kill % 20 == 2
        if is_long or chance.random() < 0.2:
            pauses.append(LEASE * (1.2 + chance.random()) if is_long else chance.random() * 0.1)
            pause(workers[0], pauses[-1])  # the older one, which is surely at work
            more_work()
        victims = [(racers if kill % 10 == 9 else workers).pop(chance.randrange(2))]
        for victim in victims + (workers + racers if kill == kills - 1 else []):
            os.kill(victim, signal.SIGKILL)
            exits[os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])] += 1
    exits[os.waitstatus_to_exitcode(os.waitpid(fork("trio", finish, folder, store), 0)[1])] += 1
    return {
        "seed": seed,
        "kills": exits.pop(-signal.SIGKILL, 0),
        "exits": dict(exits),
        "pauses": len(pauses),
        "pauses past the lease": sum(seconds > LEASE for seconds in pauses),
        **audit(folder, store),
    }


def run(folder, kills, seed, *more):
    """Do it all in a new process. Returns what it found, with only those kinds of fault that it has any of."""
    command = [sys.executable, "-m", __name__, *map(str, (folder, kills, seed, *more))]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    (Path(folder) / "stderr").write_text(ended.stderr)
    assert ended.returncode == 0, ended.stderr
    found = json.loads(ended.stdout)
    faults = found["faults"] | {
        "workers that died by themselves": found["exits"] != {"0": 1} and found["exits"],
        "complaints": [line for line in ended.stderr.splitlines() if "lost its lease" not in line],
    }
    found["lapsed leases"] = ended.stderr.count("lost its lease")
    return found | {"faults": {kind: cases for kind, cases in faults.items() if cases}}


def survive(folder, kills, seed, *more):
    """For a test: `run`, and require that nothing went wrong."""
    found = run(folder, kills, seed, *more)
    assert (found["faults"], found["kills"]) == ({}, kills + 3), found
    return found


def main(folder, kills, seed, store=None, customers=4):
    where = Path(folder)
    print(json.dumps(massacre(where, int(kills), int(seed), store or where / "runs.db", int(customers))))


if __name__ == "__main__":
    main(*sys.argv[1:])
