"""The other answers that a model could have given to a request with an output type, worked out from its schema.

A choice changes one place in the fake model's own answer. Its label is `place=value`, such as `action=refund`, or
only the value if the place is the whole answer, as for `run.choose`.
"""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from stateward.engine.core.log import Log
from stateward.engine.core.messages import Reply, Schema
from stateward.engine.core.text import strip_fence
from stateward.engine.core.vocabulary import LLMRequestSent
from stateward.engine.testing.rehearsal.guards import Mentions

_MOST = 32
"""Choices for one call."""
_DEPTH = 8
_WRAPPERS = {"Choice": "choice", "Answer": "value"}
"""By the schema's name: the one field in which `run.choose` and `run.ask` put an answer."""
_TEXTS = {
    "date-time": "2030-01-02T09:00:00Z", "date": "2030-01-02", "time": "09:00:00", "duration": "PT1H",
    "email": "someone@example.com", "uri": "https://example.com/", "uuid": "00000000-0000-4000-8000-000000000000",
}  # fmt: skip

_Json = dict[str, Any]
_Choice = tuple[tuple[str, ...], str, Any]
"""A place, the label of what is put there, and the whole value that results."""


def output_asked_of(log: Log) -> Schema | None:
    """The output type of the request that has just been recorded."""
    sent = log.last(LLMRequestSent, None)
    output = json.loads(sent.setup).get("output") if sent else None
    return Schema(**output) if output else None


def other_choices(output: Schema, reply: Reply, guards: Mentions) -> list[str]:
    """The labels of the choices that differ from this reply's, those that the guards mention first."""
    if not _is_answer(reply) or (given := _parsed(reply)) is None:
        return []
    walker = _Walker(output, given, guards.numbers, guards.names)
    found = {walker.label(place, name): name for place, name, value in walker.choices() if value != given}
    return sorted(found, key=lambda label: found[label] not in guards.words)[:_MOST]


def with_choice(output: Schema, reply: Reply, label: str) -> Reply | None:
    """The reply with that choice made, or None if the output type does not offer it."""
    if not _is_answer(reply):
        return None
    walker = _Walker(output, _parsed(reply), exactly=_number(label.rpartition("=")[2]))
    for place, name, value in walker.choices():
        if walker.label(place, name) == label:
            message = reply.message.model_copy(update={"content": json.dumps(value), "provider_data": None})
            return reply.model_copy(update={"message": message})
    return None


def _is_answer(reply: object) -> bool:
    return isinstance(reply, Reply) and reply.finish == "stop" and not reply.message.tool_calls


def _parsed(reply: Reply) -> Any:
    try:
        return json.loads(strip_fence(reply.text))
    except ValueError:
        return None


def _number(text: str) -> float | None:
    try:
        return number if type(number := json.loads(text)) in (int, float) else None
    except ValueError:
        return None


