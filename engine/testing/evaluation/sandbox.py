"""The engine as a playback runs it: on a store in memory, with a `Run` whose calls all go to the playback."""

import contextvars
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

import trio
import trio.testing

from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.keys import key_seed
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record, Sender
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Node
from stateward.engine.correction.events import Health
from stateward.engine.correction.run_internals import RunInternals
from stateward.engine.hooks.chain import Perform, resolve_hooks, run_chain
from stateward.engine.hooks.hook import Call, CallPart, Hook, Point
from stateward.engine.hooks.injection import InjectHeaders
from stateward.engine.hooks.rates import RateLimit
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.store import Head, Query, Write
from stateward.engine.loop import clock, loops
from stateward.engine.runtime import sending
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.environment import Environment
from stateward.engine.runtime.activity.execute import due_hooks, hook_key
from stateward.engine.runtime.activity.run import RunContext
from stateward.engine.runtime.backend import Mode, StartRequest
from stateward.engine.runtime.definitions import Definitions
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.heads import make_head
from stateward.engine.runtime.local import LocalBackend
from stateward.engine.runtime.services import DepsFor, Services
from stateward.engine.runtime.watcher import StoreWatcher
from stateward.engine.testing.evaluation.recording import Recording, StoredCall, StoredRun
from stateward.engine.testing.evaluation.results import Divergence
from stateward.engine.testing.evaluation.turns import Turns
from stateward.engine.tools.tool import Tool

Work = Callable[[], Awaitable[Any]]

NEEDS_ASYNCIO = (
    "an activity or a hook needs asyncio, and runs are played on trio. Write it with anyio, move that part into a "
    "function for run.call, or assume its state."
)


@dataclass(frozen=True)
class Subject:
    """Today's code, with what an `Agent` would be given."""

    machine: Machine
    deps: Any
    deps_for: DepsFor | None
    hooks: Sequence[Hook]
    limits: Limits
    assumed: Collection[str]
    """The states whose activities and hooks are not run."""


@dataclass(eq=False)
class OpenCall:
    """A call that today's code is making."""

    run: "PlayedContext"
    point: Point
    name: str
    key: str
    input: Any
    """As it stands: after the hooks, once they have run."""
    dependency: str | None
    tool: Tool[..., Any] | None
    hooks: list[Hook]
    stored: StoredCall | None = None
    """The stored try that answers its latest one."""
    unmatched: Event | None = None
    """Its request, if the recording has none like it. That is not journalled, since the call may be cancelled."""
    given: list[Any] = field(default_factory=list)
    """What its latest try returned, if it did."""


_has_ended: trio.lowlevel.RunVar[trio.Event] = trio.lowlevel.RunVar("the playback has ended")
_open_call: contextvars.ContextVar[OpenCall] = contextvars.ContextVar("the call that is being played")


