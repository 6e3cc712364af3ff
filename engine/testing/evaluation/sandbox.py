"""The services and the store on which a playback runs the engine, so that nothing real is called or written."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.hooks.hook import Point
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.store import Head, Query
from stateward.engine.runtime.definitions import Definitions
from stateward.engine.runtime.services import Services
from stateward.engine.runtime.watcher import StoreWatcher
from stateward.engine.testing.evaluation.played import PlayedContext, Work, current_call
from stateward.engine.testing.evaluation.recording import Recording

if TYPE_CHECKING:
    from stateward.engine.testing.evaluation.playback import Playback


class SandboxServices(Services):
    """Services with no subscribers, whose memory is the sandbox store's."""

    context_class = PlayedContext

    def __init__(self, playback: "Playback") -> None:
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

    def __init__(self, playback: "Playback", plain: Definitions) -> None:
        super().__init__(plain.root, plain.limits, plain.to_failed)
        self._playback = playback

    def new_interpreter(self, machine: Machine, run: str) -> Interpreter:
        return self._playback.new_interpreter(machine, RunState(machine._table, run))


class SandboxStore(MemoryStore):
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
