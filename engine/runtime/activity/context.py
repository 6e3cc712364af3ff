"""The `Run` that activities, hooks and tools are given."""

import hashlib
import threading
from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import JsonValue, SecretStr

from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event, Failed, FailureSource, Timeout
from stateward.engine.core.log import Log
from stateward.engine.core.records import Record
from stateward.engine.core.run import Memory
from stateward.engine.core.states import State
from stateward.engine.core.table import Node
from stateward.engine.core.vocabulary import HookActed
from stateward.engine.correction.breaker_guard import BreakerGuard
from stateward.engine.correction.classify import to_failed
from stateward.engine.correction.scrub import Scrubber
from stateward.engine.hooks.chain import Perform, resolve_hooks, run_chain
from stateward.engine.hooks.hook import Call, Hook, Point
from stateward.engine.journal.store import Store
from stateward.engine.runtime.activity import arguments, choices, log_sharing, models, tools
from stateward.engine.runtime.activity.memory import HookedMemory

if TYPE_CHECKING:
    from stateward.engine.runtime.runner import Runner

_SOURCES: dict[Point, FailureSource] = {"model": "model", "tool": "tool"}


def derive_key(*parts: object) -> str:
    """Shaped as a UUID, which every service that takes an idempotency key accepts."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(errors="replace"), digest_size=16).hexdigest()
    # As `uuid.UUID(version=4)` would have it, at a third of the cost.
    variant = "89ab"[int(digest[16], 16) & 3]
    return f"{digest[:8]}-{digest[8:12]}-4{digest[13:16]}-{variant}{digest[17:20]}-{digest[20:]}"


def work_key(root: str, run: str, work: AttemptState) -> str:
    return derive_key(_work_seed(root, work.run or run, work.seq))


def _work_seed(root: str, run: str, seq: int) -> str:
    """What its keys derive from. The state's name is left out, so that a rename changes none in flight."""
    return f"{root}\0{run}\0{seq}"


