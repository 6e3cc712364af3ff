"""What all the runs of one agent share."""

import functools
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from stateward.engine.core.events import NotDone
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.run import Memory
from stateward.engine.core.table import Node
from stateward.engine.correction.classify import to_failed
from stateward.engine.correction.scrub import Scrubber
from stateward.engine.hooks.chain import resolve_hooks
from stateward.engine.hooks.hook import Hook, Point, require_hook
from stateward.engine.journal import calls
from stateward.engine.journal.store import GRAPHS, Entry, Store
from stateward.engine.loop.loops import Loop
from stateward.engine.runtime.bus import Bus
from stateward.engine.runtime.cache import RunCache
from stateward.engine.runtime.definitions import Definitions
from stateward.engine.runtime.group_commit import GroupCommitter
from stateward.engine.runtime.lease import Lease
from stateward.engine.runtime.tasks import BackgroundTasks
from stateward.engine.runtime.watcher import StoreWatcher
from stateward.engine.tools.memory import StoreMemory

P = ParamSpec("P")
T = TypeVar("T")

DepsFor = Callable[[str, str | None], Any]
FaultInjector = Callable[[Point, str, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""How a rehearsal makes an activity, a tool or a model fail. It is given the point, the name and the real call."""


class Services:
    """An agent's settings, its store, and the parts that work on the store. It knows nothing of runs in progress."""

    loop: Loop
    now: Callable[[], float]
    context_class: Callable[..., Any] | None = None
    """What the user's code is given in place of a `RunContext`. An evaluation's answers calls from a recording."""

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
        self.machine, self.store, self.watcher, self.limits = machine, store, watcher, limits
        self.deps, self.deps_for = deps, deps_for
        self.memory = StoreMemory(store) if memory is None else memory
        self.hooks = tuple(map(require_hook, hooks))
        self.scrub = scrub = Scrubber(deps, self.hooks)
        self.definitions = Definitions(machine, limits, functools.partial(to_failed, scrub=scrub))
        self.machines = self.definitions.machines
        leaves = [node for member in self.machines.values() for node in member._table.leaves]
        state_hooks = [require_hook(hook) for node in leaves for hook in node.state._call_hooks]
        self.points = {point for hook in (*self.hooks, *state_hooks) for point in hook.points}
        """The points at which any hook listens. A call at another point skips the hook chain."""
        self.verifiers, self.verified = _verification(self.machines.values())
        self.bus = Bus(
            store, machine.name, limits.queue, lambda error, name: to_failed(error, "hook", name, scrub)
        )
        self.graphs_registered = False
        self._chains: dict[tuple[Point, Node], list[Hook]] = {}
        self._fault_injector: FaultInjector | None = None
        self._make_process_state()

    def _make_process_state(self) -> None:
        self.committer, self.lease = GroupCommitter(self.store), Lease(self.store)
        self.cache, self.tasks = RunCache(self.store, self.definitions), BackgroundTasks()

    def after_fork(self) -> None:
        """The writes, the lease and the tasks were the parent process's."""
        self._make_process_state()
        self.bus.after_fork()

    def bind(self, loop: Loop) -> None:
        """Work on this event loop from now on."""
        self.loop, self.now = loop, loop.now
        # An earlier loop may have ended in the middle of a commit.
        self.committer = GroupCommitter(self.store)

    def hooks_at(self, point: Point, node: Node) -> list[Hook]:
        """The agent's hooks and the state's that apply at a point, outermost first."""
        hooks = self._chains.get((point, node))
        if hooks is None:
            hooks = self._chains[point, node] = resolve_hooks(point, self.hooks, node.state._call_hooks, ())
        return hooks

    def inject_faults(self, injector: FaultInjector) -> None:
        self._fault_injector = injector
        self.points.add("state")  # or activities would skip `invoke`

    def invoke(self, point: Point, name: str, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """Call the activity, tool or model itself, once its hooks have run and its intent is on record."""
        return work() if self._fault_injector is None else self._fault_injector(point, name, work)

    async def io(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a quick call to the store. See `calls.read`."""
        if self.store.in_memory:
            return method(*args, **kwargs)
        return await calls.read(self.store, lambda: method(*args, **kwargs))

    def register_graphs(self) -> None:
        """Store the machines' tables, so that runs can be drawn where their code is not installed."""
        if not self.graphs_registered:
            unknown = [m for m in self.machines.values() if not self.store.entries(GRAPHS, m.fingerprint)]
            if unknown:
                self.store.put(GRAPHS, [Entry(m.fingerprint, json.dumps(m.to_graph())) for m in unknown])
            self.graphs_registered = True


def _verification(machines: Iterable[Machine]) -> tuple[set[Node], set[Node]]:
    """The states that find out whether work with an unknown outcome was done, and the states whose work they check."""
    verifiers, verified = set[Node](), set[Node]()
    for table in (machine._table for machine in machines):
        by_hand = {n for n in table.leaves if NotDone in n.returns and n.name not in table.verified}
        verifiers |= by_hand | {table.nodes[name] for name in table.verified}
        names = set(table.verified.values())
        verified |= {n for n in table.leaves if by_hand or any(a.name in names for a in n.self_and_ancestors)}
    return verifiers, verified - verifiers
