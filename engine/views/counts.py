"""The `at_most` counts that a stored run would lose on a new table.

A count is stored under its row's state, event, guard and timer. A row that is reworded in any of these, or
that counts per something else, counts as a new row, and starts from 0.
"""

from collections.abc import Iterator

from stateward.engine.core.records import Record
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Edge
from stateward.engine.journal.store import Store


def restarted_counts(run_state: RunState, store: Store) -> tuple[str, ...]:
    """A sentence for each such count. `run_state` is the run as it would resume on the new table."""
    if not any(run_state.counts.values()):
        return ()
    # For each row that was counted, by its state and label at the time: the last record that took it.
    counted = {
        (record.detail.get("owner", record.source), record.row): record
        for record in store.read(run_state.run, 0, run_state.seq)
        if "per" in record.detail
    }
    found = []
    for record in counted.values():
        scope, counter = run_state.counter_of(record)
        count = run_state.counts.get(scope, {}).get(counter, 0)
        if count and (edge := next(_successors(run_state, record, store), None)):
            found.append(
                f"{edge.owner.name!r} has taken {record.row!r} {count:,} time{'s' * (count > 1)}, but its row "
                f"{edge.label!r}, at most {edge.row.bound:,} per {edge.row.per}, would count from 0."
            )
    return tuple(dict.fromkeys(found))


def _successors(run_state: RunState, record: Record, store: Store) -> Iterator[Edge]:
    """The new bounded rows that take this record's event, unless its own row is still there to be counted."""
    table = run_state.table
    source = table.nodes.get(table.name_now(record.source or ""))
    edges = source.edges if source else []
    kept = [edge for edge in edges if run_state.counter_for(edge) == run_state.counter_of(record)]
    if any(edge.row.bound for edge in kept):
        return
    stored = store.graph(record.fingerprint)
    earlier = {
        (table.name_now(row["source"]), row["label"], row["per"])
        for row in (stored["rows"] if stored else ())
    }
    event = table.registry.event_of(record)
    for edge in edges:
        row, owner = edge.row, edge.owner
        was_there = any(
            (owner.name, name, row.per) in earlier for name in (edge.label, owner.keys[edge.label])
        )
        is_new = not was_there or edge.label == record.row  # or it has the same label under another key
        if row.bound and isinstance(event, row.event) and is_new and not run_state.taken(edge):
            yield edge
