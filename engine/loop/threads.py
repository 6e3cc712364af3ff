"""Running plain functions in threads, so that they do not block the event loop."""

import _thread
import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import RunVar

from stateward.engine.core.introspect import is_async
from stateward.engine.loop import clock

T = TypeVar("T")
ContextFactory = Callable[[], contextlib.AbstractContextManager[object]]

MAX_THREADS = 1_000
STUCK_AFTER = 5.0
"""Real seconds after which a virtual clock takes a thread to be stuck. A first import may take a few."""
_user_threads: RunVar[anyio.CapacityLimiter] = RunVar("stateward threads")
_store_threads: RunVar[anyio.CapacityLimiter] = RunVar("stateward store threads")
_holds: dict[object, tuple[float, list[float]]] = {}
"""For each virtual clock inside `real_time`: its own autojump threshold, and the seconds of each open block."""

around_thread: ContextVar[ContextFactory | None] = ContextVar("around a thread", default=None)
"""Makes a context that the user's plain functions run in. It is entered and left on their own thread."""


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function; run any other in a thread."""
    if is_async(function):
        return await function(*args, **kwargs)
    return await resolved(await in_thread(lambda: function(*args, **kwargs)))


async def resolved(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


async def in_thread(work: Callable[[], T], late: Callable[[T | BaseException], None] | None = None) -> T:
    """Run in a thread. A thread cannot be stopped, so after a cancellation `late` gets its result or exception."""
    return await _in_thread(work, _user_threads, late, around_thread.get())


async def in_store_thread(work: Callable[[], T]) -> T:
    """These threads have a limit of their own, so that the user's plain functions cannot crowd them out."""
    return await _in_thread(work, _store_threads)


def start(work: Callable[[], None]) -> None:
    """Run in a daemon thread that nothing waits for. `Thread.start` would block until the thread had run."""
    try:
        _thread.start_new_thread(work, ())
    except RuntimeError:  # the interpreter is exiting
        work()


async def _in_thread(
    work: Callable[[], T],
    limiters: RunVar[anyio.CapacityLimiter],
    late: Callable[[T | BaseException], None] | None = None,
    around: ContextFactory | None = None,
) -> T:
    first = threading.Lock()  # taken by whichever comes first, the end of the work or the cancellation
    outcome: list[T | BaseException] = []

    def guarded() -> None:
        try:
            with contextlib.nullcontext() if around is None else around():
                if first.locked():  # cancelled before it began
                    return
                outcome.append(work())
        except BaseException as error:
            outcome.append(error)
        if not first.acquire(blocking=False) and late:
            late(outcome[0])

    limiter = limiters.get(None)
    if limiter is None:
        limiters.set(limiter := anyio.CapacityLimiter(MAX_THREADS))
    try:
        with real_time(STUCK_AFTER):
            await anyio.to_thread.run_sync(guarded, abandon_on_cancel=True, limiter=limiter)
    except BaseException:
        if not first.acquire(blocking=False) and late:
            late(outcome[0])
        raise
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


@contextlib.contextmanager
def real_time(seconds: float = 0.5) -> Iterator[None]:
    """While a thread or a socket works, the loop looks idle. Make a virtual clock wait this long before it jumps."""
    mock = clock.virtual()
    if mock is None:
        yield
        return
    own, holds = _holds.setdefault(mock, (mock.autojump_threshold, []))
    holds.append(seconds)
    mock.autojump_threshold = max(own, *holds)
    try:
        yield
    finally:
        holds.remove(seconds)
        mock.autojump_threshold = max([own, *holds])
        if not holds:
            del _holds[mock]


def longest_hold(mock: object) -> float:
    """From any thread: how long `real_time` is making a virtual clock wait."""
    return max(_holds.get(mock, (0, []))[1], default=0)
