"""The events that a waiting run takes, as the JSON Schemas from which forms are made, and back from a filled form."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import PydanticUserError, ValidationError

from stateward.engine.core.errors import EventRefused, explain
from stateward.engine.core.events import MAX_EVENT_CLASSES, Event
from stateward.engine.core.machine import Machine
from stateward.engine.core.vocabulary import Approve, Reject, Respond

E = TypeVar("E", bound=Event)

ANSWERS = (Approve, Reject, Respond)
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}


def form_for(kind: type[Event], asked: Mapping[str, Any], machines: Iterable[Machine]) -> dict[str, Any]:
    """An event's schema, fitted to what the run asked. `asked` is the data of the event that led to its state.

    "x-answer" marks the engine's own answers, which have their own buttons.
    """
    schema = _schema_of(kind)
    if not issubclass(kind, ANSWERS) or "properties" not in schema:
        return schema
    fields = {name: field for name, field in schema["properties"].items() if name != "call"}
    inner: dict[str, Any] = {}
    if issubclass(kind, Respond) and isinstance(asked.get("answer_schema"), dict):
        inner = fields["answer"] = dict(asked["answer_schema"])
    elif issubclass(kind, Approve):
        fields.pop("arguments", None)
        if isinstance(arguments := asked.get("arguments"), dict):
            parameters = _parameters_of(asked.get("name"), machines) or _schema_like(arguments)
            inner = fields["arguments"] = {**parameters, "title": "Arguments", "default": arguments}
    definitions = schema.get("$defs", {}) | inner.pop("$defs", {})
    marks = {"x-answer": kind.__name__} if kind in ANSWERS else {}
    return {**schema, "properties": fields, "$defs": definitions, **marks}


def event_from_form(kinds: Mapping[str, type[E]], tag: str, data: str) -> E:
    """Raises `EventRefused` unless `tag` is among `kinds`, and the JSON text `data` fits it."""
    if tag not in kinds:
        raise EventRefused(f"{tag[:60]!r} cannot be sent here. These can: {', '.join(kinds) or 'none'}.")
    try:
        return kinds[tag].model_validate_json(data)
    except ValidationError as error:
        raise EventRefused(f"this is not a valid {tag} ({explain(error)}).") from None


@functools.lru_cache(maxsize=MAX_EVENT_CLASSES)
def _schema_of(kind: type[Event]) -> dict[str, Any]:
    try:
        return kind.model_json_schema()
    except PydanticUserError:  # a field has no schema, so the whole event is typed as JSON
        return {"type": "object", "description": f"Its fields are: {', '.join(kind.model_fields)}."}


def _parameters_of(name: object, machines: Iterable[Machine]) -> dict[str, Any] | None:
    """The schema of the tool with this name, unless no state lists it or several tools have the name."""
    tools = (tool for machine in machines for node in machine._table.leaves for tool in node.state._tools)
    found = [tool.schema.json_schema for tool in tools if tool.schema.name == name]
    return found[0] if found and all(each == found[0] for each in found) else None


def _schema_like(arguments: Mapping[str, Any]) -> dict[str, Any]:
    types = {name: _JSON_TYPES.get(type(value)) for name, value in arguments.items()}
    return {"type": "object", "properties": {name: {"type": t} if t else {} for name, t in types.items()}}