class RunContext:
    __slots__ = (
        "_concealed",
        "_key",
        "_made",
        "_origin",
        "_seq",
        "driver",
        "in_flight",
        "node",
        "visit",
        "work",
        "work_state",
    )

    def __init__(self, driver: "Runner", node: Node, key: str | None = None) -> None:
        run_state = driver.run_state
        self.driver = driver
        self.node = node
        self.visit = run_state.entry_record
        self.work_state = run_state.state
        self.work = run_state.work[run_state.state]
        self._key = key
        self._origin, self._seq = self.work.run, self.work.seq
        """As they are now: a thread may ask for its key after the work has been begun again."""
        self._concealed: tuple[str, ...] = ()
        self._made: dict[str, int] | None = None
        self.in_flight: dict[str, object] | None = None

    @property
    def id(self) -> str:
        return self.driver.id

    @property
    def state(self) -> str:
        return self.node.name

    @property
    def log(self) -> Log:
        return self.driver.interpreter.shared_log or self.driver.run_state.log

    @property
    def deps(self) -> Any:
        return self.driver.deps

    @property
    def actor(self) -> str | None:
        return self.driver.run_state.requester

    @property
    def metadata(self) -> Mapping[str, Any]:
        return dict(self.driver.run_state.metadata)

    @property
    def attempt(self) -> int:
        return self.work.attempt

    @property
    def key(self) -> str:
        return self._key or derive_key(self._seed())

    @property
    def memory(self) -> Memory:
        return HookedMemory(self)

    def emit(self, event: Event) -> None:
        loop = self.driver.services.loop
        if threading.get_ident() != loop.thread:
            encode(event, self.driver.services.limits.payload)
            loop.call_soon(lambda: self.emit(event))
        elif self.note(event):
            self.driver.ledger.save_soon()

    call, choose = tools.call, choices.choose
    ask: Any = models.ask  # `Run` has its overloads

    def failure_of(self, error: BaseException) -> Failed:
        state = self.node.state
        return self.to_failed(
            error, "activity", self.state, repeatable=state._repeatable, dependency=state._dependency
        )

    def __repr__(self) -> str:
        return f"<Run {self.id!r} in {self.state!r}>"

    @property
    def is_stale(self) -> bool:
        """Whether the run has left the visit that this was made for."""
        run_state = self.driver.run_state
        return run_state.entry_record is not self.visit or run_state.aborted

    @property
    def store(self) -> Store:
        return self.driver.services.store

    @property
    def machine(self) -> str:
        return self.driver.run_state.table.name

    @property
    def hooks(self) -> tuple[object, ...]:
        return (*self.driver.services.hooks, *self.node.state._call_hooks)

    @property
    def timed_out(self) -> bool:
        return self.is_stale and isinstance(self.driver.run_state.entry_event, Timeout)

    @property
    def came_from(self) -> str | None:
        return self.visit.source

    @property
    def earlier_result(self) -> Event | None:
        return self.work.earlier_result

    def working_state(self, name: str | None) -> State[Any] | None:
        node = self.driver.run_state.table.nodes.get(name or "")
        return None if node is None else (node.recovers or node).state

    @property
    def awaited(self) -> tuple[tuple[str, ...], float | None]:
        return tuple(
            event.__tag__ for event in self.driver.run_state.node.takes
        ), self.driver.interpreter.deadline

    def now(self) -> float:
        return self.driver.services.now()

    def owner(self) -> str:
        return self.driver.services.owner()

    def for_call(self, key: str) -> "RunContext":
        inner = RunContext(self.driver, self.node, key)
        inner._concealed = self._concealed
        inner.visit, inner.work, inner.work_state = self.visit, self.work, self.work_state
        return inner

    def catch_up(self, key: str) -> None:
        """For the hooks around a run, which outlast the visit that they began in."""
        run_state = self.driver.run_state
        self.node, self.visit, self.work_state = run_state.node, run_state.entry_record, run_state.state
        self.work, self._key = run_state.work[run_state.state], key

    def call_key(self, *identity: object) -> tuple[str, str]:
        """What this call shares with identical ones, and its own key: theirs, and which of them it is."""
        if self.is_stale or self.driver.closed:
            raise Failure(
                "denied", f"run {self.id!r} has left {self.state!r}, so its work may make no more calls."
            )
        shared, self._made = derive_key(self._key or self._seed(), *identity), self._made or {}
        count = self._made[shared] = self._made.get(shared, 0) + 1
        key = shared if count == 1 else derive_key(shared, count)
        if key in self.work.before_crash:
            self.driver.keys_made += (key,)
        return shared, key

    def note(self, event: Event, cause: int | None = None) -> Record | None:
        """Journal an event with the next write. Nothing is journalled once the run is in other hands."""
        driver = self.driver
        if driver.closed or driver.rested:
            return None
        return driver.interpreter.note(event, driver.services.now(), self.work_state, cause or self.visit.seq)

    def to_failed(self, error: BaseException, source: FailureSource, name: str, **facts: Any) -> Failed:
        return to_failed(error, source, name, self._scrub, work=self.work, **{"key": self.key, **facts})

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
    ) -> Awaitable[Any]:
        """Make a call through the hooks in force for it, and then its dependency's breaker."""
        services = self.driver.services
        if point not in services.points and not own_hooks and dependency is None:
            return perform(given)
        call = Call(point, name, given, self, key, dependency, repeatable)
        hooks = None if own_hooks else services.chains.get((point, self.node))
        if hooks is None:
            hooks = resolve_hooks(point, services.hooks, self.node.state._call_hooks, own_hooks)
            if not own_hooks:
                services.chains[point, self.node] = hooks
        if point == "run" and log_sharing.is_due(self.driver) and not self.driver.run_state.ended:
            return self._through_with_whole_log(hooks, call, perform)
        if dependency is None:
            return run_chain(hooks, call, perform, self)

        async def guarded(last: Any) -> Any:
            gate = BreakerGuard(self, dependency, own_hooks)
            return await gate.call(
                lambda: perform(last), lambda error: self.classify_call_error(error, call, None)
            )

        return run_chain(hooks, call, guarded, self)

    async def _through_with_whole_log(self, hooks: list[Hook], call: Call, perform: Perform) -> Any:
        """Hooks round a run come before any state's work, which is where the log is otherwise refreshed."""
        await log_sharing.refresh(self.driver)
        return await run_chain(hooks, call, perform, self)

    def record(self, event: HookActed) -> None:
        self.note(event)

    def classify_call_error(self, error: Exception, call: Call, hook: Hook | None) -> Failed:
        source: FailureSource
        source, name = ("hook", hook.id) if hook else (_SOURCES.get(call.point, "activity"), call.name)
        return self.to_failed(
            error, source, name, key=call.key, dependency=call.dependency, repeatable=call.repeatable
        )

    def show(self, value: object) -> JsonValue:
        return arguments.show(self, {"": value})[""]

    def conceal(self, secret: str) -> None:
        if secret not in self._concealed:
            self._concealed += (secret,)

    def _seed(self) -> str:
        return _work_seed(self.driver.services.machine.name, self._origin or self.driver.id, self._seq)

    def _scrub(self, text: str) -> str:
        text = self.driver.scrub(text)
        return Scrubber([*map(SecretStr, self._concealed)]).quickly(text) if self._concealed else text

    def scratch(self, hook: Hook) -> dict[str, Any]:
        return self.driver.interpreter.scratch.setdefault(id(hook), {})
