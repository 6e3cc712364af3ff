"""Runs as JSON Lines, to keep or to move between stores.

The first line is `{"stateward": 1}`. Each run is then a `{"run": ...}` line and a `{"record": ...}` line for
each of its records. A `{"graph": ...}` line comes before the first record of each version of a machine.
"""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import TypeAdapter

from stateward.engine.core.codec import explain
from stateward.engine.core.errors import StoreError
from stateward.engine.core.records import Record
from stateward.engine.journal.store import Entry, Head, Store, Write

FORMAT = 1
GRAPHS = "graphs"


def dump(store: Store, heads: Iterable[Head]) -> Iterator[str]:
    yield _line("stateward", FORMAT)
    given: set[str] = set()
    for head in heads:
        yield _line("run", dataclasses.asdict(dataclasses.replace(head, owner=None)))
        for record in store.read(head.id, 0, head.seq):
            if record.fingerprint not in given:
                given.add(record.fingerprint)
                for graph in store.entries(GRAPHS, record.fingerprint).values():
                    yield _line("graph", json.loads(graph))
            yield _line("record", record.to_dict())


def load(store: Store, lines: Iterable[str], name: str) -> list[str]:
    """Add the runs to a store, and return the ids of the new ones. If anything is wrong, none is added."""
    runs, graphs = _parse(lines, name)
    new: list[Write] = []
    for head, records in runs.values():
        if [record.seq for record in records] != list(range(1, head.seq + 1)) or not records:
            raise StoreError(
                f"{name} has {len(records)} of the {head.seq} records of run {head.id!r}, or has them out of "
                "order. Export it again."
            )
        present = store.head(head.id)
        if present is None:
            new.append(Write(head, records, 0, None))
        elif [r.to_dict() for r in store.read(head.id, 0, min(head.seq, present.seq))] != [
            r.to_dict() for r in records
        ]:
            raise StoreError(
                f"the store already has a different run {head.id!r}, so nothing was imported. "
                "Delete that run, or import into another store."
            )
    store.put(GRAPHS, graphs)
    return [write.head.id for write, added in zip(new, store.commit(new), strict=True) if added]


def _parse(lines: Iterable[str], name: str) -> tuple[dict[str, tuple[Head, list[Record]]], list[Entry]]:
    runs: dict[str, tuple[Head, list[Record]]] = {}
    graphs: list[Entry] = []
    heads, records, begun = TypeAdapter(Head), TypeAdapter(Record), False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            match json.loads(line):
                case {"stateward": int(version)} if version > FORMAT:
                    raise StoreError(
                        f"{name} has format {version}, from a newer Stateward. Upgrade Stateward."
                    )
                case {"stateward": int()}:
                    begun = True
                case _ if not begun:
                    raise ValueError('an export starts with {"stateward": 1}')
                case {"run": dict(fields)}:
                    head = dataclasses.replace(heads.validate_python(fields), owner=None)
                    runs[head.id] = (head, [])
                case {"record": dict(fields)}:
                    payload = json.dumps(fields.pop("data"), ensure_ascii=False, separators=(",", ":"))
                    record = records.validate_python({**fields, "payload": payload})
                    runs[record.run][1].append(record)
                case {"graph": {"fingerprint": str(fingerprint)} as graph}:
                    graphs.append(Entry(fingerprint, json.dumps(graph)))
                case _:
                    raise ValueError("it is not a run, a record or a graph")
        except (ValueError, KeyError, RecursionError) as error:
            why = f"{error} is missing" if isinstance(error, KeyError) else explain(error)
            raise StoreError(
                f"line {number} of {name} cannot be read ({why}), so nothing was imported. "
                "Give it a whole file that `stateward export` wrote."
            ) from None
    if not begun:
        raise StoreError(f"{name} is empty. Give it a file that `stateward export` wrote.")
    return runs, graphs


def _line(kind: str, value: Any) -> str:
    # ASCII, so that no editor or reader can take a character inside a string for the end of a line.
    return json.dumps({kind: value}, separators=(",", ":")) + "\n"
