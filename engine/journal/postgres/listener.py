"""Learning of other processes' commits, through LISTEN.

A listener that does not read makes the server hold every notification, so a thread reads for as long as anyone
is waiting, and then disconnects.
"""

import contextlib
import threading
import time

from psycopg import sql

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.postgres.server import Server
from stateward.engine.journal.postgres.sessions import Session

_LINGER = 2.0
"""Seconds for which the thread goes on listening after the last wait."""
_POLL_INTERVAL = 0.25


class Listener:
    """Implements `Store.wait` for one process."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._changed = threading.Condition()
        self._version = 0
        self._needed_until = 0.0
        self._waiting = 0
        self._listening = False

    def wait(self, version: object, seconds: float) -> object:
        with self._changed:
            if not self._listening:
                threading.Thread(target=self._listen, name="stateward listener", daemon=True).start()
                self._listening = True
            self._waiting += 1
            try:
                self._changed.wait_for(lambda: self._version != version, seconds)
            finally:
                self._waiting -= 1
                self._needed_until = time.monotonic() + _LINGER
            return self._version

    def close(self) -> None:
        self._needed_until = 0.0

    def _listen(self) -> None:
        with contextlib.closing(Session(self._server)) as session:
            while True:
                try:
                    return session.retrying(lambda: self._read_notifications(session), wait=False)
                except StoreError:  # callers still read the store each time that their wait times out
                    time.sleep(_POLL_INTERVAL)
                    if not self._is_needed():
                        return

    def _read_notifications(self, session: Session) -> None:
        session.db.execute(sql.SQL("LISTEN {}").format(sql.Identifier(self._server.schema)))
        notified = True  # anything may have happened while nobody listened
        while self._is_needed():
            if notified:
                with self._changed:
                    self._version += 1
                    self._changed.notify_all()
                time.sleep(0.01)  # a busy store is read in batches
            notified = bool(list(session.db.notifies(timeout=_POLL_INTERVAL, stop_after=1)))

    def _is_needed(self) -> bool:
        with self._changed:
            self._listening = self._waiting > 0 or time.monotonic() < self._needed_until
            return self._listening
