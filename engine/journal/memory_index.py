"""The in-memory counterpart of the SQL stores' indexes on `runs`."""

import heapq
import itertools
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from typing import get_args

from stateward.engine.core.records import Status
from stateward.engine.journal.store import Head, Query

_Item = tuple[float, str]
"""What to sort by, and a run's id."""


class HeadIndex:
    """Sorted lists of runs' ids, by what they are looked up by. The caller holds the store's lock."""

    def __init__(self) -> None:
        self._lists: dict[Hashable, list[_Item]] = {}
        self._order: dict[str, _Item] = {}
        self._numbers = itertools.count()
        self._roots: set[str] = set()

    def move(self, old: Head | None, new: Head | None) -> None:
        """Replace a run's entries. `old` is None for a new run, and `new` for a deleted one."""
        if old is not None:
            for key, item in self._entries(old):
                items = self._lists[key]
                del items[bisect_left(items, item)]
                if not items:
                    del self._lists[key]
            if new is None:
                del self._order[old.id]
        if new is not None:
            if old is None:
                self._order[new.id] = (next(self._numbers), new.id)
                self._roots.add(new.root)
            for key, item in self._entries(new):
                insort(self._lists.setdefault(key, []), item)

    def _entries(self, head: Head) -> Iterator[tuple[Hashable, _Item]]:
        item = self._order[head.id]
        yield ("top" if head.parent is None else "nested", head.root, head.status), item
        if head.parent is not None:
            yield ("child", head.parent, head.status), item
        if head.owner is None:
            if head.due is not None:
                yield ("due", head.root), (head.due, head.id)
        elif not head.is_remote:
            yield "leased", item
        if head.status == "waiting" and head.awaits > 0 and head.owner is not None:
            yield "awaiting", item

    def newest_first(self, query: Query, also: set[str]) -> Iterator[str]:
        """The runs that have the query's status and its parent, or else its root and level; and those in `also`."""
        if query.parent is not None:
            groups = [("child", query.parent)]
        else:
            roots = self._roots if query.root is None else [query.root]
            groups = list(itertools.product(["top"] if query.top_level else ["top", "nested"], roots))
        statuses = set(get_args(Status) if query.status is None else query.status)
        lists = [self._lists.get((*group, status)) for group in groups for status in statuses]
        lists.append(sorted(self._order[run] for run in also))
        return (run for _, run in heapq.merge(*map(reversed, filter(None, lists)), reverse=True))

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
