"""Which of the processes that share a PostgreSQL store are alive.

An owner is alive while it has a row in `owners`. A thread renews the row, and whoever finds it lapsed by the
server's clock deletes it, so a dead owner never comes back. The schema's `lapsed` and `reap` hold the rules.
"""

import contextlib
import secrets
import threading
import time

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.postgres.server import Server
from stateward.engine.journal.postgres.sessions import Session
from stateward.engine.loop.loops import logger

_RENEW_INTERVAL = 0.5
"""Well within the two seconds that `reap` leaves an owner whose connection has gone."""

_ACQUIRE = """
    WITH swept AS (
        DELETE FROM receipts WHERE link IN (
            SELECT link FROM receipts WHERE time < now() - interval '7 days' FOR UPDATE SKIP LOCKED))
    INSERT INTO owners VALUES (?, clock_timestamp(), make_interval(secs => ?), pg_backend_pid())
    ON CONFLICT DO NOTHING RETURNING name"""
_RENEW = """
    UPDATE owners SET renewed = clock_timestamp(), lease = make_interval(secs => ?), backend = pg_backend_pid()
    WHERE name = ANY (?) AND NOT lapsed(renewed, lease) RETURNING name"""


class Leases:
    """The leases that this process holds, and the thread that renews them."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._session = Session(server)
        self._lock = threading.Lock()
        self._renewing = False
        self._expiries: dict[str, list[float]] = {}
        """By this host's clock. Each is a list of one item, so that setting it cannot bring back a released owner."""

    def acquire(self) -> str:
        owner = secrets.token_hex(8)
        with self._lock:
            asked = time.monotonic()
            self._session.fetch(_ACQUIRE, owner, self._server.lease)
            self._expiries[owner] = [asked + self._server.lease]
            if not self._renewing:
                threading.Thread(target=self._keep_renewing, name="stateward leases", daemon=True).start()
                self._renewing = True
        return owner

    def release(self, owner: str) -> None:
        """The garbage collector may call this in any thread at any point, so it shares no lock or session."""
        if self._expiries.pop(owner, None):
            # If the server is away, the lease lapses by itself.
            with contextlib.suppress(StoreError), contextlib.closing(Session(self._server)) as session:
                session.fetch("DELETE FROM owners WHERE name = ? RETURNING name", owner, wait=False)

    def is_fresh(self, owner: str) -> bool:
        """Whether it is this process's own, and renewed so lately that the server need not be asked."""
        return time.monotonic() < self._expiries.get(owner, [0.0])[0]

    def invalidate(self, owner: str) -> None:
        """Make `is_fresh` False until the next renewal, so that the server is asked."""
        self._expiries.get(owner, [0.0])[0] = 0.0

    def _keep_renewing(self) -> None:
        while True:
            time.sleep(min(self._server.lease / 5, _RENEW_INTERVAL))
            with self._lock:
                if not self._expiries:
                    self._session.close()
                    self._renewing = False
                    return
                try:
                    self._renew()
                except StoreError as error:
                    logger.debug("cannot renew the lease: %s", error)

    def _renew(self) -> None:
        expiries, asked, session = self._expiries.copy(), time.monotonic(), self._session
        renewed = session.fetch(_RENEW, self._server.lease, list(expiries), wait=False)
        for owner, expiry in expiries.items():
            if (owner,) in renewed:
                expiry[0] = asked + self._server.lease
            elif self._expiries.pop(owner, None):
                logger.warning(
                    "this worker was paused or cut off, and lost its lease on %s. Work that it had under way "
                    "is treated as after a crash.",
                    self._server.name,
                )
