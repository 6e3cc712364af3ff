"""Exporting runs as JSON Lines, and importing them, to keep them or to move them between stores.

Each run is a `{"run": ...}` line, and then a `{"record": ...}` line for each of its records. A `{"graph": ...}` line
comes before the first record of each version of a machine. After the records is a `{"message": ...}` line for each
message that the run has yet to take. `export_lines` adds what proves that the file is whole.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from stateward.diagrams.graph import Graph
from stateward.engine.core.errors import StoreError, explain
from stateward.engine.core.records import ENDED, Record
from stateward.engine.journal import export_checks, export_fields, export_lines, messages
from stateward.engine.journal.children import awaited_children, spawned_children
from stateward.engine.journal.doubts import unchecked_in
from stateward.engine.journal.roles import roles_of
from stateward.engine.journal.store import GRAPHS, Entry, Head, Store, Write, wake_body
from stateward.engine.loop.loops import logger


@dataclass
class Export:
    """What a file holds. Heads and records are by the run's id, and graphs by their fingerprint."""

    heads: dict[str, Head] = field(default_factory=dict)
    records: dict[str, list[Record]] = field(default_factory=dict)
    graphs: dict[str, dict[str, Any]] = field(default_factory=dict)
    messages: dict[str, list[str]] = field(default_factory=dict)


def dump(store: Store, heads: Iterable[Head]) -> Iterator[str]:
    """The lines of an export of these runs."""
    return export_lines.write(_contents(store, heads))


def load(store: Store, lines: Iterable[str], name: str) -> list[str]:
    """Add the runs to a store, and return the ids of the new ones. If anything is wrong, none is added."""
    return add(store, read("".join(lines), name))


def read(text: str, name: str) -> Export:
    """Check a whole file, which errors call `name`. Raises `StoreError` if it is damaged."""
    version, lines = export_lines.read(text, name)
    export = Export()
    for number, line in lines:
        try:
            _add_line(export, line)
        except (ValueError, RecursionError) as error:
            raise export_lines.bad_line(name, number, explain(error)) from None
    for id, head in export.heads.items():
        if (count := len(export.records[id])) != head.seq:
            raise StoreError(
                f"{name} has {count} of the {head.seq} records of run {id!r}, so nothing was imported. "
                "Copy the file again, or export again."
            )
    if version == 1:
        if fault := next(export_checks.faults(export.heads, export.records, export.graphs), None):
            raise StoreError(f"{name} is damaged: {fault}. Nothing was imported. Export again.")
        logger.warning(
            "%s is an export of format 1, which cannot prove that it is whole. Check that it should hold %d run(s).",
            name,
            len(export.heads),
        )
    return export


def add(store: Store, export: Export) -> list[str]:
    """Add the runs that the store lacks, and return their ids. Raises `StoreError` if it has a different one."""
    writes = {}
    for id, head in export.heads.items():
        if store.head(id) is None:
            writes[id] = Write(
                head, export.records[id], None, posts=[(id, body) for body in export.messages.get(id, ())]
            )
        elif not _is_stored(store, id, export.records[id]):
            raise _different_run(id)

    def graph_of(fingerprint: str) -> Graph | None:
        return cast("Graph | None", export.graphs.get(fingerprint))

    for write in writes.values():
        _restore_waits(write, writes)
        roles_of(write.records[-1].fingerprint, graph_of).mark(write.head, bool(unchecked_in(write.records)))
    store.put(GRAPHS, [Entry(key, json.dumps(graph)) for key, graph in export.graphs.items()])
    applied = store.commit(list(writes.values()))
    added = list(itertools.compress(writes, applied))
    # Another process may have taken an id since the first look. That is harmless if it imported the same run.
    for id, is_added in zip(writes, applied, strict=True):
        if not is_added and not _is_stored(store, id, export.records[id]):
            if store.delete([stored for stored in map(store.head, added) if stored]):
                raise _different_run(id)
            raise StoreError(
                f"another run {id!r} was started during the import. The file's other runs were added, and are "
                "at work already. Delete that run, and import again."
            )
    return added


def _restore_waits(write: Write, writes: Mapping[str, Write]) -> None:
    """Set what an export leaves out: the head's `awaits`, and the mail that tells a parent of its children.

    A parent that has not recorded a child's end is woken again, by the write that adds that child.
    """
    head, spawned = write.head, spawned_children(write.records)
    if (head.status, head.phase) == ("waiting", "settled"):
        awaited = awaited_children(write.records)
        head.awaits = len(awaited) or (-len(spawned) if head.takes else len(spawned))
        for child in awaited:
            if child in writes and writes[child].head.status in ENDED:
                writes[child].wake = wake_body(child)
    for child in spawned:
        if child in writes and writes[child].head.status != "running":
            writes[child].wake = wake_body(child)


def _contents(store: Store, heads: Iterable[Head]) -> Iterator[export_lines.Line]:
    written: set[str] = set()
    for head in heads:
        yield {"run": export_fields.of_head(head)}
        count = 0
        for record in store.read(head.id, 0, head.seq):
            if record.fingerprint not in written:
                written.add(record.fingerprint)
                if graph := store.graph(record.fingerprint):
                    yield {"graph": graph}
            count += 1
            yield {"record": record.to_dict()}
        if count != head.seq:
            raise StoreError(f"run {head.id!r} was deleted during the export. Export again.")
        yield from ({"message": json.loads(body)} for body in messages.waiting_at(store, head))


def _add_line(export: Export, line: export_lines.Line) -> None:
    match line:
        case {"run": dict(fields)} if len(line) == 1:
            head = export_fields.to_head(fields)
            if head.id in export.heads:
                raise ValueError(f"run {head.id!r} is there twice")
            export.heads[head.id], export.records[head.id] = head, []
        case {"record": dict(fields)} if len(line) == 1:
            record = export_fields.to_record(fields)
            if record.run != next(reversed(export.heads), None):
                raise ValueError(
                    f"it is a record of run {record.run!r}, and does not come after that run's line"
                )
            records = export.records[record.run]
            if record.seq != len(records) + 1:
                raise ValueError(f"run {record.run!r} has record {record.seq} in place of {len(records) + 1}")
            records.append(record)
        case {"graph": {"fingerprint": str(fingerprint)} as graph} if len(line) == 1:
            if fingerprint in export.graphs:
                raise ValueError(f"the table {fingerprint!r} is there twice")
            export.graphs[fingerprint] = graph
        case {"message": message} if len(line) == 1 and export.heads:
            export.messages.setdefault(next(reversed(export.heads)), []).append(messages.checked(message))
        case _:
            raise ValueError("it is not a run, a record or a graph")


def _is_stored(store: Store, id: str, records: Sequence[Record]) -> bool:
    """Whether the store has this very run, perhaps further on."""
    head = store.head(id)
    stored = store.read(id, 0, min(len(records), head.seq)) if head else ()
    return [record.to_dict() for record in stored] == [record.to_dict() for record in records]


def _different_run(id: str) -> StoreError:
    return StoreError(
        f"the store already has a different run {id!r}, so nothing was imported. "
        "Delete that run, or import into another store."
    )