def _name(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class _Walker:
    """Goes through an answer beside its schema. A number is varied round `numbers` if its field is in `fields`."""

    def __init__(
        self,
        output: Schema,
        given: Any,
        numbers: Iterable[float] = (),
        fields: Iterable[str] = (),
        exactly: float | None = None,
    ) -> None:
        self._root: _Json = output.json_schema
        self._given, self._numbers, self._fields, self._exactly = given, numbers, fields, exactly
        fields_of_root: Any = self._root.get("properties", ())
        wrapper = _WRAPPERS.get(output.name)
        self._wrapper = wrapper if list(fields_of_root) == [wrapper] else None

    def choices(self) -> Iterator[_Choice]:
        given = self._given if isinstance(self._given, dict) else self._example(self._root, {})
        return self._walk(self._root, given, ())

    def label(self, place: tuple[str, ...], name: str) -> str:
        if self._wrapper:
            place = place[2:] if place[:2] == ("choice", "data") else place[1:]
        return "=".join(quote(part, safe="") for part in (*filter(None, [".".join(place)]), name))

    def _resolved(self, schema: Any) -> _Json:
        if not isinstance(schema, dict):
            return {}
        target = self._root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], {})
        return {**target, **schema}

    def _options(self, schema: _Json) -> list[_Json]:
        return [self._resolved(each) for each in schema.get("anyOf") or schema.get("oneOf") or ()]

    def _walk(self, schema: _Json, value: Any, place: tuple[str, ...]) -> Iterator[_Choice]:
        if len(place) > _DEPTH:
            return
        schema = self._resolved(schema)
        kind, is_tested = schema.get("type"), bool(place) and place[-1] in self._fields
        if options := self._options(schema):
            current = next((each for each in options if self._fits(each, value)), None)
            for option in options:
                if "enum" in option or option.get("type") == "boolean":
                    yield from self._walk(option, value, place)
                else:
                    other = value if option is current else self._example(option, value)
                    yield place, self._name_of(option), other
            if current is not None and "enum" not in current:
                yield from self._walk(current, value, place)
        elif "enum" in schema or kind == "boolean":
            yield from ((place, _name(each), each) for each in schema.get("enum", (True, False)))
        elif kind in ("integer", "number"):
            yield from ((place, _name(each), each) for each in self._numbers_for(schema, is_tested))
        elif kind == "array" and isinstance(value, list):
            if is_tested or not self._fields:
                yield place, "empty", []
            for inner, name, item in (
                self._walk(schema.get("items", {}), value[0], (*place, "0")) if value else ()
            ):
                yield inner, name, [item, *value[1:]]
        elif isinstance(value, dict):
            for key, field in schema.get("properties", {}).items():
                now = value.get(key, self._resolved(field).get("default"))
                for inner, name, item in self._walk(field, now, (*place, key)):
                    yield inner, name, value if item == now else {**value, key: item}

    def _numbers_for(self, schema: _Json, is_tested: bool) -> list[float]:
        if self._exactly is not None:
            return [self._exactly]
        near: list[float] = []
        for number in self._numbers if is_tested else ():
            step = 1 if schema["type"] == "integer" or abs(number) > 1 else 0.05
            near += [round(number + step, 9), round(number - step, 9), number]
        return [each for each in dict.fromkeys(near) if _is_allowed(schema, each)][:9]

    def _tag(self, schema: _Json) -> tuple[str, Any] | None:
        """The field that tells this member of a union from the others, with its value."""
        fields = ((key, self._resolved(each)) for key, each in schema.get("properties", {}).items())
        return next(((key, field["const"]) for key, field in fields if "const" in field), None)

    def _name_of(self, option: _Json) -> str:
        if tag := self._tag(option):
            return _name(tag[1])
        return _name(
            option["const"] if "const" in option else option.get("title") or option.get("type", "any")
        )

    def _fits(self, option: _Json, value: Any) -> bool:
        if "const" in option or "enum" in option:
            return value in option.get("enum", [option.get("const")])
        if not isinstance(value, dict):
            kinds = {bool: "boolean", str: "string", list: "array", int: "integer number", float: "number"}
            return option.get("type") in kinds.get(type(value), "null").split()
        if (tag := self._tag(option)) and tag[0] in value:
            return bool(value[tag[0]] == tag[1])
        fields = option.get("properties", value)
        return option.get("type") == "object" and set(option.get("required", ())) <= set(value) <= set(fields)

    def _example(self, schema: _Json, like: Any, depth: int = _DEPTH) -> Any:
        """A value that fits the schema. Where it can, a field keeps the value that it has in `like`."""
        schema = self._resolved(schema)
        kind = schema.get("type")
        if "const" in schema:
            return schema["const"]
        if given := schema.get("examples") or schema.get("enum"):
            return given[0]
        if not depth or kind == "null":
            return None
        if options := self._options(schema):
            return self._example(options[0], like, depth - 1)
        if kind == "object":
            found, kept = {}, like if isinstance(like, dict) else {}
            for key, field in schema.get("properties", {}).items():
                field = self._resolved(field)
                if key in kept and not isinstance(kept[key], dict) and self._fits(field, kept[key]):
                    found[key] = kept[key]
                elif key in schema.get("required", ()) or "const" in field:
                    found[key] = self._example(field, kept.get(key), depth - 1)
            return found
        if kind == "array":
            items = schema.get("prefixItems") or [schema.get("items", {})] * schema.get("minItems", 0)
            return [self._example(item, None, depth - 1) for item in items]
        if kind in ("integer", "number"):
            bounds = [schema[key] for key in _BOUNDS if key in schema]
            near = (1, *bounds, *(bound + step for bound in bounds for step in (1, -1)), sum(bounds) / 2)
            return next((each for each in near if _is_allowed(schema, each)), 1)
        if kind == "boolean":
            return False
        text = "example".ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
        return _TEXTS.get(schema.get("format", ""), text)


_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")


def _is_allowed(schema: _Json, number: float) -> bool:
    return bool(
        math.isfinite(number)
        and (schema.get("type") != "integer" or number == int(number))
        and schema.get("minimum", -math.inf) <= number <= schema.get("maximum", math.inf)
        and schema.get("exclusiveMinimum", -math.inf) < number < schema.get("exclusiveMaximum", math.inf)
    )