class Playback(ABC):
    """Plays one recording once. A subclass decides how calls are answered, and when events are sent."""

    nursery: trio.Nursery

    def __init__(self, subject: Subject, recording: Recording, is_stopped: Callable[[], bool]) -> None:
        self.subject, self.recording, self._is_stopped = subject, recording, is_stopped
        self._clock = trio.testing.MockClock()
        clock.set_epoch(self._clock, recording.began)
        self.turns = Turns(self._clock, recording.began)
        self.store = _SandboxStore(recording)
        self.services = _SandboxServices(self)
        self.backend = LocalBackend(self.services)
        self.records: dict[str, list[Record]] = {}
        """What each run has written. Nothing is added once the playback is over."""
        self.divergence: Divergence | None = None
        self._interpreters: dict[str, Interpreter] = {}
        self._heads: list[Head] = []
        self._error: Exception | None = None
        self._has_ended = False

    @property
    def is_over(self) -> bool:
        return self._has_ended or self.divergence is not None or self._error is not None or self._is_stopped()

    def play(self) -> None:
        """Raises what kept the run from being played."""
        try:
            trio.run(self._play_on_own_loop, clock=self._clock)
        finally:
            self.let_go()
        if self._error is not None:
            raise self._error

    def let_go(self) -> None:
        """Drop all that refers back to this object, so that it is freed as soon as its result has been read."""
        self.services.disconnect()
        self._interpreters.clear()
        del self.services, self.backend

    def family(self) -> list[tuple[Head, list[Record]]]:
        """The runs as they were when the playback ended, parents first."""
        return [(head, self.records[head.id]) for head in self._heads]

    def part(self, divergence: Divergence) -> None:
        if not self.is_over:
            self._take_heads()
            self.divergence = divergence

    def give_up(self, error: Exception) -> None:
        if not self.is_over:
            self._error = error

    def in_background(self, work: Work) -> None:
        async def guarded() -> None:
            try:
                await work()
            except Exception as error:
                self.give_up(error)

        self.nursery.start_soon(guarded, name="playback")

    async def deliver(self, id: str, event: Event, record: Record) -> None:
        """Send a run the event of a stored record, as its sender did. Raises `EventRefused`."""
        envelope = Envelope.of(event, self.subject.limits.payload, Sender.of(record))
        await sending.send(self.services, self.backend, id, envelope, None, True)

    def event_of(self, run: StoredRun, record: Record) -> Event:
        return self.services.definitions.decode(record, self.services.definitions.machine_of(run.head))

    def is_assumed(self, machine: Machine, node: Node) -> bool:
        return node.name in self.subject.assumed or node.name in machine._assumed_in_evaluation

    def plays(self, hook: Hook) -> bool:
        """An observer would report calls that are not made, and the others would ask for credentials or wait."""
        return not (hook.observer or isinstance(hook, RateLimit | InjectHeaders))

    def wrote(self, interpreter: Interpreter, record: Record) -> None:
        if not self.is_over:
            self.records.setdefault(record.run, []).append(record)
            self._interpreters[record.run] = interpreter

    def seed_of_keys(self, run: str, seq: int) -> tuple[str, int]:
        """The run and the record that the keys of some work derive from."""
        return run, seq

    def health(self, run: "PlayedContext", found: Health) -> Health:
        """What `observe` gives, when the sandbox's own store says `found`."""
        return found

    def read_clock(self, run: "PlayedContext") -> float:
        return self.services.now()

    @abstractmethod
    def new_interpreter(self, machine: Machine, run_state: RunState) -> "PlayedInterpreter": ...

    @abstractmethod
    async def direct(self) -> None:
        """Send the outside events, and return when the playback is over."""

    @abstractmethod
    async def around(self, call: OpenCall, proceed: Work) -> Any:
        """Make a call, at any point. `proceed` runs its hooks."""

    @abstractmethod
    async def within(self, call: OpenCall, proceed: Work) -> Any:
        """The same, inside the hooks. For a model or a tool, `proceed` journals the request and comes to `answer`."""

    @abstractmethod
    async def answer(self, call: OpenCall, really: Work) -> Any:
        """What the model or the tool gives. `really` would call it."""

    @abstractmethod
    def note(self, run: "PlayedContext", event: Event, cause: int | None) -> Record | None: ...

    @abstractmethod
    async def send(self, run: "PlayedContext", to: str, event: Event, really: Work) -> None: ...

    async def _play_on_own_loop(self) -> None:
        token = loops._current.set(loop := loops.Loop())
        self.services.bind(loop)
        _has_ended.set(trio.Event())
        try:
            await self._play()
            await self.services.tasks.cancel_all()
        finally:
            loops._current.reset(token)  # or the loop would be kept for as long as the process lives

    async def _play(self) -> None:
        top, start = self.recording.top, None
        try:
            if top.copied:
                self._copy_fork()
            else:
                first = top.records[0]
                start = StartRequest(self.event_of(top, first), Sender.of(first), self.subject.machine)
        except Exception as error:
            return self.give_up(error)
        async with trio.open_nursery() as self.nursery:
            self.in_background(lambda: self.backend.run_until_idle(top.id, start=start, mode=Mode.RECHECK))
            await self.direct()
            if not self.is_over:
                self._take_heads()
            self._has_ended = True
            self.nursery.cancel_scope.cancel()
            self.turns.close()
            _has_ended.get().set()
        return None

    def _copy_fork(self) -> None:
        """A fork is played from where it was made, so the store begins with the records that it was made with."""
        for run in self.recording.runs.values():
            if not (records := run.records[: run.copied]):
                continue
            definitions = self.services.definitions
            interpreter = definitions.new_interpreter(definitions.machine_of(run.head), run.id)
            for record in records:
                interpreter.replay(record)
            interpreter.resume()
            self.records[run.id], self._interpreters[run.id] = records[:], interpreter
            run_state = interpreter.run_state
            has_moved = not any(r.type == "Forked" for r in records[run_state.entry_record.seq :])
            is_idle = not has_moved and (run_state.ended or run_state.node.takes) and not interpreter.has_work
            status: Any = (run_state.ended or "waiting") if is_idle else "running"
            phase: Any = "settled" if is_idle else "ready"
            head = make_head(
                interpreter, run.head.root, run.head.parent, status, phase, None, records[-1].time
            )
            self.store.commit([Write(head, records, None)])

    def _take_heads(self) -> None:
        for id, interpreter in self._interpreters.items():
            stored, run_state = self.store.head(id), interpreter.run_state
            parent = None if id == self.recording.top.id else id.rpartition("/")[0]
            is_waiting = stored is not None and stored.seq == run_state.seq and stored.status == "waiting"
            status = run_state.ended or ("waiting" if is_waiting else "running")
            phase: Any = "busy" if status == "running" else "settled"
            last = self.records[id][-1]
            head = make_head(interpreter, self.subject.machine.name, parent, status, phase, None, last.time)
            deadline = min(run_state.timers.values(), default=float("inf"))
            self._heads.append(
                dataclasses.replace(head, deadline=deadline if deadline < float("inf") else None)
            )


