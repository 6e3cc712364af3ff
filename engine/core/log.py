"""A run's events, indexed by type so that no question rescans them."""

import copy
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

from stateward.engine.core.events import Event, time_of
from stateward.engine.core.labels import Duration, in_seconds

E = TypeVar("E", bound=Event)
T = TypeVar("T")

TIMES_PER_EVENT = 20  # a time costs little, so a window may reach further back than the events kept
_REQUIRED: Any = object()


class Fold(Generic[T]):
    """A value derived from events. Make one with `@fold`, and read it with `log.fold`."""

    def __init__(self, events: tuple[type[Event], ...], start: T, step: Callable[[T, Any], T]) -> None:
        self.events = events
        self.start = start
        self.step = step
        self.name: str = getattr(step, "__name__", "fold")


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
        self.seqs: list[int] = []
        self.times: list[float] = []


class Log:
    """The events that a run has taken or emitted. Every method takes subclasses too.

    `run` is the run's id, and `now` the time of the event in hand, in seconds since 1970.
    """

    __slots__ = ("_declared", "_folded", "_keep", "_matches", "_seq", "_series", "now", "run")

    def __init__(self, run: str = "", keep: int | None = None, folds: tuple[Fold[Any], ...] = ()) -> None:
        self.run = run
        self.now = 0.0
        self._keep = keep
        self._declared = folds
        self._seq = 0
        self._series: dict[type[Event], Series] = {}
        self._matches: dict[Any, list[Series]] = {}
        self._folded: dict[Fold[Any], tuple[int, Any]] = {}

    def count(self, event: type[Event], *, within: Duration | None = None) -> int:
        """How many there have been, in all or in the window that ends at `now`."""
        total = 0
        if within is None:
            for series in self._of(event):
                total += series.count
            return total
        since = self.now - in_seconds(within, "within")
        for series in self._of(event):
            kept = (self._keep or series.count) * TIMES_PER_EVENT
            if series.count > kept and series.times[-kept] >= since:
                raise self._forgotten(f"that window holds over {kept:,} of {event.__name__}")
            total += bisect_right(series.times, self.now) - bisect_left(series.times, since)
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
            raise LookupError(
                f"run {self.run!r} has no {event.__name__} yet. "
                f"Write log.last({event.__name__}, None) where that can happen."
            )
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
        found = self._of(derived.events)
        if self._keep and derived not in self._declared and any(s.count > self._keep for s in found):
            raise self._forgotten(f"the fold {derived.name!r} is not in Machine(folds=...)")
        # Popped, so that a step that raises half way leaves nothing half folded.
        upto, value = self._folded.pop(derived, None) or (0, copy.deepcopy(derived.start))
        if upto == 0 and any(s.count > len(s.events) for s in found):
            raise self._forgotten(f"the fold {derived.name!r} raised an exception earlier")
        if upto < self._seq:
            for event in _merged(found, lambda series: bisect_right(series.seqs, upto)):
                value = derived.step(value, event)
        self._folded[derived] = (self._seq, value)
        result: T = value
        return result

    def _add(self, seq: int, time: float, event: Event) -> None:
        series = self._series.get(type(event))
        if series is None:
            series = self._series[type(event)] = Series()
            self._matches.clear()
        self._seq = seq
        series.count += 1
        series.events.append(event)
        series.seqs.append(seq)
        self.now = time = time_of(event, time) if event.__time__ else time
        insort(series.times, time)

    def _compact(self) -> None:
        """Forget what a machine that lives for ever does not promise to keep."""
        assert self._keep
        for derived in self._declared:
            self.fold(derived)
        for series in self._series.values():
            del series.events[: -self._keep], series.seqs[: -self._keep]
            del series.times[: -self._keep * TIMES_PER_EVENT]

    def _of(self, wanted: type[Event] | tuple[type[Event], ...]) -> list[Series]:
        found = self._matches.get(wanted)
        if found is None:
            found = self._matches[wanted] = [s for t, s in self._series.items() if issubclass(t, wanted)]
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
