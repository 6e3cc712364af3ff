"""Running a call through its hooks, in order.

Each hook is a layer around those after it: its `before`, then its `wrap` around the rest, then its `after` or
`error`. So befores run in order and afters in reverse. The chain itself records whatever a hook changes, denies,
handles or fails, so that no hook can leave it out. A hook gets copies of dicts and lists, so that a change made
in place is noticed too, and an observer's change has no effect.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, Literal

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.joins import Child, last_event
from stateward.engine.core.messages import Reply, Request
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.run import Arguments, Memo
from stateward.engine.core.vocabulary import HookActed
from stateward.engine.hooks.attached import attach_failed
from stateward.engine.hooks.hook import POINTS, Call, Hook, Part, Point, Tracer

Perform = Callable[[Any], Awaitable[Any]]

_UNSET: Any = object()
_MUTABLE = frozenset((dict, list, Arguments))
_TYPES: dict[Point, dict[str, type]] = {
    "state": {"input": Event, "result": Event},
    "model": {"input": Request, "result": Reply},
    "tool": {"input": dict, "result": object},
    "memory.read": {"input": dict, "result": list},
    "memory.write": {"input": Memo, "result": object},
    "handoff": {"input": Event, "result": Child},
    "output": {"input": Event, "result": Event},
}
_UNREPEATABLE = ("run", "state", "handoff")
"""Repeating one of these would make its calls again under new keys, so only the machine's rows may retry it."""


def resolve_hooks(
    point: Point, of_agent: Iterable[Any], of_state: Iterable[Any] = (), of_tool: Iterable[Any] = ()
) -> list[Hook]:
    """The hooks for a call, outermost first. One that is given twice keeps its first place."""
    if point not in POINTS:
        raise ValueError(f"{point!r} is not a point for hooks. They are: {', '.join(POINTS)}.")
    given = (*of_agent, *(of_state if point != "run" else ()), *(of_tool if point == "tool" else ()))
    found = {id(hook): hook for hook in given if point in hook.points}.values()
    return sorted(found, key=lambda hook: bool(hook.innermost))


def run_chain(hooks: Sequence[Hook], call: Call, perform: Perform) -> Awaitable[Any]:
    """Make a call through those of the hooks that apply to it. `perform(input)` does the real work."""
    hooks = [hook for hook in hooks if hook.only is None or hook._covers(call.name, call.dependency)]
    return _Layer(hooks, call, call.input, None, perform).run() if hooks else perform(call.input)


