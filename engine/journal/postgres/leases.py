"""Which of the processes that share a PostgreSQL store are alive.

An owner is alive while it has a row in `owners`. A thread renews the row, and whoever finds it lapsed by the
server's clock deletes it, so that death is for good. The schema's `lapsed` and `reap` hold the rules.
"""

import contextlib
import secrets
import threading
import time

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.postgres.links import Link
from stateward.engine.journal.postgres.server import Server
from stateward.engine.loop.loops import logger

_BEAT = 0.5
"""Well within the two seconds that `reap` leaves an owner whose connection has gone."""

_ENLIST = """
    WITH swept AS (
        DELETE FROM receipts WHERE link IN (
            SELECT link FROM receipts WHERE time < now() - interval '7 days' FOR UPDATE SKIP LOCKED))
    INSERT INTO owners VALUES (?, clock_timestamp(), make_interval(secs => ?), pg_backend_pid())
    ON CONFLICT DO NOTHING RETURNING name"""
_RENEW = """
    UPDATE owners SET renewed = clock_timestamp(), lease = make_interval(secs => ?), backend = pg_backend_pid()
    WHERE name = ANY (?) AND NOT lapsed(renewed, lease) RETURNING name"""


class Leases:
    def __init__(self, server: Server, seconds: float) -> None:
        self._server = server
        self._seconds = seconds
        self._link = Link(server)
        self._lock = threading.Lock()
        self._renewing = False
        self._held: dict[str, list[float]] = {}
        """Until when each is good, by this host's clock: a cell, so that setting it revives no owner."""

    def enlist(self) -> str:
        owner = secrets.token_hex(8)
        with self._lock:
            asked = time.monotonic()
            self._link.all(_ENLIST, owner, self._seconds)
            self._held[owner] = [asked + self._seconds]
            if not self._renewing:
                threading.Thread(target=self._keep, name="stateward leases", daemon=True).start()
                self._renewing = True
        return owner

    def retire(self, owner: str) -> None:
        """The garbage collector may call this in any thread at any point, so it shares no lock or link."""
        if self._held.pop(owner, None):
            # If the server is away, the lease lapses by itself.
            with contextlib.suppress(StoreError), contextlib.closing(Link(self._server)) as link:
                link.all("DELETE FROM owners WHERE name = ? RETURNING name", owner, patient=False)

    def is_fresh(self, owner: str) -> bool:
        """Whether it is this process's own, and renewed so lately that the server need not be asked."""
        return time.monotonic() < self._held.get(owner, [0.0])[0]

    def doubt(self, owner: str) -> None:
        """Have the server asked about it, until it is next renewed."""
        self._held.get(owner, [0.0])[0] = 0.0

    def _keep(self) -> None:
        while True:
            time.sleep(min(self._seconds / 5, _BEAT))
            with self._lock:
                if not self._held:
                    self._link.close()
                    self._renewing = False
                    return
                try:
                    self._renew()
                except StoreError as error:
                    logger.debug("cannot renew the lease: %s", error)

    def _renew(self) -> None:
        held, asked, link = self._held.copy(), time.monotonic(), self._link
        renewed = link.all(_RENEW, self._seconds, list(held), patient=False)
        for owner, until in held.items():
            if (owner,) in renewed:
                until[0] = asked + self._seconds
            elif self._held.pop(owner, None):
                logger.warning(
                    "this worker was paused or cut off, and lost its lease on %s. Work that it had under way "
                    "is treated as after a crash.",
                    self._server.name,
                )
