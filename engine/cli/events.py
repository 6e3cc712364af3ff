"""Builds events from what the user gives: JSON, files of it, standard input, or plain text."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, ValidationError

from stateward.engine.cli.errors import UsageError, did_you_mean
from stateward.engine.cli.terminal import one_line
from stateward.engine.core.app import BadInput, Input
from stateward.engine.core.errors import explain
from stateward.engine.core.events import Event, is_event
from stateward.engine.core.machine import Machine
from stateward.engine.core.table import Node
from stateward.engine.core.validation import accepts
from stateward.engine.core.vocabulary import UserQueryReceived

_JSON_FILES = (".json", ".jsonl", ".ndjson")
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
    return issubclass(UserQueryReceived, first.takes) if by_send else accepts(first, UserQueryReceived)


def read_text(source: str) -> str:
    """The text of a file, or for "-" of standard input."""
    try:
        raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise UsageError(f"cannot read {one_line(source, 200)!r}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{_name(source)} is not UTF-8 text. Save it as UTF-8.") from None


class InputReader:
    """Reads the INPUTs of a target that has no `read` of its own."""

    def __init__(self, machine: Machine) -> None:
        first = machine._table.first
        self._machine = machine
        self._sends = first.kind == "waiting" and bool(first.takes)
        declared = first.takes if self._sends else first.accepts
        self._kinds = [kind for kind in declared if is_event(kind) and kind is not Event]
        self._takes_text = takes_query(first, by_send=self._sends)

    @property
    def advice(self) -> str:
        if self._takes_text:
            return "Give it a query as plain text."
        if self._kinds:
            return f"Give it {self._kinds[0].__name__} as JSON, like '{example(self._kinds[0])}', or a file of that."
        return """Give it JSON, like '{"type": "EventName", "data": {}}'."""

    def __call__(self, argument: str) -> Iterator[Input | BadInput]:
        if self._looks_like_json(argument):
            yield from self._documents(argument, "INPUT")
        elif argument == "-" or self._names_a_file(argument):
            text = read_text(argument)
            if not text.strip():
                yield BadInput(f"{_name(argument)} is empty. {self.advice}")
            elif argument == "-" and self._takes_text and not self._looks_like_json(text):
                yield Input(UserQueryReceived(content=text.strip()), send=self._sends)
            else:
                yield from self._documents(text, _name(argument))
        elif self._takes_text and argument.strip():
            yield Input(UserQueryReceived(content=argument), send=self._sends)
        else:
            yield BadInput(f"{one_line(argument, 100)!r} is neither JSON nor a file. {self.advice}")

    def _looks_like_json(self, text: str) -> bool:
        start = "".join(text[:200].split())
        return start.startswith(("{", "[{") if self._takes_text else ("{", "["))

    def _names_a_file(self, argument: str) -> bool:
        try:
            exists = bool(argument) and Path(argument).exists()
        except OSError:
            return False
        if argument.lower().endswith(_JSON_FILES):
            return exists or not (self._takes_text and " " in argument)
        return exists and not self._takes_text

    def _documents(self, text: str, source: str) -> Iterator[Input | BadInput]:
        """Read JSON that holds one object, an array of them, or one on each line."""
        whole = _decoded(text)
        lines = {f"{source} line {n}": line for n, line in enumerate(text.split("\n"), 1) if line.strip()}
        if isinstance(whole, list):
            lines = {f"{source} item {n}": json.dumps(item) for n, item in enumerate(whole, 1)}
        elif whole is not None or not any(x[0] == "{" and _decoded(x) is not None for x in lines.values()):
            lines = {source: text}
        if not lines:
            yield BadInput(f"{source} is an empty array. {self.advice}")
        for label, line in lines.items():
            try:
                yield Input(self._event(line), label="" if label == "INPUT" else label, send=self._sends)
            except UsageError as error:
                yield BadInput(f"{label}: {error}")

    def _event(self, text: str) -> Event:
        data = _decoded(text)
        tagged = isinstance(data, dict) and data.keys() == {"type", "data"} and isinstance(data["type"], str)
        if tagged and not any(data.keys() <= kind.model_fields.keys() for kind in self._kinds):
            return parse([event_class(self._machine, data["type"])], json.dumps(data["data"]))
        if not self._kinds and not (isinstance(data, dict) and "content" in data and self._takes_text):
            raise UsageError(
                """the first state names no event. Write {"type": "EventName", "data": {...}}."""
            )
        return parse(self._kinds or [UserQueryReceived], text)


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _name(source: str) -> str:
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
