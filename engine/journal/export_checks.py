"""Finding damage in an export of format 1, which has no checksums, by comparing what it states twice.

A head sums up its records, each record follows from the one before, parents name their children, and a table's
fingerprint is its digest. Each check must pass for every file that a release wrote, so each allows for the odd
cases: forks, renamed states, hooks that stand in for a child.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from stateward.engine.core.builtin import PACKAGE
from stateward.engine.core.codec import parse
from stateward.engine.core.errors import explain
from stateward.engine.core.events import Cancelled, Event, Failed, Forked, subclasses
from stateward.engine.core.joins import ChildEnded, ChildrenChecked, ChildrenStarted
from stateward.engine.core.records import ENDED, Record
from stateward.engine.core.vocabulary import CallEvent, HookActed
from stateward.engine.journal.children import awaited_children, notes_of, spawned_children
from stateward.engine.journal.store import Head

_NOTE_TYPES: list[type[Event]] = [
    *subclasses(CallEvent),
    ChildEnded,
    ChildrenChecked,
    ChildrenStarted,
    Forked,
    HookActed,
]
_BUILTIN_NOTES = {
    kind.__tag__: kind for kind in _NOTE_TYPES if kind.__module__.startswith("stateward.engine.")
}
"""The events that the engine itself notes in a journal, by their tags."""


class _Detail(BaseModel):
    """The parts of `Record.detail` that a replay relies on."""

    model_config = ConfigDict(defer_build=True)

    exits: list[str] = []
    enters: list[str] = []
    timers: list[tuple[str, str, FiniteFloat]] = []
    status: Literal["done", "failed", "cancelled"] | None = None
    shift: FiniteFloat = 0
    held: int = 0
    owner: str = ""
    via: str = ""
    end_of: str = ""
    ancestors: dict[str, Annotated[int, Field(strict=True, gt=0)]] = {}


def faults(
    heads: Mapping[str, Head], records: Mapping[str, Sequence[Record]], graphs: Mapping[str, Any]
) -> Iterator[str]:
    """What is wrong with an `Export`'s runs. Take only the first: the later checks rely on the earlier ones."""
    if not heads:
        yield "it holds no run"
    for fingerprint, graph in graphs.items():
        text = json.dumps({**_fingerprinted(graph), "fingerprint": ""}, sort_keys=True)
        if hashlib.blake2b(text.encode(), digest_size=6).hexdigest() != fingerprint:
            yield f"the table {fingerprint!r} does not match its fingerprint"
    tables = {fingerprint: _GraphNames(graph) for fingerprint, graph in graphs.items()}
    tops = [head for head in heads.values() if head.parent not in heads]
    for head in tops:
        if head.parent is not None and len(tops) > 1:  # one child may have been exported by itself
            yield f"it lacks {head.parent!r}, the parent of run {head.id!r}"
    for id, head in heads.items():
        own = records[id]
        checks = (
            _record_faults(head, own, tables),
            _head_faults(head, own, tables),
            _family_faults(head, own, heads),
        )
        yield from (f"run {id!r} {fault}" for check in checks for fault in check)


def _fingerprinted(part: Any) -> Any:
    """A graph without the fields that only `diff` reads, which its fingerprint does not cover."""
    if isinstance(part, dict):
        return {
            name: _fingerprinted(value) for name, value in part.items() if name not in ("settings", "former")
        }
    return list(map(_fingerprinted, part)) if isinstance(part, list) else part


class _GraphNames:
    """The names in a stored graph that records are checked against."""

    def __init__(self, graph: Mapping[str, Any]) -> None:
        self.machine: str = graph["name"]
        self.states: set[str] = {state["name"] for state in graph["states"]}
        self.events: set[str] = {row["event"] for row in graph["rows"]}


_Tables = Mapping[str, _GraphNames]


def _record_faults(head: Head, records: Sequence[Record], tables: _Tables) -> Iterator[str]:
    entry = records[0]
    for record in records:
        at, table = f"has a record {record.seq} that", tables.get(record.fingerprint)
        if table is None:
            yield f"{at} names the table {record.fingerprint!r}, which the file lacks"
            return
        if table.machine != head.machine:
            yield f"{at} is of machine {table.machine!r}, not {head.machine!r}"
        if (record.kind == "start") != (record.seq == 1) or (record.cause or 0) >= record.seq:
            yield f"{at} is out of place"
        if (record.target is not None) != (record.kind in ("start", "move")):
            yield f"{at} is a {record.kind!r} with the target {record.target!r}"
        if record.target is not None and record.target not in table.states:
            yield f"{at} enters {record.target!r}, which its table lacks"
        # A note may come from work that its run has left, and another version may have renamed the state.
        if record.kind not in ("start", "note") and record.fingerprint == entry.fingerprint:
            if record.source != entry.target:
                yield f"{at} comes from {record.source!r}, when the run was in {entry.target!r}"
        try:
            _Detail.model_validate(record.detail)
            if not isinstance(record.data, dict):
                raise ValueError("data: it is not an object")
            json.dumps(record.metadata, allow_nan=False)
            if _is_builtin_note(record) and record.type not in table.events:
                parse(_BUILTIN_NOTES[record.type], record.payload)
            elif record.type == Failed.__tag__ and "traceback" in record.data and not _has_user_class(record):
                parse(Failed, record.payload)
        except ValueError as error:
            yield f"{at} cannot be read ({explain(error)})"
        if record.target is not None:
            entry = record


def _head_faults(head: Head, records: Sequence[Record], tables: _Tables) -> Iterator[str]:
    if (head.created, head.updated) != (records[0].time, records[-1].time):
        yield "has other times than its first and last records"

    last = next(record for record in reversed(records) if record.kind in ("start", "move", "end"))
    ended = last.detail.get("status")
    if last.kind == "end":
        ended = "cancelled" if last.type == Cancelled.__tag__ else "failed"
    # A run counts as running until the hooks of its final state have finished.
    if head.status != ended and (head.status in ENDED or (ended and head.status == "waiting")):
        yield f"is {head.status}, but by its records it is {ended or 'unfinished'}"
    if ended and head.status == "running" and head.phase == "settled":
        yield f"is running, but by its records it is {ended}"

    children = (record.data.get("child", {}) for record in notes_of(records, ChildEnded))
    degraded = any("degraded" in r.detail for r in records) or any(c.get("degraded") for c in children)
    if head.degraded != degraded:
        yield f"is {'' if head.degraded else 'not '}degraded, against its records"

    entry = next(record for record in reversed(records) if record.target is not None)
    if head.state != entry.target and not _may_be_renamed(head, entry, records, tables):
        yield f"is in {head.state!r}, but by its records it is in {entry.target!r}"


def _may_be_renamed(head: Head, entry: Record, records: Sequence[Record], tables: _Tables) -> bool:
    """Whether a later version of the machine may have written the head, with its own name for the state."""
    versions = [table for table in tables.values() if table.machine == head.machine]
    if any(head.state in table.states and entry.target not in table.states for table in versions):
        return True
    # A version that changes a timer writes the head and no record, so its table need not be in the file.
    deadlines = {deadline for record in records for *_, deadline in record.detail.get("timers", ())}
    has_new_timer = head.deadline is not None and head.deadline not in deadlines
    return has_new_timer and head.state not in tables[entry.fingerprint].states


def _family_faults(head: Head, records: Sequence[Record], heads: Mapping[str, Head]) -> Iterator[str]:
    parent = heads.get(head.parent or "")
    if head.parent is not None and not head.id.startswith(f"{head.parent}/"):
        yield f"cannot be a child of {head.parent!r}"
    if head.root != (parent.root if parent else head.root if head.parent else head.machine):
        yield f"cannot belong to machine {head.root!r}"

    if any(record.data.get("point") == "handoff" for record in notes_of(records, HookActed)):
        return  # a hook may have answered in place of a child
    # A fork's early records name the children of its original, and a child that never started has no state.
    own = records[max((record.seq for record in notes_of(records, Forked)), default=0) :]
    ended = (r.data["child"] for r in notes_of(own, ChildEnded) if "spawn" not in r.data)
    found = (end["child"] for record in notes_of(own, ChildrenChecked) for end in record.data["ended"])
    children = [child["id"] for child in (*ended, *found) if child.get("state")]
    children += spawned_children(own, started=True)
    if (head.status, head.phase) == ("waiting", "settled"):
        children += awaited_children(records)
    for child in children:
        if child not in heads or heads[child].parent != head.id:
            yield f"has the child {child!r}, which the file lacks"


def _is_builtin_note(record: Record) -> bool:
    return record.kind == "note" and record.type in _BUILTIN_NOTES and not _has_user_class(record)


def _has_user_class(record: Record) -> bool:
    return not str(record.detail.get("class", PACKAGE)).startswith(PACKAGE)
