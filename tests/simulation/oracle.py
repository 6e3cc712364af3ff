"""What must be true of a simulation. It reads the store's rows and the clients' notes, and runs no engine code."""

import json
from collections import Counter
from datetime import datetime

from stateward.engine.journal.store import Query
from tests.simulation import forks, messages, refining
from tests.support import ruled_chat

ENDED = ("done", "failed", "cancelled")
RESTS_IN = {
    "ask",
    "reconsider",
    "reminded",
    "sign",
    "pack",
    "collect",
    "awaiting_approval",
    "approvals",
    "answered",
    "handed_over",
}
"""The states with no work."""
TIMED = {("review", "ask"), ("triage", "ask"), ("rounds", "ask"), ("timed order", "sign")}
"""Those of them that a timer soon leaves."""
WAITS_FOR_CHILDREN = {"pack", "approvals"}


def journals(store):
    return {head.id: (head, store.records(head.id, 0, head.seq)) for head in store.heads(Query())}


def unrest(simulation):
    """Why the runs are not all at rest, or some caller still waits."""
    store, found = simulation.store, []
    runs = journals(store)
    for head, records in runs.values():
        parent = runs[head.parent][0] if head.parent else None
        if head.phase == "held" or (parent and _is_held(runs, parent)):
            continue
        if head.owner is not None or head.status == "running":
            found.append(f"{head.id} is still {head.status} in {head.state}, owned by {bool(head.owner)}")
        elif store.mail(run=head.id):
            found.append(f"{head.id} has mail that nobody reads")
        elif head.status == "waiting":
            if head.state not in RESTS_IN or (simulation.kind, head.state) in TIMED:
                found.append(f"{head.id} is stuck in {head.state}")
            if head.state in WAITS_FOR_CHILDREN:
                found += _waits_in_vain(head, records, runs)
            if "spawned" in records[0].detail:
                found += _outlives_its_scope(head, runs[head.parent][1]) if parent else ()
            elif parent and (parent.status in ENDED or parent.state not in WAITS_FOR_CHILDREN):
                found.append(f"{head.id} has outlived its parent's need of it")
        if head.owner is None and head.status != "running":
            found += _unheard(head, records, runs)
    waiting = [
        request for request in simulation.requests if not request.finished and not request.process.dead
    ]
    return found + [f"{request.verb} {request.actor} never returned" for request in waiting]


def _is_held(runs, head):
    return head.phase == "held" or (head.parent is not None and _is_held(runs, runs[head.parent][0]))


def _waits_in_vain(head, records, runs):
    visit = max(record.seq for record in records if record.target)
    noted = {json.loads(r.payload)["child"]["index"] for r in records[visit:] if r.type == "ChildEnded"}
    awaited = [
        child
        for child, _ in runs.values()
        if child.parent == head.id
        and child.id.startswith(f"{head.id}/{visit}.")
        and int(child.id.rpartition(".")[2]) not in noted
    ]
    if not awaited:
        yield f"{head.id} waits for no child at all"
    yield from (
        f"{head.id} waits for {child.id}, which has ended" for child in awaited if child.status in ENDED
    )


def _spawned(records):
    """By step: the record that spawned each child."""
    notes = ((r, json.loads(r.payload)) for r in records if r.type == "ChildrenStarted")
    return {f"{r.cause}.{n}": r for r, data in notes if "spawn" in data for n in range(len(data["inputs"]))}


def _has_left_scope(note, records):
    scope = json.loads(note.payload).get("scope")
    later = records[note.seq :]
    return any(r.kind == "end" or "status" in r.detail or scope in r.detail.get("exits", ()) for r in later)


def _outlives_its_scope(head, parents_records):
    if (note := _spawned(parents_records).get(head.id.rpartition("/")[2])) is None:
        yield f"{head.id} was spawned by no record of its parent"
    elif _has_left_scope(note, parents_records):
        yield f"{head.id} has outlived its scope"


def _ends(records):
    """How often the end of each spawned child is in the journal, by step."""
    ends = (json.loads(r.payload) for r in records if r.type == "ChildEnded" and "chosen" not in r.detail)
    return Counter(data["child"]["id"].rpartition("/")[2] for data in ends if "spawn" in data)


def _unheard(head, records, runs):
    """At rest, a spawned child either waits, or its end is in its parent's journal."""
    ends = _ends(records)
    for step in _spawned(records):
        child = runs.get(f"{head.id}/{step}")
        if step not in ends and not (child and child[0].status not in ENDED):
            yield f"{head.id} has lost the {'end' if child else 'start'} of {step}"
        if step in ends and child and child[0].status not in ENDED:
            yield f"{head.id} has the end of {step}, which goes on"


