"""The default durable store: one SQLite file, which the processes of one host may share."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stateward.engine.core.records import Record
from stateward.engine.journal import rows, search, texts
from stateward.engine.journal.owners import Owners
from stateward.engine.journal.sqlite_file import Database
from stateward.engine.journal.store import REMOTE, SEARCHED, Entry, Head, Mail, Query, Store, Write, addressee

_NEW_RUN = f"INSERT OR IGNORE INTO runs ({rows.HEAD}, due) VALUES ({', '.join('?' * 15)})"
_SAME_RUN = "WHERE id = ? AND seq = ? AND owner IS ?"
_ANY_CHANGE = (
    "UPDATE runs SET status = ?, state = ?, phase = ?, seq = ?, owner = ?, deadline = ?, created = ?, "
    f"updated = ?, degraded = ?, takes = ?, due = ? {_SAME_RUN}"
)
# A step by the owner touches no indexed column, which spares each commit two pages.
_OWNERS_STEP = (
    "UPDATE runs SET status = ?, state = ?, phase = ?, seq = ?, deadline = ?, updated = ?, degraded = ? "
    + _SAME_RUN
)
_NEW_RECORD = f"INSERT INTO records ({rows.RECORD}) VALUES ({', '.join('?' * 17)})"
_MAIL = "SELECT mail.id, run, body, refusal FROM mail"


class SQLiteStore(Store):
    """Pass a path as `store=` to get one. Make it yourself to change how long it waits for a locked file."""

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 30.0, create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve()
        self._db = Database(self.path, timeout, create)
        self._owners = Owners(self.path)

    def _all(self, sql: str, *values: Any) -> list[Any]:
        with self._db.reading() as db:
            return db.execute(sql, values).fetchall()

    def commit(self, writes: Sequence[Write], *, block: bool = True) -> list[bool]:
        with self._db.writing(block) as db:
            new_records: list[tuple[Any, ...]] = []
            applied = [self._apply(db, write, new_records) for write in writes]
            db.executemany(_NEW_RECORD, new_records)
        return applied

    def _apply(self, db: sqlite3.Connection, write: Write, new_records: list[tuple[Any, ...]]) -> bool:
        h, expected = write.head, (write.head.id, write.expect_seq, write.expect_owner)
        if write.expect_seq == 0:
            cursor = db.execute(_NEW_RUN, rows.head_row(h))
        elif h.owner is not None and h.owner == write.expect_owner:
            step = (h.status, h.state, h.phase, h.seq, h.deadline, h.updated, h.degraded)
            cursor = db.execute(_OWNERS_STEP, step + expected)
        else:
            cursor = db.execute(_ANY_CHANGE, rows.head_row(h)[4:] + expected)
        if cursor.rowcount != 1:
            return False
        long_texts: dict[str, str] = {}
        new_records += [rows.record_row(record, long_texts) for record in write.records]
        if long_texts:
            db.executemany(
                "INSERT OR IGNORE INTO texts VALUES (?, ?, ?)", [(h.id, *t) for t in long_texts.items()]
            )
        for record in write.records:
            if record.key is not None:
                db.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", (addressee(record), record.key))
        if write.snapshot is not None:
            db.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?)", (h.id, write.snapshot))
        for number, refusal in (write.answers or {}).items():
            if refusal is None:
                db.execute("DELETE FROM mail WHERE id = ?", (number,))
            else:
                db.execute("UPDATE mail SET refusal = ?, body = '' WHERE id = ?", (refusal, number))
        if write.wake is not None:
            db.execute("INSERT INTO mail (run, body) VALUES (?, ?)", (h.parent, write.wake))
        return True

    def head(self, run: str) -> Head | None:
        found = self._all(f"SELECT {rows.HEAD} FROM runs WHERE id = ?", run)
        return rows.to_head(found[0]) if found else None

    def heads(self, query: Query) -> list[Head]:
        sql, values = rows.selection(query)
        return [rows.to_head(row) for row in self._all(sql, *values)]

    def records(self, run: str, after: int, upto: int) -> list[Record]:
        sql = f"SELECT {rows.RECORD} FROM records WHERE run = ? AND seq > ? AND seq <= ? ORDER BY seq"
        found = self._all(sql, run, after, upto)
        if len(found) < upto - after and (head := self.head(run)) and head.seq >= upto:
            raise rows.damaged(self._db.name, f"records of run {run!r} are missing")
        long_texts = {
            digest: text
            for digest in {digest for row in found for digest in texts.references(row[5])}
            for (text,) in self._all("SELECT text FROM texts WHERE run = ? AND digest = ?", run, digest)
        }
        return rows.to_records(found, long_texts, after, self._db.name)

    def snapshot(self, run: str) -> str | None:
        found = self._all("SELECT snapshot FROM snapshots WHERE run = ?", run)
        return found[0][0] if found else None

    def seen(self, run: str, key: str) -> bool:
        return bool(self._all("SELECT 1 FROM keys WHERE run = ? AND key = ?", run, key))

    def delete(self, heads: Sequence[Head]) -> bool:
        with self._db.writing() as db:
            for head in heads:
                if not db.execute(
                    f"SELECT 1 FROM runs {_SAME_RUN}", (head.id, head.seq, head.owner)
                ).fetchall():
                    return False
            ids = [(head.id,) for head in heads]
            db.executemany("DELETE FROM runs WHERE id = ?", ids)
            for table in ("records", "texts", "keys", "snapshots", "mail", "entries"):
                db.executemany(f"DELETE FROM {table} WHERE run = ?", ids)
        self._db.scrub()
        return True

    def enlist(self) -> str:
        try:
            return self._owners.enlist()
        except sqlite3.Error as error:
            raise self._db.explain(error) from error

    def retire(self, owner: str) -> None:
        self._owners.retire(owner)

    def alive(self, owner: str) -> bool:
        return owner.startswith(REMOTE) or self._owners.alive(owner)

    def due(self, root: str, now: float, limit: int) -> tuple[list[str], float | None]:
        found = self._all(
            "SELECT id FROM runs WHERE root = ? AND due <= ? ORDER BY due LIMIT ?", root, now, limit
        )
        mailed = (
            "SELECT run FROM mail CROSS JOIN runs ON runs.id = run WHERE refusal IS NULL AND owner IS NULL"
        )
        found += self._all(f"{mailed} AND root = ? LIMIT ?", root, limit)
        for (owner,) in self._all("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL"):
            if not self.alive(owner):
                found += self._all(
                    "SELECT id FROM runs WHERE owner = ? AND +root = ? LIMIT ?", owner, root, limit
                )
        ((following,),) = self._all("SELECT min(due) FROM runs WHERE root = ? AND due > ?", root, now)
        return list(dict.fromkeys(run for (run,) in found))[:limit], following

    def post(self, run: str, body: str) -> int:
        with self._db.writing() as db:
            return db.execute("INSERT INTO mail (run, body) VALUES (?, ?)", (run, body)).lastrowid or 0

    def mail(self, *, run: str | None = None, owner: str | None = None) -> list[Mail]:
        whose = "WHERE run = ?" if run is not None else "CROSS JOIN runs ON runs.id = run WHERE owner = ?"
        found = self._all(
            f"{_MAIL} {whose} AND refusal IS NULL ORDER BY mail.id", owner if run is None else run
        )
        return [Mail(*row) for row in found]

    def collect(self, mail: int) -> Mail | None:
        found = [Mail(*row) for row in self._all(f"{_MAIL} WHERE id = ?", mail)]
        if found and found[0].refusal is not None:
            with self._db.writing() as db:
                db.execute("DELETE FROM mail WHERE id = ?", (mail,))
        return found[0] if found else None

    def wait(self, version: object, seconds: float) -> object:
        deadline = time.monotonic() + seconds
        while (current := self._db.changes()) == version and time.monotonic() < deadline:
            time.sleep(0.02)
        return current

    def entries(self, space: str, key: str | None = None) -> dict[str, str]:
        if key is None:
            return dict(self._all("SELECT key, value FROM entries WHERE space = ? ORDER BY key", space))
        return dict(self._all("SELECT key, value FROM entries WHERE space = ? AND key = ?", space, key))

    def put(self, space: str, entries: Sequence[Entry]) -> None:
        with self._db.writing() as db:
            for entry in entries:
                self._put(db, space, entry)

    def _put(self, db: sqlite3.Connection, space: str, entry: Entry) -> None:
        searched, this = space.startswith(SEARCHED), "FROM entries WHERE space = ? AND key = ?"
        if searched:
            db.execute(f"DELETE FROM words WHERE rowid = (SELECT n {this})", (space, entry.key))
        db.execute(f"DELETE {this}", (space, entry.key))
        if entry.value is not None:
            sql = "INSERT INTO entries (space, key, value, run) VALUES (?, ?, ?, ?)"
            n = db.execute(sql, (space, entry.key, entry.value, entry.run)).lastrowid
            if searched:
                text = texts.searchable(entry.key, entry.value)
                db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (n, text))

    def update(self, space: str, key: str, change: Callable[[str | None], str | None]) -> str | None:
        with self._db.writing() as db:
            found = db.execute(
                "SELECT value FROM entries WHERE space = ? AND key = ?", (space, key)
            ).fetchall()
            old = found[0][0] if found else None
            if (new := change(old)) != old:
                self._put(db, space, Entry(key, new))
        return new

    def search(self, space: str, query: str, limit: int) -> dict[str, str]:
        sql = (
            "SELECT key, value FROM words CROSS JOIN entries ON n = words.rowid "
            "WHERE words MATCH ? AND space = ? ORDER BY rank LIMIT ?"
        )
        return dict(self._all(sql, search.any_word(query), space, limit))

    def close(self) -> None:
        self._db.close()
