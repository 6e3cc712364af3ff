"""A run's events. No question rescans them: a fold goes on from where it was, and the rest use an index by type.

The index is brought up to date when a question needs it, so a run that asks none pays for none.
"""

import copy
import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

from stateward.engine.core.class_paths import counts_as
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.events import MOST_KINDS, Event, time_of
from stateward.engine.core.namesakes import explain_namesake

E = TypeVar("E", bound=Event)
T = TypeVar("T")

TIMES_PER_EVENT = 20  # a time costs little, so a window may reach further back than the events kept
_REQUIRED: Any = object()
_indexing = threading.RLock()
"""A plain activity asks from its thread, while the loop asks too."""


def after_fork() -> None:
    global _indexing
    _indexing = threading.RLock()


class Fold(Generic[T]):
    """A value derived from events. Make one with `@fold`, and read it with `log.fold`."""

    def __init__(self, events: tuple[type[Event], ...], start: T, step: Callable[[T, Any], T]) -> None:
        self._events = events
        self._start = start
        self._step = step
        self._name: str = getattr(step, "__name__", "fold")
        self._takes: dict[type[Event], bool] = {}

    def _fresh(self) -> T:
        return self._start if self._start is None else copy.deepcopy(self._start)

    def _over(self, value: T, events: list[Event]) -> T:
        takes = self._takes
        for event in events:
            kind = type(event)
            if (is_taken := takes.get(kind)) is None:
                if len(takes) >= MOST_KINDS:
                    takes.clear()
                is_taken = takes[kind] = counts_as(kind, self._events)
            if is_taken:
                value = self._step(value, event)
        return value


def fold(*events: type[Event], start: Any) -> Callable[[Callable[[T, Any], T]], Fold[T]]:
    """Define derived data, such as a total or a conversation, as `(so_far, event) -> so_far`.

    Each event of the given types is folded once. Every run has its own copy of `start`, so the function
    may change the value in place and return it.
    """
    return lambda step: Fold(events or (Event,), start, step)


class Series:
    """The events of one concrete type."""

    __slots__ = ("count", "events", "seqs", "times")

    def __init__(self) -> None:
        self.count = 0
        self.events: list[Any] = []
        self.seqs: list[float] = []
        self.times: list[float] = []

    def absorb(self, other: "Series") -> None:
        self.count += other.count
        self.events = _merged([self, other], lambda series: 0)
        self.seqs, self.times = sorted(self.seqs + other.seqs), sorted(self.times + other.times)


