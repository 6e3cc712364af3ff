"""Answers for a store of format 1, which is read as it is. They come from its journals, so they are slow but right."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from stateward.engine.core.records import UNFINISHED
from stateward.engine.journal.incidents import Incident, between, family_of, find_incidents
from stateward.engine.journal.roles import roles_of
from stateward.engine.journal.starters import Starter, starter
from stateward.engine.journal.store import Head, Query, Store


def heads(store: Store, query: Query, plain: Callable[[Query], list[Head]]) -> list[Head]:
    """`plain` selects by the columns that format 1 has."""
    if not query.inbox and query.actor is None and not query.metadata:
        return plain(query)

    def matches(head: Head) -> bool:
        if query.inbox and not _note_what_it_asks(store, head):
            return False
        return set(wanted.labels(head.root)) <= set(starter(store, head).labels(head.root))

    wanted = Starter(query.actor, query.metadata or {})
    return list(itertools.islice(filter(matches, plain(replace(query, limit=None))), query.limit))


def incidents(store: Store, root: str | None, since: float | None, before: float | None) -> list[Incident]:
    return between(_incidents(store, store.heads(Query(root, since=since))), since, before)


def incidents_of(store: Store, families: Sequence[str]) -> list[Incident]:
    wanted = set(families)
    return _incidents(store, (head for head in store.heads(Query()) if family_of(head.id) in wanted))


def _incidents(store: Store, heads: Iterable[Head]) -> list[Incident]:
    return [
        incident
        for head in heads
        for incident in find_incidents(head.root, head.machine, store.read(head.id, 0, head.seq), store.graph)
    ]


def _note_what_it_asks(store: Store, head: Head) -> bool:
    if head.status == "waiting" or head.phase == "held":
        awaits = len(store.heads(Query(parent=head.id, status=UNFINISHED)))
        for last in store.records(head.id, head.seq - 1, head.seq):
            head.asks = roles_of(last.fingerprint, store.graph).waits_for(replace(head, awaits=awaits))
    return head.asks is not None
