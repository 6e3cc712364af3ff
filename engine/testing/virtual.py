"""Virtual time for plain tests: the loop behind blocking calls is swapped for one on trio's `MockClock`."""

import contextlib
import math
import queue
import threading
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Self, TypeVar, TypeVarTuple

import trio
import trio.testing

from stateward.engine.core.errors import StatewardError
from stateward.engine.core.labels import Duration, in_seconds
from stateward.engine.loop import clock, loops
from stateward.engine.runtime.agent import Agent

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class VirtualClock:
    """Inside `with VirtualClock() as clock:`, whenever all work is waiting, time leaps to the end of the wait.

    It holds for agents first used inside the block, through blocking calls or `clock.run`. It starts at
    `start` (UTC if naive), or at the present. A real socket would time out at once, so use fakes.
    """

    def __init__(self, *, start: datetime | None = None) -> None:
        start = start or datetime.now(UTC).replace(microsecond=0)
        self._epoch = (start if start.tzinfo else start.replace(tzinfo=UTC)).timestamp()
        self._mock = trio.testing.MockClock(autojump_threshold=0)
        self._loop: loops.Loop | None = None
        self._leaving = contextlib.ExitStack()
        clock.set_epoch(self._mock, self._epoch)

    @property
    def elapsed(self) -> float:
        """The virtual seconds since the start."""
        return round(self._mock.current_time(), 6)

    @property
    def now(self) -> datetime:
        """The virtual time, in UTC, as records get it."""
        return datetime.fromtimestamp(self._epoch + self.elapsed, UTC)

    def advance(self, duration: Duration, *agents: Agent) -> None:
        """Let this much time pass. The agents are served meanwhile, so their timers fire, each when it is due."""
        seconds = in_seconds(duration, "advance(...)")

        async def wait() -> None:
            async with contextlib.AsyncExitStack() as served:
                for agent in agents:
                    await served.enter_async_context(agent.serving())
                await trio.sleep(seconds)
                # Time moves only when no work is under way, so the least step more waits for all of it.
                await trio.sleep_until(math.nextafter(trio.current_time(), math.inf))

        self.run(wait)

    def run(self, function: Callable[[*Arguments], Awaitable[T]], *args: *Arguments) -> T:
        """Call an async function on this clock, and return its result."""
        if self._loop is None:
            raise StatewardError("this clock is not running. Write `with VirtualClock() as clock:`.")
        return loops.Job(self._loop, lambda: function(*args)).wait()

    def __enter__(self) -> Self:
        if self._loop is not None:
            raise StatewardError("this clock is running already. Make another VirtualClock.")
        started: queue.SimpleQueue[loops.Loop] = queue.SimpleQueue()
        finished = trio.Event()

        async def idle() -> None:
            started.put(loops.current_loop())
            await finished.wait()

        thread = threading.Thread(
            target=trio.run, args=(idle,), kwargs={"clock": self._mock}, name="virtual clock", daemon=True
        )
        thread.start()
        self._loop = loop = started.get()
        self._leaving.callback(thread.join)
        self._leaving.callback(loop.call_soon, finished.set)
        self._leaving.callback(_install, _install(loop))
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop = None
        self._leaving.close()


def _install(loop: loops.Loop | None) -> loops.Loop | None:
    """Put this loop behind blocking calls, and return the one that was."""
    with loops._starting:
        before = loops._engine_loops.pop("trio", None)
        if loop is not None:
            loops._engine_loops["trio"] = loop
    return before
