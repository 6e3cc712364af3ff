"""A handle on an event loop: background tasks on it, and calls into it from other threads.

anyio has no task that outlives its caller, yet a slow subscriber must not hold up `arun`. So this module
speaks to trio and asyncio directly.
"""

import contextlib
import contextvars
import logging
import math
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Generic, Literal, TypeVar

import anyio
import sniffio
from anyio.lowlevel import RunVar

from stateward.engine.core import log
from stateward.engine.loop import clock
from stateward.engine.loop.deadlines import Deadlines

T = TypeVar("T")
AsyncLibrary = Literal["trio", "asyncio"]

logger = logging.getLogger("stateward")
_current: RunVar["Loop"] = RunVar("stateward loop")
_engine_loops: dict[str, "Loop"] = {}
_starting = threading.Lock()


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()
    _engine_loops.clear()
    log.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Loop:
    def __init__(self) -> None:
        self.library = sniffio.current_async_library()
        self.thread = threading.get_ident()
        self.now = clock.reader()
        self.virtual = clock.virtual()
        """Its `MockClock`, if it has one."""
        self.time: Callable[[], float]
        """The loop's own clock, which deadlines go by."""
        self.scope = type(anyio.CancelScope())
        """Makes cancel scopes without finding out again which kind of loop this is."""
        self._tasks: set[object] = set()
        self._call_soon: Callable[[Callable[[], object]], object]
        self._running: Callable[[], object]
        self._is_running: Callable[[], bool] = lambda: True
        if self.library == "trio":
            import trio

            self._call_soon = trio.lowlevel.current_trio_token().run_sync_soon
            self.time, self.deadlines = trio.current_time, Deadlines(None)
            self._running = trio.lowlevel.current_trio_token
        else:
            import asyncio

            loop = asyncio.get_running_loop()
            self._call_soon, self._is_running = loop.call_soon_threadsafe, loop.is_running
            self.time, self.deadlines = loop.time, Deadlines(loop)
            self._running = asyncio.get_running_loop
        self._native = self._running()

    def is_current(self) -> bool:
        try:
            return self._running() is self._native
        except RuntimeError:
            return False

    @property
    def is_background(self) -> bool:
        return _engine_loops.get(self.library) is self

    @property
    def is_running(self) -> bool:
        return self._is_running() and self.call_soon(lambda: None)

    def call_soon(self, callback: Callable[[], object]) -> bool:
        """From any thread. False if the loop has finished."""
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
                # On trio, whatever leaves a system task ends the whole loop, and every run on it.
                if isinstance(error, anyio.get_cancelled_exc_class()) or not (
                    isinstance(error, Exception) or self.library == "trio"
                ):
                    raise
                if (
                    isinstance(error, BaseExceptionGroup)
                    and not error.split(anyio.get_cancelled_exc_class())[1]
                ):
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
    except RuntimeError:  # there is no loop, or it is that of the process from which this one was forked
        return False
    return True


def background_loop(backend: AsyncLibrary) -> Loop:
    """The loop behind blocking calls. It has a thread of its own, so it also works in a notebook cell."""

    async def idle() -> None:
        started.put(current_loop())
        await anyio.sleep_forever()

    with _starting:
        if backend not in _engine_loops:
            started: queue.SimpleQueue[Loop] = queue.SimpleQueue()
            options = {"backend": backend}
            threading.Thread(
                target=anyio.run, args=(idle,), kwargs=options, name="stateward", daemon=True
            ).start()
            _engine_loops[backend] = started.get()
        return _engine_loops[backend]


class Waker:
    """A nudge for one waiting task, from any thread. A nudge that comes early is kept."""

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
    """Work done on another thread's loop. Interrupting the wait for it cancels it."""

    def __init__(self, loop: Loop, work: Callable[[], Awaitable[T]]) -> None:
        self._loop = loop
        self._work = work
        self._scope: anyio.CancelScope | None = None
        self._done = threading.Event()
        self._waker: Waker | None = None
        self._error: BaseException | None = RuntimeError("the event loop ended before the work did.")
        context = contextvars.copy_context()
        self.accepted = loop.call_soon(lambda: loop.spawn(self._perform, context))

    def wait(self) -> T:
        try:
            while not self._done.wait(0.5):  # on Windows, only a wait that times out hears Ctrl-C
                pass
        except BaseException:
            self._loop.call_soon(lambda: self._loop.spawn(self._cancel))
            self._done.wait(10)
            raise
        return self._result()

    async def join(self) -> T:
        self._waker = Waker()
        try:
            while not self._done.is_set():
                await self._waker.wait()
        except BaseException:
            self._loop.call_soon(lambda: self._loop.spawn(self._cancel))
            with anyio.move_on_after(10, shield=True):
                while not self._done.is_set():
                    await self._waker.wait()
            raise
        return self._result()

    def _result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    async def _cancel(self) -> None:
        while self._scope is None:
            await anyio.lowlevel.checkpoint()
        self._scope.cancel()

    async def _perform(self) -> None:
        try:
            with anyio.CancelScope() as self._scope:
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
