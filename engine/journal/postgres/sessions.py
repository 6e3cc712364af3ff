"""Connections that reconnect, and writes that happen once however often they are tried.

When a connection drops during a commit, the client cannot know whether it went through. So each session numbers its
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

_MAX_BACKOFF = 0.25


class Session:
    """A connection that is reopened when it drops, and that numbers its writes. For one thread at a time."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._db: Connection | None = None
        self._pid = os.getpid()
        self._name = secrets.token_hex(12)
        self._serials = itertools.count(1)
        forking.register(self)

    def after_fork(self) -> None:
        """The server notices a killed worker by its sockets closing, so the child must not keep them open."""
        if self._db is not None and not self._db.closed:
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), self._db.fileno(), inheritable=False)

    def receipt(self) -> tuple[str, int]:
        """The name of a new write, by which the server can tell that it has been made already."""
        return self._name, next(self._serials)

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        return self.db.execute(_numbered(sql), values or None)

    @property
    def db(self) -> Connection:
        self._db = self._db or self.server.connect()
        return self._db

    def fetch(self, sql: str, *values: Any, wait: bool = True) -> list[Any]:
        """The rows of a statement that is safe to repeat."""
        return self.retrying(lambda: self.execute(sql, values).fetchall(), wait=wait)

    def transact(self, work: Callable[["Session"], T]) -> T:
        """Do `work` in a transaction. It is done again only if the last try is known to have been rolled back."""
        receipt, results = self.receipt(), list[T]()

        def attempt() -> T:
            self.execute("BEGIN")
            if self.execute("SELECT claim(?, ?)", receipt).fetchall()[0][0]:
                results.append(work(self))
            self.execute("COMMIT")
            return results[-1]

        return self.retrying(attempt, writes=True)

    def retrying(self, attempt: Callable[[], T], *, writes: bool = False, wait: bool = True) -> T:
        """Try until the server answers or has been away for the store's timeout. Without `wait`, try once."""
        server, deadline, backoff, sent = self.server, None, 0.0, False
        while True:
            try:
                return attempt()
            except psycopg.Error as error:
                connected, lost = self._db is not None, self._db is None or self._db.closed
                self.close()
                sent = sent or connected
                deadline = deadline or time.monotonic() + server.timeout * wait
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
            time.sleep(backoff)
            backoff = min(backoff * 2 + 0.01, _MAX_BACKOFF)

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None and self._pid == os.getpid():  # after a fork it is still the parent's
            db.close()


class SessionPool:
    """Sessions for many threads. It opens no more of them than are used at once."""

    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._idle: deque[Session] = deque()
        self._free = threading.Semaphore(size)
        self._thread = threading.local()
        self._failure = ""
        """Why the latest call failed, if it did."""

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        # The function given to `update` may use the store, while every other session waits for that update.
        nested = getattr(self._thread, "has_session", False)
        with contextlib.nullcontext() if nested else self._slot():
            try:
                session = self._idle.pop()
            except IndexError:
                session = Session(self._server)
            self._thread.has_session = True
            try:
                yield session
            finally:
                self._thread.has_session = nested
                self._idle.append(session)

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        """Wait for a free session. In an outage each is in use for a whole timeout, so give up after one."""
        began = time.monotonic()
        while not self._free.acquire(timeout=_MAX_BACKOFF):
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
