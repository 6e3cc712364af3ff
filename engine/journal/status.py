"""A run's status as a user means it, which for a parent depends on its children.

A parent that waits for children is stored as "waiting", and stays so while one of them is answered and works, until
it hears of that child's end. Meanwhile the family is at work, so such a parent is reported as "running".
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from stateward.engine.core.vocabulary import UserQueryReceived
from stateward.engine.journal.store import Head, Query, Store

_FEW = 20
"""Up to this many parents each get a query of their own. For more, one query for all waiting children is quicker."""


def needs_answer(head: Head) -> bool:
    """Whether a run waits for an outside event, other than a conversation's next query."""
    return head.status == "waiting" and any(tag != UserQueryReceived.__tag__ for tag in head.takes)


def current_head(store: Store, run: str) -> Head | None:
    head = store.head(run)
    return head and current(store, [head])[0]


def current_heads(store: Store, query: Query) -> list[Head]:
    wanted = query.status
    if wanted is None or ("running" in wanted) == ("waiting" in wanted):
        return current(store, store.heads(query))
    stored, limit = (
        replace(query, status={*wanted, "waiting"}, awaiting_only="running" in wanted),
        query.limit,
    )
    while True:
        found = store.heads(replace(stored, limit=limit))
        heads = [head for head in current(store, found) if head.status in wanted]
        if limit is None or len(found) < limit or len(heads) >= (query.limit or 0):
            return heads[: query.limit]
        limit *= 4


def current(store: Store, heads: list[Head]) -> list[Head]:
    children_of: Callable[[str], list[Head]]
    if sum(head.awaits > 0 for head in heads) <= _FEW:

        def children_of(parent: str) -> list[Head]:
            return store.heads(Query(parent=parent, status=("waiting",)))
    else:
        by_parent = defaultdict[str | None, list[Head]](list)
        for child in store.heads(Query(status=("waiting",))):
            by_parent[child.parent].append(child)
        children_of = by_parent.__getitem__

    def is_at_work(head: Head) -> bool:
        if head.status != "waiting" or not head.awaits:
            return False
        return sum(not is_at_work(child) for child in children_of(head.id)) < head.awaits

    return [replace(head, status="running", takes=()) if is_at_work(head) else head for head in heads]
