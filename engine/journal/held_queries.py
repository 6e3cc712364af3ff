"""The queries that a chat has deferred and not yet read, found from its records alone."""

from collections.abc import Callable

from stateward.engine.core.vocabulary import UserQueryReceived
from stateward.engine.journal.store import Head, Store

_QUERY = UserQueryReceived.__tag__
_PAGE = 50


def in_chat(store: Store, head: Head, above: Callable[[], list[str]] | None = None) -> list[str]:
    """The text of those that this run and its ancestors hold. `above` gives the ancestors', if they are known."""
    if above is not None:
        return [*above(), *_held_by(store, head)]
    parent = store.head(head.parent) if head.parent else None
    return [*(in_chat(store, parent) if parent else ()), *_held_by(store, head)]


def _held_by(store: Store, head: Head) -> list[str]:
    """Queries are taken in order, so this reads back only as far as the arrival of the last one that was taken."""
    held: list[str] = []
    taken_up_to = 0
    for record in store.newest_first(head, _PAGE):
        if record.seq == head.seq > _PAGE and not _can_defer(store, record.fingerprint):
            break  # or a long run that is no chat would be read to its start
        if record.seq <= taken_up_to:
            break
        if record.row == f"defer {_QUERY}" or (record.kind == "defer" and record.type == _QUERY):
            held.append(str(record.data.get("content", "")))
        elif record.origin == "outside" and record.row and _QUERY in (record.type, record.row.split()[0]):
            taken_up_to = taken_up_to or record.detail.get("held", record.seq)
    return held[::-1]


def _can_defer(store: Store, fingerprint: str) -> bool:
    graph = store.graph(fingerprint)
    return graph is None or any(row["action"] == "defer" for row in graph["rows"])
