"""Where an evaluation reads stored runs from, and where it keeps its replays so that they take no memory."""

import json
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from stateward.engine.core.errors import StoreError
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.journal import Location, open_store
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.sqlite import SQLiteStore
from stateward.engine.journal.store import GRAPHS, Entry, Head, Store, Write
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.outcome import Outcome

Family = list[tuple[Head, list[Record]]]
Source = Location | Archive

_SQLITE = b"SQLite format 3\0"


class _Untouched(SQLiteStore):
    """A SQLite store that is only read."""

    _keeps_bytes = True


def open_source(source: Source) -> tuple[Store, bool]:
    """The store, and whether it was opened here. An export is read into memory."""
    if isinstance(source, Archive):
        return source._store, False
    if isinstance(source, Store):
        return source, False
    if source is None or source == ":memory:":
        raise StoreError("an evaluation needs stored runs. Give it a path, a URL, an export or an Agent.")
    if isinstance(source, str | os.PathLike) and "://" not in os.fspath(source) and Path(source).is_file():
        with open(source, "rb") as file:
            start = file.read(len(_SQLITE))
        if start in (_SQLITE, b""):
            return _Untouched(source, create=False), True
        Archive(store := MemoryStore()).import_(source)
        return store, True
    return open_store(source, create=False), True


def as_outcome(family: Family, machines: dict[str, Machine]) -> Outcome:
    """A replay, in a store of its own."""
    store = MemoryStore()
    store.put(GRAPHS, [Entry(each.fingerprint, json.dumps(each.to_graph())) for each in machines.values()])
    store.commit([Write(head, records, None) for head, records in family])
    return Outcome(store, family[0][0], machines)


class Spool:
    """Replays in a temporary file that has no name, and goes with this object."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[tuple[str, int], int] = {}
        self._lock = threading.Lock()

    def put(self, id: str, number: int, family: Iterable[tuple[Head, list[Record]]]) -> None:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._places[id, number] = self._file.seek(0, os.SEEK_END)
            pickle.dump(list(family), self._file)

    def get(self, id: str, number: int) -> Family | None:
        with self._lock:
            if self._file is None or (id, number) not in self._places:
                return None
            self._file.seek(self._places[id, number])
            family: Family = pickle.load(self._file)
        return family
