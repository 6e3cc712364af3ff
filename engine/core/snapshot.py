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

from stateward.engine.core.attempts import AttemptState, pack
from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.builtin import builtin_tagged
from stateward.engine.core.codec import require_equal
from stateward.engine.core.errors import MachineChanged, NotStorable
from stateward.engine.core.events import Event
from stateward.engine.core.hints import Hints
from stateward.engine.core.joins import Child
from stateward.engine.core.log import Fold, Series
from stateward.engine.core.passes import Pass
from stateward.engine.core.records import Record
from stateward.engine.core.run_state import UNUSED, RunState
from stateward.engine.core.table import Table

EVERY = 1_000
"""Records between snapshots."""

_PLAIN = {
    "seq": "seq", "state": "state", "ended": "ended", "worked": "activity_done", "resumes": "resumes",
    "timed_out": "timed_out", "counts": "counts", "history": "history", "turn": "turn", "steps": "steps",
    "degraded": "degraded", "created": "created", "opening": "start_tag", "requester": "requester",
    "metadata": "metadata", "said_count": "message_count", "spawned": "child_count",
}  # fmt: skip
"""The attributes of a `RunState` that are already JSON data, by their keys in a snapshot, which are stored format."""
_PLAIN_PASS = ("first", "cut_short", "failed_work", "helper_failed_in")


def compact(run_state: RunState) -> None:
    run_state.log._compact()
    run_state.message_index.clear()


def compact_if_due(run_state: RunState, replayed: Record) -> None:
    """Keeps memory bounded through a long replay."""
    if run_state.table.keep and replayed.seq % EVERY == 0:
        compact(run_state)


def dump(run_state: RunState) -> str:
    compact(run_state)
    if run_state.fold_digest.unknown:
        raise NotStorable(
            f"{run_state.fold_digest.unknown}, so a later process could not tell whether its value still holds. "
            "Have it use only its arguments, constants and other functions."
        )
    log, registry = run_state.log, run_state.table.registry

    def out(event: Event) -> list[Any]:
        return pack(event, registry)

    data = {key: getattr(run_state, name) for key, name in _PLAIN.items()}
    data |= {
        "version": _version(run_state),
        "entry": run_state.entry_record.to_dict(),
        "entering": out(run_state.entry_event),
        "event": out(run_state.event),
        "usage": [run_state.used, run_state.turn_used],
        "timers": [[*key, None if at == math.inf else at] for key, at in run_state.timers.items()],
        "held": [[out(event), record.to_dict()] for event, record in run_state.deferred.values()],
        "children": [child.model_dump() for child in run_state.children.values()],
        "work": {name: work.to_data(registry) for name, work in run_state.work.items()},
        "passes": _dump_passes(run_state),
        "uncopied": [batch.to_data() for batch in run_state.uncopied.values()],
        "log": [log._seq, log.now],
        "series": [[s.count, s.seqs, s.times, [out(e) for e in s.events]] for s in log._series.values()],
        "folds": [_dump_fold(derived, log.fold(derived)) for derived in run_state.table.folds],
    }
    return json.dumps(data, separators=(",", ":"))


def load(table: Table, run: str, text: str) -> RunState | None:
    """None if the snapshot is of no use to this table."""
    table.fold_digest(refresh=True)
    data, run_state = json.loads(text), RunState(table, run)
    if run_state.fold_digest.unknown or data["version"] != _version(run_state):
        return None
    if "passes" not in data and _needs_passes(table):  # an older snapshot, which knows too little
        return None
    try:
        return _restore(run_state, data)
    except MachineChanged:  # a record says more of its event than a snapshot does
        return None


def _restore(run_state: RunState, data: dict[str, Any]) -> RunState | None:
    table = run_state.table

    def back(stored: list[Any]) -> Any:
        return table.registry.decode(run_state.run, *stored)

    for key, name in _PLAIN.items():
        setattr(run_state, name, data[key])
    run_state.entry_record = Record._from_dict(data["entry"])
    run_state.entry_event, run_state.event = back(data["entering"]), back(data["event"])
    run_state.used, run_state.turn_used = (UNUSED | used for used in data["usage"])
    run_state.timers = {(state, label): math.inf if at is None else at for state, label, at in data["timers"]}
    run_state.deferred = {step["seq"]: (back(event), Record._from_dict(step)) for event, step in data["held"]}
    run_state.children = {child["index"]: Child(**child) for child in data["children"]}
    for name, work in data["work"].items():
        run_state.work[name] = AttemptState.from_data(
            {"state": name, "id": work["seq"], **work}, table.registry, run_state.run
        )
    if "passes" in data:
        _load_passes(run_state, data["passes"])
        _load_batches(run_state, data["uncopied"])
    log = run_state.log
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
    return run_state


def _dump_passes(run_state: RunState) -> dict[str, Any]:
    passes, registry = run_state.passes, run_state.table.registry
    latest = {work.id for work in run_state.work.values()}
    others = {work.id: work for work in passes.works() if work.id not in latest}
    return {
        "works": [work.to_data(registry) for work in others.values()],
        "open": list(passes.open),
        "last_failed": passes.last_failed,
        "groups": {
            group: {name: getattr(each, name) for name in _PLAIN_PASS}
            | {
                "failure": each.failure and pack(each.failure, registry),
                "done": list(each.done),
                "redo": list(each.redo),
            }
            for group, each in passes.by_group.items()
        },
    }


def _load_passes(run_state: RunState, data: dict[str, Any]) -> None:
    passes, registry = run_state.passes, run_state.table.registry
    decode: Callable[..., Any] = registry.decode
    others = (AttemptState.from_data(work, registry, run_state.run) for work in data["works"])
    works = {work.id: work for work in (*others, *run_state.work.values())}
    for group, each in data["groups"].items():
        passes.by_group[group] = Pass(
            failure=each["failure"] and decode(run_state.run, *each["failure"]),
            done={id: works[id] for id in each["done"]},
            redo={id: works[id] for id in each["redo"]},
            **{name: each[name] for name in _PLAIN_PASS},
        )
    passes.open = {group: passes.by_group[group] for group in data["open"]}
    passes.last_failed = data["last_failed"]


def _load_batches(run_state: RunState, uncopied: list[dict[str, Any]]) -> None:
    """The batch of the current visit is one object wherever it is held, so that later records reach it."""
    run_state.uncopied = {batch.visit: batch for batch in map(ChildBatch.from_data, uncopied)}
    batches = run_state.work[run_state.state].batches
    if run_state.child_count is not None and batches:
        current = batches[-1]
        current.ended = run_state.children
        if current.visit in run_state.uncopied:
            run_state.uncopied[current.visit] = current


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


def _version(run_state: RunState) -> str:
    table = run_state.table
    parts: list[object] = [1, table.fingerprint, table.keep]
    if table.folds:
        parts.append(run_state.fold_digest.value)
    # The first release's snapshots do not tell such events from the built-in ones with their tags.
    parts += [kind.__tag__ for kind in table.events if builtin_tagged(kind.__tag__) not in (None, kind)]
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
