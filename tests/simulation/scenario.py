"""One seed's story: processes and their clients, faults for a while, and then only serving."""

import asyncio
import contextlib
import itertools
import logging
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from unittest import mock

import anyio

from stateward.engine import (
    Approve,
    EventRefused,
    Hook,
    MemoryStore,
    Reject,
    RunNotFound,
    StoreError,
    UserQueryReceived,
)
from stateward.engine.core.spawned import SpawnedChildren
from stateward.engine.journal.store import Query
from stateward.engine.runtime.activity.rules.lock import FamilyLock
from tests.simulation import forks, oracle
from tests.simulation.machines import MACHINES
from tests.simulation.parts import No, Open, Remark, Yes
from tests.simulation.process import Process
from tests.simulation.scheduler import Scheduler
from tests.support import ruled_chat

TIME_TO_REST = 30.0
FAULTS = ("crash", "pause", "lapse", "outage", "cancelled caller", "restart", "lost reply")
ANSWERS = {
    "vote": (1, 1, 1),
    "review": (1, 1, 1),
    "triage": (1, 1, 1),
    "gossip": (1, 5, 1),
    "foreman": (3, 1, 4),
    "counter": (2, 1, 2),
}
"""How often a client sends `Yes`, `No` and `Remark`, where it is not mostly `Yes`."""
RATES = {"lost reply": 0.04, "refused call": 0.15, "unanswered call": 0.15}


@dataclass
class Request:
    """What a client asked and was told. `actor` is unique, so it finds the request's records in the journal."""

    actor: str
    verb: str
    run: str
    key: str | None = None
    answer: str = "unknown"
    """Or "acknowledged", or "refused"."""
    outcome: object = None
    finished: bool = False
    options: dict | None = None
    """Of a fork."""


class SlowStart(Hook):
    points = ("run",)

    async def wrap(self, call, proceed):
        process = call.run.deps()
        await anyio.sleep(process.simulation.latency() * 5)
        return await proceed()


