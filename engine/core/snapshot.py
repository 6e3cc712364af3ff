"""A run state as JSON, so that a long run can be loaded without replaying its whole journal.

A snapshot is only a cache. It is used while the table, and the code that its contents depend on, are those that
made it. Otherwise the journal is replayed.

A machine with `forever=True` stores its compacted log. Any other stores its whole log, as a `PackedLog`.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import re
import zlib
from collections.abc import Callable
from typing import Any

from stateward.engine.core.attempts import AttemptState, pack
from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.builtin import builtin_tagged
from stateward.engine.core.codec import require_equal
from stateward.engine.core.errors import MachineChanged, NotStorable
from stateward.engine.core.joins import Child
from stateward.engine.core.log import Fold, Series
from stateward.engine.core.packed_log import PackedLog, adapter_of
from stateward.engine.core.passes import Pass
from stateward.engine.core.records import Record
from stateward.engine.core.rules.ledger import Ledger
from stateward.engine.core.run_state import UNUSED, RunState
from stateward.engine.core.table import Table

EVERY = 1_000
"""Records between snapshots of a compacted log."""
WHOLE_EVERY = 200
"""The fewest records between snapshots of a whole log."""
MAX_BYTES_PER_RECORD = 4_000
"""A snapshot that is larger than this loads no sooner than the records would replay."""
MAX_BYTES = 32_000_000
"""A snapshot of a whole log that is larger than this would hold up the store's other writes."""

_PLAIN = {
    "seq": "seq", "state": "state", "ended": "ended", "worked": "activity_done", "resumes": "resumes",
    "timed_out": "timed_out", "counts": "counts", "history": "history", "turn": "turn", "steps": "steps",
    "degraded": "degraded", "created": "created", "opening": "start_tag", "requester": "requester",
    "metadata": "metadata", "spawned": "child_count",
}  # fmt: skip
"""The attributes of a `RunState` that are already JSON data, by their keys in a snapshot, which are stored format."""
_PLAIN_PASS = ("first", "cut_short", "failed_work", "helper_failed_in")


