"""Counting the model calls of children that were cancelled, whose ends their parent never records."""

from stateward.engine.core.builtin import holds
from stateward.engine.core.joins import ChildEnded, ChildrenAbandoned
from stateward.engine.core.messages import NOTHING_USED, Usage
from stateward.engine.runtime.backend import ActivityHost
from stateward.engine.runtime.outcome import Outcome


def usage_of(outcome: Outcome) -> Usage:
    """An ended run's usage. If it was aborted in an `Each`, with that of the children that were at work."""
    machine = outcome._machines.get(outcome.machine)
    node = machine and machine._table.nodes.get(outcome.state)
    if not node or node.kind != "each":
        return outcome.usage
    visit = next(record.seq for record in reversed(outcome.records) if record.target is not None)
    ends = (record.data["child"]["id"] for record in outcome.records[visit:] if holds(record, ChildEnded))
    prefix, counted = f"{outcome.id}/{visit}.", set(ends)
    others = (child for child in outcome.children if child.id.startswith(prefix) and child.id not in counted)
    return sum(map(usage_of, others), outcome.usage)


async def count_usage(host: ActivityHost) -> None:
    """The run has just left an `Each`, and has cancelled the children that were left. Note what they had used."""
    services, run_state = host.services, host.interpreter.run_state
    work = run_state.work.get(host.interpreter.hooks_due[0][0].name)
    batch = work.batches[-1] if work and work.batches else None
    if batch is None or batch.left_at != run_state.entry_record.seq or len(batch.ended) == len(batch.inputs):
        return
    if (last := run_state.log.last(ChildrenAbandoned, None)) and last.visit == batch.visit:
        return  # it was noted before a crash

    def read() -> Usage:
        ids = (batch.ids(index)[0] for index in range(len(batch.inputs)) if index not in batch.ended)
        heads = filter(None, map(services.store.head, ids))
        return sum(
            (usage_of(Outcome(services.store, head, services.machines)) for head in heads), NOTHING_USED
        )

    if (used := await services.io(read)).calls and not host.closed:
        host.interpreter.note_any_size(ChildrenAbandoned(visit=batch.visit, usage=used), services.now())
