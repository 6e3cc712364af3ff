"""The store that the processes of many hosts may share: a schema of a PostgreSQL database."""

import math
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import StoreError
from stateward.engine.journal import rows, search
from stateward.engine.journal.incidents import Incident, family_of
from stateward.engine.journal.sql import ALLOW_DELETE, ENTRY, KEPT_WITH_A_RUN, POST, SQLStore, T, Transaction
from stateward.engine.journal.starters import own_labels
from stateward.engine.journal.store import REMOTE, SEARCHED, Entry, Head, Write, addressee

if TYPE_CHECKING:
    from stateward.engine.journal.postgres import leases, listener, sessions

_NOTIFY = "pg_notify(current_schema(), '')"
_DUE = f"""
    WITH given (wanted, now, most) AS NOT MATERIALIZED (SELECT ?::text, ?::float8, ?::bigint)
    SELECT ARRAY(SELECT id FROM runs WHERE root == wanted AND due <= now ORDER BY due LIMIT most)
        || ARRAY(SELECT DISTINCT run FROM mail WHERE refusal IS NULL
            AND (SELECT owner IS NULL AND phase <> 'held' AND root = wanted FROM runs WHERE runs.id == run) LIMIT most)
        || ARRAY(SELECT id FROM runs WHERE owner NOT LIKE '{REMOTE}%' AND root = wanted
            AND NOT EXISTS (SELECT FROM owners WHERE name = owner) LIMIT most),
        (SELECT due FROM runs WHERE root == wanted AND due > now ORDER BY due LIMIT 1)
    FROM given"""
_PUT = """
    INSERT INTO entries VALUES (?, ?, ?, ?, to_tsvector('stems', ?::text)) ON CONFLICT (brief(space), brief(key))
    DO UPDATE SET value = excluded.value, run = excluded.run, words = excluded.words"""
# `ts_rank` knows nothing of how rare a word is, so each word's part is weighted as in BM25.
_SEARCH = """
    WITH terms AS (SELECT DISTINCT plainto_tsquery('stems', word) AS term FROM unnest(?::text[]) AS word),
    hits AS (
        SELECT key, ts_rank(words, term, 1) AS rank, count(*) OVER (PARTITION BY term) AS holders
        FROM terms JOIN entries ON words @@ term WHERE space == ?),
    best AS (
        SELECT key AS found, sum(rank * ln(1 + (total - holders + 0.5) / (holders + 0.5))) AS score
        FROM hits, (SELECT count(*) AS total FROM entries WHERE space == ?) AS everything
        GROUP BY key ORDER BY score DESC, key LIMIT ?)
    SELECT key, value FROM best JOIN entries ON space == ? AND key == found ORDER BY score DESC, key"""
_INDEXED_BYTES = 250_000
"""How much of an entry's distinct words is indexed. A `tsvector` holds a megabyte, with its positions."""


class _Process(NamedTuple):
    """The connections that one process has to the store."""

    pool: "sessions.SessionPool"
    leases: "leases.Leases"
    listener: "listener.Listener"


