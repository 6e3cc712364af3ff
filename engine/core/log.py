"""A run's events, as guards and activities query them.

No query rescans the log: a fold carries on from the last event that it saw, and other queries use an index by
event type. The index is updated only when a query needs it, so a run that never asks pays nothing for it.
"""

import copy
import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any, Generic, Protocol, TypeVar, overload

from stateward.engine.core.class_paths import counts_as
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.events import MAX_EVENT_CLASSES, Event, time_of
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.pages import Pages
from stateward.engine.core.records import Sender

E = TypeVar("E", bound=Event)
T = TypeVar("T")

Kinds = type[Event] | tuple[type[Event], ...]
Entry = tuple[float, float, Event]
"""The seq and time of an event's record, and the event. An event copied from a child has a fractional seq."""

TIMES_PER_EVENT = 20  # timestamps are small, so `count(within=)` may reach further back than the events kept
_REQUIRED: Any = object()
_EMPTY: Mapping[Any, Any] = {}
"""Shared by the logs that have had no query, which saves each sleeping run 128 bytes."""
_seq_of, _count_of = itemgetter(0), attrgetter("count")
_lock = threading.RLock()
"""Guards the indexes, since a synchronous activity queries its log from a thread while the event loop does too."""


def after_fork() -> None:
    global _lock
    _lock = threading.RLock()


class Fold(Generic[T]):
    """A value that is derived from a run's events. Make one with `@fold`, and read it with `Log.fold`."""

    _is_cached = False
    """Whether the snapshot of a run that keeps its whole log holds the value. See `PackedLog`."""

    def __init__(self, events: tuple[type[Event], ...], start: T, step: Callable[[T, Any], T]) -> None:
        self._events = events
        self._start = start
        self._step = step
        self._name: str = getattr(step, "__name__", "fold")
        self._takes: dict[type[Event], bool] = {}

    def _initial_value(self) -> T:
        return self._start if self._start is None else copy.deepcopy(self._start)

    def _apply(self, value: T, events: list[Event]) -> T:
        takes = self._takes
        for event in events:
            kind = type(event)
            if (is_taken := takes.get(kind)) is None:
                if len(takes) >= MAX_EVENT_CLASSES:
                    takes.clear()
                is_taken = takes[kind] = counts_as(kind, self._events)
            if is_taken:
                value = self._step(value, event)
        return value


def fold(*events: type[Event], start: Any) -> Callable[[Callable[[T, Any], T]], Fold[T]]:
    """Define a value that is derived from a run's events, such as a total or a conversation.

    Put it on a pure function of `(so_far, event)` that returns the new value, and read the result with `Log.fold`.
    Each event is folded once, so reading stays quick however long the log grows.

    Args:
        *events: The types of event to fold, with their subclasses. With none, every event is folded.
        start: The value before any event. Each run has its own copy, so the function may change the value in place
            and return it.

    Returns:
        A decorator that turns the function into a `Fold`.

    Example:
        ::

            from stateward.engine import Agent, Event, Machine, State, fold

            class Deposit(Event):
                amount: int

            @fold(Deposit, start=0)
            def balance(so_far: int, deposit: Deposit) -> int:
                return so_far + deposit.amount

            active = State("active")
            agent = Agent(Machine("account", active.on(Deposit).stay(), initial=active, forever=True, folds=[balance]))
            agent.send("account-1", Deposit(amount=30), start=True)
            assert agent.send("account-1", Deposit(amount=12)).log.fold(balance) == 42
    """
    return lambda step: Fold(events or (Event,), start, step)


@dataclass(slots=True)
class Series:
    """The index of the events of one concrete type."""

    count: int = 0
    seqs: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    events: list[Any] = field(default_factory=list)

    def __add__(self, other: "Series") -> "Series":
        seqs, times = sorted(self.seqs + other.seqs), sorted(self.times + other.times)
        return Series(self.count + other.count, seqs, times, _merged([self, other], lambda series: 0))


