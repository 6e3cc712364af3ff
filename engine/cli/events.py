"""Builds an event from a name and JSON that the user gives, and shows what JSON an event needs."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, ValidationError

from stateward.engine.cli.errors import UsageError, did_you_mean
from stateward.engine.cli.terminal import one_line
from stateward.engine.core.errors import explain
from stateward.engine.core.events import Event, is_event
from stateward.engine.core.machine import Machine
from stateward.engine.core.table import Node
from stateward.engine.core.vocabulary import UserQueryReceived

_BLANKS: dict[str, Any] = {"string": "...", "integer": 0, "number": 0, "boolean": False, "array": []}


def event_class(machine: Machine, name: str) -> type[Event]:
    """The class with this tag or name, for the machine or one of its children."""
    tables = machine._table.family
    declared = [kind for table in tables for kind in table.events]
    found = next((k for k in declared if name in (k.__tag__, k.__name__)), machine._table.registry.find(name))
    if found is None:
        taken = sorted({kind.__tag__ for table in tables for node in table.leaves for kind in node.takes})
        raise UsageError(
            f"machine {machine.name!r} has no event {name!r}.{did_you_mean(name, taken)} "
            f"Its rows take: {', '.join(taken) or 'none from outside'}."
        )
    return found


def example(kind: type[Event]) -> str:
    """JSON with a blank for each field that the event requires."""
    try:
        schema = kind.model_json_schema()
    except PydanticUserError:
        return json.dumps({name: "..." for name, field in kind.model_fields.items() if field.is_required()})
    return json.dumps(blank_for(schema), ensure_ascii=False)


def blank_for(schema: dict[str, Any]) -> Any:
    """A value of the shape that a JSON Schema asks for."""
    return _blank(schema, schema.get("$defs", {}), 0)


def parse(kinds: Sequence[type[Event]], text: str) -> Event:
    """The first of these events that the JSON fits."""
    faults = []
    for kind in kinds:
        try:
            return kind.model_validate_json(text)
        except ValidationError as error:
            faults.append(f"not a valid {kind.__name__} ({explain(error)}). Write it like {example(kind)}")
    raise UsageError("; ".join(faults))


def takes_query(first: Node, *, by_send: bool) -> bool:
    """Whether a machine's first state takes a user's query, either sent to it or as the starting event."""
    return issubclass(UserQueryReceived, first.takes) if by_send else starts_with(first, UserQueryReceived)


def starts_with(first: Node, event: type[Event]) -> bool:
    """Whether a machine's first state is declared to take this event, or declares nothing."""
    kinds = first.declared_inputs
    return not kinds or any(not is_event(kind) or issubclass(event, kind) for kind in kinds)


def read_text(source: str) -> str:
    """The text of a file, or for "-" of standard input."""
    try:
        raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise UsageError(f"cannot read {one_line(source, 200)!r}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{source_name(source)} is not UTF-8 text. Save it as UTF-8.") from None


def source_name(source: str) -> str:
    return "standard input" if source == "-" else source


def _blank(schema: dict[str, Any], defs: dict[str, Any], depth: int) -> Any:
    if depth > 8:
        return None
    if "$ref" in schema:
        return _blank(defs[schema["$ref"].rpartition("/")[2]], defs, depth + 1)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _blank(choices[0], defs, depth + 1)
    if "const" in schema or schema.get("enum"):
        return schema.get("enum", [schema.get("const")])[0]
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        return {key: _blank(fields.get(key, {}), defs, depth + 1) for key in schema.get("required", ())}
    return _BLANKS.get(str(schema.get("type")), "...")
