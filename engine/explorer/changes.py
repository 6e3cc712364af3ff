"""What has happened to some runs since a viewer last heard of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from stateward.diagrams.explorer.data import pack
from stateward.engine.core.errors import StatewardError
from stateward.engine.explorer.runs import queries_above, read_runs
from stateward.engine.journal.store import Head, Store, not_found

if TYPE_CHECKING:
    from stateward.engine.explorer.actions import Actions


class Cursor(TypedDict):
    """What a viewer has been given. It is plain JSON, so a browser can keep it."""

    runs: dict[str, list[Any]]  # by id: when it was created, its last seq, and what can change with no record
    graphs: list[str]  # their fingerprints


@dataclass(frozen=True)
class Changes:
    """News for a viewer, and the cursor that follows it."""

    text: str | None
    """For the viewer's `update`. None if nothing has changed."""
    cursor: Cursor
    heads: list[Head]
    """Of all the runs, changed or not."""


def changes_since(
    store: Store, roots: Sequence[str], cursor: Cursor | None = None, actions: "Actions | None" = None
) -> Changes:
    """The changes to these runs and their descendants. With `actions`, each waiting run has its forms.

    Raises `RunNotFound` if the first run is missing. The others are its forks, which may not be stored yet.
    """
    return changes_to(store, read_heads(store, roots), cursor, actions)


def read_heads(store: Store, roots: Sequence[str]) -> list[Head]:
    tops = [store.head(id) for id in roots]
    if tops[0] is None:
        raise not_found(roots[0])
    return [head for top in tops if top for head in store.family(top)]


def changes_to(store: Store, heads: list[Head], cursor: Cursor | None, actions: "Actions | None") -> Changes:
    """`changes_since`, for heads that have been read."""
    before, known = (cursor["runs"], cursor["graphs"]) if cursor else ({}, [])
    now: dict[str, list[Any]] = {head.id: [head.created, head.seq, head.status, head.phase] for head in heads}
    for id, queries in (above := queries_above(store, heads)).items():
        now[id].append(queries)
    if any(now[id][0] != before[id][0] for id in now.keys() & before.keys()):
        raise id_reused()
    changed = [head for head in heads if now[head.id] != before.get(head.id)]
    runs, graphs = read_runs(store, changed, {id: place[1] for id, place in before.items()}, above)
    graphs = [graph for graph in graphs if graph["fingerprint"] not in known]
    if actions is not None:
        for run, head in zip(runs, changed, strict=True):
            run["forms"] = actions.forms(head)
    after = Cursor(runs=now, graphs=[*known, *(graph["fingerprint"] for graph in graphs)])
    return Changes(pack(runs, graphs) if changed else None, after, heads)


def id_reused() -> StatewardError:
    return StatewardError("the run was deleted, and another has its id. Open a new explorer.")