def interval(table: Table, seq: int) -> int:
    """Records between snapshots, for a run that has `seq` records.

    A whole log's snapshot grows with the run, so the interval does too, which keeps the cost per record flat.
    """
    return EVERY if table.keep else max(WHOLE_EVERY, seq // 20)


def compact(run_state: RunState) -> None:
    run_state.log._compact()
    run_state.prompts.forget()


def compact_if_due(run_state: RunState, replayed: Record) -> None:
    """Keeps memory bounded through a long replay."""
    if run_state.table.keep and replayed.seq % EVERY == 0:
        compact(run_state)


def is_due(run_state: RunState, last: int, may_be_whole: bool, was_loaded: bool) -> bool:
    """Whether to write a snapshot now. `last` is the seq of the previous one.

    If that one `was_loaded`, the shortest interval holds. Writing costs about as much as loading did, and a run that
    is loaded for every turn then replays no more records as it grows.
    """
    table = run_state.table
    if not (table.keep or may_be_whole) or run_state.ended:
        return False
    # A whole log is stored only in a plain waiting state, where a snapshot holds all that a replay would find.
    is_idle = run_state.node.kind == "waiting" and not (run_state.uncopied or run_state.added_timers)
    records = interval(table, 0 if was_loaded else run_state.seq)
    return bool(table.keep or is_idle) and run_state.seq - last >= records


def dump(run_state: RunState) -> str:
    """Raises `NotStorable` if a compacted log cannot be stored. For a whole log, see `skipped_at`."""
    if run_state.table.keep:
        return _to_json(run_state, _dump_compacted_log(run_state))
    with contextlib.suppress(NotStorable, MachineChanged):
        unclosed = _to_json(run_state, _dump_whole_log(run_state))[:-1]
        if len(unclosed) <= min(MAX_BYTES, MAX_BYTES_PER_RECORD * run_state.seq):
            return unclosed + _checksum(unclosed)
    return f'{{"seq":{run_state.seq}}}'


def skipped_at(text: str) -> int:
    """If a whole log could not be stored, only its seq was, so that each new process does not try again. Else 0."""
    found = re.fullmatch(r'\{"seq":(\d+)\}', text)
    return int(found[1]) if found else 0


def _to_json(run_state: RunState, data: dict[str, Any]) -> str:
    registry = run_state.table.registry
    data |= {key: getattr(run_state, name) for key, name in _PLAIN.items()}
    data |= {
        "version": _version(run_state),
        "entry": run_state.entry_record.to_dict(),
        "entering": pack(run_state.entry_event, registry),
        "event": pack(run_state.event, registry),
        "usage": [run_state.used, run_state.turn_used],
        "timers": [[*key, None if at == math.inf else at] for key, at in run_state.timers.items()],
        "held": [[pack(event, registry), record.to_dict()] for event, record in run_state.deferred.values()],
        "children": [child.model_dump() for child in run_state.children.values()],
        "work": {name: work.to_data(registry) for name, work in run_state.work.items()},
        "passes": _dump_passes(run_state),
        "uncopied": [batch.to_data() for batch in run_state.uncopied.values()],
        "log": [run_state.log._seq, run_state.log.now],
        "said_count": run_state.prompts.count,
    }
    if run_state.last_scheduled:
        data["last_scheduled"] = run_state.last_scheduled
    if run_state.chains:
        data["chains"] = dataclasses.asdict(run_state.chains)
    if run_state.spawned is not None:
        data["background"] = run_state.spawned.to_data()
    if run_state.is_spawned:
        data["is_spawned"] = True
    if run_state.rounds is not None:
        data["rounds"] = run_state.rounds.to_data(registry)
    if run_state.ancestors:
        data["ancestors"] = run_state.ancestors
    if run_state.ledger is not None:
        data["ledger"] = run_state.ledger.to_data()
        data["unreported"] = [batch.to_data() for batch in run_state.unreported.values()]
    return json.dumps(data, separators=(",", ":"))


def load(table: Table, run: str, text: str) -> RunState | None:
    """None if the snapshot is of no use to this table."""
    if not (table.keep or text.endswith(_checksum(text[: text.rfind(",")]))):
        return None
    table.fold_digest(refresh=True)
    data, run_state = json.loads(text), RunState(table, run)
    if run_state.fold_digest.unknown or data.get("version") != _version(run_state):
        return None
    if "passes" not in data and _needs_passes(table):  # the first release's snapshots lack them
        return None
    try:
        (_load_compacted_log if table.keep else _load_whole_log)(run_state, data)
        _restore(run_state, data)
    except MachineChanged:  # a replay may still succeed, since a record says more about its event's class
        return None
    return run_state


def _checksum(start: str) -> str:
    """The last member of a JSON object that begins with `start`. Records have checksums, so their cache needs one."""
    return f',"crc":{zlib.crc32(start.encode(errors="replace"))}}}'


def _dump_whole_log(run_state: RunState) -> dict[str, Any]:
    packed = PackedLog.of(run_state.log, run_state.table.registry)
    return {"packed": packed.to_data(), "path": run_state.path, "prompts": run_state.prompts.to_data()}


def _load_whole_log(run_state: RunState, data: dict[str, Any]) -> None:
    seq, now = data["log"]
    run_state.log._restore(seq, now, (), {})
    run_state.log._set_prefix(PackedLog.from_data(data["packed"], run_state.table.registry, run_state.run))
    run_state.path = data["path"]


def _dump_compacted_log(run_state: RunState) -> dict[str, Any]:
    compact(run_state)
    if run_state.fold_digest.unknown:
        raise NotStorable(
            f"{run_state.fold_digest.unknown}, so a later process could not tell whether its value still holds. "
            "Have it use only its arguments, constants and other functions."
        )
    log, table = run_state.log, run_state.table
    series = log._series.values()
    return {
        "series": [[s.count, s.seqs, s.times, [pack(e, table.registry) for e in s.events]] for s in series],
        "folds": [_dump_fold(derived, log.fold(derived)) for derived in table.folds],
    }


def _load_compacted_log(run_state: RunState, data: dict[str, Any]) -> None:
    table, (seq, now) = run_state.table, data["log"]
    series = [
        Series(count, seqs, times, [table.registry.decode(run_state.run, *event) for event in events])
        for count, seqs, times, events in data["series"]
    ]
    values = zip(table.folds, data["folds"], strict=True)
    run_state.log._restore(seq, now, series, {each: (seq, _load_fold(each, text)) for each, text in values})


def _restore(run_state: RunState, data: dict[str, Any]) -> None:
    table = run_state.table

    def decode(stored: list[Any]) -> Any:
        return table.registry.decode(run_state.run, *stored)

    for key, name in _PLAIN.items():
        setattr(run_state, name, data[key])
    run_state.prompts.restore(data["said_count"], **data.get("prompts", {}))
    run_state.entry_record = Record._from_dict(data["entry"])
    run_state.entry_event, run_state.event = decode(data["entering"]), decode(data["event"])
    run_state.used, run_state.turn_used = (UNUSED | used for used in data["usage"])
    run_state.timers = {(state, label): math.inf if at is None else at for state, label, at in data["timers"]}
    run_state.last_scheduled = data.get("last_scheduled", 0.0)
    run_state.deferred = {
        step["seq"]: (decode(event), Record._from_dict(step)) for event, step in data["held"]
    }
    run_state.children = {child["index"]: Child(**child) for child in data["children"]}
    for name, work in data["work"].items():
        run_state.work[name] = AttemptState.from_data(
            {"state": name, "id": work["seq"], **work}, table.registry, run_state.run
        )
    if run_state.ledger is not None:
        run_state.ledger = Ledger.from_data(run_state.ledger.book, data["ledger"])
        run_state.unreported = {batch.visit: batch for batch in map(ChildBatch.from_data, data["unreported"])}
    if "chains" in data:
        run_state.start_chains(data["chains"])
    if "background" in data:
        run_state.spawned = run_state.track_spawned().from_data(data["background"])
    run_state.is_spawned = "is_spawned" in data
    if "rounds" in data:
        run_state.track_rounds().restore(data["rounds"], table, run_state.run)
    if "ancestors" in data:
        run_state.set_ancestors(data["ancestors"])
    if "passes" in data:
        _load_passes(run_state, data["passes"])
        _load_batches(run_state, data["uncopied"])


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
    """Every reference to the current visit's batch must be to one object, since later records update it."""
    run_state.uncopied = {batch.visit: batch for batch in map(ChildBatch.from_data, uncopied)}
    batches = run_state.work[run_state.state].batches
    if run_state.child_count is not None and batches:
        current = batches[-1]
        current.ended = run_state.children
        if current.visit in run_state.uncopied:
            run_state.uncopied[current.visit] = current
        if current.visit in run_state.unreported:
            run_state.unreported = {**run_state.unreported, current.visit: current}


def _needs_passes(table: Table) -> bool:
    """Whether a row retries a group or an `Each`, or children share the log."""
    retries = (edge for leaf in table.leaves for edge in leaf.edges if edge.row.again)
    return bool(table.sharers) or any(n.kind in ("group", "each") for edge in retries for n in edge.enters)


def _dump_fold(derived: Fold[Any], value: Any) -> str:
    try:
        adapter = adapter_of(derived)
        text = adapter.dump_json(value, warnings=False).decode()
        require_equal(value, adapter.validate_json(text), f"the value of the fold {derived._name!r}")
    except (ValueError, TypeError) as error:
        raise NotStorable(
            f"the value of the fold {derived._name!r} cannot be stored: {error}. "
            "Annotate its return with a type that pydantic can hold."
        ) from None
    return text


def _load_fold(derived: Fold[Any], text: str) -> Any:
    try:
        return adapter_of(derived).validate_json(text)
    except ValueError:
        raise MachineChanged(f"the type of the fold {derived._name!r} has changed.") from None


def _version(run_state: RunState) -> str:
    table = run_state.table
    parts: list[object] = [1, table.fingerprint, table.keep]
    if not table.keep:
        parts += ["counted pages", sorted(table.renamed.items()), sorted(table.sharers)]
    elif table.folds:
        parts.append(run_state.fold_digest.value)
    if run_state.ledger is not None:
        parts.append(sorted(rule.id for rule in run_state.ledger.book.judged))
    # The first release's snapshots confuse a user's event with a built-in one that has the same tag.
    parts += [kind.__tag__ for kind in table.events if builtin_tagged(kind.__tag__) not in (None, kind)]
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
