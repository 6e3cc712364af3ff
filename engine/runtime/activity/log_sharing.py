"""Keeping `run.log` whole for a run and the children of its `Each(share_log=True)`. See core/shared_log.py."""

from collections.abc import Iterable

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.joins import Child
from stateward.engine.core.log import Log
from stateward.engine.core.records import ENDED
from stateward.engine.core.run_state import RunState
from stateward.engine.core.shared_log import ChildLogsCopied, Copied, StackedLog, insert, shared_events
from stateward.engine.core.table import Table
from stateward.engine.journal.store import Head, Query, Store
from stateward.engine.runtime.activity.relatives import child_head, run_state_of, stopping_on_error
from stateward.engine.runtime.backend import ActivityHost

_FEW = 20
"""Up to this many siblings are looked up by id. A query would also find the children of earlier visits."""


def is_due(host: ActivityHost) -> bool:
    """Whether the run may have relatives' events to read before the user's code runs."""
    return (
        bool(host.interpreter.run_state.uncopied)
        or host.interpreter.run_state.table.name in host.services.machine._table.sharers
    )


async def refresh(host: ActivityHost) -> None:
    """Bring `run.log` up to date. If that fails the run stops, since a guard must not judge half a log."""
    run_state = host.interpreter.run_state
    with stopping_on_error(host):
        for batch in list(run_state.uncopied.values()):
            if batch.left_at is not None:
                await copy_logs(host, batch)
        if run_state.table.name in host.services.machine._table.sharers:
            host.interpreter.share_log(await _log_of(host, run_state, host.journal.parent))


async def copy_logs(host: ActivityHost, batch: ChildBatch, ends: tuple[Child, ...] = ()) -> None:
    """Copy what these children noted into the run's own journal, if they have all ended."""
    services, run_state = host.services, host.interpreter.run_state
    heads = await services.io(_heads, services.store, batch)
    events = await services.io(_events, services.store, heads)
    have_ended = all(head.status in ENDED or head.parent != batch.run for head in heads)
    can_write = not (host.closed or run_state.aborted)
    if have_ended and can_write and batch.visit in run_state.uncopied:
        for _, tag, payload, hint in events:  # a record that cannot be read back must not be written
            run_state.table.registry.decode(run_state.run, tag, payload, hint)
        copied = ChildLogsCopied(visit=batch.visit, events=tuple(events), ends=ends)
        host.interpreter.note_any_size(copied, services.now())


def _heads(store: Store, batch: ChildBatch) -> list[Head]:
    """The children that have been started."""
    return [head for index in range(len(batch.inputs)) if (head := child_head(store, batch, index))]


def _sibling_heads(host: ActivityHost, parent: RunState, batch: ChildBatch) -> list[Head]:
    """The children that may have noted anything. If those that wait cannot have, their number costs nothing."""
    store, prefix = host.services.store, f"{batch.run}/{batch.visit}."
    if len(batch.inputs) <= _FEW or batch.forked_from or batch.left_at is not None:
        return _heads(store, batch)
    can_skip_waiting = "run" not in host.services.points and all(
        map(_waits_only_at_start, parent.node.children)
    )
    heads = store.heads(Query(parent=batch.run, status=("running", *ENDED) if can_skip_waiting else None))
    by_index = {int(head.id.removeprefix(prefix)): head for head in heads if head.id.startswith(prefix)}
    return [by_index[index] for index in sorted(by_index)]


def _waits_only_at_start(table: Table) -> bool:
    """Whether a run of this table that waits has made no call and run no state hook yet, as with a call's approval."""
    first = table.first
    return (
        first.kind == "waiting"
        and not table.start_effects.has_hooks
        and all(
            e.target is not first or e.source.state._makes_no_calls for n in table.leaves for e in n.edges
        )
        and not any(node.takes or node.children for node in table.leaves if node is not first)
    )


def _events(store: Store, heads: Iterable[Head]) -> list[Copied]:
    """These children's shared events, in order of time."""
    events = (event for head in heads for event in shared_events(store.read(head.id, 1, head.seq)))
    return sorted(events, key=lambda event: event[0])


async def _log_of(host: ActivityHost, run_state: RunState, parent: str | None) -> Log | None:
    """A child's log on top of its parent's and its siblings', or None if it shares none."""
    services, store = host.services, host.services.store
    head = None if parent is None else await services.io(store.head, parent)
    if head is None:
        return None
    parent_state = await run_state_of(host, head)
    if not parent_state.uncopied:
        return None
    *older, own = parent_state.uncopied.values()
    if not run_state.run.startswith(f"{own.run}/{own.visit}."):
        return None
    registry, base, siblings = parent_state.table.registry, parent_state.log, Log(head.id)
    # Older batches are those of a run stored before its `Each` shared a log. It copies them when it next works.
    if older and not parent_state.table.keep:
        base = base._copy()
    for batch in older:
        events = await services.io(_events, store, await services.io(_heads, store, batch))
        insert(siblings if parent_state.table.keep else base, events, batch.left_at or own.visit, registry)
    if len(own.inputs) > 1:
        heads = await services.io(_sibling_heads, host, parent_state, own)
        events = await services.io(_events, store, [head for head in heads if head.id != run_state.run])
        insert(siblings, events, own.visit + 1, registry)
    higher = (
        await _log_of(host, parent_state, head.parent)
        if head.machine in services.machine._table.sharers
        else None
    )
    ancestors = higher._layers[:-1] if isinstance(higher, StackedLog) else ()
    return StackedLog(*ancestors, base, siblings, run_state.log, has_siblings=len(own.inputs) > 1)
