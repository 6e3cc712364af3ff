"""Retrying children: one that is done is not run again, and any other carries on from its last attempt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.events import Failed
from stateward.engine.core.joins import Child, ChildInput
from stateward.engine.core.machine import Machine
from stateward.engine.core.passes import WHOLE_RUN
from stateward.engine.core.run_state import RunState
from stateward.engine.core.states import Fanout
from stateward.engine.journal.store import Head, Store
from stateward.engine.runtime.activity.relatives import child_head

EarlierChild = tuple[ChildBatch, int]
"""A child of an earlier attempt at the `Each`: its batch, and its index there."""


def match(
    each: Fanout[Any], inputs: Sequence[ChildInput], earlier: Sequence[ChildBatch]
) -> list[list[EarlierChild]]:
    """For each input: the children of earlier attempts that had the same one, newest first."""
    if not earlier:
        return []
    indexes = [(batch, dict(_identities(each, batch.inputs))) for batch in reversed(earlier)]
    return [
        [(batch, found[identity]) for batch, found in indexes if identity in found]
        for identity, _ in _identities(each, inputs)
    ]


def last_attempt(
    store: Store, attempts: Sequence[EarlierChild]
) -> tuple[ChildBatch, Child | None, Head | None] | None:
    """The newest of these children that was started: its batch, its end if that was recorded, and its head."""
    for batch, index in attempts:
        ended = batch.ended.get(index)
        head = child_head(store, batch, index) or (store.head(ended.id) if ended else None)
        if head is not None or (ended is not None and ended.status == "done"):
            return batch, ended, head
    return None


def earlier_work(
    store: Store, machine: Machine, attempts: Sequence[EarlierChild]
) -> list[dict[str, Any]] | None:
    """What a child's last attempt did, to store in the next one's first record: each activity's keys and calls."""
    batch, _, head = last_attempt(store, attempts) or (None, None, None)
    if batch is None or head is None:
        return None
    run_state = RunState(machine._table, head.id)
    whole = run_state.passes.begin(WHOLE_RUN, machine._table.first.name)
    for record in store.read(head.id, 0, head.seq):
        run_state.replay(record)
    failure = Failed(kind="invalid") if batch.refused else run_state.log.last(Failed, None)
    works = []
    for number, work in enumerate([*whole.done.values(), *whole.redo.values()], 1):
        # The parent's rows never saw a child's call with an unknown outcome, so they cannot have chosen to repeat it.
        work.prepare_retry(failure, False)
        work.keep_keys_of(head.id)
        # Negative, since the new run numbers its own work by its records.
        works.append(replace(work, id=-number).to_data(machine._table.registry))
    return works


def _identities(
    each: Fanout[Any], inputs: Sequence[ChildInput]
) -> Iterator[tuple[tuple[str, str, int], int]]:
    """A key for each input, with its index. Equal inputs differ by their order, or side by side by their index."""
    seen: Counter[tuple[str, str]] = Counter()
    for index, (tag, payload, _) in enumerate(inputs):
        yield (tag, payload, index if each._side_by_side else seen[tag, payload]), index
        seen[tag, payload] += 1
