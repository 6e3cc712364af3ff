"""Judging a kill test: what callers were told and what was done, against what the store holds.

It reads records as plain data, and has its own rules for them. It never asks the engine to replay or resume a run.
"""

from collections import Counter, defaultdict

from stateward.engine import Archive
from tests.support.kill_workload import charges, lines

ENDED = ("done", "failed", "cancelled")
WAITS_FOR_CHILDREN = ("pack", "approvals")


def stuck(unfinished):
    """Why these runs, which are all that have not ended, are not at rest."""
    ids, parents = {run.id for run in unfinished}, {run.parent for run in unfinished}
    found = []
    for run in unfinished:
        if run.status == "running":
            found.append(f"{run.id} is still running")
        elif run.parent is not None and run.parent not in ids:
            found.append(f"{run.id} waits, and its parent has ended")
        elif run.state in WAITS_FOR_CHILDREN and run.id not in parents:
            found.append(f"{run.id} waits, and all its children have ended")
    return found


def breaks(run):
    """Each place where a record does not follow from the one before, or the run's summary from its records."""
    state, ended = None, None
    for seq, record in enumerate(run.records, 1):
        if record.seq != seq or (record.kind == "start") != (seq == 1):
            yield f"{run.id}: record {seq} is out of place"
        if record.kind in ("move", "stay", "defer", "end") and (record.source != state or ended):
            yield f"{run.id}: record {seq} comes from {record.source}, when the run was {ended or f'in {state}'}"
        if record.kind in ("start", "move"):
            state, ended = record.target, record.detail.get("status")
        elif record.kind == "end":
            ended = "cancelled" if record.type == "Cancelled" else "failed"
    if (run.state, run.status if run.status in ENDED else None) != (state, ended):
        yield f"{run.id} is {run.status} in {run.state}, but by its records {ended or 'unfinished'} in {state}"


def audit(folder, store):
    with Archive(store) as archive:
        runs = {run.id: run for run in archive.runs(children=True)}
        records = [record for run in runs.values() for record in run.records]
    tops = [run for run in runs.values() if run.parent is None]
    orders = [run for run in tops if run.id.startswith("order-")]
    # An event that a parent passed to its child is recorded there, with the id that it was sent to.
    keys = Counter(f"{r.detail.get('via', r.run)} {r.key}" for r in records if r.key)
    acknowledged = lines(folder, "acknowledged") + lines(folder, "reviewed")
    cancels = [line.split() for line in lines(folder, "cancels")]
    approved = {r.run for r in records if r.type == "Approve" and r.kind == "move"}

    effects = [line.split() for line in lines(folder, "effects")]
    for account in (folder / "bank").iterdir():
        effects += [[run, "charge", account.name] for run in charges(lines(account.parent, account.name))]
    # A chat asks for each amount once, whichever of its children pays it.
    times = Counter((run.split("/")[0] if "refund" in what else run, what) for run, what, _ in effects)
    label_keys, paged = defaultdict(set), set(lines(folder, "pages"))
    for run, what, key in effects:
        if what == "label":
            label_keys[run].add(key)
    refunded = {run for run, what, _ in effects if "refund" in what}
    told_refunded = {r.run for r in records if r.type == "ToolCallSucceeded" and r.data["name"] == "refund"}

    return {
        "runs": len(tops),
        "done": sum(run.status == "done" for run in tops),
        "cancelled": sum(run.status == "cancelled" for run in tops),
        "escalated": sum(run.state in ("person", "handed_over") for run in tops),
        "acknowledged": len(acknowledged),
        "cancels": len(cancels),
        "refusals": len(lines(folder, "refused")),
        "refunds": len(refunded),
        "interruptions": sum(r.type == "Resumed" or r.data.get("code") == "interrupted" for r in records),
        "faults": {
            "lost events": sorted(set(acknowledged) - set(keys)),
            "lost cancels": [
                f"{id} was reported {status}, and is {runs[id].status}"
                for id, status in cancels
                if status not in ENDED or runs[id].status != status
            ],
            "refused events that were taken": sorted(set(lines(folder, "refused")) & set(keys)),
            "events taken twice": [key for key, count in keys.items() if count > 1],
            "records that do not follow": [fault for run in runs.values() for fault in breaks(run)],
            "effects done twice": [pair for pair, count in times.items() if count > 1 and pair[1] != "label"],
            "repeats under a new key": [run for run, used in label_keys.items() if len(used) > 1],
            "effects without an approval": sorted(
                {run for run, what, _ in effects if what != "reserve"} - approved
            ),
            "done without its effect": [
                *(
                    o.id
                    for o in orders
                    if o.status == "done" and not times[o.id, "reserve"] * times[o.id, "charge"]
                ),
                *sorted(told_refunded - refunded),
            ],
            "stuck under serving alone": lines(folder, "stuck"),
            "neither ended nor escalated": [
                run.id
                for run in runs.values()
                if run.status not in ENDED and run.state not in ("person", "rework")
            ],
            "failed without a cause": [
                run.id for run in tops if run.status == "failed" and run.state != "handed_over"
            ],
            "escalated without a page": [
                o.id for o in orders if (o.state, o.status) == ("person", "waiting") and o.id not in paged
            ],
        },
    }
