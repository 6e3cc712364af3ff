"""A SQLite store's file: its format, its connections, and what can go wrong with it."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stateward.engine.core.errors import StoreError
from stateward.engine.journal import search
from stateward.engine.journal.rows import damaged, too_new
from stateward.engine.journal.store import Busy, may_wait
from stateward.engine.loop import forking

APPLICATION_ID = int.from_bytes(b"StWd")
SLOW_COMMIT = 0.02
"""Seconds. After a commit that took longer, the disk counts as too slow for the event loop to wait for."""
_SHORT_WAIT = 0.002
"""How long a caller that may not wait gives another thread to finish with a connection."""
# Only macOS has `fullfsync`. Without it a commit there may be lost in a power cut.
_WRITE_SETTINGS = ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON")
# A worker of format 1 shows this text inside its own message, which says that the store is damaged.
_OLD_WORKER = """BEGIN SELECT RAISE(ABORT,
    'in fact it is whole, and needs no backup: a newer Stateward has upgraded it, so upgrade this program'); END"""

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
    (
        "ALTER TABLE runs ADD COLUMN awaits INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN version INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE runs ADD COLUMN asks TEXT",
        "ALTER TABLE runs ADD COLUMN rest_status TEXT",
        "ALTER TABLE runs ADD COLUMN rest_state TEXT",
        "ALTER TABLE runs ADD COLUMN rest_time REAL",
        "UPDATE runs SET rest_status = status, rest_state = state, rest_time = updated WHERE status <> 'running'",
        # listing.py explains the indexes on runs, and must spell their expressions in the same way.
        "DROP INDEX runs_parent",
        "CREATE INDEX runs_parent ON runs (parent, status, n + 0) WHERE parent IS NOT NULL",
        "CREATE INDEX runs_listing ON runs (root, status, CASE WHEN parent IS NULL THEN 0 ELSE 1 END, n + 0)",
        "CREATE INDEX runs_awaiting ON runs (owner) WHERE awaits > 0 AND owner IS NOT NULL",
        """CREATE INDEX runs_state ON runs (
            root, rest_status, CASE WHEN parent IS NULL THEN 0 ELSE 1 END, rest_state, n + 0
        ) WHERE rest_status IS NOT NULL""",
        """CREATE INDEX runs_time ON runs (
            root, rest_status, CASE WHEN parent IS NULL THEN 0 ELSE 1 END, n / 1024, rest_time
        ) WHERE rest_status IS NOT NULL""",
        """CREATE INDEX runs_span ON runs (
            root, rest_status, CASE WHEN parent IS NULL THEN 0 ELSE 1 END, n / 32768, rest_time
        ) WHERE rest_status IS NOT NULL""",
        "CREATE INDEX runs_inbox ON runs (root, n + 0) WHERE asks IS NOT NULL",
        # backfill.py fills in these two tables, and `asks`.
        """CREATE TABLE labels (
            run_n INTEGER NOT NULL, label TEXT NOT NULL, level INTEGER NOT NULL, PRIMARY KEY (run_n, label)
        ) WITHOUT ROWID""",
        "CREATE INDEX labels_listing ON labels (label, level, run_n + 0)",
        """CREATE TABLE incidents (
            run TEXT NOT NULL, seq INTEGER NOT NULL, family TEXT NOT NULL, root TEXT NOT NULL, machine TEXT NOT NULL,
            time REAL NOT NULL, result TEXT NOT NULL, is_failure INTEGER NOT NULL, kind TEXT NOT NULL, code TEXT,
            name TEXT, state TEXT NOT NULL, message TEXT NOT NULL, key TEXT, cause INTEGER)""",
        "CREATE INDEX incidents_family ON incidents (family, run)",
        "CREATE INDEX incidents_time ON incidents (time)",
        "CREATE INDEX mail_run ON mail (run)",
        """UPDATE runs SET awaits = (
            SELECT count(*) FROM runs AS child WHERE child.parent = runs.id AND child.status IN ('running', 'waiting'))
        WHERE status = 'waiting' AND phase = 'settled'""",
        # A worker of format 1 that still has the file open sets no version, so its writes would pass unnoticed.
        f"CREATE TRIGGER fence_insert BEFORE INSERT ON runs WHEN NEW.version = 1 {_OLD_WORKER}",
        f"CREATE TRIGGER fence_update BEFORE UPDATE ON runs WHEN NEW.version = OLD.version {_OLD_WORKER}",
        f"CREATE TRIGGER fence_delete BEFORE DELETE ON runs WHEN OLD.version <> -1 {_OLD_WORKER}",
    ),
]


class Database:
    """One connection that reads and one that writes, so that a wait for the write lock holds up no read."""

    def __init__(self, path: Path, timeout: float, create: bool, keeps_bytes: bool = False) -> None:
        """With `keeps_bytes` it is only for reading, and leaves the file exactly as it is."""
        self.path, self._keeps_bytes = path, keeps_bytes
        self.name = repr(str(path))
        self._timeout = timeout
        self._locks = {"read": threading.RLock(), "write": threading.RLock()}
        self._open: dict[str, sqlite3.Connection] = {}
        self._is_current = self._is_slow = False
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else f"there is no folder {str(path.parent)!r}"
            raise StoreError(
                f"cannot open the store {self.name}: {problem}. Name a file in a folder that exists."
            )
        if not create and not path.exists():
            raise StoreError(f"there is no store at {self.name}. Check the path.")
        self._create = create
        forking.register(self)
        try:
            if self._format("read") == 0:
                if keeps_bytes:
                    raise StoreError(f"{self.name} is empty. Name a store that has runs.")
                self.read("PRAGMA auto_vacuum = INCREMENTAL", role="write")
                self.read("PRAGMA journal_mode = WAL", role="write")
                self.upgrade()
        except BaseException:
            self.close()
            raise
        self._create = False

    def read(self, sql: str, values: Sequence[Any] = (), role: str = "read") -> list[Any]:
        lock = self._lock(role)
        try:
            return self._execute(self._connection(role), sql, values)
        except sqlite3.Error as error:
            raise self.explain(error) from error
        finally:
            lock.release()

    @contextlib.contextmanager
    def writing(self, upgrade: bool = True) -> Iterator[sqlite3.Connection]:
        """A write transaction. It first migrates a file of an older format, unless `upgrade` is False."""
        if (self._is_slow or not self._is_current) and not may_wait():
            raise Busy
        if upgrade and not self._is_current:
            self.upgrade()
        lock = self._lock("write")
        try:
            db = self._connection("write")
            self._execute(db, "BEGIN IMMEDIATE")
            try:
                yield db
                began = time.monotonic()
                db.execute("COMMIT")
                self._is_slow = time.monotonic() > began + SLOW_COMMIT
            finally:
                if db.in_transaction:
                    db.execute("ROLLBACK")
        except sqlite3.Error as error:
            raise self.explain(error) from error
        finally:
            lock.release()

    def is_current(self) -> bool:
        return self._is_current or self._format("read") == len(MIGRATIONS)

    def upgrade(self) -> None:
        if self.is_current():
            return
        with self.writing(upgrade=False) as db:
            old = self._format("write")
            for statements in MIGRATIONS[old:]:
                for statement in statements:
                    db.execute(statement)
            if old == 1:
                from stateward.engine.journal.backfill import index_old_runs

                index_old_runs(db)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        self._is_current = True

    def changes(self) -> object:
        """A value that differs after each commit. Asking does not open a store that has been closed."""
        with self._locks["read"]:
            return self.read("PRAGMA data_version") if "read" in self._open else None

    def before_fork(self) -> None:
        """SQLite's connections must not cross a fork: the child would believe that it held the parent's locks."""
        for role in ("write", "read"):  # the order in which a transaction that reads takes them
            self._locks[role].acquire()
        self.close()

    def after_fork_in_parent(self) -> None:
        for lock in self._locks.values():
            lock.release()

    def after_fork(self) -> None:
        self._locks = {role: threading.RLock() for role in self._locks}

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
        safe = "What it had recorded is intact"
        match _code(error):
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                problem = f"cannot be written: the disk is full or failing ({error}). {safe}; free some space"
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return self._locked()
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                problem = f"is missing or read-only ({error}). Allow writing to it and to its folder"
            case sqlite3.SQLITE_NOTADB:
                return self._not_a_store()
            case _:
                return damaged(self.name, str(error).partition(" with text ")[0])  # which is a whole record
        return StoreError(f"the store {self.name} {problem}, and run again.")

    def _locked(self) -> StoreError:
        return StoreError(
            f"the store {self.name} has been locked by another program for {self._timeout:g} s. "
            "What it had recorded is intact; close that program, and run again."
        )

    def _not_a_store(self) -> StoreError:
        return StoreError(f"{self.name} is not a Stateward store, and was left as it is. Name another file.")

    def _lock(self, role: str) -> "threading.RLock":
        """Take the connection's lock, for the caller to release."""
        lock = self._locks[role]
        if not lock.acquire(blocking=False):
            if not may_wait():
                if role == "write" or not lock.acquire(timeout=_SHORT_WAIT):
                    raise Busy
            elif not lock.acquire(timeout=min(self._timeout + 1, threading.TIMEOUT_MAX)):
                raise self._locked()
        return lock

    def _connection(self, role: str) -> sqlite3.Connection:
        if role not in self._open:
            mode = "rwc" if self._create else "rw"
            # With no right to write in the folder there can be no log, and SQLite must be told not to make one.
            if not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists():
                mode = "ro&immutable=1"
            elif self._keeps_bytes and Path(f"{self.path}-wal").exists():
                mode = "ro"  # or the last connection to close would copy the log into the file
            uri = f"{self.path.as_uri()}?mode={mode}"
            db = sqlite3.connect(uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True)
            try:
                for setting in _WRITE_SETTINGS if role == "write" else ():
                    self._execute(db, f"PRAGMA {setting}")
            except BaseException:
                db.close()
                raise
            self._open[role] = db
        return self._open[role]

    def _execute(self, db: sqlite3.Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Retry while another program has the lock. SQLite's own wait backs off to 100 ms, and so can starve."""
        deadline = None
        while True:
            try:
                return db.execute(sql, values).fetchall()
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise
                if not may_wait():
                    raise Busy from None
                deadline = deadline or time.monotonic() + self._timeout
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.001)

    def _format(self, role: str) -> int:
        """The number of the file's format, or 0 if the file is empty."""
        sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ((application, version, tables),) = self.read(sql, role=role)
        if application != APPLICATION_ID and (
            application or version or tables or 0 < self.path.stat().st_size < 512
        ):
            raise self._not_a_store()
        if version > len(MIGRATIONS):
            raise too_new(self.name, version, len(MIGRATIONS))
        self._is_current = self._is_current or version == len(MIGRATIONS)
        return int(version)


def _code(error: sqlite3.Error) -> int:
    """The primary result code, or 0 for an error of Python's own, such as text that is not UTF-8."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
