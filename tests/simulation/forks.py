"""The forks that clients ask for, and what must be true of those that are held or have a replacement."""

from stateward.engine import Approve, Failure, Reject
from tests.simulation.parts import No, Remark, Worked, Yes

_ENDED = ("done", "failed", "cancelled")
_OTHERS = {
    **dict.fromkeys(
        ("SimulatedYes", "SimulatedNo", "SimulatedRemark", "SimulatedWord", "Timeout"),
        (Yes(), No(), Remark()),
    ),
    **dict.fromkeys(("SimulatedWorked", "Failed"), (Worked(), Failure("transient", "what if"))),
    **dict.fromkeys(("Approve", "Reject"), (Approve(), Reject())),
    "ToolCallSucceeded": (None, "Another result.", Failure("unknown", "what if")),
    "LLMResponseReceived": ("Another reply.", Failure("transient", "what if")),
}
"""By a record's type, what may take its place. Some do not fit, and must be refused."""


def choose(chance, store, run):
    """The id to fork, which with a replacement may be a descendant's, and the options."""
    head, options = store.head(run), {"hold": chance.random() < 0.35}
    family = store.family(head) if head else []
    records = [r for member in family for r in store.records(member.id, 0, member.seq) if r.type in _OTHERS]
    if records and chance.random() < 0.5:
        record = chance.choice(records)
        return record.run, options | {"at": record.seq, "replace": chance.choice(_OTHERS[record.type])}
    return run, options | {"at": chance.randint(1, head.seq) if head and chance.random() < 0.5 else None}


def breaches(simulation, runs):
    for request in simulation.requests:
        new = f"fork-{request.actor}"
        if request.verb != "fork" or new not in runs:
            continue
        family = {id: records for id, (_, records) in runs.items() if id.partition("/")[0] == new}
        replacements = [
            r for records in family.values() for r in _since_the_fork(records) if "replaces" in r.detail
        ]
        wanted = [request.options["at"]] if "replace" in request.options else []
        if [record.detail["replaces"] for record in replacements] != wanted:
            yield f"{new} has {len(replacements)} replacements, and was asked for {len(wanted)}"
        is_asked_for = any(
            other.run.partition("/")[0] == new and other.verb != "fork" for other in simulation.requests
        )
        notes = [record for record in runs[new][1] if record.type == "Forked"]
        if notes[-1].detail["repeats"] and not is_asked_for:
            worked = {run for run, *_ in (*simulation.effects, *simulation.ruled_effects) if run in family}
            yield from (f"{id} may repeat effects, and has worked unasked" for id in sorted(worked))
        if request.options["hold"] and not is_asked_for:
            written = {id: simulation.heads[id] for id in family}
            worked = [id for id, heads in written.items() if len(heads) > 1 and heads[0].status not in _ENDED]
            worked += [run for run, *_ in (*simulation.effects, *simulation.ruled_effects) if run in family]
            yield from (f"{id} is held, and has worked" for id in worked)


def _since_the_fork(records):
    """A replaced first record comes before the note, and any other after it."""
    note = max((record for record in records if record.type == "Forked"), key=lambda r: r.seq, default=None)
    return [] if note is None else records[note.data["at"] :]
