"""The in-memory counterpart of the SQL stores' indexes on `runs`."""

import heapq
import itertools
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import get_args

from stateward.engine.core.records import Status
from stateward.engine.journal.incidents import family_of
from stateward.engine.journal.listing import SAMPLE, Index, groups_of, indexes, labels_of
from stateward.engine.journal.rows import rest_status
from stateward.engine.journal.store import BLOCK, SPAN, Head, Query

_Item = tuple[float, str]
"""What to sort by, and a run's id."""
_Entry = tuple[Hashable, _Item]
"""The key of a list, and an item of it."""


class HeadIndex:
    """Sorted lists of runs' ids, by what they are looked up by. The caller holds the store's lock."""

    def __init__(self) -> None:
        self._lists: dict[Hashable, list[_Item]] = {}
        self._order: dict[str, tuple[int, str]] = {}
        self._labels: dict[str, Sequence[str]] = {}
        self._count = 0
        self._roots: set[str] = set()

    def add(self, head: Head, own_labels: Sequence[str]) -> None:
        self._count += 1
        self._order[head.id] = (self._count, head.id)
        self._roots.add(head.root)
        labels = self._labels.get(head.parent, ()) if head.parent in self._order else own_labels
        if labels:
            self._labels[head.id] = labels
        if labels or "/" in head.id:
            self._insert(self._fixed_entries(head))
        self._insert(self._entries(head))

    def move(self, old: Head, new: Head) -> None:
        self._remove(self._entries(old))
        self._insert(self._entries(new))

    def drop(self, head: Head) -> None:
        self._remove([*self._entries(head), *self._fixed_entries(head)])
        del self._order[head.id]
        self._labels.pop(head.id, None)

    def _insert(self, entries: Iterable[_Entry]) -> None:
        for key, item in entries:
            insort(self._lists.setdefault(key, []), item)

    def _remove(self, entries: Iterable[_Entry]) -> None:
        for key, item in entries:
            items = self._lists[key]
            del items[bisect_left(items, item)]
            if not items:
                del self._lists[key]

    def _fixed_entries(self, head: Head) -> Iterator[_Entry]:
        item = self._order[head.id]
        for label in self._labels.get(head.id, ()):
            yield (label, "top" if head.parent is None else "nested"), item
        if (family := family_of(head.id)) != head.id:
            yield ("family", family), item

    def _entries(self, head: Head) -> Iterator[_Entry]:
        item, level = self._order[head.id], "top" if head.parent is None else "nested"
        yield (level, head.root, head.status), item
        if status := rest_status(head):
            group = (level, head.root, status)
            yield (group, head.state), item
            for size in (BLOCK, SPAN):
                yield (group, size, item[0] // size), (head.updated, head.id)
        if head.asks is not None:
            yield ("inbox", head.root), item
        if head.parent is not None:
            yield ("child", head.parent, head.status), item
        if head.owner is None:
            if head.due is not None:
                yield ("due", head.root), (head.due, head.id)
        elif not head.is_remote:
            yield "leased", item
        if head.status == "waiting" and head.awaits > 0 and head.owner is not None:
            yield "awaiting", item

    def newest_first(self, query: Query, also: set[str]) -> Iterator[_Item]:
        """The numbers and ids of the runs with the query's labels that may match it, and of those in `also`."""
        walks = [self._walk(sorted(self._order[run] for run in also), query)]
        if query.parent is not None:
            walks += (self._list(("child", query.parent, status), query) for status in _statuses(query))
        roots = self._roots if query.root is None else [query.root]
        for root in roots if query.parent is None else ():
            options = indexes(query, root)
            if len(options) > 1:
                options.sort(key=lambda index: self._size(query, root, index))
            walks += self._walks(query, root, options[0])
        merged = heapq.merge(*walks, reverse=True)
        if query.actor is None and not query.metadata:
            return (item for item, _ in itertools.groupby(merged))
        wanted = [set(labels_of(query, root)) for root in roots]
        return (
            item
            for item, _ in itertools.groupby(merged)
            if any(labels.issubset(self._labels.get(item[1], ())) for labels in wanted)
        )

    def _size(self, query: Query, root: str, index: Index) -> int:
        return len(list(itertools.islice(itertools.chain(*self._walks(query, root, index)), SAMPLE)))

    def _walks(self, query: Query, root: str, index: Index) -> Iterator[Iterator[_Item]]:
        """The groups of an index, as in `listing.py`."""
        levels = ["top"] if query.top_level else ["top", "nested"]
        if index.name == "inbox":
            yield self._list(("inbox", root), query)
        elif index.name == "label":
            yield from (self._list((index.label, level), query) for level in levels)
        else:
            for group in itertools.product(levels, [root], groups_of(query, index)):
                if index.name == "status" or group[2] == "running":
                    yield self._list(group, query)
                elif index.name == "state":
                    yield self._list((group, query.state), query)
                else:
                    yield self._by_time(group, query)

    def _by_time(self, group: Hashable, query: Query) -> Iterator[_Item]:
        newest = min(query.below or self._count, self._count)
        for first in range(newest - newest % SPAN, -1, -SPAN):
            items, places = self._in_time((group, SPAN, first // SPAN), query)
            if len(places) <= SAMPLE:
                yield from self._newest_of(items, places, query)
                continue
            for block in range(min(newest, first + SPAN - 1) // BLOCK, first // BLOCK - 1, -1):
                yield from self._newest_of(*self._in_time((group, BLOCK, block), query), query)

    def _in_time(self, key: Hashable, query: Query) -> tuple[Sequence[_Item], range]:
        """A list that is sorted by time, and the places in it that the query's times take in."""
        items = self._lists.get(key, ())
        start = 0 if query.since is None else bisect_left(items, (query.since, ""))
        end = len(items) if query.before is None else bisect_left(items, (query.before, ""))
        return items, range(start, end)

    def _newest_of(self, items: Sequence[_Item], places: range, query: Query) -> Iterable[_Item]:
        return self._walk(sorted(self._order[items[at][1]] for at in places), query) if places else ()

    def _list(self, key: Hashable, query: Query) -> Iterator[_Item]:
        return self._walk(self._lists.get(key, ()), query)

    @staticmethod
    def _walk(items: Sequence[_Item], query: Query) -> Iterator[_Item]:
        end = len(items) if query.below is None else bisect_left(items, (query.below, ""))
        return map(items.__getitem__, range(end - 1, -1, -1))

    def family(self, family: str) -> list[str]:
        """The runs for which `family_of` gives this."""
        return [family] * (family in self._order) + [
            run for _, run in self._lists.get(("family", family), ())
        ]

    def at_work(self) -> list[str]:
        """The running children, and the parents that have an owner while they wait."""
        keys = ["awaiting", *(("nested", root, "running") for root in self._roots)]
        return [run for key in keys for _, run in self._lists.get(key, ())]

    def leased(self) -> list[str]:
        """The runs whose owner is a process, alive or not."""
        return [run for _, run in self._lists.get("leased", ())]

    def due(self, root: str, now: float, limit: int) -> tuple[list[str], float | None]:
        """Runs with no owner that are due by `now`, and the time at which the next one is."""
        items = self._lists.get(("due", root), [])
        count = bisect_left(items, True, key=lambda item: item[0] > now)
        return [run for _, run in items[: min(count, limit)]], items[count][0] if count < len(items) else None


def _statuses(query: Query) -> set[str]:
    return set(get_args(Status) if query.status is None else query.status)
