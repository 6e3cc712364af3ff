"""The events of one class in a snapshot, in compressed pages. See packed_log.py."""

import base64
import json
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stateward.engine.core.events import Event

PAGE_EVENTS = 50
"""The most events in a page, which bounds the cost of reading one of them."""

Row = tuple[float, float, str]
"""The seq of an event's record, when the event happened, and its JSON."""
Page = tuple[int, float, float, str]
"""Of this page and all before it: how many events they have, the last seq, and the latest time. Then its rows."""


def add_pages(pages: list[Page], rows: Sequence[Row]) -> None:
    for start in range(0, len(rows), PAGE_EVENTS):
        count, _, latest, _ = pages[-1] if pages else (0, 0, -math.inf, "")
        part = rows[start : start + PAGE_EVENTS]
        text = base64.b64encode(zlib.compress(json.dumps(part).encode(), 1)).decode()
        pages.append((count + len(part), part[-1][0], max(latest, *(row[1] for row in part)), text))


class Pages:
    """Reads pages from either end. Each event is decoded once, when it is first reached."""

    def __init__(self, kind: type[Event], pages: Sequence[Page], decode: Callable[[str], Event]) -> None:
        self.kind, self._pages, self._decode = kind, pages, decode
        self.count, self.last_seq, *_ = pages[-1]
        self.is_decoded = False
        """Whether a reading has gone from one end to the other."""
        self._opened: dict[int, list[list[Any]]] = {}
        """The rows of each page that has been read. A decoded event takes the place of its JSON."""

    def entries(self, newest_first: bool = False) -> Iterator[tuple[float, float, Event]]:
        order = -1 if newest_first else 1
        for number in range(len(self._pages))[::order]:
            for row in self._rows(number)[::order]:
                seq, time, event = row
                if type(event) is str:
                    event = row[2] = self._decode(event)
                yield seq, time, event
        self.is_decoded = True

    def count_between(self, since: float, until: float) -> int:
        total = 0
        for number in reversed(range(len(self._pages))):
            if self._pages[number][2] < since:
                break
            total += sum(since <= time <= until for _, time, _ in self._rows(number))
        return total

    def _rows(self, number: int) -> list[list[Any]]:
        if number not in self._opened:
            self._opened[number] = json.loads(zlib.decompress(base64.b64decode(self._pages[number][3])))
        return self._opened[number]
