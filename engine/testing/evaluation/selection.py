"""Which stored runs can be played against a machine, and what they called."""

from collections.abc import Iterable, Iterator

from stateward.engine.core.builtin import holds
from stateward.engine.core.vocabulary import ToolCallRequested
from stateward.engine.journal.store import Head, Query, Store, not_found
from stateward.engine.testing.evaluation.recording import Unreplayable


def runs_of(store: Store, machine: str) -> list[str]:
    """The machine's runs, oldest first. One that is below another of them is left out, since that one plays it."""
    heads = reversed(store.heads(Query(machine=machine)))
    return [head.id for head in heads if _same_above(store, head) is None]


def head_to_play(store: Store, id: str, machine: str) -> Head:
    """Raises `RunNotFound`, or `Unreplayable` if the run is not one of `runs_of`."""
    if (head := store.head(id)) is None:
        raise not_found(id)
    if head.parent is None and head.machine != machine:
        raise Unreplayable(f"it is a run of machine {head.machine!r}, not of {machine!r}.")
    if head.machine != machine:
        raise Unreplayable(
            f"it is a child of {head.parent!r}. Evaluate it with machine {head.machine!r}, or evaluate "
            f"{head.parent!r}, which plays it too."
        )
    if above := _same_above(store, head):
        raise Unreplayable(
            f"it is below {above.id!r}, of the same machine. Evaluate that, which plays it too."
        )
    return head


def tools_called(store: Store, ids: Iterable[str]) -> Iterator[str]:
    """The name of each tool or function that these runs and their descendants called."""
    for head in (member for top in filter(None, map(store.head, ids)) for member in store.family(top)):
        records = store.read(head.id, 0, head.seq)
        yield from (record.data["name"] for record in records if holds(record, ToolCallRequested))


def _same_above(store: Store, head: Head) -> Head | None:
    """The topmost ancestor of the same machine. Played alone, the run would count its depth from 0."""
    found, at = None, head
    while at.parent is not None and (parent := store.head(at.parent)) is not None:
        found, at = parent if parent.machine == head.machine else found, parent
    return found