class Prefix(Protocol):
    """The start of a log that came from a snapshot, and is decoded only as far as queries need it."""

    seq: float
    """Of its last event."""

    def pages_of(self, wanted: Kinds) -> list[Pages]:
        """Its events of these types that have not been taken."""

    def take(self, wanted: Kinds) -> list[Entry]:
        """Decode its events of these types. No event is returned twice."""

    def take_fold(self, derived: Fold[Any]) -> tuple[float, Any] | None:
        """If it holds a value of the fold: the seq of the last event folded, and the value."""


class Log:
    """The events that a run has taken or emitted, in order. It is all that the run remembers.

    A guard is given the log as its first argument. An activity has it as `run.log`, and a caller as `outcome.log`.
    Each method that takes a type of event also finds its subclasses.

    In a machine with `forever=True`, the log keeps only recent events. There, a query that reaches further back
    raises `LookupError` rather than give a wrong answer.

    Attributes:
        run: The run's id.

    Example:
        ::

            from stateward.engine import Agent, Event, Final, Log, Machine, State

            class WrongPin(Event): ...

            def is_the_third(log: Log, event: WrongPin) -> bool:
                return log.count(WrongPin) == 2  # the log does not hold this event yet

            asking = State("asking")
            machine = Machine(
                "door",
                asking.on(WrongPin).when(is_the_third).to(Final("locked")),
                asking.on(WrongPin).stay(),
                initial=asking,
            )
            agent = Agent(machine)
            states = [agent.send("door-1", WrongPin(), start=True).state for _ in range(3)]
            assert states == ["asking", "asking", "locked"]
    """

    __slots__ = (
        "_declared",
        "_entries",
        "_folded",
        "_indexed",
        "_keep",
        "_latest_time",
        "_matches",
        "_pending_event",
        "_prefix",
        "_sender",
        "_seq",
        "_series",
        "run",
    )

    def __init__(self, run: str = "", keep: int | None = None, folds: tuple[Fold[Any], ...] = ()) -> None:
        self.run = run
        self._keep = keep
        self._declared = folds
        self._seq = 0
        self._entries: list[Entry] = []
        """Oldest first. It lacks the events that were compacted away, and those still encoded in `_prefix`."""
        self._prefix: Prefix | None = None
        self._folded: dict[Fold[Any], tuple[float, Any]] = {}
        """For each fold that has been read: the seq of the last event folded, and the value."""
        self._latest_time = 0.0
        """The time of the latest event, for when that is not in `_entries`."""
        self._pending_event: tuple[Event, float] | None = None
        """While a guard or a timer's function runs: the event, which is not in the log yet, and the time."""
        self._sender: Sender | None = None
        """While a guard judges an outside event: who sent it, with the metadata of that send alone."""
        self._indexed = 0
        """How many of `_entries` are in `_series`."""
        self._series: Mapping[type[Event], Series] = _EMPTY
        self._matches: Mapping[Kinds, list[Series]] = _EMPTY

    @property
    def now(self) -> float:
        """The time of the latest event, in seconds since 1970.

        In a guard or a timer's function it is the time of the event that the function is given. Use it there in
        place of the clock, so that the function stays pure.
        """
        if (pending := self._pending_event) is not None:
            return time_of(*pending)
        for seq, time, event in self._entries[-1:]:
            if seq >= self._seq:
                return time_of(event, time)
        return self._latest_time

    def count(self, event: type[Event], *, within: Duration | None = None) -> int:
        """Count the events of a type.

        Args:
            event: The type to count.
            within: Count only those in this period before `now`. It is in seconds, or a `timedelta`.
        """
        found, packed = self._parts(event)
        if within is None:
            return sum(map(_count_of, (*found, *packed)))
        total, now = 0, self.now
        since = now - in_seconds(within, "within")
        for pages in packed:
            total += pages.count_between(since, now)
        for series in found:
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
        """Get the newest event of a type.

        Args:
            event: The type to look for.
            default: What to return if there is none.

        Raises:
            LookupError: If there is none, and no `default` was given.
        """
        newest, (found, packed) = None, self._parts(event)
        for series in found:
            if newest is None or series.seqs[-1] > newest.seqs[-1]:
                newest = series
        if packed:
            pages = max(packed, key=attrgetter("last_seq"))
            if newest is None or pages.last_seq > newest.seqs[-1]:
                return next(pages.entries(newest_first=True))[2]
        if newest is not None:
            return newest.events[-1]
        if default is _REQUIRED:
            namesakes = (explain_namesake(type(series.events[0]), [event]) for series in self._of(Event))
            fix = next(
                filter(None, namesakes), f" Write log.last({event.__name__}, None) where that can happen."
            )
            raise LookupError(f"run {self.run!r} has no {event.__name__} yet.{fix}")
        return default

    def all(self, event: type[E], *, last: int | None = None) -> list[E]:
        """List the events of a type, oldest first.

        Args:
            event: The type to list.
            last: List only this many of the newest.
        """
        found, packed = (self._of(event), ()) if last is None else self._parts(event)
        if self._keep and (last is None or last > self._keep) and any(s.count > self._keep for s in found):
            raise self._forgotten(f"there have been over {self._keep:,} of {event.__name__}")
        if last is None:
            return _merged(found, lambda series: 0)
        if last <= 0:
            return []
        return _merged([*found, *(_newest(pages, last) for pages in packed)], lambda series: -last)[-last:]

    def fold(self, derived: Fold[T]) -> T:
        """Get the current value of a fold. The value is the log's own, so do not change it.

        Args:
            derived: A function that has `@fold` on it.
        """
        # Removed while in use, so that a step that raises leaves no half-updated value behind.
        known = self._folded.pop(derived, None) or (self._prefix and self._prefix.take_fold(derived))
        seq, value = known or (0, derived._initial_value())
        seq, events = (self._kept_after if self._keep else self._after)(seq, derived)
        result = derived._apply(value, events)
        self._folded[derived] = (seq, result)
        return result

    def _after(self, seq: float, derived: Fold[Any]) -> tuple[float, list[Event]]:
        """The seq that a fold will have reached, and the events after `seq` that it must be given."""
        if self._prefix and seq < self._prefix.seq:
            with _lock:
                self._decode(derived._events)
        entries = self._entries_after(seq)
        return entries[-1][0] if entries else seq, [event for _, _, event in entries]

    def _kept_after(self, seq: float, derived: Fold[Any]) -> tuple[float, list[Event]]:
        """As `_after`, for a log that is compacted."""
        assert self._keep
        with _lock:
            found = self._of(derived._events)
            if derived not in self._declared and any(s.count > self._keep for s in found):
                raise self._forgotten(f"the fold {derived._name!r} is not in Machine(folds=...)")
            if seq == 0 and any(s.count > len(s.events) for s in found):
                raise self._forgotten(f"the fold {derived._name!r} raised an exception earlier")
            end = max([seq, *(series.seqs[-1] for series in found)])
            return end, _merged(found, lambda series: bisect_right(series.seqs, seq))

    def _entries_after(self, seq: float) -> list[Entry]:
        with _lock:
            return self._entries[bisect_right(self._entries, seq, key=_seq_of) :]

    def _add(self, seq: int, time: float, event: Event) -> None:
        self._entries.append((seq, time, event))
        self._seq = seq

    def _insert(self, before: int, events: list[tuple[float, Event]]) -> None:
        """Add events that have no record in this run, each with its time, just before the record `before`."""
        step = len(events) + 1
        added = [(before - 1 + n / step, time, event) for n, (time, event) in enumerate(events, 1)]
        with _lock:
            if added and before <= self._seq:  # not at the end, so all that was derived is out of date
                self._decode(Event)
                self._prefix, self._folded = None, {}
                self._reset_index()
            place = bisect_left(self._entries, before, key=_seq_of)
            self._entries[place:place] = added

    def _copy(self) -> "Log":
        """Only for a log that is never compacted."""
        assert not self._keep
        copied = Log(self.run)
        with _lock:
            self._decode(Event)
            copied._entries, copied._seq = self._entries[:], self._seq
        return copied

    def _restore(
        self, seq: int, now: float, series: Iterable[Series], folded: dict[Fold[Any], tuple[float, Any]]
    ) -> None:
        """Take up where the log in a snapshot left off."""
        self._seq, self._latest_time, self._folded = seq, now, folded
        for each in series:
            kind = type(each.events[0])
            # A class that a function defined more than once had a series for each definition.
            self._series = {**self._series, kind: self._series[kind] + each if kind in self._series else each}

    def _set_prefix(self, prefix: Prefix) -> None:
        self._prefix = prefix

    def _compact(self) -> None:
        """Drop the events that a machine with `forever=True` does not promise to keep."""
        assert self._keep
        with _lock:
            self._index()
            self._latest_time, self._entries, self._indexed = self.now, [], 0
        for derived in self._declared:
            self.fold(derived)
        for series in self._series.values():
            del series.events[: -self._keep], series.seqs[: -self._keep]
            del series.times[: -self._keep * TIMES_PER_EVENT]

    def _of(self, wanted: Kinds) -> list[Series]:
        """The index of all the events of these types."""
        with _lock:
            self._decode(wanted)
            return self._parts(wanted)[0]

    def _parts(self, wanted: Kinds) -> tuple[list[Series], Sequence[Pages]]:
        """The events of these types, without decoding any: the index of some, and the pages of the others."""
        with _lock:
            packed = self._prefix.pages_of(wanted) if self._prefix else ()
            if packed and all(pages.is_decoded for pages in packed):  # the index is quicker to read
                return self._of(wanted), ()
            self._index()
            if (found := self._matches.get(wanted)) is None:
                found = [series for kind, series in self._series.items() if counts_as(kind, wanted)]
                self._matches = {**self._matches, wanted: found}
            return found, packed

    def _decode(self, wanted: Kinds) -> None:
        """Move events of these types from the prefix to `_entries`. The caller holds the lock."""
        if self._prefix and (decoded := self._prefix.take(wanted)):
            end = bisect_right(self._entries, self._prefix.seq, key=_seq_of)
            self._entries[:end] = sorted(self._entries[:end] + decoded, key=_seq_of)
            self._reset_index()

    def _index(self) -> None:
        """Bring the index up to date. The caller holds the lock."""
        for seq, time, event in self._entries[self._indexed :]:
            series = self._series.get(type(event)) or Series()
            insort(series.times, time_of(event, time))
            series.count += 1
            series.events.append(event)
            series.seqs.append(seq)
            if series.count == 1:
                self._series, self._matches = {**self._series, type(event): series}, _EMPTY
            self._indexed += 1

    def _reset_index(self) -> None:
        self._indexed, self._series, self._matches = 0, _EMPTY, _EMPTY

    def _forgotten(self, why: str) -> LookupError:
        return LookupError(
            f"{why}, and a machine that lives for ever keeps only its recent events. "
            "Use a fold listed in Machine(folds=...), ask for fewer, or raise Machine(keep=...)."
        )


def _newest(pages: Pages, count: int) -> Series:
    """The last few events in the pages, as much of a `Series` as `_merged` needs."""
    entries = [*islice(pages.entries(newest_first=True), min(count, pages.count))][::-1]
    return Series(seqs=[seq for seq, _, _ in entries], events=[event for _, _, event in entries])


def _merged(found: list[Series], start: Callable[[Series], int]) -> list[Any]:
    if len(found) == 1:
        return found[0].events[start(found[0]) :]
    pairs = [pair for s in found for pair in zip(s.seqs[start(s) :], s.events[start(s) :], strict=True)]
    return [event for _, event in sorted(pairs, key=lambda pair: pair[0])]
