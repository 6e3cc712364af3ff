"""Who started a run, with what metadata, and the labels by which stores find runs by those."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from stateward.engine.core.records import Record
from stateward.engine.journal.store import Head, Store, Write, not_found

FORKED_BY = "forked_by"
"""In the `detail` of a fork's first record: the actor who made the fork, if one was named."""


class Starter(NamedTuple):
    """The actor and the metadata that a run began with."""

    actor: str | None
    metadata: Mapping[str, Any]

    @classmethod
    def of(cls, first: Record) -> "Starter":
        return cls(first.detail.get(FORKED_BY, first.actor), first.metadata)

    def labels(self, root: str) -> list[str]:
        """A digest of the actor, and of each item of the metadata. So an index entry is short, whatever the value."""
        facts: list[list[Any]] = [[root, name, value] for name, value in self.metadata.items()]
        if self.actor is not None:
            facts.append([root, self.actor])
        texts = (json.dumps(fact, sort_keys=True) for fact in facts)
        return [hashlib.blake2b(text.encode(), digest_size=16).hexdigest() for text in texts]


def own_labels(write: Write) -> list[str]:
    """For a write that makes a run. A child has its parent's in their place, if the store has that."""
    return Starter.of(write.records[0]).labels(write.head.root) if write.records else []


def top_of(store: Store, head: Head) -> Head:
    """The run's furthest ancestor in the store, or itself."""
    while head.parent is not None and (parent := store.head(head.parent)) is not None:
        head = parent
    return head


def starter(store: Store, head: Head) -> Starter:
    """That of the top of the run's family, since a child belongs to whoever its chat belongs to."""
    for first in store.records(top_of(store, head).id, 0, 1):
        return Starter.of(first)
    raise not_found(head.id)
