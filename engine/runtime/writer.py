"""Group commit: the first run that is ready yields once, then commits for all that are ready by then."""

import threading
from collections import deque
from collections.abc import Callable

import anyio

from stateward.engine.journal.store import Busy, Store, Write
from stateward.engine.loop import threads
from stateward.engine.loop.loops import current_loop


class Lost(Exception):
    """Another writer changed the run first."""


class Ticket:
    __slots__ = ("done", "error", "then", "write")

    def __init__(self, write: Write, then: Callable[[Exception | None], None]) -> None:
        self.write = write
        self.then = then
        """Called on the loop, once the write has succeeded or failed."""
        self.error: Exception | None = None
        self.done = False


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: deque[Ticket] = deque()
        self._written: deque[Ticket] = deque()
        self._writing = threading.Lock()
        self._round: anyio.Event | None = None

    def add(self, ticket: Ticket) -> None:
        self._queue.append(ticket)

    async def wait(self, ticket: Ticket) -> None:
        while not ticket.done:
            if self._round is not None:
                await self._round.wait()
                continue
            self._round = anyio.Event()
            try:
                await anyio.lowlevel.checkpoint()
            finally:  # others are counting on this round, even if this task is cancelled
                self._lead()

    def flush(self) -> None:
        """Commit all that is queued, blocking if need be. For a task that can no longer wait."""
        self._write(block=True)
        self._announce()

    def _lead(self) -> None:
        try:
            if not self._store.local:
                raise Busy
            self._write(block=False)  # on the loop: a hop to a thread would double its cost
        except Busy:
            current_loop().spawn(self._lead_in_thread)
        else:
            self._end_round()

    async def _lead_in_thread(self) -> None:
        try:
            await threads.in_thread(lambda: self._write(block=True))
        finally:
            self._end_round()

    def _end_round(self) -> None:
        ended, self._round = self._round, None
        try:
            self._announce()
        finally:
            if ended is not None:
                ended.set()

    def _write(self, block: bool) -> None:
        with self._writing:
            tickets = [self._queue.popleft() for _ in range(len(self._queue))]
            if not tickets:
                return
            try:
                applied = self._store.commit([ticket.write for ticket in tickets], block=block)
            except Busy:
                self._queue.extendleft(reversed(tickets))
                raise
            except Exception as error:
                for ticket in tickets:
                    ticket.error = error
            else:
                for ticket, held in zip(tickets, applied, strict=True):
                    ticket.error = None if held else Lost()
            self._written.extend(tickets)

    def _announce(self) -> None:
        while self._written:
            ticket = self._written.popleft()
            ticket.done = True
            ticket.then(ticket.error)
