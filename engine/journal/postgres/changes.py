"""Word of other processes' commits, through LISTEN.

A listener that does not read makes the server hold every notification, so a thread reads for as long as anyone
is waiting, and then hangs up.
"""

import contextlib
import threading
import time

from psycopg import sql

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.postgres.links import Link
from stateward.engine.journal.postgres.server import Server

_LINGER = 2.0
_BEAT = 0.25


class Changes:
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
        with contextlib.closing(Link(self._server)) as link:
            while True:
                try:
                    return link.persist(lambda: self._hear(link), patient=False)
                except StoreError:  # those who wait look for themselves when their time is up
                    time.sleep(_BEAT)
                    if not self._is_needed():
                        return

    def _hear(self, link: Link) -> None:
        link.db.execute(sql.SQL("LISTEN {}").format(sql.Identifier(self._server.schema)))
        heard = True  # anything may have happened while nobody listened
        while self._is_needed():
            if heard:
                with self._changed:
                    self._version += 1
                    self._changed.notify_all()
                time.sleep(0.01)  # a busy store is read in batches
            heard = bool(list(link.db.notifies(timeout=_BEAT, stop_after=1)))

    def _is_needed(self) -> bool:
        with self._changed:
            self._listening = self._waiting > 0 or time.monotonic() < self._needed_until
            return self._listening
