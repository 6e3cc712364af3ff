"""Stored runs as the plain data that the explorer takes."""

from collections.abc import Iterable, Mapping, Sequence

from stateward.diagrams.graph import Graph, RunData
from stateward.engine.journal import held_queries
from stateward.engine.journal.store import Head, Store


class ExploredRun(RunData):
    """A run, with the queries that are held by those of its ancestors which the explorer is not given."""

    queries_above: list[str]


def queries_above(store: Store, heads: Sequence[Head]) -> dict[str, list[str]]:
    """For each run whose parent is not among these: the queries that its ancestors hold, if they hold any."""
    ids = {head.id for head in heads}
    parents = {head.id: store.head(head.parent) for head in heads if head.parent and head.parent not in ids}
    held = {id: held_queries.in_chat(store, parent) for id, parent in parents.items() if parent}
    return {id: queries for id, queries in held.items() if queries}


def read_runs(
    store: Store, heads: Iterable[Head], after: Mapping[str, int], above: Mapping[str, list[str]]
) -> tuple[list[ExploredRun], list[Graph]]:
    """The runs, with their records after the seq that `after` gives for each, and those records' graphs.

    `above` is from `queries_above`.
    """
    runs: list[ExploredRun] = [
        {
            "id": head.id,
            "machine": head.machine,
            "parent": head.parent,
            "status": head.status,
            "degraded": head.degraded,
            "takes": list(head.takes),
            "deadline": head.deadline,
            "created": head.created,
            "held": head.phase == "held",
            "queries_above": above.get(head.id, []),
            "trace": [record.to_dict() for record in store.read(head.id, after.get(head.id, 0), head.seq)],
        }
        for head in heads
    ]
    fingerprints = dict.fromkeys(step["fingerprint"] for run in runs for step in run["trace"])
    return runs, [graph for fingerprint in fingerprints if (graph := store.graph(fingerprint))]
