"""Connections that mend themselves, and writes that happen once however often they are tried.

When a connection drops during a commit, nobody here knows whether it went through. So each link numbers its
writes, and the server keeps the last number in the same transaction. The next try waits on that row for the first
to end, and then finds out.
"""

import contextlib
import functools
import itertools
import os
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import psycopg

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.postgres.server import Connection, Server
from stateward.engine.loop import forking

T = TypeVar("T")

_LONGEST_PAUSE = 0.25


class Link:
    """For one thread at a time."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._db: Connection | None = None
        self._process = os.getpid()
        self._name = secrets.token_hex(12)
        self._serials = itertools.count(1)
        forking.register(self)

    def after_fork(self) -> None:
        """The server notices a killed worker by its sockets closing, so the child must not keep them open."""
        if self._db is not None and not self._db.closed:
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), self._db.fileno(), inheritable=False)

    def receipt(self) -> tuple[str, int]:
        return self._name, next(self._serials)

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        return self.db.execute(_numbered(sql), values or None)

    @property
    def db(self) -> Connection:
        self._db = self._db or self._server.connect()
        return self._db

    def all(self, sql: str, *values: Any, patient: bool = True) -> list[Any]:
        """The rows of a statement that is safe to repeat."""
        return self.persist(lambda: self.execute(sql, values).fetchall(), patient=patient)

    def once(self, work: Callable[["Link"], T]) -> T:
        """A transaction. `work` is done again only if what it did before is known to be undone."""
        receipt, results = self.receipt(), list[T]()

        def attempt() -> T:
            self.execute("BEGIN")
            if self.execute("SELECT claim(?, ?)", receipt).fetchall()[0][0]:
                results.append(work(self))
            self.execute("COMMIT")
            return results[-1]

        return self.persist(attempt, writes=True)

    def persist(self, attempt: Callable[[], T], *, writes: bool = False, patient: bool = True) -> T:
        """Try until the server answers, or has been away for the store's timeout."""
        server, deadline, pause, sent = self._server, None, 0.0, False
        while True:
            try:
                return attempt()
            except psycopg.Error as error:
                connected, lost = self._db is not None, self._db is None or self._db.closed
                self.close()
                sent = sent or connected
                deadline = deadline or time.monotonic() + server.timeout * patient
                overdue = time.monotonic() >= deadline
                if not lost and (overdue or not isinstance(error, psycopg.errors.DeadlockDetected)):
                    raise server.explain(error) from None
                if not connected and (refusal := server.refusal(error)):
                    raise refusal from None
                if overdue:
                    raise server.unreachable(error, writes and sent) from None
            except BaseException:
                self.close()
                raise
            time.sleep(pause)
            pause = min(pause * 2 + 0.01, _LONGEST_PAUSE)

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None and self._process == os.getpid():  # after a fork it is still the parent's
            db.close()


class Pool:
    """Links for many threads. It opens no more of them than are used at once."""

    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._idle: deque[Link] = deque()
        self._free = threading.Semaphore(size)
        self._thread = threading.local()
        self._failure = ""
        """Why the latest call failed, if it did."""

    @contextlib.contextmanager
    def link(self) -> Iterator[Link]:
        # The function given to `update` may use the store, while every other link waits for that update.
        nested = getattr(self._thread, "has_link", False)
        with contextlib.nullcontext() if nested else self._place():
            try:
                link = self._idle.pop()
            except IndexError:
                link = Link(self._server)
            self._thread.has_link = True
            try:
                yield link
            finally:
                self._thread.has_link = nested
                self._idle.append(link)

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        """In an outage every link is taken for a whole timeout, and callers must not wait for that in turn."""
        began = time.monotonic()
        while not self._free.acquire(timeout=_LONGEST_PAUSE):
            if self._failure and time.monotonic() > began + self._server.timeout:
                raise StoreError(self._failure)
        try:
            yield
            self._failure = ""
        except StoreError as error:
            self._failure = str(error)
            raise
        finally:
            self._free.release()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __del__(self) -> None:
        self.close()


@functools.lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