class Log:
    """The events that a run has taken or emitted. Every method takes subclasses too. `run` is the run's id."""

    __slots__ = (
        "_declared",
        "_entries",
        "_folded",
        "_indexed",
        "_keep",
        "_matches",
        "_now",
        "_pending_event",
        "_seq",
        "_series",
        "run",
    )  # fmt: skip

    def __init__(self, run: str = "", keep: int | None = None, folds: tuple[Fold[Any], ...] = ()) -> None:
        self.run = run
        self._keep = keep
        self._declared = folds
        self._seq = 0
        self._entries: list[Any] = []
        """The seq, time and event of each in turn, flat, so that the garbage collector has one object to visit.
        A machine that lives for ever has here only those since its last compaction."""
        self._indexed = 0
        self._series: dict[type[Event], Series] = {}
        self._matches: dict[Any, list[Series]] = {}
        self._folded: dict[Fold[Any], tuple[Any, Any]] = {}
        """Each value with how far it has got: a place in `_entries`, or a seq if those are compacted."""
        self._now = 0.0
        """The time of the last event that was compacted."""
        self._pending_event: tuple[Event, float] | None = None
        """While a guard or a timer's function runs: the event, which is not in the log yet, and the time."""

    @property
    def now(self) -> float:
        """Seconds since 1970: the time of the event that a guard or timer is given, or else of the latest."""
        if (in_hand := self._pending_event) is not None:
            return time_of(*in_hand)
        last = self._entries[-2:]
        return time_of(last[1], last[0]) if last else self._now

    def count(self, event: type[Event], *, within: Duration | None = None) -> int:
        """How many there have been, in all or in the window that ends at `now`."""
        total = 0
        if within is None:
            for series in self._of(event):
                total += series.count
            return total
        now = self.now
        since = now - in_seconds(within, "within")
        for series in self._of(event):
            kept = (self._keep or series.count) * TIMES_PER_EVENT
            if series.count > kept and series.times[-kept] >= since:
                raise self._forgotten(f"that window holds over {kept:,} of {event.__name__}")
            total += bisect_right(series.times, now) - bisect_left(series.times, since)
        return total

    @overload
    def last(self, event: type[E]) -> E: ...
    @overload
    def last(self, event: type[E], default: T) -> E | T: ...
    def last(self, event: type[Event], default: Any = _REQUIRED) -> Any:
        """The newest one. With none, `default` or else a `LookupError`."""
        newest = None
        for series in self._of(event):
            if newest is None or series.seqs[-1] > newest.seqs[-1]:
                newest = series
        if newest is not None:
            return newest.events[-1]
        if default is _REQUIRED:
            namesakes = (explain_namesake(kind, [event]) for kind in self._series)
            fix = next(
                filter(None, namesakes), f" Write log.last({event.__name__}, None) where that can happen."
            )
            raise LookupError(f"run {self.run!r} has no {event.__name__} yet.{fix}")
        return default

    def all(self, event: type[E], *, last: int | None = None) -> list[E]:
        """All of them, or the `last` few, oldest first."""
        found = self._of(event)
        if self._keep and (last is None or last > self._keep) and any(s.count > self._keep for s in found):
            raise self._forgotten(f"there have been over {self._keep:,} of {event.__name__}")
        if last is None:
            return _merged(found, lambda series: 0)
        return _merged(found, lambda series: -last)[-last:] if last > 0 else []

    def fold(self, derived: Fold[T]) -> T:
        """The current value of a `@fold`. It is the log's own copy, so do not change it."""
        # Popped, so that a step that raises half way leaves nothing half folded.
        upto, value = self._folded.pop(derived, None) or (0, derived._fresh())
        end, events = self._kept_after(upto, derived) if self._keep else self._entered_after(upto)
        value = derived._over(value, events)
        self._folded[derived] = (end, value)
        result: T = value
        return result

    def _entered_after(self, place: int) -> tuple[int, list[Event]]:
        entries = self._entries[place:]
        return place + len(entries), entries[2::3]

    def _kept_after(self, seq: float, derived: Fold[Any]) -> tuple[float, list[Event]]:
        assert self._keep
        with _indexing:
            found = self._of(derived._events)
            if derived not in self._declared and any(s.count > self._keep for s in found):
                raise self._forgotten(f"the fold {derived._name!r} is not in Machine(folds=...)")
            if seq == 0 and any(s.count > len(s.events) for s in found):
                raise self._forgotten(f"the fold {derived._name!r} raised an exception earlier")
            end = max([seq, *(series.seqs[-1] for series in found)])
            return end, _merged(found, lambda series: bisect_right(series.seqs, seq))

    def _add(self, seq: int, time: float, event: Event) -> None:
        self._entries += (seq, time, event)
        self._seq = seq

    def _insert(self, before: int, events: list[tuple[float, Event]]) -> None:
        """Add events that have no record here, each with its time, between record `before` and the last.

        They get fractions for seqs. Anywhere but at the end, the index and the folds must begin again.
        """
        added = [
            part
            for number, (time, event) in enumerate(events, 1)
            for part in (before - 1 + number / (len(events) + 1), time, event)
        ]
        with _indexing:
            entries = self._entries
            place = 3 * bisect_left(range(0, len(entries), 3), before, key=entries.__getitem__)
            if added and place < len(entries):
                self._indexed, self._series, self._matches, self._folded = 0, {}, {}, {}
            entries[place:place] = added

    def _copy(self) -> "Log":
        """Only for a log that is never compacted."""
        assert not self._keep
        copied = Log(self.run)
        copied._entries, copied._seq = self._entries[:], self._seq
        return copied

    def _index(self) -> None:
        with _indexing:
            while entry := self._entries[self._indexed : self._indexed + 3]:
                seq, time, event = entry
                series = self._series.get(type(event)) or Series()
                insort(series.times, time_of(event, time))
                series.count += 1
                series.events.append(event)
                series.seqs.append(seq)
                if series.count == 1:
                    self._series, self._matches = self._series | {type(event): series}, {}
                self._indexed += 3

    def _compact(self) -> None:
        """Forget what a machine that lives for ever does not promise to keep."""
        assert self._keep
        with _indexing:
            self._index()
            self._now, self._entries, self._indexed = self.now, [], 0
        for derived in self._declared:
            self.fold(derived)
        for series in self._series.values():
            del series.events[: -self._keep], series.seqs[: -self._keep]
            del series.times[: -self._keep * TIMES_PER_EVENT]

    def _of(self, wanted: type[Event] | tuple[type[Event], ...]) -> list[Series]:
        if self._indexed < len(self._entries):
            self._index()
        matches = self._matches
        found = matches.get(wanted)
        if found is None:
            found = matches[wanted] = [s for t, s in self._series.items() if counts_as(t, wanted)]
        return found

    def _forgotten(self, why: str) -> LookupError:
        return LookupError(
            f"{why}, and a machine that lives for ever keeps only its recent events. "
            "Use a fold listed in Machine(folds=...), ask for fewer, or raise Machine(keep=...)."
        )


def _merged(found: list[Series], start: Callable[[Series], int]) -> list[Any]:
    if len(found) == 1:
        return found[0].events[start(found[0]) :]
    pairs = [pair for s in found for pair in zip(s.seqs[start(s) :], s.events[start(s) :], strict=True)]
    return [event for _, event in sorted(pairs, key=lambda pair: pair[0])]
