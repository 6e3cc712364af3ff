"""One activity's, hook's or tool's view of its run."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from pydantic import JsonValue, SecretStr

from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event, Failed, FailureSource, Timeout
from stateward.engine.core.keys import derive_key, key_seed, nth_key
from stateward.engine.core.log import Log
from stateward.engine.core.records import Record, came_from
from stateward.engine.core.states import State
from stateward.engine.core.table import Node
from stateward.engine.core.vocabulary import CallFailed, HookActed
from stateward.engine.correction.classify import to_failed
from stateward.engine.correction.events import Chosen, Health, Observed
from stateward.engine.correction.run_internals import RunInternals
from stateward.engine.correction.scrub import Scrubber
from stateward.engine.hooks.chain import Perform, resolve_hooks, run_chain
from stateward.engine.hooks.hook import Call, CallPart, Hook, Point
from stateward.engine.journal.store import Store
from stateward.engine.loop import threads
from stateward.engine.runtime.activity import arguments, awaiting
from stateward.engine.runtime.activity.environment import Environment

if TYPE_CHECKING:
    from stateward.engine.core.rounds import Round

_SOURCES: dict[Point, FailureSource] = {"model": "model", "tool": "tool"}


class ActivityContext:
    """Implements `HookHost`, `RunInternals`, and all of `Run` except the calls, which `RunContext` adds.

    `key` replaces the activity's idempotency key. `outer` is the context of the activity that is making this call.
    """

    __slots__ = (
        "_call_counts", "_concealed", "_in_flight", "_key", "_made", "_origin", "_seq", "environment", "host",
        "node", "run_state", "visit", "work", "work_state",
    )  # fmt: skip

    def __init__(
        self,
        environment: Environment,
        node: Node,
        key: str | None = None,
        outer: "ActivityContext | None" = None,
    ) -> None:
        self.environment, self.node, self._key = environment, node, key
        self.host = environment.host
        self.run_state = run_state = self.host.interpreter.run_state
        self.visit: Record = outer.visit if outer else run_state.entry_record
        self.work_state: str = outer.work_state if outer else run_state.state
        self.work: AttemptState = outer.work if outer else run_state.work[run_state.state]
        self._concealed: tuple[str, ...] = outer._concealed if outer else ()
        # Copied, since a thread may ask for its key after the state has begun new work.
        self._origin, self._seq = self.work.run, self.work.seq
        self._call_counts: dict[str, int] | None = None
        self._in_flight: dict[str, object] | None = None
        self._made: awaiting.Made | None = None

    def __repr__(self) -> str:
        return f"<Run {self.id!r} in {self.state!r}>"

    # `Run`

    @property
    def id(self) -> str:
        return self.host.id

    @property
    def parent(self) -> str | None:
        return self.host.journal.parent

    @property
    def root(self) -> str:
        return self.environment.root or self.host.id

    @property
    def state(self) -> str:
        return self.node.name

    @property
    def log(self) -> Log:
        return self.host.interpreter.shared_log or self.run_state.log

    @property
    def deps(self) -> Any:
        return self.environment.deps

    @property
    def actor(self) -> str | None:
        return self.run_state.requester

    @property
    def metadata(self) -> Mapping[str, Any]:
        return dict(self.run_state.metadata)

    @property
    def attempt(self) -> int:
        return self.work.attempt

    @property
    def key(self) -> str:
        return self._key or derive_key(self._seed())

    def emit(self, event: Event) -> None:
        services = self.host.services
        if threading.get_ident() != services.loop.thread:
            # An event that cannot be stored must raise here, in the thread that emits it.
            encode(event, services.limits.payload)
            services.loop.call_soon(lambda: self.emit(event))
        elif self.note(event):
            self.host.journal.save_soon()

    def failure_of(self, error: BaseException) -> Failed:
        state = self.node.state
        return self.to_failed(
            error, "activity", self.state, repeatable=state._repeatable, dependency=state._dependency
        )

    @property
    def _sent_by(self) -> str | None:
        """The actor who sent the event that entered this state."""
        return self.visit.actor

    # `RunInternals`

    @property
    def store(self) -> Store:
        return self.host.services.store

    @property
    def machine(self) -> str:
        return self.run_state.table.name

    @property
    def hooks(self) -> tuple[object, ...]:
        return (*self.host.services.hooks, *self.node.state._call_hooks)

    @property
    def timed_out(self) -> bool:
        return self.is_stale and isinstance(self.run_state.entry_event, Timeout)

    @property
    def came_from(self) -> str | None:
        return came_from(self.visit)

    @property
    def earlier_result(self) -> Event | None:
        return self.work.earlier_result

    @property
    def entered_at(self) -> int:
        return self.visit.seq

    @property
    def rounds(self) -> "Mapping[str, Round]":
        return self.run_state.rounds.by_work if self.run_state.rounds else {}

    @property
    def checked_input(self) -> Event | None:
        checked = self.rounds.get(self.run_state.table.checked.get(self.state, ""))
        given = checked.input if checked else None
        switch = self.run_state.work.get(given.switch) if isinstance(given, Chosen) else None
        return switch.input if switch else given

    def would_take(self, event: Event) -> bool:
        return self.host.interpreter.would_take(event, self.now()) is not None

    def working_state(self, name: str | None) -> State[Any] | None:
        node = self.run_state.table.nodes.get(name or "")
        return None if node is None else (node.recovers or node).state

    @property
    def awaited(self) -> tuple[tuple[str, ...], float | None]:
        return tuple(event.__tag__ for event in self.run_state.node.takes), self.host.interpreter.deadline

    def now(self) -> float:
        return self.host.services.now()

    def owner(self) -> str:
        return self.host.services.lease.acquire_blocking()

    def observed(self, health: Health) -> Health:
        self.emit(Observed(health=health))
        return health

    async def tell(self, notify: Callable[[Any], object], notice: object) -> None:
        await threads.call(notify, notice)

    def to_failed(self, error: BaseException, source: FailureSource, name: str, **facts: Any) -> Failed:
        return to_failed(error, source, name, self.scrub, work=self.work, **{"key": self.key, **facts})

    # `HookHost`

    def record(self, event: HookActed) -> None:
        self.note(event)

    def classify_call_error(self, error: Exception, call: Call, hook: Hook | None) -> Failed:
        source: FailureSource
        source, name = ("hook", hook.id) if hook else (_SOURCES.get(call.point, "activity"), call.name)
        return self.to_failed(
            error, source, name, key=call.key, dependency=call.dependency, repeatable=call.repeatable
        )

    def show(self, value: object) -> JsonValue:
        return self.show_arguments({"": value})[""]

    def conceal(self, secret: str) -> None:
        if secret not in self._concealed:
            self._concealed += (secret,)

    def scratch(self, hook: Hook) -> dict[str, Any]:
        return self.host.interpreter.scratch.setdefault(id(hook), {})

    # For the calls

    @property
    def is_stale(self) -> bool:
        """Whether the run has left the visit that this was made for."""
        return self.run_state.entry_record is not self.visit or self.run_state.aborted

    @property
    def is_call_or_hook(self) -> bool:
        """Whether this is the context of a tool or a state hook, and not that of the activity itself."""
        return self._key is not None

    @property
    def rounds_under_way(self) -> "list[Round]":
        """Those that this state does the work of, innermost first."""
        rounds = self.run_state.rounds
        return rounds.around(self.node, self.run_state.table) if rounds else []

    @property
    def in_flight(self) -> dict[str, object]:
        """The tool calls that are running now, by base key."""
        if self._in_flight is None:
            self._in_flight = {}
        return self._in_flight

    @property
    def calls_made(self) -> awaiting.Made:
        if self._made is None:
            self._made = []
        return self._made

    def require_awaited(self) -> None:
        """Raise if the function that was given this context, and has returned, forgot to await a call."""
        if self._made:
            awaiting.require_awaited(self._made)

    def for_call(self, key: str) -> RunInternals:
        """The context that a tool is given, whose `key` is that of the call."""
        return cast(RunInternals, type(self)(self.environment, self.node, key, self))

    def catch_up(self, key: str) -> None:
        """Move on to the current visit. This is for the hooks around a run, which outlast the one they began in."""
        run_state = self.run_state
        self.node, self.visit, self.work_state = run_state.node, run_state.entry_record, run_state.state
        self.work, self._key = run_state.work[run_state.state], key

    def call_key(self, *identity: object) -> tuple[str, str]:
        """Return `(base_key, key)`. Identical calls share `base_key`, and `key` adds a count to tell them apart."""
        if self.is_stale or self.host.closed:
            raise self.too_late("its work may make no more calls")
        base_key = derive_key(self._key or self._seed(), *identity)
        self._call_counts = self._call_counts or {}
        count = self._call_counts[base_key] = self._call_counts.get(base_key, 0) + 1
        key = nth_key(base_key, count)
        if key in self.work.before_crash:
            self.environment.mark_repeated(key)
        return base_key, key

    def too_late(self, consequence: str) -> Failure:
        """The error for work that tries to go on after the run has left its state."""
        return Failure("denied", f"run {self.id!r} has left {self.state!r}, so {consequence}.")

    def times_called(self, *identity: object) -> int:
        """How often `call_key` has been given this identity."""
        return (self._call_counts or {}).get(derive_key(self._key or self._seed(), *identity), 0)

    def note(self, event: Event, cause: int | None = None) -> Record | None:
        """Add an event to the journal's next write. Returns None, and adds nothing, if the run has been released."""
        host = self.host
        if host.closed:
            return None
        return host.interpreter.note(event, host.services.now(), self.work_state, cause or self.visit.seq)

    def note_failure(self, event: CallFailed, cause: int | None, error: Exception, failure: Failed) -> None:
        """Note that a call failed. The record also says how, so that an evaluation can raise the error again."""
        if record := self.note(event, cause):
            name = f"{type(error).__module__}:{type(error).__qualname__}"
            record.detail["raised"] = {"type": name, "code": failure.code, "retry_after": failure.retry_after}

    def show_arguments(self, values: Mapping[str, Any]) -> dict[str, JsonValue]:
        return arguments.Journalled(self.environment.scrub, self.conceal).mapping(values)

    def call_with_hooks(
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
    ) -> Awaitable[Any]:
        """Make a call through the hooks that apply to it, and then through its dependency's breaker.

        `model` or `tool` is the thing that is called.
        """
        services = self.host.services
        if point not in services.points and not own_hooks and dependency is None:
            return perform(given)
        run = cast(RunInternals, self)  # every instance is a `RunContext`
        call = Call(point, name, given, run, key, dependency, repeatable, _model=model, _part=part)
        if own_hooks:
            hooks = resolve_hooks(point, services.hooks, self.node.state._call_hooks, own_hooks)
        else:
            hooks = services.hooks_at(point, self.node)
        if dependency is None:
            return run_chain(hooks, call, perform)

        async def guarded(last: Any) -> Any:
            from stateward.engine.correction.breaker_guard import BreakerGuard

            guard = BreakerGuard(run, dependency, own_hooks)
            return await guard.call(
                lambda: perform(last), lambda error: self.classify_call_error(error, call, None)
            )

        return run_chain(hooks, call, guarded)

    def _seed(self) -> str:
        return self.seed_of(self._origin or self.host.id, self._seq)

    def seed_of(self, run: str, seq: int) -> str:
        """What the keys derive from, for the work that began at this record of one of the family's runs."""
        return key_seed(self.host.services.machine.name, run, seq)

    def scrub(self, text: str) -> str:
        text = self.environment.scrub(text)
        return Scrubber([*map(SecretStr, self._concealed)]).cached(text) if self._concealed else text
