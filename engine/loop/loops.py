"""A handle on an event loop: background tasks on it, and calls into it from other threads.

anyio has no task that outlives its caller, yet a slow subscriber must not hold up `arun`. So this module
speaks to trio and asyncio directly.
"""

import contextlib
import contextvars
import functools
import logging
import math
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Generic, Literal, TypeVar

import anyio
import sniffio
from anyio.lowlevel import RunVar

from stateward.engine.core import log
from stateward.engine.loop import clock, forking
from stateward.engine.loop.deadlines import Deadlines

T = TypeVar("T")
AsyncLibrary = Literal["trio", "asyncio"]

MAX_SLEEP = 60.0
"""Sleep no longer than this at a time: the loop's clock stops while a computer is suspended, and deadlines do not."""

logger = logging.getLogger("stateward")
_current: RunVar["Loop"] = RunVar("stateward loop")
_background_loops: dict[str, "Loop"] = {}
_starting = threading.Lock()


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()
    _background_loops.clear()
    log.after_fork()


forking.in_child(_after_fork)


class Loop:
    """The running event loop, trio's or asyncio's, behind one interface. Get it with `current_loop`."""

    time: Callable[[], float]
    """The loop's own clock, which deadlines go by."""
    _call_soon: Callable[[Callable[[], object]], object]
    _get_native: Callable[[], object]
    _is_running: Callable[[], bool]

    def __init__(self) -> None:
        self.library, self.thread = sniffio.current_async_library(), threading.get_ident()
        self.now, self.virtual = clock.reader(), clock.virtual()
        self.scope = type(anyio.CancelScope())
        """Makes its cancel scopes, from any thread, in a quarter of the time that `anyio.CancelScope` takes."""
        self._tasks: set[object] = set()  # asyncio holds its tasks only weakly
        if self.library == "trio":
            import trio

            self._get_native, self._is_running = trio.lowlevel.current_trio_token, lambda: True
            self._call_soon = trio.lowlevel.current_trio_token().run_sync_soon
            self.time, self.deadlines = trio.current_time, Deadlines(None)
        else:
            import asyncio

            loop = asyncio.get_running_loop()
            self._get_native, self._is_running = asyncio.get_running_loop, loop.is_running
            self._call_soon = loop.call_soon_threadsafe
            self.time, self.deadlines = loop.time, Deadlines(loop)
        self._native = self._get_native()

    def is_current(self) -> bool:
        """Every `arun` asks this, and `current_loop() is self` takes eight times as long."""
        try:
            return self._get_native() is self._native
        except RuntimeError:
            return False

    @property
    def is_background(self) -> bool:
        return _background_loops.get(self.library) is self

    @property
    def is_running(self) -> bool:
        return self._is_running() and self.call_soon(lambda: None)

    def seconds_to_sleep(self, deadline: float) -> float:
        """How long to sleep towards a time of day, which may be infinite, before looking at the clock again."""
        left = max(deadline - self.now(), 1e-6)
        return left if self.virtual else min(left, MAX_SLEEP)

    def call_soon(self, callback: Callable[[], object]) -> bool:
        """Schedule a callback, from any thread. Returns False if the loop has finished."""
        try:
            self._call_soon(callback)
        except RuntimeError:
            return False
        return True

    def spawn(
        self, work: Callable[[], Awaitable[object]], context: contextvars.Context | None = None
    ) -> None:
        """From the loop's own thread: start a task that lasts until it is done or the loop ends."""

        async def guarded() -> None:
            try:
                await work()
            except BaseException as error:
                cancelled = anyio.get_cancelled_exc_class()
                is_cancelled_group = isinstance(error, BaseExceptionGroup) and not error.split(cancelled)[1]
                # On trio even SystemExit is only logged: leaving a system task, it would end every run.
                is_exit = not isinstance(error, Exception) and self.library != "trio"
                if isinstance(error, cancelled) or is_cancelled_group or is_exit:
                    raise
                logger.exception("background work failed")

        context = contextvars.Context() if context is None else context
        context.run(sniffio.current_async_library_cvar.set, self.library)
        if self.library == "trio":
            import trio

            with contextlib.suppress(RuntimeError):  # the loop is shutting down
                trio.lowlevel.spawn_system_task(guarded, context=context)
        else:
            import asyncio

            task = asyncio.get_running_loop().create_task(guarded(), context=context)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)


def current_loop() -> Loop:
    loop = _current.get(None)
    if loop is None:
        _current.set(loop := Loop())
    return loop


def in_a_task() -> bool:
    try:
        current_loop()
    except RuntimeError:  # there is no loop, or it belongs to the parent of this forked process
        return False
    return True


def background_loop(backend: AsyncLibrary) -> Loop:
    """The loop behind blocking calls. It has a thread of its own, so it also works in a notebook cell."""

    async def idle() -> None:
        started.put(current_loop())
        await anyio.sleep_forever()

    with _starting:
        if backend not in _background_loops:
            started: queue.SimpleQueue[Loop] = queue.SimpleQueue()
            main = functools.partial(anyio.run, idle, backend=backend)
            threading.Thread(target=main, name="stateward", daemon=True).start()
            _background_loops[backend] = started.get()
        return _background_loops[backend]


class Waker:
    """Wakes one waiting task, from any thread. If `wake` comes first, the next `wait` returns at once."""

    def __init__(self) -> None:
        self._loop = current_loop()
        self._event = anyio.Event()

    def wake(self) -> None:
        if threading.get_ident() == self._loop.thread:
            self._event.set()
        else:
            self._loop.call_soon(lambda: self._event.set())

    async def wait(self, seconds: float = math.inf) -> None:
        with anyio.move_on_after(seconds):
            await self._event.wait()
        self._event = anyio.Event()


class PortalCall(Generic[T]):
    """Runs async work on another thread's loop. Interrupting `wait`, or cancelling `join`, cancels the work."""

    def __init__(self, loop: Loop, work: Callable[[], Awaitable[T]]) -> None:
        self._loop, self._work = loop, work
        self._scope = loop.scope()
        self._done = threading.Event()
        self._waker: Waker | None = None
        self._error: BaseException | None = RuntimeError("the event loop ended before the work did.")
        context = contextvars.copy_context()
        self.accepted = loop.call_soon(lambda: loop.spawn(self._perform, context))

    def wait(self) -> T:
        try:
            while not self._done.wait(0.5):  # on Windows, Ctrl-C does not interrupt a wait with no timeout
                pass
        except BaseException:
            self._loop.call_soon(self._scope.cancel)
            self._done.wait(10)
            raise
        if self._error is not None:
            raise self._error
        return self._value

    async def join(self) -> T:
        self._waker = Waker()
        try:
            while not self._done.is_set():
                await self._waker.wait()
        except BaseException:
            self._loop.call_soon(self._scope.cancel)
            with anyio.move_on_after(10, shield=True):
                while not self._done.is_set():
                    await self._waker.wait()
            raise
        return self.wait()  # it is done, so this does not block

    async def _perform(self) -> None:
        try:
            with self._scope:
                self._value: T = await self._work()
                self._error = None
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            self._error = error
        finally:
            self._done.set()
            if self._waker:
                self._waker.wake()
