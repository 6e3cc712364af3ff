"""Playing one recording once, on a loop and a virtual clock of its own. `recorded.py` and `live.py` say how."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import trio
import trio.testing

from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record, Sender
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Node
from stateward.engine.correction.events import Health
from stateward.engine.hooks.hook import Hook
from stateward.engine.hooks.injection import InjectHeaders
from stateward.engine.hooks.rates import RateLimit
from stateward.engine.journal.store import Head, Write
from stateward.engine.loop import clock, loops
from stateward.engine.runtime import sending
from stateward.engine.runtime.backend import Mode, StartRequest
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.heads import make_head
from stateward.engine.runtime.local import LocalBackend
from stateward.engine.runtime.services import DepsFor
from stateward.engine.testing.evaluation.played import (
    OpenCall,
    PlayedContext,
    PlayedInterpreter,
    Work,
    playback_ended,
)
from stateward.engine.testing.evaluation.recording import Recording, StoredRun
from stateward.engine.testing.evaluation.results import Divergence
from stateward.engine.testing.evaluation.sandbox import SandboxServices, SandboxStore
from stateward.engine.testing.evaluation.turns import Turns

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


class Playback(ABC):
    """Plays one recording once. A subclass decides how calls are answered, and when events are sent."""

    nursery: trio.Nursery

    def __init__(self, subject: Subject, recording: Recording, is_stopped: Callable[[], bool]) -> None:
        self.subject, self.recording, self._is_stopped = subject, recording, is_stopped
        self._clock = trio.testing.MockClock()
        clock.set_epoch(self._clock, recording.began)
        self.turns = Turns(self._clock, recording.began)
        self.store = SandboxStore(recording)
        self.services = SandboxServices(self)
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

    def interpreter_of(self, id: str) -> Interpreter:
        return self._interpreters[id]

    def let_go(self) -> None:
        """Drop all that refers back to this object, so that it is freed as soon as its result has been read."""
        self.services.disconnect()
        self._interpreters.clear()
        del self.services, self.backend

    def family(self) -> list[tuple[Head, list[Record]]]:
        """The runs as they were when the playback ended, parents first."""
        return [(head, self.records[head.id]) for head in self._heads]

    def diverge(self, divergence: Divergence) -> None:
        """End the playback at this difference from the stored run."""
        if not self.is_over:
            self._take_heads()
            self.divergence = divergence

    def give_up(self, error: Exception) -> None:
        """End the playback because the run cannot be played. `play` raises the error."""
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
        """Whether to run a hook. An observer would report calls that are not made; the others wait or fetch secrets."""
        return not (hook.observer or isinstance(hook, RateLimit | InjectHeaders))

    def wrote(self, interpreter: Interpreter, record: Record) -> None:
        """Keep a record that one of the runs has just made."""
        if not self.is_over:
            self.records.setdefault(record.run, []).append(record)
            self._interpreters[record.run] = interpreter

    def seed_of_keys(self, run: str, seq: int) -> tuple[str, int]:
        """The run and the record that the keys of some work derive from."""
        return run, seq

    def health(self, run: PlayedContext, found: Health) -> Health:
        """What `observe` gives, when the sandbox's own store says `found`."""
        return found

    def read_clock(self, run: PlayedContext) -> float:
        return self.services.now()

    @abstractmethod
    def new_interpreter(self, machine: Machine, run_state: RunState) -> PlayedInterpreter: ...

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
    def note(self, run: PlayedContext, event: Event, cause: int | None) -> Record | None:
        """Journal an event that does not move the run, such as a call's request or result."""

    @abstractmethod
    async def send(self, run: PlayedContext, to: str, event: Event, really: Work) -> None:
        """Stand in for `run.send`. `really` would post the message."""

    async def _play_on_own_loop(self) -> None:
        token = loops._current.set(loop := loops.Loop())
        self.services.bind(loop)
        playback_ended.set(trio.Event())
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
            playback_ended.get().set()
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


def needs_asyncio(failure: dict[str, Any]) -> bool:
    """Whether a `Failed`, as data, is that of code which works only on asyncio."""
    return str(failure.get("message")).startswith("this code needs asyncio")