class PlayedInterpreter(Interpreter):
    """Tells the playback of each record, and runs no state hooks that should not be run."""

    def __init__(self, playback: Playback, machine: Machine, run_state: RunState) -> None:
        super().__init__(machine, run_state, playback.subject.limits, playback.services.definitions.to_failed)
        self._playback = playback

    def resume(self) -> None:
        super().resume()
        self._hold_back_hooks()

    def _write(self, *args: Any, **kwargs: Any) -> Record:
        record = super()._write(*args, **kwargs)
        self._playback.wrote(self, record)
        if record.target is not None:
            self._hold_back_hooks()
        return record

    def _hold_back_hooks(self) -> None:
        def is_run(node: Node) -> bool:
            return node.kind in ("each", "spawn") or not self._playback.is_assumed(self.machine, node)

        exits, enters = self.hooks_due
        self.hooks_due = (tuple(filter(is_run, exits)), tuple(filter(is_run, enters)))
        self.has_hooks = self.has_hooks and not self._playback.is_over


class PlayedContext(RunContext):
    """The `Run` of a playback. It has no breakers, and tells nobody anything."""

    __slots__ = ()

    def __init__(
        self,
        environment: Environment,
        node: Node,
        key: str | None = None,
        outer: ActivityContext | None = None,
    ) -> None:
        super().__init__(environment, node, key, outer)
        ours = self.host.id, self.visit.seq
        if key is not None and outer is None and (stored := self.playback.seed_of_keys(*ours)) != ours:
            for owner, when, hook in due_hooks(self.host.interpreter):
                if hook_key(*ours, owner, when, hook) == key:
                    self._key = hook_key(*stored, owner, when, hook)
                    break

    @property
    def playback(self) -> Playback:
        return cast(_SandboxServices, self.host.services).playback

    def now(self) -> float:
        return self.playback.read_clock(self)

    def observed(self, health: Health) -> Health:
        return super().observed(self.playback.health(self, health))

    async def tell(self, notify: Callable[[Any], object], notice: object) -> None:
        return None

    async def _send(self, to: str | None, event: Event) -> None:
        really = functools.partial(super()._send, to, event)
        await (
            really()
            if to is None or not isinstance(event, Event)
            else self.playback.send(self, to, event, really)
        )

    def note(self, event: Event, cause: int | None = None) -> Record | None:
        return None if self.host.closed or self.playback.is_over else self.playback.note(self, event, cause)

    def write_note(self, event: Event, cause: int | None = None, time: float | None = None) -> Record:
        time = self.host.services.now() if time is None else time
        return self.host.interpreter.note(event, time, self.work_state, cause or self.visit.seq)

    def begin_again(self) -> None:
        """Forget what a process that crashed would have lost."""
        self._call_counts = self._in_flight = None
        self.environment.repeated_keys = ()
        self.host.interpreter.scratch.clear()

    async def call_with_hooks(
        self,
        point: Point,
        name: str,
        given: Any,
        perform: Perform,
        key: str,
        *,
        own_hooks: tuple[object, ...] = (),
        dependency: str | None = None,
        repeatable: bool = False,
        model: object = None,
        tool: object = None,
        part: CallPart | None = None,
    ) -> Any:
        playback = self.playback
        if playback.is_over:
            await hang()
        hooks = resolve_hooks(point, self.host.services.hooks, self.node.state._call_hooks, own_hooks)
        call = OpenCall(self, point, name, key, given, dependency, cast(Any, tool), hooks)

        async def innermost(last: Any) -> Any:
            call.input, token = last, _open_call.set(call)
            try:
                return await playback.within(call, lambda: perform(last))
            finally:
                _open_call.reset(token)

        seen = Call(
            point,
            name,
            given,
            cast(RunInternals, self),
            key,
            dependency,
            repeatable,
            _model=model,
            _part=part,
        )
        played = [hook for hook in hooks if playback.plays(hook)]
        return await playback.around(call, lambda: run_chain(played, seen, innermost))

    def _seed(self) -> str:
        run, seq = self.playback.seed_of_keys(self._origin or self.host.id, self._seq)
        return key_seed(self.host.services.machine.name, run, seq)


