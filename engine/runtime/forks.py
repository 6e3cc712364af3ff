"""A new run that shares another's past."""

import json
from collections.abc import Iterable
from dataclasses import replace

from stateward.engine.core.builtin import holds
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Forked
from stateward.engine.core.fanout import prefix
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import ENDED, Record
from stateward.engine.core.vocabulary import ToolCallRequested
from stateward.engine.journal.store import Head, Query, Write, not_found, wake_body
from stateward.engine.runtime.heads import make_head
from stateward.engine.runtime.services import Services


def fork(services: Services, id: str, at: int | None, new: str) -> Head:
    """Write the fork. If it has work that would repeat an effect, it is held until someone resumes it."""
    store, original = services.store, services.store.head(id)
    if original is None:
        raise not_found(id)
    at = original.seq if at is None else at
    if not isinstance(at, int) or not 1 <= at <= original.seq:
        raise ValueError(f"run {id!r} has records 1 to {original.seq}, so it cannot be forked at {at!r}.")
    taken = f"run {new!r} already exists. Give the fork another id."
    if store.head(new) is not None:
        raise EventRefused(taken)
    services.register_graphs()
    writes = _copy(services, original, at, new, None, False)
    if not all(store.commit(writes)):
        raise EventRefused(taken)
    return writes[0].head


def _copy(
    services: Services, original: Head, at: int, new: str, parent: str | None, wakes_parent: bool
) -> list[Write]:
    """The writes that copy a run and its children. With `wakes_parent`, a copy that has ended tells its parent."""
    interpreter = services.definitions.new_interpreter(services.definitions.machine_of(original), new)
    run_state, records = interpreter.run_state, list(services.store.read(original.id, 0, original.seq))
    copied = [
        replace(r, run=new, detail={k: v for k, v in r.detail.items() if k != "via"}) for r in records[:at]
    ]
    for record in copied:
        run_state.replay(record)
    interpreter.resume()

    # At the end of the original, unfinished children come along as they are. Earlier, they start afresh.
    children = services.store.heads(Query(parent=original.id))
    visit = original.id + prefix(run_state).removeprefix(new)
    kept = [head for head in children if at == original.seq and head.id.startswith(visit)]
    # A child's id ends in "/SEQ.INDEX": the record that began its parent's visit, and its place among its siblings.
    redone = [
        head
        for head in children
        if head not in kept
        and int((place := head.id.rpartition("/")[2].split("."))[0]) >= run_state.entry_record.seq
        and not (head.id.startswith(visit) and int(place[1]) in run_state.children)
    ]
    in_mid_work = (
        interpreter.has_work and run_state.ended is None and (at < original.seq or original.phase == "busy")
    )
    repeats = _effects(interpreter.machine, [run_state.entry_record] * in_mid_work + records[at:])
    for head in (member for child in redone for member in services.store.family(child)):
        theirs = services.store.read(head.id, 0, head.seq)
        repeats += _effects(services.definitions.machine_of(head), theirs)

    now, fork = services.now(), Forked(run=original.id, at=at)
    detail = {"repeats": repeats, "shift": now - copied[-1].time}
    note = replace(
        copied[-1], seq=at + 1, time=now, kind="note", type=fork.__tag__, payload=fork.model_dump_json(),
        source=run_state.state, target=None, row=None, origin="engine", cause=at, actor=None, key=None,
        fingerprint=interpreter.machine.fingerprint, detail=detail,
    )  # fmt: skip
    run_state.apply(note, fork)
    status, phase = original.status, original.phase
    if run_state.ended and any(child.status not in ENDED for child in kept):
        status, phase = "running", "ready"  # it has still to cancel them
    elif run_state.ended:
        status, phase = run_state.ended, "settled"
    elif run_state.node.takes and not interpreter.has_work:
        status, phase = "waiting", "settled"
    elif repeats and parent is None:
        status, phase = "waiting", "held"
    elif at < original.seq:
        status, phase = "running", "ready" if interpreter.has_work else "settled"
    head = make_head(interpreter, original.root, parent, status, phase, None, now)
    writes = [
        Write(head, [*copied, note], None, wake=wake_body(new) if wakes_parent and status in ENDED else None)
    ]
    for child in kept:
        is_awaited = bool(head.awaits) and int(child.id.rpartition(".")[2]) not in run_state.children
        writes += _copy(services, child, child.seq, new + child.id.removeprefix(original.id), new, is_awaited)
    return writes


def _effects(machine: Machine, records: Iterable[Record]) -> list[str]:
    """The activities and calls in these records that do not say that they may be repeated."""
    table, found = machine._table, []
    for record in records:
        node = table.nodes.get(table.name_now(record.target or ""))
        if record.target is not None and node and node.kind == "working" and not node.state._repeatable:
            found.append(f"the activity of {node.name!r}")
        elif holds(record, ToolCallRequested) and not (call := record.data)["repeatable"]:
            arguments = json.dumps(call["arguments"], ensure_ascii=False)
            found.append(f"the call {call['name']} {arguments[:200]}")
    return found
