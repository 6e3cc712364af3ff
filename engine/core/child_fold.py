"""The part of `RunState.apply` that keeps track of the children of an `Each`. For a `Spawn`, see spawned.py."""

from typing import TYPE_CHECKING

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.joins import ChildEnded, ChildrenStarted
from stateward.engine.core.records import Record
from stateward.engine.core.rules import facts
from stateward.engine.core.rules.events import ChildCallsCopied
from stateward.engine.core.rules.ledger import Ledger
from stateward.engine.core.shared_log import ChildLogsCopied, insert
from stateward.engine.core.states import Each

if TYPE_CHECKING:
    from stateward.engine.core.run_state import RunState


def take_start(run_state: "RunState", started: ChildrenStarted) -> None:
    run_state.child_count = len(started.inputs)
    batch = ChildBatch(run_state.run, run_state.entry_record.seq, started.inputs, run_state.children)
    run_state.work[run_state.state].batches += (batch,)
    node = run_state.table.nodes.get(run_state.state)
    if node is not None and isinstance(node.state, Each) and node.state._share_log:
        run_state.uncopied[batch.visit] = batch
    if run_state.ledger is not None:
        batch.shares_log = batch.visit in run_state.uncopied
        run_state.unreported = {**run_state.unreported, batch.visit: batch}


def take_end(run_state: "RunState", ended: ChildEnded) -> None:
    run_state.children[ended.child.index] = ended.child
    run_state.degraded = run_state.degraded or ended.child.degraded
    run_state.add_usage(ended.usage)


def take_logs(run_state: "RunState", record: Record, copied: ChildLogsCopied) -> None:
    """Put the events of children that shared the run's log into it."""
    batch = run_state.uncopied.pop(copied.visit, None)
    # If the run has moved on since they ended, their events go back to where they happened.
    left_at = batch.left_at if batch and not run_state.table.keep else None
    before = left_at if left_at is not None and left_at < run_state.entry_record.seq else record.seq
    insert(run_state.log, copied.events, before, run_state.table.registry, copied.ends_at(record.time))


def take_calls(run_state: "RunState", ledger: Ledger, record: Record, copied: ChildCallsCopied) -> None:
    """Put the calls of descendants into the ledger and the log, for rules on tools to be judged by."""
    unreported = run_state.unreported.items()
    run_state.unreported = {visit: batch for visit, batch in unreported if visit != copied.visit}
    decoded = facts.decoded(copied.facts, run_state.table.registry, run_state.run)
    facts.enter(ledger, decoded)
    ledger.forget_children()
    run_state.log._insert(record.seq, facts.for_the_log(decoded))
