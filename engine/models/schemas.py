"""Output schemas in the subset that each provider can enforce.

A keyword that a provider does not take moves into the description, where the model still reads it. The
answer is validated against the real type afterwards, so a looser schema here is safe.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stateward.engine.core.messages import Schema

_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_COMMON = frozenset({"type", "enum", "const", "title", "description", "required"})
_BOUNDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
)
_SILENT = frozenset({"discriminator", "$schema", "$id", "$comment", "additionalProperties"})
_IMPOSSIBLE = frozenset({"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas"})


@dataclass(frozen=True)
class Dialect:
    keywords: frozenset[str]
    recursion: bool
    all_required: bool


OPENAI = Dialect(_COMMON | _BOUNDS, recursion=True, all_required=True)
ANTHROPIC = Dialect(_COMMON, recursion=False, all_required=False)


class _NotStrict(Exception):
    pass


def strict(schema: dict[str, Any], dialect: Dialect) -> dict[str, Any] | None:
    """The schema as the provider's strict mode takes it, or None if that mode cannot express it."""
    try:
        root = with_root_inlined(schema)
        result = _convert(root, schema, dialect, ())
    except _NotStrict:
        return None
    return result if result.get("type") == "object" and _within_limits(result) else None


def with_root_inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """pydantic writes a recursive model as a bare reference, and providers want an object at the root."""
    name = str(schema.get("$ref")).removeprefix("#/$defs/")
    if name not in schema.get("$defs", {}):
        return schema
    return {**schema["$defs"][name], **{key: value for key, value in schema.items() if key != "$ref"}}


def instruction(output: Schema) -> str:
    """For when the provider cannot be made to enforce a schema, and the model has to be asked."""
    return (
        "Give your final answer as JSON alone, with no other text, to fit this JSON schema:\n"
        + json.dumps(output.json_schema, ensure_ascii=False)
    )


def _convert(node: Any, root: dict[str, Any], dialect: Dialect, inside: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(node, dict) or _IMPOSSIBLE & node.keys():
        raise _NotStrict
    if "$ref" in node:
        return _reference(node, root, dialect, inside)
    if not node.keys() & {"type", "anyOf", "oneOf", "enum", "const"}:
        raise _NotStrict
    result: dict[str, Any] = {}
    notes = {}
    for key, value in node.items():
        if key == "properties":
            result[key] = {name: _convert(part, root, dialect, inside) for name, part in value.items()}
        elif key == "$defs":
            result[key] = {name: _convert(part, root, dialect, (name,)) for name, part in value.items()}
        elif key in ("anyOf", "oneOf"):
            result["anyOf"] = [_convert(part, root, dialect, inside) for part in value]
        elif key == "items":
            result[key] = _convert(value, root, dialect, inside)
        elif key in dialect.keywords or (key == "format" and value in _FORMATS):
            result[key] = value
        elif key not in _SILENT and value is not None:
            notes[key] = value
    if notes:
        note = json.dumps(notes, ensure_ascii=False)
        result["description"] = f"{result.get('description', '')} {note}".lstrip()
    types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if "array" in types and "items" not in node:
        raise _NotStrict
    if "object" in types:
        if "properties" not in node or node.get("additionalProperties", False) is not False:
            raise _NotStrict
        result["additionalProperties"] = False
        if dialect.all_required:
            # Not made nullable as well: null would then fail validation in a field such as `count: int = 3`.
            result["required"] = list(result["properties"])
    return result


def _reference(
    node: dict[str, Any], root: dict[str, Any], dialect: Dialect, inside: tuple[str, ...]
) -> dict[str, Any]:
    name = node["$ref"].removeprefix("#/$defs/")
    if name not in root.get("$defs", {}):
        raise _NotStrict
    if not dialect.recursion and name in _reachable(name, root["$defs"]):
        raise _NotStrict
    if len(node) == 1 or name in inside:
        return {"$ref": node["$ref"]}
    siblings = {key: value for key, value in node.items() if key != "$ref"}
    return _convert({**root["$defs"][name], **siblings}, root, dialect, (*inside, name))


def _reachable(start: str, definitions: dict[str, Any]) -> set[str]:
    found: set[str] = set()
    waiting = [start]
    while waiting:
        for node, _ in _walk(definitions.get(waiting.pop())):
            if "$ref" in node and (name := node["$ref"].removeprefix("#/$defs/")) not in found:
                found.add(name)
                waiting.append(name)
    return found


def _walk(node: Any, level: int = 1) -> Iterator[tuple[dict[str, Any], int]]:
    if isinstance(node, dict):
        yield node, level
        for part in node.get("properties", {}).values():
            yield from _walk(part, level + 1)
        beside = *node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("$defs", {}).values()
        for part in (node.get("items"), *beside):
            yield from _walk(part, level)


def _within_limits(schema: dict[str, Any]) -> bool:
    nodes = [node for node, _ in _walk(schema)]
    names = [name for node in nodes for name in node.get("properties", ())]
    values = [value for node in nodes for value in node.get("enum", ())]
    others = [*schema.get("$defs", ()), *(node["const"] for node in nodes if "const" in node)]
    characters = sum(len(str(text)) for text in (*names, *values, *others))
    depth = _depth(schema, schema.get("$defs", {}), {})
    return len(names) <= 5000 and len(values) <= 1000 and characters <= 120_000 and depth <= 10


def _depth(schema: dict[str, Any], definitions: dict[str, Any], known: dict[str, int]) -> int:
    deepest = 0
    for node, level in _walk({key: value for key, value in schema.items() if key != "$defs"}):
        if "$ref" in node:
            if (name := node["$ref"].removeprefix("#/$defs/")) not in known:
                known[name] = 0  # A reference back to a definition under way adds no level.
                known[name] = _depth(definitions[name], definitions, known)
            deepest = max(deepest, level - 1 + known[name])
        elif "properties" in node:
            deepest = max(deepest, level)
    return deepest
