"""What a parent run learns of its children."""

import contextlib
import functools
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field, PlainSerializer, SerializationInfo, WithJsonSchema
from pydantic_core import from_json, to_json

from stateward.engine.core import builtin
from stateward.engine.core.class_paths import IN_TABLE
from stateward.engine.core.codec import EventRegistry, parse
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import MAX_EVENT_CLASSES, Cancelled, Event
from stateward.engine.core.messages import Usage, Value

E = TypeVar("E", bound=Event)

ChildInput = tuple[str, str, str | None]
"""A child's first event: its tag, its JSON, and its `class_path`."""

_HEADROOM = 50
"""Levels of JSON nesting that an embedded payload leaves free for the event around it. Pydantic reads 200."""


def holds_children(payload: str) -> bool:
    """Whether an event's JSON has a `Child` in it, as that of a `Joined` has."""
    return '"event_class":' in payload


def _embed(payload: str, info: SerializationInfo) -> object:
    """In the journal, write a payload that holds other payloads as an object, not as a string.

    A string in a string has its backslashes escaped again, which would double its size at each level of children.
    It stays a string if it is too deep to read back, or would not come back as exactly the same text.
    """
    if info.round_trip and holds_children(payload):
        with contextlib.suppress(ValueError):
            from_json("[" * _HEADROOM + payload + "]" * _HEADROOM)
            if _as_text(data := from_json(payload)) == payload:
                return data
    return payload


def _as_text(payload: object) -> object:
    return to_json(payload).decode() if isinstance(payload, dict) else payload


_Payload = Annotated[
    str,
    BeforeValidator(_as_text),
    PlainSerializer(_embed, when_used="json"),
    WithJsonSchema({"type": "string"}),
]


class Child(Value):
    """How one child run ended."""

    id: str
    index: int
    status: Literal["done", "failed", "cancelled"]
    state: str = ""
    degraded: bool = False
    type: str = ""
    """The tag of the last event that it took."""
    payload: _Payload = Field(default="{}", repr=False)
    event_class: str | None = Field(default=None, repr=False)
    """The `class_path` of that event's class, by which `Joined.result` finds it."""


# Noted once in each visit to an `Each`, so that `over=` is not asked again after a crash.
class ChildrenStarted(Event, internal=True):
    inputs: tuple[ChildInput, ...]


# Noted by the parent when it learns that a child has ended.
class ChildEnded(Event, internal=True):
    child: Child
    usage: Usage = Field(default_factory=Usage)


class ChildrenAbandoned(Event, internal=True):
    """The run left an `Each` early, and the children whose ends it has not recorded had used this."""

    visit: int
    usage: Usage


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
    try:
        kind = _registry_for(event).find_or_replace(child.id, child.type, _class_hint(child, event))
    except MachineChanged:  # neither its class nor a base is defined here, so it is not of this type
        return None
    return parse(kind, child.payload) if issubclass(kind, event) else None


def _class_hint(child: Child, wanted: type[Event]) -> str | None:
    """The first release stored no class, so a built-in event's tag may mean a user's class of the same name."""
    ours = builtin.builtin_tagged(child.type)
    if child.event_class is not None or ours is None:
        return child.event_class
    could_be_ours = builtin.has_fields_of(child.payload, ours) and (
        ours is not Cancelled or child.status == "cancelled"
    )
    wants_namesake = wanted.__tag__ == child.type and not ours.__internal__ and not builtin.is_builtin(wanted)
    return builtin.PACKAGE if could_be_ours and not wants_namesake else IN_TABLE


@functools.lru_cache(maxsize=MAX_EVENT_CLASSES)
def _registry_for(event: type[Event]) -> EventRegistry:
    return EventRegistry([event])
