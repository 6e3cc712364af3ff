"""What a parent run learns of its children."""

import contextlib
import functools
from collections.abc import Generator
from operator import not_
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, PlainSerializer, SerializationInfo, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema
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
    """The child run's id."""
    index: int
    """The place of its item among those that `over=` gave, from 0."""
    status: Literal["done", "failed", "cancelled"]
    """How it ended. A child that was never started counts as "cancelled"."""
    state: str = ""
    """The state that it ended in."""
    degraded: bool = False
    """Whether it was marked degraded."""
    type: str = ""
    """The tag of the last event that it took."""
    payload: _Payload = Field(default="{}", repr=False)
    """That event as JSON text. To get the event itself, use `Joined.result` or `ChildEnded.result`."""
    event_class: str | None = Field(default=None, repr=False)
    """For the engine's use: the path of that event's class."""


# Noted once in each visit to an `Each` or a `Spawn`, so that `over=` is not asked again after a crash.
class ChildrenStarted(Event, internal=True):
    inputs: tuple[ChildInput, ...]
    spawn: Annotated[str, Field(exclude_if=not_)] = ""
    """The name of the `Spawn`, if it is one."""
    scope: Annotated[str | None, Field(exclude_if=not_)] = None
    """The group round that `Spawn`."""


# A child run has ended. Rows can take this event for a child of a `Spawn`. For a child of an `Each` it is only
# added to the log.
class ChildEnded(Event, internal=True):
    child: Child
    """Which child, and how it ended."""
    usage: Usage = Field(default_factory=Usage)
    """What its model calls used."""
    spawn: Annotated[SkipJsonSchema[str], Field(exclude_if=not_)] = ""
    """The name of the `Spawn` that started the child. It is empty for an `Each`."""
    remaining: Annotated[SkipJsonSchema[int], Field(exclude_if=not_)] = 0
    """How many more children of that `Spawn` are still to be heard of. It is 0 for the last."""

    def result(self, event: type[E]) -> E | None:
        """Get the child's last event, or None if that is of another type.

        Args:
            event: The type that you expect. Ask for `Failed` to learn why the child failed.
        """
        return last_event(self.child, event)

    # The keys of calls may derive from an event's JSON, schema, `dict` or `repr`. The class was released without
    # `spawn` and `remaining`, so for an `Each` they are in none of them.
    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        return (item for item in super().__iter__() if self.spawn or item[0] in ("child", "usage"))

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        return [item for item in super().__repr_args__() if self.spawn or item[0] in ("child", "usage")]


class Spawned(Event, internal=True):
    """A `Spawn` has started its children, or has queued them."""

    ids: tuple[str, ...]
    """The children's ids, in the order of their items."""


class SpawnedEnd(Value):
    """The end of a spawned child, from when its parent learns of it until it is a `ChildEnded`."""

    step: str
    """What the child's id adds to its parent's, after the slash."""
    child: Child
    usage: Usage = Field(default_factory=Usage)
    time: float
    is_dismissed: bool = False
    """Whether it was the parent that cancelled it."""


class ChildrenChecked(Event, internal=True):
    """What a run has found of the children of one `Spawn`, by their steps. See spawned.py."""

    spawn: str
    started: tuple[str, ...]
    resting: tuple[str, ...]
    ended: tuple[SpawnedEnd, ...]
    usage: Usage
    """Of those that have ended."""


class ChildrenAbandoned(Event, internal=True):
    """The run left an `Each` early, and the children whose ends it has not recorded had used this."""

    visit: int
    usage: Usage


class Joined(Event, internal=True):
    """The children of an `Each`, in the order of their items.

    `ok` says whether as many ended "done" as the join asked for. If not, the run is marked degraded.
    """

    ok: bool
    """Whether as many children ended "done" as `join=` asked for."""
    children: tuple[Child, ...]
    """How each child ended."""

    def result(self, index: int, event: type[E]) -> E | None:
        """Get one child's last event, or None if that is of another type.

        Args:
            index: The child's place in `children`.
            event: The type that you expect. Ask for `Failed` to learn why the child failed.
        """
        return last_event(self.children[index], event)

    def results(self, event: type[E]) -> list[E]:
        """List the children's last events that are of one type, in the order of the children.

        Args:
            event: The type to list.
        """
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
