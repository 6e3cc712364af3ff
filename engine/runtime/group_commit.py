"""Group commit: the first task to wait for a write lets the others run once, and then commits all that is queued.

There is one round of commits at a time, and the queue is first in, first out.
"""

import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from stateward.engine.journal.store import Busy, Store, Write, without_waiting
from stateward.engine.loop import threads
from stateward.engine.loop.loops import current_loop


class WriteConflict(Exception):
    """Another writer changed the run first."""


@dataclass(slots=True, eq=False)
class PendingWrite:
    """A write that has been queued, and what became of it."""

    write: Write
    then: Callable[[Exception | None], None]
    """Called on the loop with the write's error, or with None, once it has been tried."""
    done: bool = False
    error: Exception | None = None

    def finish(self, error: Exception | None) -> None:
        self.done, self.error = True, error
        self.then(error)


class GroupCommitter:
    """Commits the writes of all an agent's runs, many to a transaction."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: deque[PendingWrite] = deque()
        self._tried: deque[tuple[PendingWrite, Exception | None]] = deque()
        """The writes of this round with their errors, on their way from the committing thread to the loop."""
        self._round: anyio.Event | None = None
        """Set when the round in progress ends."""
        self._newest: PendingWrite | None = None
        self._flushing = False
        """Whether the queue holds a write that no task will wait for."""

    def add(self, pending: PendingWrite) -> None:
        self._queue.append(pending)
        self._newest = pending

    async def wait(self, pending: PendingWrite) -> None:
        while not pending.done:
            if self._round is not None:
                await self._round.wait()
                continue
            self._round = anyio.Event()
            try:
                await anyio.lowlevel.checkpoint()
            finally:  # others are counting on this round, even if this task is cancelled
                self._run_round()

    async def wait_for_all(self) -> None:
        """Until every write that has been added so far has succeeded or failed."""
        if self._newest is not None:
            await self.wait(self._newest)

    def flush(self) -> None:
        """Have all that is queued committed, now or in the background. For a task that can no longer wait."""
        self._flushing = bool(self._queue)
        if self._flushing and self._round is None:
            self._round = anyio.Event()
            self._run_round()

    def _run_round(self) -> None:
        try:
            if not self._store.nonblocking:
                raise Busy
            without_waiting(self._commit)  # on the loop: a hop to a thread would double its cost
        except Busy:
            self._commit_in_thread()
        else:
            self._end_round()

    def _commit_in_thread(self) -> None:
        """No task waits for the thread, so nothing can cancel the round, not even the end of the loop."""
        loop, clock_held = current_loop(), contextlib.ExitStack()
        clock_held.enter_context(threads.real_time(threads.STUCK_AFTER))

        async def end_round() -> None:
            clock_held.close()
            self._end_round()

        def commit() -> None:
            self._commit()
            while self._flushing and self._queue:
                self._flushing = False
                self._commit()
            loop.call_soon(lambda: loop.spawn(end_round))

        threads.start(commit)

    def _end_round(self) -> None:
        ended, self._round = self._round, None
        try:
            self._announce()
        finally:
            if ended is not None:
                ended.set()
            if self._flushing:
                self.flush()

    def _commit(self) -> None:
        batch = [self._queue.popleft() for _ in range(len(self._queue))]
        if not batch:
            return
        try:
            applied = self._store.commit([pending.write for pending in batch])
        except Busy:
            self._queue.extendleft(reversed(batch))
            raise
        except Exception as error:
            self._tried.extend([(pending, error) for pending in batch])
        else:
            errors = [None if was_applied else WriteConflict() for was_applied in applied]
            self._tried.extend(zip(batch, errors, strict=True))

    def _announce(self) -> None:
        while self._tried:
            pending, error = self._tried.popleft()
            if pending is self._newest:
                self._newest = None
            pending.finish(error)
