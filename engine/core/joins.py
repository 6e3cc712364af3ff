"""What a parent run learns of its children."""

import functools
from typing import Literal, TypeVar

from pydantic import Field

from stateward.engine.core import builtin
from stateward.engine.core.class_paths import IN_TABLE
from stateward.engine.core.codec import EventRegistry, parse
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import MOST_KINDS, Cancelled, Event
from stateward.engine.core.messages import Usage, Value

E = TypeVar("E", bound=Event)


class Child(Value):
    """How one child run ended."""

    id: str
    index: int
    status: Literal["done", "failed", "cancelled"]
    state: str = ""
    degraded: bool = False
    type: str = ""
    """The tag of the last event that it took."""
    payload: str = Field(default="{}", repr=False)
    event_class: str | None = Field(default=None, repr=False)
    """Where that event's class lives. `Joined.result` reads it."""


class ChildrenStarted(Event, internal=True):
    inputs: tuple[tuple[str, str, str | None], ...]
    """Each child's first event: its tag, its JSON, and where its class lives."""


class ChildEnded(Event, internal=True):
    child: Child
    usage: Usage = Field(default_factory=Usage)


class Joined(Event, internal=True):
    """The children of an `Each`, in the order of their items.

    `ok` says whether as many ended "done" as the join asked for. If not, the run is marked degraded.
    """

    ok: bool
    children: tuple[Child, ...]

    def result(self, index: int, event: type[E]) -> E | None:
        """One child's last event, if it is of this type. Ask for `Failed` to learn why one failed."""
        return last_event(self.children[index], event)

    def results(self, event: type[E]) -> list[E]:
        """Every child's last event that is of this type."""
        found = (self.result(index, event) for index in range(len(self.children)))
        return [result for result in found if result is not None]


def last_event(child: Child, event: type[E]) -> E | None:
    """A child's last event, if it is of this type."""
    hint = child.event_class
    if hint is None and (ours := builtin.builtin_tagged(child.type)):  # the first release stored no class
        is_ours = builtin.has_fields_of(child.payload, ours) and (
            ours is not Cancelled or child.status == "cancelled"
        )
        is_wanted = event.__tag__ == child.type and not ours.__internal__ and not builtin.is_builtin(event)
        hint = builtin.PACKAGE if is_ours and not is_wanted else IN_TABLE
    try:
        kind = _catalog_for(event).find_or_replace(child.id, child.type, hint)
    except (
        MachineChanged
    ):  # neither it nor a class that it derives from is defined, so it is not of this type
        return None
    return parse(kind, child.payload) if issubclass(kind, event) else None


@functools.lru_cache(maxsize=MOST_KINDS)
def _catalog_for(event: type[Event]) -> EventRegistry:
    return EventRegistry([event])
