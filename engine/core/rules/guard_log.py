"""The log that the guard of an `only_if` is given."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from stateward.engine.core.events import Event
from stateward.engine.core.log import _REQUIRED, Fold, Kinds, Log, Series
from stateward.engine.core.pages import Pages
from stateward.engine.core.rules.event_list import EventList
from stateward.engine.core.shared_log import StackedLog
from stateward.engine.core.vocabulary import CallEvent

E = TypeVar("E", bound=Event)
T = TypeVar("T")


class GuardLog(StackedLog):
    """A chat's logs read as one. It notices whether the guard looked at any event."""

    __slots__ = ("_now", "was_read")

    def __init__(self, layers: tuple[Log, ...], now: float) -> None:
        super().__init__(*layers, has_siblings=False)
        self._now, self.was_read = now, False

    @property
    def now(self) -> float:
        return self._now

    def last(self, event: type[Event], default: Any = _REQUIRED) -> Any:
        self.was_read = True
        return super().last(event, default)

    def all(self, event: type[E], *, last: int | None = None) -> list[E]:
        self.was_read = True
        if last is not None:
            return super().all(event, last=last)
        return cast(
            list[E], EventList(super().all(event)) if self._keep else EventList.of(self._layers, event)
        )

    def fold(self, derived: Fold[T]) -> T:
        self.was_read = True
        return super().fold(derived)

    def _of(self, wanted: Kinds) -> list[Series]:
        self.was_read = True
        return super()._of(wanted)

    def _parts(self, wanted: Kinds) -> tuple[list[Series], Sequence[Pages]]:
        self.was_read = True
        return super()._parts(wanted)


def without_call(log: Log, key: str) -> Log:
    """A copy of a log that lacks one call's events. Those of a compacted log stay in the values of its folds."""

    def is_kept(event: Event) -> bool:
        return not (isinstance(event, CallEvent) and event.call == key)

    if not log._keep:
        copied = log._copy()
        copied._entries = [entry for entry in copied._entries if is_kept(entry[2])]
        return copied
    series = []
    for old in log._of(Event):
        if kept := [index for index, event in enumerate(old.events) if is_kept(event)]:
            dropped = len(old.events) - len(kept)
            seqs, events = [old.seqs[i] for i in kept], [old.events[i] for i in kept]
            series.append(Series(old.count - dropped, seqs, old.times[: len(old.times) - dropped], events))
    copied = Log(log.run, log._keep, log._declared)
    folded = {derived: (float(log._seq), copy.deepcopy(log.fold(derived))) for derived in log._declared}
    copied._restore(log._seq, log.now, series, folded)
    return copied
