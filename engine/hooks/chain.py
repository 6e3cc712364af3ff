"""The order of call hooks, held in one place.

Each hook is a layer around those after it: its `before`, then its `wrap` around the rest, then its `after` or
`error`. So befores run in order and afters in reverse. Whatever a hook changes, denies, handles or fails is
recorded here, where no hook can leave it out: a hook works on copies of dicts and lists, so that a change made
in place is seen too, and an observer's is lost.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, Literal

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.joins import Child, last_event
from stateward.engine.core.messages import Reply, Request
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.run import Memo
from stateward.engine.core.vocabulary import HookActed
from stateward.engine.correction.classify import attach_failed
from stateward.engine.hooks.hook import POINTS, Call, Hook, HookHost, Part, Point, Tracer
from stateward.engine.tools.parameters import Arguments

Perform = Callable[[Any], Awaitable[Any]]

_SAME: Any = object()
_OPEN = frozenset((dict, list, Arguments))
_TYPES: dict[Point, dict[str, type]] = {
    "state": {"input": Event, "result": Event},
    "model": {"input": Request, "result": Reply},
    "tool": {"input": dict, "result": object},
    "memory.read": {"input": dict, "result": list},
    "memory.write": {"input": Memo, "result": object},
    "handoff": {"input": Event, "result": Child},
    "output": {"input": Event, "result": Event},
}
_ONCE = ("run", "state", "handoff")
"""Done again, these would make their calls again under new keys. Only the table may repeat them."""


def resolve_hooks(
    point: Point, of_agent: Iterable[Any], of_state: Iterable[Any] = (), of_tool: Iterable[Any] = ()
) -> list[Hook]:
    """The hooks for a call, outermost first. One that is given twice keeps its first place."""
    if point not in POINTS:
        raise ValueError(f"{point!r} is not a point for hooks. They are: {', '.join(POINTS)}.")
    given = (*of_agent, *(of_state if point != "run" else ()), *(of_tool if point == "tool" else ()))
    found = {id(hook): hook for hook in given if point in hook.points}.values()
    return [hook for hook in found if not hook.innermost] + [hook for hook in found if hook.innermost]


def run_chain(hooks: Sequence[Hook], call: Call, perform: Perform, witness: HookHost) -> Awaitable[Any]:
    hooks = [hook for hook in hooks if hook.only is None or hook._covers(call.name, call.dependency)]
    if not hooks:
        return perform(call.input)
    return _Layer(hooks, call, call.input, None, perform, witness).run()


class _Layer:
    __slots__ = (
        "call", "cut_short", "errors", "given", "hook", "inside", "of", "perform", "rest", "result", "seconds",
        "tries", "witness",
    )  # fmt: skip

    def __init__(
        self,
        hooks: list[Hook],
        of: Call,
        given: Any,
        tracer: Tracer | None,
        perform: Perform,
        witness: HookHost,
    ) -> None:
        self.hook, self.rest = hooks[0], hooks[1:]
        self.of, self.perform, self.witness = of, perform, witness
        self.given = given
        """The input as last recorded. The hook has a copy."""
        self.call = Call(
            of.point, of.name, _copy(given), of.run, of.key, of.dependency, of.repeatable,
            witness.scratch(self.hook), tracer,
        )  # fmt: skip
        self.seconds = self.inside = 0.0
        self.tries, self.cut_short = 0, False
        self.result = _SAME
        self.errors: list[Exception] = []
        """Raised further in, and so far neither recorded nor passed on."""

    async def run(self) -> Any:
        call, parts = self.call, self.hook._parts
        if "before" in parts and (new := await self.ask("before")) is not None:
            call.input = new
        try:
            result = await (self.wrapped() if "wrap" in parts else self.onward())
        except Exception as error:
            if "error" not in parts:
                raise
            if (result := await self.recover(self.witness.classify_call_error(error, call, None))) is None:
                raise
            return result
        if "error" in parts and (failure := failure_in(call, result)):
            if (new := await self.recover(failure)) is not None:
                return new
        if "after" not in parts or (call.point == "state" and not isinstance(result, Event)):
            return result
        seen = _copy(result)
        new = await self.ask("after", seen)
        return self.settled("result", seen if new is None else new, result)

    def onward(self) -> Awaitable[Any]:
        self.given = given = self.settled("input", self.call.input, self.given)
        if not self.rest:
            return self.perform(given)
        return _Layer(self.rest, self.of, given, self.call._tracer, self.perform, self.witness).run()

    async def proceed(self, new: Any = _SAME, /) -> Any:
        call = self.call
        if self.tries and self.hook.observer:
            raise TypeError("an observer may not make a call again. Await proceed() once.")
        if self.tries and call.point in _ONCE:
            raise TypeError(f"a hook may not repeat a {call.point}. Give the table recover(..., retry=...).")
        self.swallowed()
        if new is not _SAME:
            call.input = new
        self.tries += 1
        started = perf_counter()
        try:
            self.result = await self.onward()
        except Exception as error:
            attach_failed(error, self.witness.classify_call_error(error, call, None))
            self.errors.append(error)
            raise
        except BaseException:
            self.cut_short = True
            raise
        finally:
            self.inside += perf_counter() - started
        return _copy(self.result)

    async def wrapped(self) -> Any:
        hook, tracer, started = self.hook, self.call._tracer, perf_counter()
        try:
            try:
                if tracer is None:
                    result = await hook.wrap(self.call, self.proceed)
                else:
                    with tracer.span(hook, "wrap"):
                        result = await hook.wrap(self.call, self.proceed)
            finally:
                self.seconds += max(perf_counter() - started - self.inside, 0.0)
        except Exception as error:
            ours = not any(error is inner for inner in self.errors)
            if not hook.observer:
                self.swallowed(but=error)
            if ours:
                self.failed(error)
            if not hook.observer:
                raise
        if hook.observer:
            if self.errors:
                raise self.errors[0]
            return await self.onward() if self.result is _SAME else self.result
        if self.errors and self.result is _SAME:
            self.swallowed()
            return self.fit("result", result)
        self.swallowed()
        return self.settled("result", result, self.result)

    async def recover(self, failure: Failed) -> Any:
        try:
            result = await self.ask("error", failure)
        except Exception:
            self.handled(failure)  # it is replaced by the hook's own, and would be lost
            raise
        if result is not None:
            self.handled(failure)
            self.fit("result", result)
        return result

    async def ask(self, part: Part, *arguments: Any) -> Any:
        hook, tracer, started = self.hook, self.call._tracer, perf_counter()
        try:
            if tracer is None:
                answer = getattr(hook, part)(self.call, *arguments)
                if answer is not None and inspect.isawaitable(answer):
                    answer = await answer
            else:
                with tracer.span(hook, part):
                    answer = getattr(hook, part)(self.call, *arguments)
                    answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            self.seconds += perf_counter() - started
            self.failed(error)
            if hook.observer:
                return None
            raise
        self.seconds += perf_counter() - started
        return None if hook.observer else answer

    def settled(self, what: str, new: Any, old: Any) -> Any:
        """The value to go on with, recorded if the hook has changed it."""
        if new is old or self.hook.observer or not _differs(new, old):
            return old
        self.fit(what, new)
        self.record("changed", f"the {what}")
        return _copy(new)

    def fit(self, what: str, value: Any) -> Any:
        point = self.call.point
        if point == "run":
            problem = (
                f"a hook cannot choose the {what} of a run. Await proceed(), or raise Failure to stop it."
            )
        elif isinstance(value, wanted := _TYPES[point][what]):
            return value
        else:
            problem = (
                f"the {what} at {point!r} must be of type {wanted.__name__}, not {type(value).__name__}."
                + explain_namesake(type(value), [wanted])
            )
        error = TypeError(f"hook {self.hook.id!r}: {problem}")
        self.failed(error)
        raise error

    def failed(self, error: Exception) -> None:
        """Record the hook's own exception, and make it the hook's wherever it is caught."""
        failure = self.witness.classify_call_error(error, self.call, self.hook)
        denied = failure.kind == "denied" and not self.hook.observer
        self.record("denied" if denied else "failed", failure.message)
        if not self.hook.observer:
            attach_failed(error, failure)

    def swallowed(self, but: Exception | None = None) -> None:
        if self.cut_short:
            self.cut_short = False
            self.record("handled", "unknown: the hook stopped waiting for the call.")
        errors, self.errors = self.errors, []
        for error in errors:
            if error is not but:
                self.handled(self.witness.classify_call_error(error, self.call, None))

    def handled(self, failure: Failed) -> None:
        self.record("handled", f"{failure.kind}: {failure.message}")

    def record(self, action: Literal["changed", "denied", "handled", "failed"], message: str) -> None:
        call = self.call
        event = HookActed(
            hook=self.hook.id, point=call.point, name=call.name, call=call.key, action=action, message=message,
            seconds=round(self.seconds, 6),
        )  # fmt: skip
        self.witness.record(event)
        if call._tracer is not None:
            call._tracer.acted(event)


def failure_in(call: Call, result: Any) -> Failed | None:
    """Runs, children and activities can fail without raising."""
    if call.point == "run":
        if result != "failed":
            return None
        return call.run.log.last(Failed, None) or Failed(
            kind="permanent", message=f"it ended in {call.run.state!r}."
        )
    if call.point == "handoff" and result is not None and result.status == "failed":
        if failure := last_event(result, Failed):
            return failure
        return Failed(kind="permanent", message=f"{result.id!r} ended in {result.state!r}.", name=call.name)
    return result if call.point == "state" and isinstance(result, Failed) else None


def _copy(value: Any, depth: int = 32) -> Any:
    kind = type(value)
    if (kind is dict or kind is Arguments) and depth:
        return {key: _copy(part, depth - 1) if type(part) in _OPEN else part for key, part in value.items()}
    if kind is list and depth:
        return [_copy(part, depth - 1) if type(part) in _OPEN else part for part in value]
    return value


def _differs(new: Any, old: Any) -> bool:
    try:
        return old is _SAME or not isinstance(old, type(new)) or bool(new != old)
    except (ValueError, TypeError, RecursionError):  # arrays and frames do not say
        return True