class Simulation:
    """Each seed also picks its machine, its kind of store and which faults it has, since a mix of all hides some."""

    def __init__(self, seed, store=None, kind=None):
        self.chance = chance = random.Random(seed)
        self.scheduler = Scheduler("trio" if seed % 10 == 9 else "asyncio", seed)
        self.kind = kind or chance.choice(list(MACHINES))
        self.machine, self.local = MACHINES[self.kind], chance.random() < 0.35
        self.is_chat = self.kind.endswith("assistant")
        self.hooks = [SlowStart()] if chance.random() < 0.3 else []
        self.faults = [fault for fault in FAULTS if chance.random() < 0.4]
        self.slowness = chance.choice((0.03, 0.15))
        self.store = store or MemoryStore()
        self.now = self.scheduler.now
        self.runs = ["a"] if chance.random() < 0.8 and self.kind != "gossip" else ["a", "b"]
        self.processes, self.requests, self.effects, self.history = [], [], [], []
        self.ruled_effects, self.stored, self.heads = [], [], defaultdict(list)
        self.struck, self.blocked_the_loop, self.surprises = Counter(), set(), []
        self.changes, self._sleepers, self._lapsed = 0, [], set()
        self._names, self._calm, self._stale_until = itertools.count(1), False, 0.0

    def play(self):
        """What went wrong, in words."""
        with _noting_errors(self.surprises):
            return self.scheduler.run(self._main)

    def note(self, *words):
        self.history.append((round(self.now(), 6), *words))

    def latency(self):
        """Mostly quick, and now and then slow enough for much to happen meanwhile."""
        draw = self.chance.random()
        return 0.0 if draw > 0.7 else self.chance.random() * (0.3 if draw < self.slowness else 0.004)

    def strikes(self, fault):
        if (
            self._calm
            or (fault in FAULTS and fault not in self.faults)
            or self.chance.random() > RATES[fault]
        ):
            return False
        self.struck[fault] += 1
        self.note(fault)
        return True

    def has_a_stale_worker(self):
        return self.now() < self._stale_until

    def lapse(self, owner):
        self._lapsed.add(owner)
        if not self.scheduler.finished:
            self.store.release_lease(owner)

    def perform(self, process, name, args, kwargs):
        """The instant at which a call reaches the store."""
        if name == "commit":
            result = [
                not {write.by, write.head.owner} & self._lapsed and self.store.commit([write])[0]
                for write in args[0]
            ]
            for write, made in zip(args[0], result, strict=True):
                self.stored += write.records if made else ()
                self.heads[write.head.id] += [write.head] if made else []
                head, kinds = write.head, [record.type for record in write.records]
                state = (head.seq, head.state, head.status, head.phase, "owned" if head.owner else "free")
                self.note(process.name, "writes" if made else "fails to write", head.id, *state, *kinds)
        else:
            result = getattr(self.store, name)(*args, **kwargs)
            self.note(process.name, name, *(args[:1] if name in ("head", "post") else ()))
        if name == "acquire_lease":
            process.owners.append(result)
        if name in ("commit", "post"):
            self.changes += 1
            for wake in self._sleepers[:]:
                self.scheduler.call_later(0, wake)
        return result

    def sleep_until_change(self, thread, seconds):
        def wake():
            if wake in self._sleepers:
                self._sleepers.remove(wake)
                thread.resume()

        self._sleepers.append(wake)
        self.scheduler.call_later(seconds, wake)
        thread.parent.switch()

    async def _main(self):
        chance = self.chance
        async with anyio.create_task_group() as self._group:
            for _ in range(chance.choice((2, 2, 3))):
                self._start_process(serves=chance.random() < 0.5)
            for run in self.runs:
                self._ask("start", run)
            for _ in range(chance.randrange(2, 6)):
                await anyio.sleep(chance.choice((0.01, 0.3, 1.0)) * chance.random())
                run = chance.choice(self.runs)
                for _ in range(chance.choice((1, 1, 2, 3, 4))):  # requests that come together are what races
                    self._ask(chance.choices(("send", "cancel", "resume", "fork"), (13, 3, 2, 2))[0], run)
                if self.faults and chance.random() < 0.7:
                    self._group.start_soon(self._strike, chance.choice(self.faults))
            await anyio.sleep(0.5)
            self._calm = True
            self.note("the faults stop")
            self._start_process(serves=True)
            began = self.now()
            while (restless := oracle.unrest(self)) and self.now() < began + TIME_TO_REST:
                await anyio.sleep(0.5)
            problems = [*restless, *oracle.judge(self)]
            for process in self.processes:
                process.dead = True
            self._group.cancel_scope.cancel()
        return problems

    def _start_process(self, serves):
        self.processes.append(process := Process(self, f"p{len(self.processes)}"))
        process.stop_serving = anyio.Event()
        if serves:
            self._group.start_soon(self._serve, process)

    async def _serve(self, process):
        async with process.agent.serving(grace=self.chance.choice((0, 0.05, 2))):
            await process.stop_serving.wait()

    def _some_process(self):
        return self.chance.choice([process for process in self.processes if not process.dead])

    async def _strike(self, fault):
        chance = self.chance
        await anyio.sleep(self.latency() + chance.random() * 0.02)
        busy = [process for process in self.processes if process.callers and not process.dead]
        process = chance.choice(busy) if busy and chance.random() < 0.7 else self._some_process()
        seconds = chance.random() * 2.5
        if fault == "lost reply" or (fault == "lapse" and self.local):
            return
        self.struck[fault] += 1
        self.note(fault, process.name)
        if fault == "crash":
            process.dead = True
            self._start_process(serves=chance.random() < 0.5)
            await anyio.sleep(0 if self.local else seconds / 2)
            process.lose_leases()
        elif fault == "pause":
            process.paused_until = max(process.paused_until, self.now() + seconds)
        elif fault == "lapse":
            process.paused_until = max(process.paused_until, self.now() + seconds)
            self._stale_until = max(self._stale_until, self.now() + 6)
            process.lose_leases()
        elif fault == "outage":
            for affected in self.processes if self.local or chance.random() < 0.5 else [process]:
                affected.cut_off_until = self.now() + seconds
        elif fault == "restart":
            process.stop_serving.set()
        elif process.callers:
            chance.choice(process.callers)()

    def _ask(self, verb, run):
        request = Request(f"r{next(self._names)}", verb, run)
        self._group.start_soon(self._client, self._some_process(), request, self._call_for(request))

    def _call_for(self, request):
        """A function of an agent that makes the request."""
        chance, run, actor = self.chance, request.run, request.actor
        query = UserQueryReceived(
            content=f"{actor} {chance.choice(('500', '500', '500 600', '20 500', '20'))}"
        )
        if self.kind == "ruled assistant":
            signs_in = request.verb == "start" and chance.random() < 0.7  # or few stories would get far
            query = UserQueryReceived(content=ruled_chat.script(chance, signs_in))
        if request.verb == "start":
            return lambda agent: agent.arun(query if self.is_chat else Open(), id=run, actor=actor)
        if request.verb == "resume":
            return lambda agent: agent.aresume(run)
        if request.verb == "fork":
            original, request.options = forks.choose(chance, self.store, run)
            self.runs.append(new := f"fork-{actor}")
            return lambda agent: agent.afork(original, new_id=new, **request.options)
        # A person answers what was waiting when they looked, which may have moved on by the time they do.
        family = [head for head in self.store.heads(Query()) if head.id.startswith(f"{run}/")]
        waiting = [head.id for head in family if head.state in ("sign", "awaiting_approval")]
        child = chance.choice(waiting) if waiting else None
        if child and chance.random() < 0.6:
            request.run = child
        if request.verb == "cancel":
            return lambda agent: agent.acancel(request.run, actor=actor)
        if not self.is_chat:
            event = chance.choices((Yes(), No(), Remark()), ANSWERS.get(self.kind, (4, 1, 1)))[0]
        elif child and chance.random() < 0.85:
            event = Approve(call=child) if chance.random() < 0.8 else Reject(call=child)
        else:
            event, request.run = query, run
        request.key, wait = f"key-{actor}" if chance.random() < 0.5 else None, chance.random() < 0.6

        def send(agent):
            return agent.asend(request.run, event, actor=actor, key=request.key, wait=wait)

        if request.key and chance.random() < 0.4:  # the same request again, as an impatient client sends it
            twin = Request(actor, "send", request.run, request.key)
            self._group.start_soon(self._client, self._some_process(), twin, send, self.latency() * 3)
        return send

    async def _client(self, process, request, call, delay=0):
        await anyio.sleep(delay)
        await process.go_on()
        request.process = process
        self.requests.append(request)
        self.note(process.name, "is asked to", request.verb, request.run, request.actor)

        async def ask():
            try:
                answer, outcome = "acknowledged", await call(process.agent)
            except (EventRefused, RunNotFound) as error:
                answer, outcome = "refused", str(error)
            except StoreError as error:
                answer, outcome = "unknown", str(error)
            except Exception as error:
                answer, outcome = "unknown", repr(error)
                if "the agent stopped before it knew" not in outcome and not process.dead:
                    self.surprises.append(f"{request.verb} raised {outcome}")
            if not process.dead:
                request.answer, request.outcome = answer, outcome
                self.note(process.name, "answers", request.actor, answer, str(outcome))

        if self.scheduler.backend == "asyncio" and self.chance.random() < 0.5:
            task = asyncio.ensure_future(ask())  # asyncio's own cancellation passes through anyio's shields
            process.callers.append(cancel := task.cancel)
            await asyncio.wait([task])
        else:
            with anyio.CancelScope() as scope:
                process.callers.append(cancel := scope.cancel)
                await ask()
        process.callers.remove(cancel)
        request.finished = True


