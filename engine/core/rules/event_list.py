"""What `log.all` gives the guard of an `only_if`, so that a search costs only as much as it reads."""

import functools
import heapq
from collections import UserList
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Any, Self

from stateward.engine.core.log import Kinds, Log

NEAR = 100
"""An index or a slice within this many events of an end is read from there. Any other makes the whole list."""


class _Selection:
    """The events of some types that one log had when this was made. The log must not be one that is compacted."""

    def __init__(self, log: Log, wanted: Kinds) -> None:
        found, self._packed = log._parts(wanted)
        self._series = [(series, len(series.seqs)) for series in found]
        self.count = sum(count for _, count in self._series) + sum(pages.count for pages in self._packed)

    def read(self, newest_first: bool) -> Iterable[Any]:
        def part(values: list[Any], count: int) -> Iterator[Any]:
            return map(values.__getitem__, reversed(range(count))) if newest_first else islice(values, count)

        if len(self._series) == 1 and not self._packed:
            series, count = self._series[0]
            return part(series.events, count)
        held = (zip(part(s.seqs, count), part(s.events, count), strict=True) for s, count in self._series)
        parts: list[Iterable[Any]] = [*held, *(pages.entries(newest_first) for pages in self._packed)]
        return map(itemgetter(-1), heapq.merge(*parts, key=itemgetter(0), reverse=newest_first))


class EventList(UserList[Any]):
    """Behaves as a list, but is not filled for a loop, `reversed`, `len`, or an index near either end."""

    _selections: list[_Selection]

    @classmethod
    def of(cls, logs: Iterable[Log], wanted: Kinds) -> Self:
        events = cls.__new__(cls)  # `__init__` would set `data`
        events._selections = [_Selection(log, wanted) for log in logs]
        return events

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return list(self._read(newest_first=False))

    @property
    def _is_filled(self) -> bool:
        return "data" in self.__dict__

    def __len__(self) -> int:
        return len(self.data) if self._is_filled else sum(each.count for each in self._selections)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data) if self._is_filled else self._read(newest_first=False)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.data) if self._is_filled else self._read(newest_first=True)

    def __getitem__(self, index: Any) -> Any:
        if self._is_filled:
            return self.data[index]
        count = len(self)
        places = range(count)[index]
        if isinstance(places, int):
            return self[places : places + 1][0]
        if not places:
            return []
        first, last = sorted((places[0], places[-1]))
        if min(last + 1, count - first) > NEAR:
            return self.data[index]
        if last + 1 <= count - first:
            oldest = list(islice(self, last + 1))
            return [oldest[place] for place in places]
        newest = list(islice(reversed(self), count - first))
        return [newest[count - 1 - place] for place in places]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def copy(self) -> Any:
        return list(self)

    __copy__ = copy

    def _read(self, newest_first: bool) -> Iterator[Any]:
        selections = self._selections[:: -1 if newest_first else 1]
        return chain.from_iterable(each.read(newest_first) for each in selections)
