"""Heads and records as the rows of a SQL database."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stateward.engine.core.errors import StoreError
from stateward.engine.core.records import Record
from stateward.engine.journal import texts
from stateward.engine.journal.incidents import Incident
from stateward.engine.journal.store import Head

_HEAD_OF_FORMAT_1 = (
    "id, machine, root, parent, status, state, phase, seq, owner, deadline, created, updated, degraded, takes"
)
HEAD = f"{_HEAD_OF_FORMAT_1}, awaits, version, asks"
INBOX = "inbox"
DERIVED = "due, rest_status, rest_state, rest_time"
"""The columns of `runs` that follow from the head, and are there to be indexed."""
RUNS_OF_FORMAT_1 = (
    f"(SELECT n, {_HEAD_OF_FORMAT_1}, 0 AS awaits, 0 AS version, NULL AS asks FROM runs) AS runs"
)
"""Stands in for `runs` in an unmigrated store. It names its columns, so it works just after a migration too."""
RECORD = (
    'run, seq, time, kind, type, payload, source, target, "row", origin, cause, actor, key, metadata, '
    "fingerprint, detail, checksum"
)
INCIDENT = ", ".join(Incident._fields)
NEW_INCIDENT = f"INSERT INTO incidents ({INCIDENT}) VALUES ({', '.join('?' * len(Incident._fields))})"

_INHERITED_LABELS = "INSERT INTO labels SELECT ?, label, 1 FROM runs JOIN labels ON run_n = n WHERE id == ?"
_OWN_LABEL = "INSERT INTO labels SELECT ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id == ?)"

_dump = json.JSONEncoder(separators=(",", ":")).encode


def rest_status(head: Head) -> str | None:
    """Its group in the indexes by state and by time. The inbox is a group of its own, so that it can be filtered."""
    if head.asks is not None:
        return INBOX
    return None if head.status == "running" else head.status


def head_row(head: Head) -> tuple[Any, ...]:
    """The columns of `HEAD`, and then those of `DERIVED`."""
    rest = (status, head.state, head.updated) if (status := rest_status(head)) else (None, None, None)
    return (
        head.id, head.machine, head.root, head.parent, head.status, head.state, head.phase, head.seq, head.owner,
        head.deadline, head.created, head.updated, int(head.degraded), _dump(head.takes) if head.takes else None,
        head.awaits, head.version, head.asks, head.due, *rest,
    )  # fmt: skip


def to_head(row: Sequence[Any]) -> Head:
    head = Head(*row)
    head.degraded, head.takes = bool(row[12]), tuple(json.loads(row[13])) if row[13] else ()
    return head


def to_listed_head(row: Sequence[Any]) -> Head:
    """From `n`, and then the columns of `HEAD`."""
    head = to_head(row[1:])
    head.number = row[0]
    return head


def labelling(head: Head, number: int, own: Sequence[str]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The statements that give a new run its parent's labels, or its own if the store has no parent of it."""
    if head.parent is not None:
        yield _INHERITED_LABELS, (number, head.parent)
    for label in own:
        yield _OWN_LABEL, (number, label, int(head.parent is not None), head.parent)


def record_row(r: Record, long_texts: dict[str, str]) -> tuple[Any, ...]:
    metadata, detail = _dump(r.metadata) if r.metadata else None, _dump(r.detail) if r.detail else None
    return (
        r.run, r.seq, r.time, r.kind, r.type, texts.pack(r.payload, long_texts), r.source, r.target, r.row,
        r.origin, r.cause, r.actor, r.key, metadata, r.fingerprint, detail, _checksum(r, metadata, detail),
    )  # fmt: skip


def to_records(
    rows: Sequence[Sequence[Any]], long_texts: Mapping[str, str], after: int, store: str
) -> list[Record]:
    """A database notices a broken page but not a changed byte, so each record is checked."""
    records = []
    for seq, row in enumerate(rows, after + 1):
        record, (metadata, _, detail, checksum) = Record(*row[:-1]), row[-4:]
        record.payload = texts.unpack(record.payload, long_texts)
        if record.seq != seq or _checksum(record, metadata, detail) != checksum:
            raise damaged(store, f"record {seq} of run {record.run!r} is missing or altered")
        record.metadata, record.detail = json.loads(metadata or "{}"), json.loads(detail or "{}")
        records.append(record)
    return records


def damaged(store: str, sign: str) -> StoreError:
    return StoreError(
        f"the store {store} is damaged ({sign}). Restore a backup, or export the runs that still read."
    )


def too_new(store: str, version: int, known: int) -> StoreError:
    return StoreError(
        f"the store {store} has format {version}, from a newer Stateward; this one reads up to {known}. "
        "It was left as it is. Upgrade Stateward."
    )


def _checksum(r: Record, metadata: str | None, detail: str | None) -> int:
    return zlib.crc32(
        f"{r.kind}{r.type}{r.source}{r.target}{r.row}{r.actor}{metadata}{detail}{r.payload}".encode()
    )
