"""Noticing a call of `Run` that was never awaited. It did nothing, so the work that made it has a bug."""

import functools
from collections.abc import Callable, Coroutine
from inspect import CORO_CREATED, getcoroutinestate
from typing import Any, TypeVar, cast

Made = list[tuple[str, Coroutine[Any, Any, Any]]]
"""Calls that may not have begun, each with the name of its method."""
Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def watched(name: str, method: Method) -> Method:
    """The async method, for an object with `calls_made`, in which it leaves each of its coroutines."""

    @functools.wraps(method)
    def make(self: Any, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        made, call = self.calls_made, method(self, *args, **kwargs)
        # Forget those that have begun. A slice cannot be out of range if another thread has got there first.
        while (last := made[-1:]) and getcoroutinestate(last[0][1]) != CORO_CREATED:
            del made[-1:]
        made.append((name, call))
        return call

    return cast(Method, make)


def require_awaited(made: Made) -> None:
    """Raise `TypeError` if one has not begun. Call this when the function that made them has returned."""
    forgotten = [(name, call) for name, call in made if getcoroutinestate(call) == CORO_CREATED]
    made.clear()
    for _, call in forgotten:
        call.close()
    if forgotten:
        name = forgotten[0][0]
        raise TypeError(
            f"{name} was never awaited, so it did nothing. Write `await {name}(...)`, "
            f"or in a plain function `anyio.from_thread.run({name}, ...)`."
        )
