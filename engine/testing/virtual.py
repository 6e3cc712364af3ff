"""Virtual time for plain tests: the loop behind blocking calls is swapped for one on trio's `MockClock`."""

import contextlib
import contextvars
import math
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime
from typing import Self, TypeVar, TypeVarTuple

import trio
import trio.testing

from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import StatewardError
from stateward.engine.loop import clock, loops, threads
from stateward.engine.runtime.agent import Agent

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

PAUSE = 2.0
"""Real seconds for which the clock pauses after a blocking call. It then resumes, for tests that poll."""
CONCURRENCY = 1_000


class VirtualClock:
    """Virtual time for tests: whenever all work is waiting, time leaps to the end of the wait.

    Use it in a `with` block. It covers backoff, timers, timeouts, `anyio.sleep` and the times in records, for
    agents that are first used inside the block. A run that waits for a person lets no time pass by itself, so call
    `advance`.

    It stands in for the trio loop behind blocking calls. So it does not apply to `Agent(loop="asyncio")`, and two
    tests in one process cannot each have one at the same time. `time.time()` and `time.sleep()` stay real. A real
    socket would time out at once, so use fakes.

    Args:
        start: The time at which the clock starts, taken as UTC if it has no time zone. By default it is now.

    Example:
        ::

            from stateward.engine import Agent, Failure, Retry, UserQueryReceived
            from stateward.engine.testing import ScriptedModel, VirtualClock
            from stateward.machines import assistant

            model = ScriptedModel(Failure("transient", "busy"), "Hello.")
            with VirtualClock() as clock:
                agent = Agent(assistant(model, retry=Retry(wait=20, jitter=0)))
                assert agent.run(UserQueryReceived(content="Hi")).event.content == "Hello."
            assert clock.elapsed == 20
    """

    def __init__(self, *, start: datetime | None = None) -> None:
        start = start or datetime.now(UTC).replace(microsecond=0)
        self._epoch = (start if start.tzinfo else start.replace(tzinfo=UTC)).timestamp()
        self._mock = trio.testing.MockClock(autojump_threshold=0)
        self._loop: _PausingLoop | None = None
        self._cleanup = contextlib.ExitStack()
        clock.set_epoch(self._mock, self._epoch)

    @property
    def elapsed(self) -> float:
        """The virtual seconds since the start."""
        return round(self._mock.current_time(), 6)

    @property
    def now(self) -> datetime:
        """The virtual time in UTC, which is also the time that new records get."""
        return datetime.fromtimestamp(self._epoch + self.elapsed, UTC)

    def advance(self, duration: Duration, *agents: Agent) -> None:
        """Let exactly this much time pass.

        Work that takes longer is left under way, and goes on when time next passes.

        Args:
            duration: Seconds or a `timedelta`.
            *agents: Agents to serve meanwhile, so that each of their timers fires when it is due. With none, only
                the time moves.

        Raises:
            StatewardError: It is called outside the clock's `with` block.
        """
        seconds = in_seconds(duration, "advance(...)")

        async def wait() -> None:
            assert self._loop is not None
            self._loop.begin_stepping()
            async with contextlib.AsyncExitStack() as served:
                for agent in agents:
                    await served.enter_async_context(_serving(agent))
                await trio.sleep(seconds)
                # Time moves only when all tasks are blocked, so this tiny sleep lets due work finish.
                await trio.sleep_until(math.nextafter(trio.current_time(), math.inf))

        self.run(wait)

    def run(self, function: Callable[[*Arguments], Awaitable[T]], *args: *Arguments) -> T:
        """Call an async function on this clock, and return its result.

        Use it for a test that acts while a run is at work, such as one that cancels the run half way.

        Args:
            function: The async function.
            *args: Its arguments.

        Raises:
            StatewardError: It is called outside the clock's `with` block.
        """
        if self._loop is None:
            raise StatewardError("this clock is not running. Write `with VirtualClock() as clock:`.")
        return loops.PortalCall(self._loop, lambda: function(*args)).wait()

    def __enter__(self) -> Self:
        if self._loop is not None:
            raise StatewardError("this clock is running already. Make another VirtualClock.")
        started: queue.SimpleQueue[_PausingLoop] = queue.SimpleQueue()
        finished = trio.Event()

        async def idle() -> None:
            loops._current.set(loop := _PausingLoop())
            started.put(loop)
            await finished.wait()
            loop.close()

        thread = threading.Thread(
            target=trio.run, args=(idle,), kwargs={"clock": self._mock}, name="virtual clock", daemon=True
        )
        thread.start()
        self._loop = loop = started.get()
        self._cleanup.callback(thread.join)
        self._cleanup.callback(loop.call_soon, finished.set)
        self._cleanup.callback(_install, _install(loop))
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop = None
        self._cleanup.close()


class _PausingLoop(loops.Loop):
    """Pauses its clock between blocking calls, or background work would race the test's next line."""

    def __init__(self) -> None:
        super().__init__()
        self._stepping = False
        self._calls = 0
        self._closed = False
        self._pause = contextlib.ExitStack()

    def spawn(
        self, work: Callable[[], Awaitable[object]], context: contextvars.Context | None = None
    ) -> None:
        async def call() -> None:
            self._calls += 1
            self._pause.close()
            try:
                await work()
            finally:
                self._calls -= 1
                if not self._calls and not self._closed:
                    self._begin_pause()

        is_call = isinstance(getattr(work, "__self__", None), loops.PortalCall)
        super().spawn(call if is_call else work, context)

    def begin_stepping(self) -> None:
        """Called by `advance`. From now on the clock stays paused until the next blocking call."""
        self._stepping = True

    def close(self) -> None:
        self._closed = True
        self._pause.close()

    def _begin_pause(self) -> None:
        self._pause = pause = contextlib.ExitStack()
        pause.enter_context(threads.real_time(math.inf))
        if not self._stepping:
            timer = threading.Timer(PAUSE, self.call_soon, [pause.close])
            timer.daemon = True
            timer.start()
            pause.callback(timer.cancel)


@contextlib.asynccontextmanager
async def _serving(agent: Agent) -> AsyncIterator[None]:
    """Like `agent.serving()`, but leaving it neither waits for the work under way nor cuts it short."""

    async def stop() -> None:
        worker.stop_polling()

    if agent._backend is not agent._local:
        async with agent.serving():
            yield
        return
    worker = await agent._portal.enter(lambda: agent._local.serve(CONCURRENCY))
    try:
        yield
    finally:
        await agent._portal.enter(stop)


def _install(loop: loops.Loop | None) -> loops.Loop | None:
    """Put this loop behind blocking calls, and return the one that was."""
    with loops._starting:
        before = loops._background_loops.pop("trio", None)
        if loop is not None:
            loops._background_loops["trio"] = loop
    return before