def play(seeds, open_store=MemoryStore, kind=None):
    """For each seed under which something went wrong, what did."""
    return {seed: problems for seed in seeds if (problems := Simulation(seed, open_store(), kind).play())}


def first_breach_without_the_lock():
    """The first seed in which a rule is broken, if the rules' lock holds only within each process."""
    with mock.patch.object(FamilyLock, "_claim_in_store", mock.AsyncMock()):
        return next((n for n in range(500) if "award 2 times" in str(play([n], kind="raffle"))), None)


def complaints_with(planted):
    """What the oracle says of the first seeds, with a fault planted in what a run knows of its spawned children."""
    take_row = SpawnedChildren.take_row

    def never_leaves(self, run_state, record, event):
        take_row(self, run_state, record, event)
        for pool in self.pools.values():
            pool.is_left = run_state.ended is not None

    def keeps_each_end_once(self, spawn, step, forget=SpawnedChildren._forget):
        if (id(self), step) in kept:
            forget(self, spawn, step)
        kept.add((id(self), step))

    def loses_ends(self, run_state, record, event):
        take_row(self, run_state, record, event)
        for name, pool in list(self.pools.items()) if record.kind == "move" else ():
            for step in list(pool.held):
                self._forget(name, step)

    kept = set()
    name, fault = {
        "never leaves": ("take_row", never_leaves),
        "keeps ends": ("_forget", keeps_each_end_once),
        "loses ends": ("take_row", loses_ends),
    }[planted]
    with mock.patch.object(SpawnedChildren, name, fault):
        return str(play(range(12), kind="counter")) + str(play(range(12), kind="regions"))


@contextlib.contextmanager
def _noting_errors(surprises):
    """The engine logs a store that is away. Anything with a traceback, it did not expect."""

    class Handler(logging.Handler):
        def emit(self, record):
            error = record.exc_info[1] if record.exc_info else None
            if (error and not isinstance(error, StoreError)) or "left as it is" in record.msg:
                surprises.append(f"logged: {record.getMessage()} {error!r}")

    logger = logging.getLogger("stateward")
    propagate, logger.propagate = logger.propagate, False
    logger.addHandler(handler := Handler())
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagate
