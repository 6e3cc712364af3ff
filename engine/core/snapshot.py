"""A position as JSON, so that a run that lives for ever resumes without reading its whole journal.

A snapshot is only a cache. It is used when the table, the folds and all that the folds depend on are those that
made it, and otherwise the journal is replayed.
"""

import hashlib
import json
import math
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.builtin import builtin_tagged
from stateward.engine.core.codec import require_equal
from stateward.engine.core.errors import MachineChanged, NotStorable
from stateward.engine.core.events import Event
from stateward.engine.core.hints import Hints
from stateward.engine.core.joins import Child
from stateward.engine.core.log import Fold, Series
from stateward.engine.core.passes import Pass
from stateward.engine.core.position import UNUSED, Position
from stateward.engine.core.records import Record
from stateward.engine.core.table import Table
from stateward.engine.core.work import Work, pack

EVERY = 1_000
"""Records between snapshots."""

_PLAIN = (
    "seq", "state", "ended", "worked", "resumes", "timed_out", "counts", "history", "turn", "steps", "degraded",
    "created", "opening", "requester", "metadata", "said_count", "spawned",
)  # fmt: skip
_PLAIN_PASS = ("first", "cut_short", "failed_work", "helper_failed_in")


def compact(position: Position) -> None:
    position.log._compact()
    position.said.clear()


def compact_if_due(position: Position, replayed: Record) -> None:
    """Keeps memory bounded through a long replay."""
    if position.table.keep and replayed.seq % EVERY == 0:
        compact(position)


def dump(position: Position) -> str:
    compact(position)
    if position.fold_digest.unknown:
        raise NotStorable(
            f"{position.fold_digest.unknown}, so a later process could not tell whether its value still holds. "
            "Have it use only its arguments, constants and other functions."
        )
    log, catalog = position.log, position.table.catalog

    def out(event: Event) -> list[Any]:
        return pack(event, catalog)

    data = {name: getattr(position, name) for name in _PLAIN}
    data |= {
        "version": _version(position),
        "entry": position.entry.to_dict(),
        "entering": out(position.entering),
        "event": out(position.event),
        "usage": [position.used, position.turn_used],
        "timers": [[*key, None if at == math.inf else at] for key, at in position.timers.items()],
        "held": [[out(event), record.to_dict()] for event, record in position.held.values()],
        "children": [child.model_dump() for child in position.children.values()],
        "work": {name: work.to_data(catalog) for name, work in position.work.items()},
        "passes": _dump_passes(position),
        "uncopied": [batch.to_data() for batch in position.uncopied.values()],
        "log": [log._seq, log.now],
        "series": [[s.count, s.seqs, s.times, [out(e) for e in s.events]] for s in log._series.values()],
        "folds": [_dump_fold(derived, log.fold(derived)) for derived in position.table.folds],
    }
    return json.dumps(data, separators=(",", ":"))


def load(table: Table, run: str, text: str) -> Position | None:
    """None if the snapshot is of no use to this table."""
    table.fold_digest(refresh=True)
    data, position = json.loads(text), Position(table, run)
    if position.fold_digest.unknown or data["version"] != _version(position):
        return None
    if "passes" not in data and _needs_passes(table):  # an older snapshot, which knows too little
        return None
    try:
        return _restore(position, data)
    except MachineChanged:  # a record says more of its event than a snapshot does
        return None


def _restore(position: Position, data: dict[str, Any]) -> Position | None:
    table = position.table

    def back(stored: list[Any]) -> Any:
        return table.catalog.decode(position.run, *stored)

    for name in _PLAIN:
        setattr(position, name, data[name])
    position.entry = Record._from_dict(data["entry"])
    position.entering, position.event = back(data["entering"]), back(data["event"])
    position.used, position.turn_used = (UNUSED | used for used in data["usage"])
    position.timers = {(state, label): math.inf if at is None else at for state, label, at in data["timers"]}
    position.held = {step["seq"]: (back(event), Record._from_dict(step)) for event, step in data["held"]}
    position.children = {child["index"]: Child(**child) for child in data["children"]}
    for name, work in data["work"].items():
        position.work[name] = Work.from_data(
            {"state": name, "id": work["seq"], **work}, table.catalog, position.run
        )
    if "passes" in data:
        _load_passes(position, data["passes"])
        _load_batches(position, data["uncopied"])
    log = position.log
    log._seq, log._now = data["log"]
    for count, seqs, times, events in data["series"]:
        series = Series()
        series.count, series.seqs, series.times, series.events = count, seqs, times, list(map(back, events))
        kind = type(series.events[0])
        if kind in log._series:  # a function made the class more than once, and here they are all one
            series.absorb(log._series[kind])
        log._series[kind] = series
    for derived, value in zip(table.folds, data["folds"], strict=True):
        try:
            log._folded[derived] = (log._seq, _adapter(derived).validate_json(value))
        except ValueError:  # the value's type has changed since
            return None
    return position


def _dump_passes(position: Position) -> dict[str, Any]:
    passes, catalog = position.passes, position.table.catalog
    latest = {work.id for work in position.work.values()}
    others = {work.id: work for work in passes.works() if work.id not in latest}
    return {
        "works": [work.to_data(catalog) for work in others.values()],
        "open": list(passes.open),
        "last_failed": passes.last_failed,
        "groups": {
            group: {name: getattr(each, name) for name in _PLAIN_PASS}
            | {
                "failure": each.failure and pack(each.failure, catalog),
                "done": list(each.done),
                "redo": list(each.redo),
            }
            for group, each in passes.by_group.items()
        },
    }


def _load_passes(position: Position, data: dict[str, Any]) -> None:
    passes, catalog = position.passes, position.table.catalog
    decode: Callable[..., Any] = catalog.decode
    others = (Work.from_data(work, catalog, position.run) for work in data["works"])
    works = {work.id: work for work in (*others, *position.work.values())}
    for group, each in data["groups"].items():
        passes.by_group[group] = Pass(
            failure=each["failure"] and decode(position.run, *each["failure"]),
            done={id: works[id] for id in each["done"]},
            redo={id: works[id] for id in each["redo"]},
            **{name: each[name] for name in _PLAIN_PASS},
        )
    passes.open = {group: passes.by_group[group] for group in data["open"]}
    passes.last_failed = data["last_failed"]


def _load_batches(position: Position, uncopied: list[dict[str, Any]]) -> None:
    """The batch of the current visit is one object wherever it is held, so that later records reach it."""
    position.uncopied = {batch.visit: batch for batch in map(ChildBatch.from_data, uncopied)}
    batches = position.work[position.state].batches
    if position.spawned is not None and batches:
        current = batches[-1]
        current.ended = position.children
        if current.visit in position.uncopied:
            position.uncopied[current.visit] = current


def _needs_passes(table: Table) -> bool:
    """Whether a row retries a group or an `Each`, or children share the log."""
    retries = (edge for leaf in table.leaves for edge in leaf.edges if edge.row.again)
    return bool(table.sharers) or any(n.kind in ("group", "each") for edge in retries for n in edge.enters)


def _adapter(derived: Fold[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(Hints(derived._step).returns)


def _dump_fold(derived: Fold[Any], value: Any) -> str:
    try:
        adapter = _adapter(derived)
        text = adapter.dump_json(value, warnings=False).decode()
        require_equal(value, adapter.validate_json(text), f"the value of the fold {derived._name!r}")
    except (ValueError, TypeError) as error:
        raise NotStorable(
            f"the value of the fold {derived._name!r} cannot be stored: {error}. "
            "Annotate its return with a type that pydantic can hold."
        ) from None
    return text


def _version(position: Position) -> str:
    table = position.table
    parts: list[object] = [1, table.fingerprint, table.keep]
    if table.folds:
        parts.append(position.fold_digest.value)
    # The first release's snapshots do not tell such events from the built-in ones with their tags.
    parts += [kind.__tag__ for kind in table.events if builtin_tagged(kind.__tag__) not in (None, kind)]
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
