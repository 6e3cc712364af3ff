"""Decoding arguments that a model wrote as JSON inside a string, where the schema leaves no doubt."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from stateward.engine.core.tool_schemas import JsonSchema, keyword, parts_of, target_of

_TYPES: dict[type, str] = {dict: "object", list: "array", str: "string"}
_MAX_LAYERS = 4
"""How many times a value may have been encoded."""


def may_be_encoded(text: str) -> bool:
    """A quick test for a string that starts with a bracket or an escape, which most arguments lack."""
    return re.search(r'"\s*[\[{\\]', text) is not None


def decoded(text: str, schema: JsonSchema) -> str:
    """The JSON, with each string decoded that holds an object or an array where only that is allowed.

    If there is no such string, the text comes back as it is.
    """
    try:
        written = json.loads(text)
        meant = _Decoder(schema).value(_unwrapped(written), [schema])
        return text if meant == written else json.dumps(meant, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError, re.error):
        return text


def _unwrapped(value: Any) -> Any:
    """The object or array that a string holds, or else the value itself."""
    inner = value
    for _ in range(_MAX_LAYERS):
        if isinstance(inner, str) and inner.lstrip().startswith(("{", "[", '"')):
            try:
                inner = json.loads(inner)
            except ValueError:
                break
    return inner if isinstance(inner, dict | list) else value


class _Decoder:
    """Walks a value beside the schemas that might describe each part of it."""

    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._allowed: dict[tuple[int, str], bool] = {}

    def value(self, value: Any, schemas: list[Any]) -> Any:
        if isinstance(value, str) and not any(self._allows(schema, "string") for schema in schemas):
            inner = _unwrapped(value)
            if any(self._allows(schema, _TYPES[type(inner)]) for schema in schemas):
                value = inner
        if not isinstance(value, dict | list) or not schemas:
            return value
        parts = [part for part in parts_of(schemas, self._root) if self._allows(part, _TYPES[type(value)])]
        if isinstance(value, list):
            return [self.value(item, list(_of_item(parts, index))) for index, item in enumerate(value)]
        parts = [part for part in parts if _has_its_tags(value, part)]
        return {name: self.value(item, list(_of_property(parts, name))) for name, item in value.items()}

    def _allows(self, schema: Any, kind: str) -> bool:
        """Whether some value of this JSON type could fit the schema."""
        if not isinstance(schema, Mapping):
            return schema is not False
        if (key := (id(schema), kind)) not in self._allowed:
            self._allowed[key] = True  # for a reference back to here
            self._allowed[key] = all(self._conditions(schema, kind))
        return self._allowed[key]

    def _conditions(self, schema: JsonSchema, kind: str) -> Iterator[bool]:
        types = schema.get("type", kind)
        yield kind in types if isinstance(types, list) else kind == types
        if (values := _values_of(schema)) is not None:
            yield any(_TYPES.get(type(value)) == kind for value in values)
        for part in (target_of(schema, self._root), *keyword(schema, "allOf", list)):
            yield self._allows(part, kind)
        for combination in ("anyOf", "oneOf"):
            yield any(self._allows(part, kind) for part in keyword(schema, combination, list) or [True])


def _values_of(schema: Any) -> list[Any] | None:
    """The only values that it allows, if it lists them."""
    if not isinstance(schema, Mapping):
        return None
    return [schema["const"]] if "const" in schema else keyword(schema, "enum", list) or None


def _has_its_tags(value: dict[str, Any], schema: JsonSchema) -> bool:
    """False for a member of a union that a property such as `"kind": {"const": "cat"}` rules out."""
    tags = ((name, _values_of(part)) for name, part in keyword(schema, "properties", dict).items())
    return all(value[name] in values for name, values in tags if values and name in value and _is_tag(values))


def _is_tag(values: list[Any]) -> bool:
    return not any(isinstance(value, dict | list) for value in values)


def _of_item(schemas: list[JsonSchema], index: int) -> Iterator[Any]:
    for schema in schemas:
        first = keyword(schema, "prefixItems", list) or keyword(schema, "items", list)  # as in draft 7
        if index < len(first):
            yield first[index]
        elif (rest := "additionalItems" if keyword(schema, "items", list) else "items") in schema:
            yield schema[rest]


def _of_property(schemas: list[JsonSchema], name: str) -> Iterator[Any]:
    for schema in schemas:
        patterns = keyword(schema, "patternProperties", dict)
        if name in keyword(schema, "properties", dict):
            yield schema["properties"][name]
        elif matching := [part for pattern, part in patterns.items() if re.search(pattern, name)]:
            yield from matching
        elif "additionalProperties" in schema:
            yield schema["additionalProperties"]
