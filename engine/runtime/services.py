"""All that an agent's runs share."""

import contextvars
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import anyio

from stateward.engine.core import snapshot
from stateward.engine.core.durations import in_seconds
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import Event, NotDone
from stateward.engine.core.interpreter import Interpreter, ToFailed
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.core.run import Memory
from stateward.engine.core.run_state import RunState
from stateward.engine.core.states import Each
from stateward.engine.core.table import Node
from stateward.engine.correction.classify import to_failed
from stateward.engine.correction.scrub import Scrubber
from stateward.engine.hooks.hook import Hook, Point, require_hook
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Head, Store, StoredEnvelope, not_found
from stateward.engine.journal.transfer import GRAPHS
from stateward.engine.loop.loops import Loop
from stateward.engine.runtime.backend import Remote
from stateward.engine.runtime.bus import Bus
from stateward.engine.runtime.group_commit import GroupCommitter
from stateward.engine.runtime.lease import Lease
from stateward.engine.runtime.watcher import StoreWatcher
from stateward.engine.tools.memory import StoreMemory

if TYPE_CHECKING:
    from stateward.engine.runtime.envelope import Envelope
    from stateward.engine.runtime.runner import Runner

P = ParamSpec("P")
T = TypeVar("T")

DepsFor = Callable[[str, str | None], Any]

CACHED_RUNS = 1_000
CACHED_RECORDS = 200_000
"""Waiting runs are kept in memory, up to these bounds, so that the next event needs no replay."""

_inherited: list[object] = []
"""Tasks that were at work when this process was forked. Freeing one would run its clean-up here."""