async def hang() -> NoReturn:
    """Wait until this work is cancelled, as it is when its run moves on. Shielded work fails when the playback ends."""
    await _has_ended.get().wait()
    raise Failure("denied", "the evaluation of this run is over.")


def current_call() -> OpenCall:
    """The call whose request is being journalled or answered."""
    return _open_call.get()


class _SandboxServices(Services):
    """Services with no subscribers, whose memory is the sandbox store's."""

    context_class = PlayedContext

    def __init__(self, playback: Playback) -> None:
        subject, store = playback.subject, playback.store
        self.playback = playback
        super().__init__(
            subject.machine, store, StoreWatcher(store, False), deps=subject.deps, deps_for=subject.deps_for,
            hooks=subject.hooks, limits=subject.limits, memory=None,
        )  # fmt: skip
        self.points.add("state")
        self.graphs_registered = True  # nothing reads them, and making one takes longer than most runs

    def _make_process_state(self) -> None:
        self.definitions = _SandboxDefinitions(self.playback, self.definitions)
        super()._make_process_state()

    def invoke(self, point: Point, name: str, work: Work) -> Awaitable[Any]:
        return work() if point == "state" else self.playback.answer(current_call(), work)

    def disconnect(self) -> None:
        """The playback and its services refer to each other, which would keep both until a full collection."""
        self.watcher.stop()
        del self.playback, self.definitions, self.cache


class _SandboxDefinitions(Definitions):
    """Makes the playback's interpreters."""

    def __init__(self, playback: Playback, plain: Definitions) -> None:
        super().__init__(plain.root, plain.limits, plain.to_failed)
        self._playback = playback

    def new_interpreter(self, machine: Machine, run: str) -> Interpreter:
        return self._playback.new_interpreter(machine, RunState(machine._table, run))


class _SandboxStore(MemoryStore):
    """A fork's earlier children are its original's, so that family is read from the source. Nothing else is."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._source, self._top = recording.store, f"{recording.top.id}/"
        self._originals = tuple(f"{id}/" for id in recording.originals())

    def head(self, run: str) -> Head | None:
        return self._source.head(run) if self._is_an_originals(run) else super().head(run)

    def heads(self, query: Query) -> list[Head]:
        return self._source.heads(query) if self._is_an_originals(query.parent) else super().heads(query)

    def records(self, run: str, after: int, upto: int) -> list[Record]:
        read = self._source.records if self._is_an_originals(run) else super().records
        return read(run, after, upto)

    def _is_an_originals(self, run: str | None) -> bool:
        return f"{run}/".startswith(self._originals) and not f"{run}/".startswith(self._top)


def needs_asyncio(failure: dict[str, Any]) -> bool:
    """Whether a `Failed`, as data, is that of code which works only on asyncio."""
    return str(failure.get("message")).startswith("this code needs asyncio")
