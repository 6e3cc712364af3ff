"""What runs have used, and how often they have failed."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stateward.engine.core.builtin import holds
from stateward.engine.core.joins import ChildEnded, ChildrenAbandoned, ChildrenChecked
from stateward.engine.core.messages import NOTHING_USED, ONE_CALL, Usage
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import LLMRequestFailed, LLMRequestSent, LLMResponseReceived
from stateward.engine.journal.incidents import count_failures, family_of
from stateward.engine.journal.store import Head, Store

_HAVE_USAGE = (LLMResponseReceived, LLMRequestFailed, ChildEnded, ChildrenAbandoned, ChildrenChecked)
_MAX_REMEMBERED = 10_000


class Tally(NamedTuple):
    """`usage` includes the children that have ended, and `failures` all its descendants."""

    usage: Usage
    failures: int


class Tallies:
    """For a list that is shown again and again: it reads only the records that a run has added since the last time."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._used: dict[tuple[str, float], tuple[int, Usage]] = {}
        """By id and time of creation, least recently asked for first: how many records were read, and their sum."""

    def of(self, heads: Sequence[Head]) -> list[Tally]:
        with self._lock:
            used = [self._usage(head) for head in heads]
        return list(map(Tally, used, failures_of(self._store, heads)))

    def _usage(self, head: Head) -> Usage:
        read, total = self._used.pop((head.id, head.created), (0, NOTHING_USED))
        if read > head.seq:
            read, total = 0, NOTHING_USED
        if read < head.seq:
            total += usage_in(self._store.read(head.id, read, head.seq))
        self._used[head.id, head.created] = head.seq, total
        if len(self._used) > _MAX_REMEMBERED:
            del self._used[next(iter(self._used))]
        return total


def usage_in(records: Iterable[Record]) -> Usage:
    total = NOTHING_USED
    for record in records:
        if record.kind == "note" and holds(record, LLMRequestSent):
            total += ONE_CALL
        elif record.kind == "note" and any(holds(record, kind) for kind in _HAVE_USAGE):
            is_counted = record.type == ChildEnded.__tag__ and "spawn" in record.data  # when it was found
            total += NOTHING_USED if is_counted else Usage(**record.data["usage"])
    return total


def failures_of(store: Store, heads: Sequence[Head]) -> list[int]:
    """For each run: its failures and failed tool calls, with those of its descendants."""
    families = defaultdict(list)
    for incident in store.incidents_of(sorted({family_of(head.id) for head in heads})):
        families[incident.family].append(incident)
    return [
        count_failures(
            each
            for each in families[family_of(head.id)]
            if each.run.startswith(f"{head.id}/") or (each.run == head.id and each.seq <= head.seq)
        )
        for head in heads
    ]