class PostgresStore(SQLStore):
    """A store in PostgreSQL, which processes on many hosts may share. It needs the `postgres` extra.

    Passing a `postgresql://` URL as `store=` makes one, so make it yourself only to change an option. Its methods
    are for the engine's use.

    Args:
        url: Such as `postgresql://user:password@host:5432/database`, with any parameters that libpq knows.
        schema: The schema that holds its tables. By default it is the URL's `?schema=`, or else `stateward`.
        lease: How long a process may hang or be cut off before others take over its runs.
        timeout: How long a call waits for a server that has gone away.
        connections: The most connections that a process opens for queries. It opens one more for its lease, and one
            to listen for changes.
        create: Whether to make the schema and its tables if they do not exist.

    Raises:
        StoreError: psycopg is not installed, the URL cannot be read, the server cannot be reached, or the store is
            missing and `create` is False.
        ValueError: `lease` is not between 0.1 seconds and a day, or `connections` is less than 1.
    """

    nonblocking = False
    _indexed_name = "brief({})"
    _lookup = "CROSS JOIN LATERAL (SELECT * FROM runs WHERE {} OFFSET 0) AS runs"

    def __init__(
        self,
        url: str,
        *,
        schema: str | None = None,
        lease: Duration = 30.0,
        timeout: Duration = 30.0,
        connections: int = 4,
        create: bool = True,
    ) -> None:
        try:
            import psycopg  # noqa: F401
        except ImportError:
            raise StoreError(
                "a PostgreSQL store needs psycopg. Install it with: pip install 'stateward[postgres]'"
            ) from None
        from stateward.engine.journal.postgres.server import Server

        seconds, self._size = in_seconds(lease, "lease"), connections
        if not 0.1 <= seconds <= 86_400:
            raise ValueError(f"lease must be from 0.1 seconds to a day; got {lease!r}.")
        if not isinstance(connections, int) or connections < 1:
            raise ValueError(f"connections must be a whole number, 1 or more; got {connections!r}.")
        self._server = Server(url, schema, in_seconds(timeout, "timeout"), seconds)
        self._name = self._server.name
        self.url = self._server.url
        """Where it is, with its schema and without its password."""
        self._processes: dict[int, _Process] = {}
        self._has_latest_format = self._prepare(create, wait=False)

    def __repr__(self) -> str:
        return f"PostgresStore({self.url!r})"

    @property
    def _process(self) -> _Process:
        """A web server forks its workers after the store is made, and each needs connections of its own."""
        if (pid := os.getpid()) not in self._processes:
            from stateward.engine.journal.postgres import leases, listener, sessions

            server = self._server
            pool = sessions.SessionPool(server, self._size)
            self._processes.setdefault(pid, _Process(pool, leases.Leases(server), listener.Listener(server)))
        return self._processes[pid]

    def _prepare(self, create: bool, wait: bool) -> bool:
        from stateward.engine.journal.postgres.schema import prepare

        with self._process.pool.session() as session:
            return session.retrying(lambda: prepare(session, create), wait=wait)

    def _is_current(self) -> bool:
        if not self._has_latest_format and self._prepare(create=False, wait=True):
            self._has_latest_format = True
        return self._has_latest_format

    def upgrade(self) -> None:
        if not self._is_current():
            from stateward.engine.journal.postgres.schema import migrate

            with self._process.pool.session() as session:
                session.retrying(lambda: migrate(session))
            self._has_latest_format = True

    def _all(self, sql: str, *values: Any) -> list[Any]:
        with self._process.pool.session() as session:
            return session.fetch(sql, *values)

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        self.upgrade()
        with self._process.pool.session() as session:
            return session.transact(work)

    def _lock_entries(self, db: Transaction, space: str, keys: Sequence[str]) -> None:
        # The server has room for only so many locks, so a space's keys share 64.
        for slot in sorted({zlib.crc32(key.encode()) % 64 for key in keys}):
            db.execute(
                "SELECT pg_advisory_xact_lock(hashtext(current_schema() || ?), ?::integer)", (space, slot)
            )

    def commit(self, writes: Sequence[Write]) -> list[bool]:
        from stateward.engine.journal.postgres.escapes import as_json

        self.upgrade()
        data = as_json([_as_data(write, self._incidents_in(write)) for write in writes])
        with self._process.pool.session() as session:
            values = (*session.receipt(), data)
            sql = "CALL commit_writes(?, ?, ?::json, NULL)"
            ((refused,),) = session.retrying(lambda: session.execute(sql, values).fetchall(), writes=True)
        applied = [True] * len(writes)
        for number in refused:
            applied[number - 1] = False
            self._process.leases.invalidate(_writer(writes[number - 1]) or "")
        return applied

    def delete(self, heads: Sequence[Head]) -> bool:
        expected = {(head.id, head.version) for head in heads}
        ids, given = [head.id for head in heads], "unnest(?::text[]) AS given"

        families = list(set(map(family_of, ids)))

        def work(db: Transaction) -> bool:
            lock = f"SELECT id, version FROM {given} JOIN runs ON id == given ORDER BY id FOR UPDATE OF runs"
            if set(db.execute(lock, (ids,))) != expected:
                return False
            db.execute(f"{ALLOW_DELETE} FROM {given} WHERE id == given", (ids,))
            db.execute(f"DELETE FROM labels USING {given} JOIN runs ON id == given WHERE run_n = n", (ids,))
            db.execute(f"DELETE FROM runs USING {given} WHERE id == given", (ids,))
            for table in KEPT_WITH_A_RUN:
                db.execute(f"DELETE FROM {table} USING {given} WHERE run == given", (ids,))
            db.execute(
                f"DELETE FROM incidents USING {given} WHERE family == given AND run = ANY (?::text[])",
                (families, ids),
            )
            db.execute(f"SELECT {_NOTIFY}", ())
            return True

        return self._transact(work)

    def acquire_lease(self) -> str:
        return self._process.leases.acquire()

    def release_lease(self, owner: str) -> None:
        self._process.leases.release(owner)

    def is_fresh(self, owner: str) -> bool:
        return self._process.leases.is_fresh(owner)

    def alive(self, owner: str) -> bool:
        if owner.startswith(REMOTE) or self.is_fresh(owner):
            return True
        return (owner,) in self._all("SELECT reap()")

    def due(self, root: str, now: float, limit: int) -> tuple[list[str], float | None]:
        self._all("SELECT reap()")
        ((found, following),) = self._all(_DUE, root, now, limit)
        return list(dict.fromkeys(found))[:limit], following

    def post(self, run: str, body: str) -> int:
        sql = f"{POST} RETURNING id, {_NOTIFY}"
        return int(self._transact(lambda db: db.execute(sql, (run, body)).fetchone()[0]))

    def wait(self, version: object, seconds: float) -> object:
        return self._process.listener.wait(version, seconds)

    def _put(self, db: Transaction, space: str, entry: Entry) -> None:
        if entry.value is None:
            db.execute(f"DELETE {ENTRY}", (space, entry.key))
            return
        words = _indexed(search.searchable(entry.key, entry.value)) if space.startswith(SEARCHED) else None
        db.execute(_PUT, (space, entry.key, entry.value, entry.run, words))

    def search(self, space: str, query: str, limit: int) -> dict[str, str]:
        return dict(self._all(_SEARCH, _words(query)[:200], space, space, limit, space))

    def close(self) -> None:
        self._process.pool.close()
        self._process.listener.close()


