"""A run's status as a user means it, which for a parent depends on its children.

A parent that waits for children is stored as "waiting". It stays so while an answered child works, and until it has
recorded that child's end. Meanwhile the family is at work, so such a parent is reported as "running".
"""

from collections import Counter
from dataclasses import replace

from stateward.engine.core.vocabulary import UserQueryReceived
from stateward.engine.journal.store import Head, Query, Store

RETRY_TURN = "RetryTurn"
"""The tag of the assistant's event that tries a turn again. A chat takes it, but does not wait for it."""


def needs_answer(head: Head) -> bool:
    """Whether a run waits for an outside event, other than a conversation's next query."""
    query = UserQueryReceived.__tag__
    unasked = (query, RETRY_TURN) if query in head.takes else ()
    return head.status == "waiting" and any(tag not in unasked for tag in head.takes)


def current_head(store: Store, run: str) -> Head | None:
    """`Store.head`, with the reported status."""
    head = store.head(run)
    return head and current(store, [head])[0]


def current_heads(store: Store, query: Query) -> list[Head]:
    """`Store.heads`, selected by the reported status."""
    wanted, limit = query.status, query.limit
    if wanted is None or ("running" in wanted) == ("waiting" in wanted):
        return current(store, store.heads(query))
    while True:  # some of what is read may turn out to have the other status, and then more is needed
        found = store.heads(replace(query, limit=limit, active_parents="running" in wanted))
        heads = [head for head in current(store, found) if head.status in wanted]
        if limit is None or len(found) < limit or len(heads) >= (query.limit or 0):
            return heads[: query.limit]
        limit *= 4


def current(store: Store, heads: list[Head]) -> list[Head]:
    """These stored heads, each with its reported status."""
    parents = [head.id for head in heads if head.status == "waiting" and head.awaits > 0]
    if not parents:
        return heads
    children = current(store, store.waiting_children(parents))
    idle = Counter(child.parent for child in children if child.status == "waiting")
    return [
        replace(head, status="running", takes=())
        if head.status == "waiting" and idle[head.id] < head.awaits
        else head
        for head in heads
    ]
