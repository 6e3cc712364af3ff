"""The `Run` and the interpreter of a run that is being played. They hand its calls and records to the playback."""

import contextvars
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, cast

import trio
import trio.testing

from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.keys import key_seed
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Node
from stateward.engine.correction.events import Health
from stateward.engine.correction.run_internals import RunInternals
from stateward.engine.hooks.chain import Perform, resolve_hooks, run_chain
from stateward.engine.hooks.hook import Call, CallPart, Hook, Point
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.environment import Environment
from stateward.engine.runtime.activity.execute import due_hooks, hook_key
from stateward.engine.runtime.activity.run import RunContext
from stateward.engine.testing.evaluation.recording import StoredCall
from stateward.engine.tools.tool import Tool

if TYPE_CHECKING:
    from stateward.engine.testing.evaluation.playback import Playback
    from stateward.engine.testing.evaluation.sandbox import SandboxServices

Work = Callable[[], Awaitable[Any]]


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


playback_ended: trio.lowlevel.RunVar[trio.Event] = trio.lowlevel.RunVar("the playback has ended")
_open_call: contextvars.ContextVar[OpenCall] = contextvars.ContextVar("the call that is being played")


class PlayedInterpreter(Interpreter):
    """Tells the playback of each record, and runs no state hooks that should not be run."""

    def __init__(self, playback: "Playback", machine: Machine, run_state: RunState) -> None:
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
    def playback(self) -> "Playback":
        return cast("SandboxServices", self.host.services).playback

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

    def seed_of(self, run: str, seq: int) -> str:
        return key_seed(self.playback.recording.root, *self.playback.seed_of_keys(run, seq))


async def hang() -> NoReturn:
    """Wait until this work is cancelled, as it is when its run moves on. Shielded work fails when the playback ends."""
    await playback_ended.get().wait()
    raise Failure("denied", "the evaluation of this run is over.")


def current_call() -> OpenCall:
    """The call whose request is being journalled or answered."""
    return _open_call.get()