def _writer(write: Write) -> str | None:
    """The owner whose lease must hold."""
    owner = write.by or write.head.owner
    return None if owner is None or owner.startswith(REMOTE) else owner


def _as_data(write: Write, incidents: list[Incident]) -> dict[str, Any]:
    """A write in the form that the schema's `commit_writes` takes."""
    long_texts: dict[str, str] = {}
    head = rows.head_row(write.head)
    if not math.isfinite(write.head.deadline or 0):  # JSON has no infinity
        head = tuple(str(value) if isinstance(value, float) else value for value in head)
    data = {
        "head": head,
        "follows": write.old and write.old.version,
        "writer": _writer(write),
        "records": [rows.record_row(record, long_texts) for record in write.records],
        "texts": long_texts or None,
        "keys": [(addressee(r), r.key) for r in write.records if r.key is not None] or None,
        "claims": write.claimed_keys or None,
        "answers": dict(write.answers) if write.answers else None,
        "snapshot": write.snapshot,
        "wake": write.wake,
        "labels": (own_labels(write) or None) if write.old is None else None,
        "incidents": [incident._asdict() for incident in incidents] or None,
        "posts": write.posts or None,
    }
    return {name: value for name, value in data.items() if value is not None}


def _words(text: str) -> list[str]:
    """The words without their accents, as SQLite indexes them."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    return search.words(unicodedata.normalize("NFC", bare))


def _indexed(text: str) -> str:
    words = _words(text)
    if len((joined := " ".join(words)).encode()) <= _INDEXED_BYTES:
        return joined
    return " ".join(dict.fromkeys(words)).encode()[:_INDEXED_BYTES].decode(errors="ignore")
