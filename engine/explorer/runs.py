"""Stored runs as the plain data that the explorer takes."""

from collections.abc import Iterable, Mapping

from stateward.diagrams.graph import Graph, RunData
from stateward.engine.journal.store import Head, Store


def read_runs(
    store: Store, heads: Iterable[Head], after: Mapping[str, int]
) -> tuple[list[RunData], list[Graph]]:
    """The runs, with their records after the seq that `after` gives for each, and those records' graphs."""
    runs: list[RunData] = [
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
            "trace": [record.to_dict() for record in store.read(head.id, after.get(head.id, 0), head.seq)],
        }
        for head in heads
    ]
    fingerprints = dict.fromkeys(step["fingerprint"] for run in runs for step in run["trace"])
    return runs, [graph for fingerprint in fingerprints if (graph := store.graph(fingerprint))]
