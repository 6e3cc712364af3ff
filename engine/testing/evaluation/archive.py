"""Opening the store that an evaluation reads, and making an `Outcome` of a stored run or of its replay."""

import dataclasses
import json
import os
from pathlib import Path

from stateward.engine.core.errors import StoreError
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.journal import Location, open_store
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.sqlite import SQLiteStore
from stateward.engine.journal.store import GRAPHS, Entry, Head, Store, Write
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.testing.evaluation.recording import Recording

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


def stored_outcome(recording: Recording, machines: dict[str, Machine]) -> Outcome:
    return as_outcome([(run.head, run.records) for run in recording.runs.values()], recording, machines)


def as_outcome(family: Family, recording: Recording, machines: dict[str, Machine]) -> Outcome:
    """A stored run or its replay, in a store in memory, so that reading it never opens the source again."""
    store, source = MemoryStore(), recording.store
    originals = filter(None, map(source.head, recording.originals()))
    earlier = [child for original in originals for child in source.family(original)[1:]]
    runs = {head.id: (head, list(source.read(head.id, 0, head.seq))) for head in earlier}
    runs |= {head.id: (head, records) for head, records in family}
    todays = {machine.fingerprint: machine for machine in machines.values()}
    for fingerprint in {record.fingerprint for _, records in runs.values() for record in records}:
        graph = todays[fingerprint].to_graph() if fingerprint in todays else source.graph(fingerprint)
        store.put(GRAPHS, [Entry(fingerprint, json.dumps(graph))] if graph else [])
    # A write gives its head a new version, and these may be the source's own objects.
    store.commit([Write(dataclasses.replace(head), records, None) for head, records in runs.values()])
    return Outcome(store, family[0][0], machines)
