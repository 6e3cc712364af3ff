"""The virtual time of a playback. It moves only when every task waits, and then lets one of them go on."""

import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import trio
import trio.testing

from stateward.engine.loop import threads

PATIENCE = 900.0
"""Real seconds to wait for a thread or a socket of the user's code, before time moves on without it."""
_OVERTIME = 60.0
"""Virtual seconds for which work may sleep past the end of the recording."""
_TICK = 1e-6
_TRIOS_OWN_SOCKETS = 1


@dataclass(order=True)
class _Waiter:
    """A task that waits for its turn. Waiters sort in the order in which they go."""

    time: float
    rank: int
    height: int
    seq: float
    number: int
    run: str = field(compare=False)
    event: trio.Event = field(compare=False, default_factory=trio.Event)


class Turns:
    """Has things happen in the order that they did: by `seq` within a run, and by time between runs."""

    def __init__(self, clock: trio.testing.MockClock, epoch: float) -> None:
        self._clock, self._epoch = clock, epoch
        self._heap: list[_Waiter] = []
        self._by_run = defaultdict[str, dict[int, _Waiter]](dict)
        self._numbers = itertools.count()
        self._is_closed = False

    @property
    def now(self) -> float:
        return self._epoch + self._clock.current_time()

    async def wait(self, run: str, seq: float, at: float, rank: int = 0) -> None:
        """Wait for the turn of a record. At one instant a lower `rank` goes first, and then a deeper run."""
        if self._is_closed:
            return await trio.lowlevel.checkpoint()
        waiter = _Waiter(at, rank, -run.count("/"), seq, next(self._numbers), run)
        heapq.heappush(self._heap, waiter)
        self._by_run[run][waiter.number] = waiter
        try:
            await waiter.event.wait()
        finally:
            del self._by_run[run][waiter.number]
        return None

    def close(self) -> None:
        """Let every task go on, since one that is shielded could not be cancelled."""
        self._is_closed, self._clock.rate = True, 1_000.0
        for waiter in self._heap:
            waiter.event.set()

    async def conduct(
        self, is_over: Callable[[], bool], is_complete: Callable[[], bool], until: float
    ) -> None:
        """Give out turns until `is_over`, or until nobody wants one and the work `is_complete` or has stalled."""
        await trio.testing.wait_all_tasks_blocked()
        while True:
            await self._wait_for_rest(is_over)
            waiter = self._next()
            if is_over() or (waiter is None and is_complete()):
                return
            gap = (waiter.time if waiter else until + _OVERTIME) - self.now
            sleep = trio.lowlevel.current_statistics().seconds_to_next_deadline
            if sleep <= max(gap, 0) + _TICK:
                self._clock.jump(max(sleep, _TICK))
            elif waiter is None:
                return
            else:
                self._clock.jump(max(gap, 0))
                until = max(until, self.now)
                waiter.event.set()
                await trio.testing.wait_all_tasks_blocked()
                continue
            await trio.lowlevel.checkpoint()  # so that the deadline is noticed
            await trio.testing.wait_all_tasks_blocked()

    def _next(self) -> _Waiter | None:
        while self._heap:
            first = self._heap[0]
            if first.number in (of_its_run := self._by_run[first.run]):
                return min(of_its_run.values(), key=lambda waiter: (waiter.seq, waiter.number))
            heapq.heappop(self._heap)
        return None

    async def _wait_for_rest(self, is_over: Callable[[], bool]) -> None:
        """While a thread or a socket works, the loop only looks idle. Then time passes at its real rate."""
        cushion, last = 0.0005, time.monotonic()
        give_up = last + PATIENCE
        while self._has_real_work() and not is_over() and last < give_up:
            await trio.testing.wait_all_tasks_blocked(cushion)
            cushion, before, last = min(cushion * 1.5, 0.02), last, time.monotonic()
            self._clock.jump(last - before)
            await trio.lowlevel.checkpoint()
            await trio.testing.wait_all_tasks_blocked()

    def _has_real_work(self) -> bool:
        if (
            threads.longest_hold(self._clock)
            or trio.to_thread.current_default_thread_limiter().borrowed_tokens
        ):
            return True
        io = trio.lowlevel.current_statistics().io_statistics
        waiting = (
            getattr(io, name, 0) for name in ("tasks_waiting", "tasks_waiting_read", "tasks_waiting_write")
        )
        return int(sum(waiting)) > _TRIOS_OWN_SOCKETS
