"""Which of the processes that share a SQLite store are alive.

Each owner holds the lock on an empty database beside the store. The operating system drops that lock the
moment the process dies and never before, and SQLite's locking is the same on Linux, macOS and Windows.
"""

import contextlib
import glob
import re
import secrets
import sqlite3
import time
from pathlib import Path

from stateward.engine.loop import forking


class FileLeases:
    """The leases that this process holds, and the test of whether another's is alive."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._locks: dict[str, sqlite3.Connection] = {}
        forking.register(self)

    def after_fork(self) -> None:
        """The locks are the parent's. Left open here, they would make it look alive for ever."""
        while self._locks:
            self._locks.popitem()[1].close()

    def acquire(self) -> str:
        self._remove_dead()
        owner = secrets.token_hex(8)
        lock = sqlite3.connect(self._file(owner), isolation_level=None, check_same_thread=False)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        self._locks[owner] = lock
        return owner

    def release(self, owner: str) -> None:
        if lock := self._locks.pop(owner, None):
            lock.close()
        with contextlib.suppress(OSError):
            self._file(owner).unlink()

    def alive(self, owner: str) -> bool:
        if owner in self._locks:
            return True
        if not re.fullmatch("[0-9a-f]{16}", owner) or not (file := self._file(owner)).exists():
            return False
        try:
            with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", timeout=0, uri=True)) as db:
                db.execute("PRAGMA schema_version")
        except sqlite3.Error:
            return file.exists()  # locked, or we cannot tell: never declare a live owner dead
        self.release(owner)
        return False

    def _file(self, owner: str) -> Path:
        return self._store.with_name(f"{self._store.name}-owner-{owner}")

    def _remove_dead(self) -> None:
        """Remove dead owners' files. A new file is left, since its owner may not have locked it yet."""
        for file in self._store.parent.glob(f"{glob.escape(self._store.name)}-owner-*"):
            with contextlib.suppress(OSError):
                if file.stat().st_mtime < time.time() - 60:
                    self.alive(file.name.rpartition("-")[2])
