"""A SQLite store's file: its format, its connections, and what can go wrong with it."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from stateward.engine.core.errors import StoreError
from stateward.engine.journal import search
from stateward.engine.journal.rows import damaged, too_new
from stateward.engine.journal.store import Busy

APPLICATION_ID = int.from_bytes(b"StWd")

# Entry n takes a file from format n to n + 1. A released entry is never edited: a change is a new entry.
MIGRATIONS: list[Sequence[str]] = [
    (
        """CREATE TABLE runs (
            n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, machine TEXT NOT NULL, root TEXT NOT NULL,
            parent TEXT, status TEXT NOT NULL, state TEXT NOT NULL, phase TEXT NOT NULL, seq INTEGER NOT NULL,
            owner TEXT, deadline REAL, created REAL NOT NULL, updated REAL NOT NULL, degraded INTEGER NOT NULL,
            takes TEXT, due REAL)""",
        "CREATE INDEX runs_due ON runs (root, due) WHERE due IS NOT NULL",
        "CREATE INDEX runs_owner ON runs (owner) WHERE owner IS NOT NULL",
        "CREATE INDEX runs_parent ON runs (parent) WHERE parent IS NOT NULL",
        """CREATE TABLE records (
            run TEXT NOT NULL, seq INTEGER NOT NULL, time REAL NOT NULL, kind TEXT NOT NULL, type TEXT NOT NULL,
            payload TEXT NOT NULL, source TEXT, target TEXT, "row" TEXT, origin TEXT NOT NULL, cause INTEGER,
            actor TEXT, key TEXT, metadata TEXT, fingerprint TEXT NOT NULL, detail TEXT,
            checksum INTEGER NOT NULL, UNIQUE (run, seq))""",
        "CREATE TABLE texts (run TEXT NOT NULL, digest TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (run, digest))",
        "CREATE TABLE keys (run TEXT NOT NULL, key TEXT NOT NULL, UNIQUE (run, key))",
        "CREATE TABLE snapshots (run TEXT NOT NULL UNIQUE, snapshot TEXT NOT NULL)",
        """CREATE TABLE mail (
            id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, body TEXT NOT NULL, refusal TEXT)""",
        """CREATE TABLE entries (
            n INTEGER PRIMARY KEY, space TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, run TEXT,
            UNIQUE (space, key))""",
        "CREATE INDEX entries_run ON entries (run) WHERE run IS NOT NULL",
        search.TABLE,
    ),
]


class Database:
    """One connection that reads and one that writes, so that a wait for the write lock holds up no read."""

    def __init__(self, path: Path, timeout: float, create: bool) -> None:
        self.path = path
        self.name = repr(str(path))
        self._timeout = timeout
        self._locks = {"read": threading.RLock(), "write": threading.RLock()}
        self._open: dict[str, sqlite3.Connection] = {}
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else f"there is no folder {str(path.parent)!r}"
            raise StoreError(
                f"cannot open the store {self.name}: {problem}. Name a file in a folder that exists."
            )
        if not create and not path.exists():
            raise StoreError(f"there is no store at {self.name}. Check the path.")
        self._create = create
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        self._create = False

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._locks["read"]:
            try:
                yield self._connection("read")
            except sqlite3.Error as error:
                raise self.explain(error) from error

    @contextlib.contextmanager
    def writing(self, block: bool = True) -> Iterator[sqlite3.Connection]:
        """A transaction. It raises `Busy` rather than wait, unless `block`."""
        if not self._locks["write"].acquire(blocking=block):
            raise Busy
        try:
            db = self._connection("write")
            self._patiently(db, "BEGIN IMMEDIATE", block)
            try:
                yield db
                db.execute("COMMIT")
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")
        except sqlite3.Error as error:
            raise self.explain(error) from error
        finally:
            self._locks["write"].release()

    def changes(self) -> object:
        """Something that differs after each commit. Asking does not open a store that has been closed."""
        with self._locks["read"]:
            if "read" not in self._open:
                return None
            with self.reading() as db:
                return db.execute("PRAGMA data_version").fetchone()

    def scrub(self) -> None:
        """Give freed pages back, and empty the write-ahead log, which still holds what was deleted."""
        with self._locks["write"], contextlib.suppress(sqlite3.OperationalError):
            db = self._connection("write")
            db.execute("PRAGMA busy_timeout = 5000")
            try:
                db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
            finally:
                db.execute("PRAGMA busy_timeout = 0")

    def close(self) -> None:
        for role, lock in self._locks.items():
            with lock:
                if db := self._open.pop(role, None):
                    db.close()

    def explain(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        safe = "What it had recorded is intact"
        match code:
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                problem = f"cannot be written: the disk is full or failing ({error}). {safe}; free some space"
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                problem = (
                    f"has been locked by another program for {self._timeout:g} s. {safe}; close that program"
                )
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                problem = f"is missing or read-only ({error}). Allow writing to it and to its folder"
            case sqlite3.SQLITE_NOTADB:
                return self._foreign()
            case _:
                return damaged(self.name, str(error))
        return StoreError(f"the store {self.name} {problem}, and run again.")

    def _foreign(self) -> StoreError:
        return StoreError(f"{self.name} is not a Stateward store, and was left as it is. Name another file.")

    def _connection(self, role: str) -> sqlite3.Connection:
        if role not in self._open:
            mode = "rwc" if self._create else "rw"
            # With no right to write in the folder there can be no log, and SQLite must be told not to make one.
            if not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists():
                mode = "ro&immutable=1"
            uri = f"{self.path.as_uri()}?mode={mode}"
            db = sqlite3.connect(
                uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True
            )
            self._open[role] = db
            if role == "write":
                db.executescript(
                    "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA busy_timeout = 0;"
                )
        return self._open[role]

    def _patiently(self, db: sqlite3.Connection, statement: str, block: bool = True) -> None:
        """SQLite's own wait backs off to 100 ms, which starves a process beside a busy one."""
        deadline = None
        while True:
            try:
                db.execute(statement)
                return
            except sqlite3.OperationalError as error:
                deadline = deadline or time.monotonic() + self._timeout
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                if not block:
                    raise Busy from None
                time.sleep(0.001)

    def _prepare(self) -> None:
        with self.reading() as db:
            if self._version(db) == len(MIGRATIONS):
                return
            writer = self._connection("write")
            self._patiently(writer, "PRAGMA auto_vacuum = INCREMENTAL")
            self._patiently(writer, "PRAGMA journal_mode = WAL")
        with self.writing() as db:
            for statements in MIGRATIONS[self._version(db) :]:
                for statement in statements:
                    db.execute(statement)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self, db: sqlite3.Connection) -> int:
        sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = db.execute(sql).fetchone()
        if application != APPLICATION_ID and (application or version or tables or 0 < self._size() < 512):
            raise self._foreign()
        if version > len(MIGRATIONS):
            raise too_new(self.name, version, len(MIGRATIONS))
        return int(version)

    def _size(self) -> int:
        return self.path.stat().st_size
