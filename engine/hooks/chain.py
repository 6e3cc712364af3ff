"""The order of call hooks, held in one place.

Each hook is a layer around those after it: its `before`, then its `wrap` around the rest, then its `after` or
`error`. So befores run in order and afters in reverse. Whatever a hook changes, denies, handles or fails is
recorded here, where no hook can leave it out.
"""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal, Protocol

from stateward.engine.core.events import Failed
from stateward.engine.core.vocabulary import HookActed
from stateward.engine.correction.classify import convict
from stateward.engine.hooks.hook import Call, Hook, Point, checked

Perform = Callable[[Any], Awaitable[Any]]
_SAME: Any = object()


class Witness(Protocol):
    """What the chain needs of the run."""

    def testify(self, event: HookActed) -> None: ...
    def judge(self, error: Exception, call: Call, hook: Hook | None) -> Failed: ...
    def scratch(self, hook: Hook) -> dict[str, Any]: ...


def in_force(point: Point, *levels: Iterable[object]) -> list[Hook]:
    """The hooks for a call, outermost first: the agent's, the state's, then the tool's."""
    found = [hook for level in levels for hook in map(checked, level) if point in hook.points]
    return sorted(found, key=lambda hook: hook.innermost)


async def through(hooks: Sequence[Hook], call: Call, perform: Perform, witness: Witness) -> Any:
    if not hooks:
        return await perform(call.input)
    return await _Layer(hooks, call, perform, witness).run()


class _Layer:
    def __init__(self, hooks: Sequence[Hook], call: Call, perform: Perform, witness: Witness) -> None:
        self.hook, self.rest, self.perform, self.witness = hooks[0], hooks[1:], perform, witness
        given = dict(call.input) if type(call.input) is dict else call.input
        local = witness.scratch(self.hook)
        self.given = call.input
        self.call = Call(
            call.point, call.name, given, call.run, call.key, call.dependency, call.repeatable, local
        )
        self.seconds = 0.0
        self.outcomes: list[tuple[Any, Exception | None]] = []

    def has(self, part: str) -> bool:
        return getattr(type(self.hook), part) is not getattr(Hook, part)

    async def run(self) -> Any:
        call = self.call
        if self.has("before") and (changed := await self.ask(self.hook.before)) is not None:
            call.input = changed
        try:
            result = await (self.wrapped() if self.has("wrap") else self.proceed())
        except Exception as error:
            if not self.has("error"):
                raise
            failure = self.witness.judge(error, call, None)
            if (result := await self.ask(self.hook.error, failure)) is None:
                raise
            self.record("handled", f"{failure.kind}: {failure.message}")
            return result
        if self.has("after") and (changed := await self.ask(self.hook.after, result)) is not None:
            if _differs(changed, result):
                self.record("changed", "the result")
            return changed
        return result

    async def proceed(self, new: Any = _SAME, /) -> Any:
        call = self.call
        if self.hook.observer:
            if self.outcomes:
                return _replay(self.outcomes[0])
            call.input = self.given
        elif new is not _SAME:
            call.input = new
        if self.outcomes and (error := self.outcomes[-1][1]):
            self.handled(error)
        if _differs(call.input, self.given):
            self.given = call.input
            self.record("changed", "the input")
        started = time.perf_counter()
        try:
            result = await through(self.rest, call, self.perform, self.witness)
        except Exception as error:
            convict(error, self.witness.judge(error, call, None))
            self.outcomes.append((None, error))
            raise
        finally:
            self.inside = time.perf_counter() - started
        self.outcomes.append((result, None))
        return result

    async def wrapped(self) -> Any:
        started, self.inside = time.perf_counter(), 0.0
        try:
            try:
                result = await self.hook.wrap(self.call, self.proceed)
            finally:
                self.seconds += time.perf_counter() - started - self.inside
        except Exception as error:
            if not any(error is raised for _, raised in self.outcomes):
                self.failed(error)
            elif not self.hook.observer:
                raise
        if self.hook.observer:
            return await self.proceed()
        if self.outcomes and (last := self.outcomes[-1][1]):
            self.handled(last)
        elif not self.outcomes or _differs(result, self.outcomes[-1][0]):
            self.record("changed", "the result")
        return result

    async def ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        started = time.perf_counter()
        try:
            try:
                answer = method(self.call, *arguments)
                if answer is not None and inspect.isawaitable(answer):
                    answer = await answer
            finally:
                self.seconds += time.perf_counter() - started
        except Exception as error:
            self.failed(error)
            return None
        return None if self.hook.observer else answer

    def failed(self, error: Exception) -> None:
        """Record the hook's own exception, and unless it only observes, stop the call with it."""
        failure = self.witness.judge(error, self.call, self.hook)
        denied = failure.kind == "denied" and not self.hook.observer
        self.record("denied" if denied else "failed", failure.message)
        if not self.hook.observer:
            convict(error, failure)
            raise error

    def handled(self, error: Exception) -> None:
        failure = self.witness.judge(error, self.call, None)
        self.record("handled", f"{failure.kind}: {failure.message}")

    def record(self, action: Literal["changed", "denied", "handled", "failed"], message: str) -> None:
        call = self.call
        where = {"hook": self.hook.id, "point": call.point, "name": call.name, "call": call.key}
        self.witness.testify(
            HookActed(**where, action=action, message=message, seconds=round(self.seconds, 6))
        )


def _replay(outcome: tuple[Any, Exception | None]) -> Any:
    result, error = outcome
    if error is not None:
        raise error
    return result


def _differs(new: Any, old: Any) -> bool:
    try:
        return new is not old and bool(new != old)
    except (ValueError, TypeError):  # arrays and frames do not say
        return True