def judge(simulation):
    runs = journals(simulation.store)
    for head, records in runs.values():
        yield from _breaks_in_the_chain(head, records)
        yield from _off_schedule(head, records)
        yield from (
            f"{head.id} has the end of {step} {n} times" for step, n in _ends(records).items() if n > 1
        )
    for request in simulation.requests:
        yield from _broken_word(request, simulation.requests, runs)
    times = Counter((run, name) for run, name, _ in simulation.effects)
    yield from (f"{run} did {name} {count} times" for (run, name), count in times.items() if count > 1)
    yield from (
        f"the event loop waited for the store's {name}" for name in sorted(simulation.blocked_the_loop)
    )
    yield from simulation.surprises
    yield from messages.breaches(simulation.store, runs)
    yield from refining.breaches(runs)
    yield from forks.breaches(simulation, runs)
    if simulation.kind == "recursive":
        yield from _wrong_depths(runs)
    if (
        simulation.kind == "ruled assistant"
    ):  # a fork is left out, since its earlier children are the original's
        records = [record for record in simulation.stored if not record.run.startswith("fork-")]
        effects = [effect for effect in simulation.ruled_effects if not effect[0].startswith("fork-")]
        yield from ruled_chat.breaches(records, effects)


def _breaks_in_the_chain(head, records):
    state, entered, ended, children = None, set(), False, Counter()
    entry = None
    for seq, record in enumerate(records, 1):
        where, data = f"record {seq} of {head.id} ({record.kind} {record.type})", json.loads(record.payload)
        if record.seq != seq or (record.kind == "start") != (seq == 1):
            yield f"{where} is out of order"
        if record.source != state and not (record.kind == "note" and record.source in entered):
            yield f"{where} comes from {record.source}, and the run was in {state}"
        if ended and record.kind not in ("note", "late"):
            yield f"{where} comes after the end"
        if record.type == "Failed" and data["kind"] == "bug" and data["error"] != "LookupError":
            yield f"{where} is a bug: {data['message']}"
        if record.type == "ChildEnded" and "spawn" not in data:
            children[record.cause, data["child"]["id"]] += 1  # a retry hears again of those that were done
        if "chosen" in record.detail and (record.type, record.payload) != (entry.type, entry.payload):
            yield f"{where} is not the event that entered the choice"
        entry = record if record.target else entry
        state = record.target or state
        entered.add(state)
        ended = ended or record.kind == "end" or "status" in record.detail
    yield from (
        f"{head.id} heard {count} times that {child} ended"
        for (_, child), count in children.items()
        if count > 1
    )
    has_yet_to_close = (
        ended and head.phase == "held"
    )  # its last hooks wait, or the cancelling of its children
    if (len(records), state, ended) != (head.seq, head.state, head.status in ENDED or has_yet_to_close):
        yield f"the head of {head.id} says {head.status} in {head.state}, and its records do not"


def _off_schedule(head, records):
    """A schedule of every so many seconds fires for the first such time since it was set, and never early."""
    due = {}
    for record in records:
        data = json.loads(record.payload)
        if record.type == "Timeout" and "scheduled" in data:
            scheduled, expected = (
                datetime.fromisoformat(data["scheduled"]).timestamp(),
                due.pop(data["timer"], None),
            )
            if scheduled != expected or record.time < scheduled:
                yield f"record {record.seq} of {head.id} fired at {record.time} for {scheduled}, not {expected}"
        for _, timer, _ in record.detail.get("timers", ()):
            if timer.startswith("at ") and due.get(timer, record.time + 1) > record.time:
                period = 2 if timer.startswith("at */2") else 1
                due[timer] = (record.time // period + 1) * period
        if record.target == "report":
            due = {timer: at for timer, at in due.items() if timer.startswith("at */2")}


def _wrong_depths(runs):
    """The runs two levels down, and no others, fail as too deep. Only top-level runs are forked."""
    for head, records in runs.values():
        types, level = [record.type for record in records], head.id.count("/")
        is_too_deep = any(r.type == "Failed" and json.loads(r.payload)["code"] == "depth" for r in records)
        if is_too_deep if level < 2 else "ChildrenStarted" in types:
            yield f"{head.id} did the wrong thing for a run at level {level}"


def _broken_word(request, requests, runs):
    name, top = f"{request.verb} {request.actor}", request.run.partition("/")[0]
    taken = [
        record
        for head, records in runs.values()
        if head.id.partition("/")[0] == top
        for record in records
        if record.actor == request.actor
        and record.kind != "late"
        and "held" not in record.detail  # the second record of an event that was deferred
        and "chosen" not in record.detail  # a choice passing it on
        and not (record.kind == "start" and head.parent)  # a child starts in the name of its parent's sender
    ]
    if len(taken) > 1:
        yield f"{name} is in the journal {len(taken)} times"
    if taken and all(other.answer == "refused" for other in requests if other.actor == request.actor):
        yield f"{name} was refused, and is in the journal"
    if request.verb == "fork" and request.answer == "refused" and f"fork-{request.actor}" in runs:
        yield f"{name} was refused, and made a run"
    if request.answer != "acknowledged":
        return
    outcome = request.outcome
    head, records = runs[outcome.id]
    if outcome.state != [record.target for record in records[: outcome._seq] if record.target][-1]:
        yield f"{name} reported the state {outcome.state}, which the journal does not have there"
    if request.verb in ("start", "send") and not taken:
        yield f"{name} was acknowledged, and is not in the journal"
    if request.verb == "cancel" and not taken and not {outcome.status, head.status} <= set(ENDED):
        yield f"{name} was acknowledged, and the run went on"
