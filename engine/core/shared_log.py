"""One log for a run and the children of its `Each(share_log=True)`.

When children end, the parent copies the events that they noted into its own journal, so a replay, a snapshot, a
fork or an export of the parent needs no other run. A child reads its parent's log in place, through a
`StackedLog`, so starting a child costs the same however long that log is.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from stateward.engine.core.builtin import holds
from stateward.engine.core.class_paths import counts_as
from stateward.engine.core.codec import EventRegistry
from stateward.engine.core.doubts import CallChecked, CallLeftInDoubt
from stateward.engine.core.events import Event, Failed, Forked, Resumed, ResumedOnRequest
from stateward.engine.core.joins import Child, ChildEnded, ChildrenAbandoned, ChildrenChecked, ChildrenStarted
from stateward.engine.core.log import _REQUIRED, Fold, Kinds, Log, Series
from stateward.engine.core.pages import Pages
from stateward.engine.core.records import Record
from stateward.engine.core.rules.events import ChildCallsCopied
from stateward.engine.core.vocabulary import (
    FinalResponseReady,
    LLMRequestFailed,
    LLMRequestSent,
    LLMResponseReceived,
    UserQueryReceived,
)

E = TypeVar("E", bound=Event)
T = TypeVar("T")

Copied = tuple[float, str, str, str | None]
"""An event of a child: the time of its record, its tag, its JSON and its class path."""

_NOT_SHARED: dict[str, type[Event]] = {
    kind.__tag__: kind
    for kind in (
        # `ChildEnded` already has their usage.
        LLMRequestSent, LLMResponseReceived, LLMRequestFailed, ChildrenAbandoned,
        # They would join the parent's conversation.
        UserQueryReceived, FinalResponseReady,
        # They are about the child's own states.
        Failed, Resumed, ResumedOnRequest, Forked, ChildrenStarted, ChildrenChecked, ChildEnded,
        # The parent's own turn notes the calls that it is left in doubt about.
        CallLeftInDoubt, CallChecked,
        # A run with rules reads its descendants for itself.
        ChildCallsCopied,
    )
}  # fmt: skip


class ChildLogsCopied(Event, internal=True):
    """What the children of one visit to an `Each` add to their parent's log."""

    visit: int
    events: tuple[Copied, ...]
    ends: tuple[Child, ...] = ()
    """If the run left the `Each` early: the ends of the children that had no `ChildEnded` yet."""

    def ends_at(self, time: float) -> list[tuple[float, Event]]:
        return [(time, ChildEnded(child=child)) for child in self.ends]


def shared_events(records: Iterable[Record]) -> Iterator[Copied]:
    """What a child's records add to the shared log: its calls, its `HookActed` and the events that it emitted."""
    for record in records:
        if record.kind != "note" or (record.type in _NOT_SHARED and holds(record, _NOT_SHARED[record.type])):
            continue
        if holds(record, ChildLogsCopied):
            yield from ChildLogsCopied.model_validate_json(record.payload).events
        else:
            yield record.time, record.type, record.payload, record.detail.get("class")


def insert(
    log: Log,
    events: Sequence[Copied],
    before: int,
    registry: EventRegistry,
    ends: Iterable[tuple[float, Event]] = (),
) -> None:
    """Put children's events in a log, and then their `ends`, just before the record numbered `before`."""
    decoded = [(time, registry.decode(log.run, tag, data, hint)) for time, tag, data, hint in events]
    log._insert(before, [*decoded, *ends])


class StackedLog(Log):
    """Several logs read as one. The last is the run's own, and its events count as the newest."""

    __slots__ = ("_has_siblings", "_layers", "_stacked")

    def __init__(self, *layers: Log, has_siblings: bool) -> None:
        super().__init__(layers[-1].run, min((log._keep for log in layers if log._keep), default=None))
        self._layers, self._has_siblings = layers, has_siblings
        self._stacked: dict[Fold[Any], tuple[int, Any]] = {}
        """For each fold: how many events of the upper layers it has been given, and its value."""

    @property
    def now(self) -> float:
        return self._layers[-1].now

    def last(self, event: type[Event], default: Any = _REQUIRED) -> Any:
        for layer in reversed(self._layers):
            if (found := layer.last(event, None)) is not None:
                return found
        return self._layers[-1].last(event, default)

    def all(self, event: type[E], *, last: int | None = None) -> list[E]:
        found = [each for layer in self._layers for each in layer.all(event, last=last)]
        return found if last is None else found[-last:]

    def fold(self, derived: Fold[T]) -> T:
        base, *upper = self._layers
        events: list[Event] = [event for layer in upper for event in layer.all(Event)]
        taken = [event for event in events if counts_as(type(event), derived._events)]
        if not taken:
            return base.fold(derived)
        # Copied, since a step may change its value in place and that value belongs to the parent's log.
        count, value = self._stacked.pop(derived, None) or (0, copy.deepcopy(base.fold(derived)))
        result = derived._apply(value, taken[count:])
        self._stacked[derived] = (len(taken), result)
        return result

    def _of(self, wanted: Kinds) -> list[Series]:
        return [series for layer in self._layers for series in layer._of(wanted)]

    def _parts(self, wanted: Kinds) -> tuple[list[Series], Sequence[Pages]]:
        if self._keep:  # its limits are checked on the index
            return self._of(wanted), ()
        parts = [layer._parts(wanted) for layer in self._layers]
        return [s for found, _ in parts for s in found], [pages for _, packed in parts for pages in packed]