class _Layer:
    """The first of `hooks` at work on one call. It makes the next layer each time that the call goes on."""

    def __init__(
        self, hooks: list[Hook], of: Call, input: Any, tracer: Tracer | None, perform: Perform
    ) -> None:
        self.hook, self.inner_hooks = hooks[0], hooks[1:]
        self.original, self.perform, self.input = of, perform, input
        """`input` is as last recorded. The hook works on a copy, in `call`."""
        local = of._host.scratch(self.hook)
        self.call = Call(
            of.point,
            of.name,
            _copy(input),
            of.run,
            of.key,
            of.dependency,
            of.repeatable,
            local,
            tracer,
            of._model,
        )
        self.seconds = self.inner_seconds = 0.0  # spent in the hook's own code, and in `proceed`
        self.attempts, self.result = 0, _UNSET
        self.was_cancelled = False  # a `proceed` was, and that has not been recorded yet
        self.errors: list[Exception] = []
        """Exceptions from the inner layers that have been neither recorded nor passed on."""

    async def run(self) -> Any:
        call, parts, part = self.call, self.hook._parts, self.original._part
        if part is not None and not part.is_first:
            parts = parts - {"before"}
        if "before" in parts and (new := await self.call_method("before")) is not None:
            call.input = new
        try:
            result = await (self.call_wrap() if "wrap" in parts else self.call_next())
        except Exception as error:
            if "error" not in parts or (result := await self.call_error(call.failure_of(error))) is None:
                raise
            return result
        if part is not None and part.has_paused:
            return result
        if "error" in parts and (failure := failure_in(call, result)):
            if (new := await self.call_error(failure)) is not None:
                return new
        if "after" not in parts or (call.point == "state" and not isinstance(result, Event)):
            return result
        copy = _copy(result)
        new = await self.call_method("after", copy)
        new = copy if new is None else new
        return result if new is result else self.accept("result", new, result)

    def call_next(self) -> Awaitable[Any]:
        if self.call.input is not self.input:
            self.input = self.accept("input", self.call.input, self.input)
        if not self.inner_hooks:
            return self.perform(self.input)
        return _Layer(self.inner_hooks, self.original, self.input, self.call._tracer, self.perform).run()

    async def proceed(self, new: Any = _UNSET, /) -> Any:
        call = self.call
        if self.attempts:
            if self.hook.observer:
                raise TypeError("an observer may not make a call again. Await proceed() once.")
            if call.point in _UNREPEATABLE:
                raise TypeError(
                    f"a hook may not repeat a {call.point}. Give the table recover(..., retry=...)."
                )
            self.record_swallowed()
        if new is not _UNSET:
            call.input = new
        self.attempts += 1
        started = perf_counter()
        try:
            self.result = await self.call_next()
        except Exception as error:
            attach_failed(error, call.failure_of(error))
            self.errors.append(error)
            raise
        except BaseException:
            self.was_cancelled = True
            raise
        finally:
            self.inner_seconds += perf_counter() - started
        return _copy(self.result)

    async def call_wrap(self) -> Any:
        hook, tracer, started = self.hook, self.call._tracer, perf_counter()
        try:
            try:
                wrap = hook.wrap if tracer is None else partial(tracer.call_in_span, hook, "wrap")
                result = await wrap(self.call, self.proceed)
            finally:
                self.seconds += max(perf_counter() - started - self.inner_seconds, 0.0)
        except Exception as error:
            is_own = not any(error is inner for inner in self.errors)
            if not hook.observer:
                self.record_swallowed(reraised=error)
            if is_own:
                self.record_exception(error)
            if not hook.observer:
                raise
        if hook.observer:  # the call comes out as if the hook were not there
            if self.errors:
                raise self.errors[0]
            return await self.call_next() if self.result is _UNSET else self.result
        is_fallback = self.result is _UNSET and bool(self.errors)  # recorded as "handled", not as "changed"
        self.record_swallowed()
        return (
            self.check_type("result", result) if is_fallback else self.accept("result", result, self.result)
        )

    async def call_error(self, failure: Failed) -> Any:
        try:
            result = await self.call_method("error", failure)
        except Exception:
            self.record_handled(failure)  # the hook's exception replaces it, so it would be lost
            raise
        if result is not None:
            self.record_handled(failure)
            self.check_type("result", result)
        return result

    async def call_method(self, part: Part, *arguments: Any) -> Any:
        hook, tracer, started = self.hook, self.call._tracer, perf_counter()
        try:
            try:
                method = getattr(hook, part) if tracer is None else partial(tracer.call_in_span, hook, part)
                answer = method(self.call, *arguments)
                if answer is not None and inspect.isawaitable(answer):
                    answer = await answer
            finally:
                self.seconds += perf_counter() - started
        except Exception as error:
            self.record_exception(error)
            if not hook.observer:
                raise
        return None if hook.observer else answer

    def accept(self, what: str, new: Any, old: Any) -> Any:
        """Return the input or result to go on with. If the hook has changed it, check and record that."""
        if new is old or self.hook.observer or not _differs(new, old):
            return old
        self.check_type(what, new)
        self.record("changed", f"the {what}")
        return _copy(new)

    def check_type(self, what: str, value: Any) -> Any:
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
        self.record_exception(error)
        raise error

    def record_exception(self, error: Exception) -> None:
        """Record the hook's own exception, and mark it so that the outer layers also blame this hook."""
        failure = self.original._host.classify_call_error(error, self.call, self.hook)
        denied = failure.kind == "denied" and not self.hook.observer
        self.record("denied" if denied else "failed", failure.message)
        if not self.hook.observer:
            attach_failed(error, failure)

    def record_swallowed(self, reraised: Exception | None = None) -> None:
        """Record the cancellation and the exceptions of `proceed` that the hook has caught and not passed on."""
        if self.was_cancelled:
            self.was_cancelled = False
            self.record("handled", "unknown: the hook stopped waiting for the call.")
        while self.errors:
            if (error := self.errors.pop(0)) is not reraised:
                self.record_handled(self.call.failure_of(error))

    def record_handled(self, failure: Failed) -> None:
        self.record("handled", f"{failure.kind}: {failure.message}")

    def record(self, action: Literal["changed", "denied", "handled", "failed"], message: str) -> None:
        call = self.call
        event = HookActed(
            hook=self.hook.id, point=call.point, name=call.name, call=call.key, action=action, message=message,
            seconds=round(self.seconds, 6),
        )  # fmt: skip
        self.original._host.record(event)
        if call._tracer is not None:
            call._tracer.add_event(event)


def failure_in(call: Call, result: Any) -> Failed | None:
    """The failure that a result stands for, since runs, children and activities can fail without raising."""
    if call.point == "run":
        if result != "failed":
            return None
        last = call.run.log.last(Failed, None)
        return last or Failed(kind="permanent", message=f"it ended in {call.run.state!r}.")
    if call.point == "handoff" and result is not None and result.status == "failed":
        last = last_event(result, Failed)
        return last or Failed(
            kind="permanent", message=f"{result.id!r} ended in {result.state!r}.", name=call.name
        )
    return result if call.point == "state" and isinstance(result, Failed) else None


def _copy(value: Any, depth: int = 32) -> Any:
    if type(value) not in _MUTABLE or not depth:
        return value
    if type(value) is list:
        return [_copy(part, depth - 1) if type(part) in _MUTABLE else part for part in value]
    return {key: _copy(part, depth - 1) if type(part) in _MUTABLE else part for key, part in value.items()}


def _differs(new: Any, old: Any) -> bool:
    try:
        return old is _UNSET or not isinstance(old, type(new)) or bool(new != old)
    except (ValueError, TypeError, RecursionError):  # comparing arrays or data frames gives no single answer
        return True