class Services:
    loop: Loop
    now: Callable[[], float]
    remote: Remote | None = None
    """What drives its runs, if this process does not."""
    fault_injector: Callable[[Point, str, Callable[[], Awaitable[Any]]], Awaitable[Any]] | None = None
    """A rehearsal's way to make an activity, tool or model itself fail."""

    def __init__(
        self,
        machine: Machine,
        store: Store,
        watcher: StoreWatcher,
        *,
        deps: Any,
        deps_for: DepsFor | None,
        hooks: Sequence[Hook],
        limits: Limits,
        memory: Memory | None,
    ) -> None:
        self.machine = machine
        self.store = store
        self.watcher = watcher
        self.deps, self.deps_for = deps, deps_for
        self.hooks = tuple(map(require_hook, hooks))
        self.limits = limits
        self.seconds = None if limits.seconds is None else in_seconds(limits.seconds)
        self.memory = StoreMemory(store) if memory is None else memory
        self.machines = {member.name: member for member in _family(machine)}
        state_hooks = [
            h for m in self.machines.values() for n in m._table.leaves for h in n.state._call_hooks
        ]
        self.points = {
            point for hook in (*self.hooks, *map(require_hook, state_hooks)) for point in hook.points
        }
        """Where any hook listens. A point that is not here costs nothing."""
        self.verifiers, self.verified = _verification(self.machines.values())
        self.chains: dict[tuple[Point, Node], list[Hook]] = {}
        """The hooks in force at a point in a state, as far as they have been asked for."""
        self.scrub = scrub = Scrubber(deps, self.hooks)
        self.to_failed: ToFailed = lambda error, source, name: to_failed(error, source, name, scrub)
        self.committer, self.lease = GroupCommitter(store), Lease(store)
        self.bus = Bus(
            store, machine.name, limits.queue, lambda error, name: to_failed(error, "hook", name, scrub)
        )
        self.live: dict[str, Runner] = {}
        """A driver stays here after it has closed, until its last write has succeeded or failed."""
        self.posted: dict[int, Envelope] = {}
        """Letters that this agent's own senders left in the store."""
        self.stranded: set[str] = set()
        """Runs that could not be let go of, because the store failed."""
        self.background: dict[anyio.CancelScope, anyio.Event] = {}
        """How to stop each task that drives runs with no caller waiting, and when it has stopped."""
        self.stopping = False
        self._cache: OrderedDict[str, tuple[Interpreter, int]] = OrderedDict()
        self._cached_records = 0
        self.introduced = False

    def after_fork(self) -> None:
        """The runs at work, their writes and their lease are the parent process's."""
        for driver in self.live.values():
            driver.closed = True
            if driver.loaded:
                driver.ledger.close()
        _inherited.append((self.live, self.background))
        self.live, self.posted, self.stranded, self.background, self.stopping = {}, {}, set(), {}, False
        self.committer, self.lease = GroupCommitter(self.store), Lease(self.store)
        self._cache, self._cached_records = OrderedDict(), 0
        self.bus.after_fork()

    def invoke(self, point: Point, name: str, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """The effect itself, inside all hooks and records."""
        return work() if self.fault_injector is None else self.fault_injector(point, name, work)

    async def io(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a quick call to the store. See `calls.read`."""
        if self.store.in_memory:
            return method(*args, **kwargs)
        return await calls.read(self.store, lambda: method(*args, **kwargs))

    def in_background(
        self, work: Callable[[], Awaitable[object]], context: contextvars.Context | None = None
    ) -> None:
        """Start work that is cut short when the agent stops."""
        scope = anyio.CancelScope()
        self.background[scope] = anyio.Event()

        async def stoppable() -> None:
            try:
                with scope:
                    await work()
            finally:
                self.background.pop(scope).set()

        self.loop.spawn(stoppable, context)

    def owner(self) -> str:
        """This agent's name as an owner of runs. It may block."""
        return self.lease.acquire_blocking()

    def retire(self) -> None:
        """It may block."""
        self.lease.release()
        self.stranded.clear()

    def is_free(self, head: Head) -> bool:
        """Whether a run that no task here drives may be taken."""
        return head.owner is None or head.owner == self.lease.owner or not self.store.alive(head.owner)

    def register_graphs(self) -> None:
        """Store the tables, so that runs can be drawn where their code is not."""
        if not self.introduced:
            unknown = [m for m in self.machines.values() if not self.store.entries(GRAPHS, m.fingerprint)]
            if unknown:
                self.store.put(GRAPHS, [Entry(m.fingerprint, json.dumps(m.to_graph())) for m in unknown])
            self.introduced = True

    def fetch_mail(self) -> None:
        """On the pulse's thread: hand other processes' events to the runs driven here."""
        if (owner := self.lease.owner) is not None and (mail := self.store.mail(owner=owner)):
            self.loop.call_soon(lambda: self._hand_over(mail))

    def _hand_over(self, mail: list[StoredEnvelope]) -> None:
        for run in dict.fromkeys(item.run for item in mail):
            if driver := self.live.get(run):
                driver.desk.collect_soon()

    def machine_of(self, head: Head) -> Machine:
        if head.root != self.machine.name or head.machine not in self.machines:
            raise MachineChanged(
                f"run {head.id!r} belongs to machine {head.machine!r}, and this agent has {self.machine.name!r}. "
                "Use an agent of that machine, or another id."
            )
        return self.machines[head.machine]

    def decode(self, record: Record, machine: Machine | None = None) -> Event:
        return (machine or self.machine)._table.registry.event_of(record)

    def new_interpreter(self, machine: Machine, run: str) -> Interpreter:
        return Interpreter(machine, RunState(machine._table, run), self.limits, self.to_failed)

    async def load(self, head: Head) -> Interpreter:
        """The run as of this head, for the caller alone until it is given back to `keep`."""
        machine, cached = self.machine_of(head), self.forget(head.id)
        if cached and (cached.run_state.created != head.created or cached.run_state.seq > head.seq):
            cached = None
        if cached and cached.run_state.seq == head.seq:
            return cached
        return await self.io(self._replay, cached or self.new_interpreter(machine, head.id), head)

    def _replay(self, interpreter: Interpreter, head: Head) -> Interpreter:
        table = interpreter.run_state.table
        if (
            table.keep
            and head.seq - interpreter.run_state.seq >= snapshot.EVERY
            and (saved := self.store.snapshot(head.id))
        ):
            restored = snapshot.load(table, head.id, saved)
            if restored and interpreter.run_state.seq < restored.seq <= head.seq:
                interpreter.run_state, interpreter.snapshot_seq = restored, restored.seq
        run_state = interpreter.run_state
        for record in self.store.read(head.id, run_state.seq, head.seq):
            run_state.replay(record)
            snapshot.compact_if_due(run_state, record)
        if run_state.seq != head.seq:
            raise not_found(head.id)
        interpreter.resume()
        return interpreter

    def keep(self, interpreter: Interpreter) -> None:
        run_state = interpreter.run_state
        self.forget(run_state.run)
        weight = min(run_state.seq, run_state.table.keep or run_state.seq)
        self._cache[run_state.run] = (interpreter, weight)
        self._cached_records += weight
        while len(self._cache) > CACHED_RUNS or (
            self._cached_records > CACHED_RECORDS and len(self._cache) > 1
        ):
            self.forget(next(iter(self._cache)))

    def forget(self, run: str) -> Interpreter | None:
        interpreter, weight = self._cache.pop(run, (None, 0))
        self._cached_records -= weight
        return interpreter


def _verification(machines: Iterable[Machine]) -> tuple[set[Node], set[Node]]:
    """The states that settle an unknown outcome, and the states whose outcome they may settle."""
    verifiers, verified = set[Node](), set[Node]()
    for table in (machine._table for machine in machines):
        by_hand = {n for n in table.leaves if NotDone in n.returns and n.name not in table.verified}
        verifiers |= by_hand | {table.nodes[name] for name in table.verified}
        names = set(table.verified.values())
        verified |= {
            n for n in table.leaves if by_hand or any(around.name in names for around in n.self_and_ancestors)
        }
    return verifiers, verified - verifiers


def _family(machine: Machine) -> list[Machine]:
    nested = (n.state._machines for n in machine._table.leaves if isinstance(n.state, Each))
    return [machine, *(member for children in nested for child in children for member in _family(child))]
