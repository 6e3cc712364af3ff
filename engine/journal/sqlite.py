"""The default durable store: one SQLite file, which the processes of one host may share."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from itertools import chain, compress
from operator import attrgetter
from pathlib import Path
from typing import Any

from stateward.engine.journal import rows, search
from stateward.engine.journal.incidents import family_of
from stateward.engine.journal.sql import ALLOW_DELETE, ENTRY, KEPT_WITH_A_RUN, POST, SQLStore, T, Transaction
from stateward.engine.journal.sqlite_file import Database
from stateward.engine.journal.sqlite_leases import FileLeases
from stateward.engine.journal.starters import own_labels
from stateward.engine.journal.store import REMOTE, SEARCHED, Entry, Head, Write, addressee

_NEW_RUN = f"INSERT OR IGNORE INTO runs ({rows.HEAD}, {rows.DERIVED}) VALUES ({', '.join('?' * 21)})"
_SAME_RUN = "WHERE id = ? AND version = ?"
_ANY_CHANGE = (
    "UPDATE runs SET status = ?, state = ?, phase = ?, seq = ?, owner = ?, deadline = ?, created = ?, "
    "updated = ?, degraded = ?, takes = ?, awaits = ?, version = ?, asks = ?, due = ?, rest_status = ?, "
    f"rest_state = ?, rest_time = ? {_SAME_RUN}"
)
# SQLite rewrites the index entries of every column that is set, even to the same value. Each costs a commit a page.
_UNINDEXED_CHANGE = (
    "UPDATE runs SET state = ?, phase = ?, seq = ?, deadline = ?, created = ?, updated = ?, degraded = ?, "
    f"version = ? {_SAME_RUN}"
)
_unindexed = attrgetter("state", "phase", "seq", "deadline", "created", "updated", "degraded", "version")
_rarely_changed = attrgetter("status", "owner", "due", "awaits", "takes", "asks")
_NEW_RECORD = f"INSERT INTO records ({rows.RECORD}) VALUES ({', '.join('?' * 17)})"
_DUE = "SELECT id FROM runs WHERE root = ? AND due <= ? ORDER BY due LIMIT ?"
# CROSS JOIN and `+root` keep SQLite from starting with all the runs of the root.
_WITH_MAIL = """SELECT run FROM mail CROSS JOIN runs ON runs.id = run
    WHERE refusal IS NULL AND owner IS NULL AND phase <> 'held' AND root = ? LIMIT ?"""
_OWNED = "SELECT id FROM runs WHERE owner = ? AND +root = ? LIMIT ?"
_LOCAL_OWNERS = "SELECT owner FROM runs WHERE owner < ? UNION SELECT owner FROM runs WHERE owner > ?"


class SQLiteStore(SQLStore):
    """A store in one SQLite file, which the processes of one host may share.

    Passing a path as `store=` makes one, so make it yourself only to change an option. Its methods are for the
    engine's use.

    Args:
        path: The file. Its folder must exist.
        timeout: How many seconds to wait while another process has the file locked.
        create: Whether to make the file if it does not exist.

    Raises:
        StoreError: The file cannot be opened or is not a store, or it is missing and `create` is False.
    """

    _keeps_bytes = False

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 30.0, create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve()
        self._db = Database(self.path, timeout, create, self._keeps_bytes)
        self._name = self._db.name
        self._leases = FileLeases(self.path)

    def _all(self, sql: str, *values: Any) -> list[Any]:
        return self._db.read(sql, values)

    def _is_current(self) -> bool:
        return self._db.is_current()

    def upgrade(self) -> None:
        self._db.upgrade()

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        with self._db.writing() as db:
            return work(db)

    def commit(self, writes: Sequence[Write]) -> list[bool]:
        incidents = [self._incidents_in(write) for write in writes]
        with self._db.writing() as db:
            new_records: list[tuple[Any, ...]] = []
            applied = [self._apply(db, write, new_records) for write in writes]
            if any(incidents):
                db.executemany(rows.NEW_INCIDENT, chain.from_iterable(compress(incidents, applied)))
            db.executemany(_NEW_RECORD, new_records)
        return applied

    def _apply(self, db: sqlite3.Connection, write: Write, new_records: list[tuple[Any, ...]]) -> bool:
        head, old = write.head, write.old
        for pair in write.claimed_keys:
            if db.execute("SELECT 1 FROM keys WHERE run = ? AND key = ?", pair).fetchall():
                return False
        if old is None:
            cursor = db.execute(_NEW_RUN, rows.head_row(head))
        elif rows.rest_status(head) is None and _rarely_changed(head) == _rarely_changed(old):
            cursor = db.execute(_UNINDEXED_CHANGE, (*_unindexed(head), head.id, old.version))
        else:
            cursor = db.execute(_ANY_CHANGE, (*rows.head_row(head)[4:], head.id, old.version))
        if cursor.rowcount != 1:
            return False
        if old is None and ((labels := own_labels(write)) or head.parent is not None):
            for statement in rows.labelling(head, cursor.lastrowid or 0, labels):
                db.execute(*statement)
        long_texts: dict[str, str] = {}
        new_records += [rows.record_row(record, long_texts) for record in write.records]
        for digest, text in long_texts.items():
            db.execute("INSERT OR IGNORE INTO texts VALUES (?, ?, ?)", (head.id, digest, text))
        for record in write.records:
            if record.key is not None:
                db.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", (addressee(record), record.key))
        if write.snapshot is not None:
            db.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?)", (head.id, write.snapshot))
        for number, refusal in (write.answers or {}).items():
            if refusal is None:
                db.execute("DELETE FROM mail WHERE id = ?", (number,))
            else:
                db.execute("UPDATE mail SET refusal = ?, body = '' WHERE id = ?", (refusal, number))
        if write.wake is not None:
            db.execute(POST, (head.parent, write.wake))
        for run, body in write.posts:
            db.execute("INSERT INTO mail (run, body) SELECT id, ? FROM runs WHERE id = ?", (body, run))
        return True

    def delete(self, heads: Sequence[Head]) -> bool:
        with self._db.writing() as db:
            for head in heads:
                if not db.execute(f"SELECT 1 FROM runs {_SAME_RUN}", (head.id, head.version)).fetchall():
                    return False
            ids = [(head.id,) for head in heads]
            db.executemany(f"{ALLOW_DELETE} WHERE id = ?", ids)
            db.executemany("DELETE FROM labels WHERE run_n = (SELECT n FROM runs WHERE id = ?)", ids)
            db.executemany("DELETE FROM runs WHERE id = ?", ids)
            for table in KEPT_WITH_A_RUN:
                db.executemany(f"DELETE FROM {table} WHERE run = ?", ids)
            in_families = [(family_of(head.id), head.id) for head in heads]
            db.executemany("DELETE FROM incidents WHERE family = ? AND run = ?", in_families)
        self._db.scrub()
        return True

    def acquire_lease(self) -> str:
        try:
            return self._leases.acquire()
        except sqlite3.Error as error:
            raise self._db.explain(error) from error

    def release_lease(self, owner: str) -> None:
        self._leases.release(owner)

    def alive(self, owner: str) -> bool:
        return owner.startswith(REMOTE) or self._leases.alive(owner)

    def due(self, root: str, now: float, limit: int) -> tuple[list[str], float | None]:
        found = self._all(_DUE, root, now, limit) + self._all(_WITH_MAIL, root, limit)
        for (owner,) in self._all(_LOCAL_OWNERS, REMOTE, f"{REMOTE}\U0010ffff"):
            if not self.alive(owner):
                found += self._all(_OWNED, owner, root, limit)
        ((following,),) = self._all("SELECT min(due) FROM runs WHERE root = ? AND due > ?", root, now)
        return list(dict.fromkeys(run for (run,) in found))[:limit], following

    def post(self, run: str, body: str) -> int:
        with self._db.writing() as db:
            return db.execute(POST, (run, body)).lastrowid or 0

    def wait(self, version: object, seconds: float) -> object:
        deadline = time.monotonic() + seconds
        while (current := self._db.changes()) == version and time.monotonic() < deadline:
            time.sleep(0.02)
        return current

    def _put(self, db: Transaction, space: str, entry: Entry) -> None:
        searched = space.startswith(SEARCHED)
        if searched:
            db.execute(f"DELETE FROM words WHERE rowid = (SELECT n {ENTRY})", (space, entry.key))
        db.execute(f"DELETE {ENTRY}", (space, entry.key))
        if entry.value is not None:
            sql = "INSERT INTO entries (space, key, value, run) VALUES (?, ?, ?, ?)"
            n = db.execute(sql, (space, entry.key, entry.value, entry.run)).lastrowid
            if searched:
                text = search.searchable(entry.key, entry.value)
                db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (n, text))

    def search(self, space: str, query: str, limit: int) -> dict[str, str]:
        sql = (
            "SELECT key, value FROM words CROSS JOIN entries ON n = words.rowid "
            "WHERE words MATCH ? AND space = ? ORDER BY rank LIMIT ?"
        )
        return dict(self._all(sql, search.any_word(query), space, limit))

    def close(self) -> None:
        self._db.close()
