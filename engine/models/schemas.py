"""Output schemas in the subset that each provider can enforce.

A keyword that a provider does not take moves into the description, where the model still reads it. The
answer is validated against the real type afterwards, so a looser schema here is safe.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from stateward.engine.core.messages import Schema, legal_name
from stateward.engine.models.profile import Profile
from stateward.engine.models.wire import Json

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_COMMON = {"type", "enum", "const", "title", "description", "required"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_SILENT = {"discriminator", "$schema", "$id", "$comment", "additionalProperties"}
_IMPOSSIBLE = {"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas"}


@dataclass(frozen=True)
class Dialect:
    """The part of JSON Schema that a provider's strict mode accepts."""

    keywords: set[str]
    recursion: bool
    all_required: bool
    mixed_forms: bool
    """Whether it takes `anyOf` beside `type`, and lists or objects as the values of `enum` or `const`."""


OPENAI = Dialect(_COMMON | _BOUNDS, recursion=True, all_required=True, mixed_forms=True)
ANTHROPIC = Dialect(_COMMON, recursion=False, all_required=False, mixed_forms=False)


class _NotStrict(Exception):
    """The dialect cannot express the schema."""


def strict(schema: Json, dialect: Dialect) -> Json | None:
    """The schema as the provider's strict mode takes it, or None if that mode cannot express it."""
    definitions = schema.get("$defs", {})
    try:
        if not dialect.recursion:
            TopologicalSorter({name: _references(part) for name, part in definitions.items()}).prepare()
        result = _convert(_with_root_inlined(schema), definitions, dialect, ())
    except (_NotStrict, CycleError):
        return None
    return result if result.get("type") == "object" and _within_limits(result) else None


def _with_root_inlined(schema: Json) -> Json:
    """pydantic writes a recursive model as a bare reference, and providers want an object at the root."""
    definitions = schema.get("$defs", {})
    return _inlined(schema, definitions) if _referent(schema) in definitions else schema


def _referent(node: Json) -> str:
    """The name of the definition that a node refers to."""
    return str(node.get("$ref")).removeprefix("#/$defs/")


def _inlined(node: Json, definitions: Json) -> Json:
    """The definition that a node refers to, with the node's other keywords laid over it."""
    return {**definitions[_referent(node)], **{key: value for key, value in node.items() if key != "$ref"}}


def label(schema: Schema) -> Json:
    """The name and description of a tool or an output, which all three protocols spell alike."""
    description = {"description": schema.description} if schema.description else {}
    return {"name": legal_name(schema.name), **description}


def openai_format(output: Schema) -> Json | None:
    """The `json_schema` format of both OpenAI protocols. Neither takes a root that is not an object."""
    exact = strict(output.json_schema, OPENAI)
    schema = exact or _with_root_inlined(output.json_schema)
    if schema.get("type") != "object":
        return None
    return {**label(output), "schema": schema, "strict": exact is not None}


def _convert(node: Any, definitions: Json, dialect: Dialect, inside: tuple[str, ...]) -> Json:
    """`inside` names the definitions being converted. Inlining one of those again would never end."""
    if not isinstance(node, dict) or _IMPOSSIBLE & node.keys():
        raise _NotStrict
    if "$ref" in node:
        if (name := _referent(node)) not in definitions:
            raise _NotStrict
        if len(node) == 1 or name in inside:
            return {"$ref": node["$ref"]}
        return _convert(_inlined(node, definitions), definitions, dialect, (*inside, name))
    if not node.keys() & {"type", "anyOf", "oneOf", "enum", "const"}:
        raise _NotStrict
    if not dialect.mixed_forms and _is_mixed(node):
        raise _NotStrict
    result: Json = {}
    notes = {}
    for key, value in node.items():
        if key == "properties":
            result[key] = {name: _convert(part, definitions, dialect, inside) for name, part in value.items()}
        elif key == "$defs":
            result[key] = {
                name: _convert(part, definitions, dialect, (name,)) for name, part in value.items()
            }
        elif key in ("anyOf", "oneOf"):
            result["anyOf"] = [_convert(part, definitions, dialect, inside) for part in value]
        elif key == "items":
            result[key] = _convert(value, definitions, dialect, inside)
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


def _is_mixed(node: Json) -> bool:
    if node.keys() & {"anyOf", "oneOf"} and node.keys() & {"type", "properties"}:
        return True
    return any(isinstance(value, list | dict) for value in (*node.get("enum", ()), node.get("const")))


def has_few_enough_choices(schema: Json, profile: Profile) -> bool:
    """Whether a schema with no recursion is within the model's limits on optional fields and on unions."""
    definitions = schema.get("$defs", {})

    @cache
    def count(name: str | None) -> tuple[int, int]:
        """Those of a definition, or of the root. A definition counts again at each use."""
        optional = unions = 0
        for node, _ in _walk({**schema, "$defs": {}} if name is None else definitions[name]):
            if "$ref" in node:
                more_optional, more_unions = count(_referent(node))
                optional, unions = optional + more_optional, unions + more_unions
            optional += len(node.get("properties", {}).keys() - node.get("required", ()))
            unions += "anyOf" in node or isinstance(node.get("type"), list)
        return optional, unions

    limits = profile.max_optional_fields, profile.max_union_fields
    return all(limit is None or found <= limit for found, limit in zip(count(None), limits, strict=True))


def _references(schema: Json) -> list[str]:
    return [_referent(node) for node, _ in _walk(schema) if "$ref" in node]


def _walk(node: Any, level: int = 1) -> Iterator[tuple[Json, int]]:
    if isinstance(node, dict):
        yield node, level
        for part in node.get("properties", {}).values():
            yield from _walk(part, level + 1)
        beside = *node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("$defs", {}).values()
        for part in (node.get("items"), *beside):
            yield from _walk(part, level)


def _within_limits(schema: Json) -> bool:
    nodes = [node for node, _ in _walk(schema)]
    names = [name for node in nodes for name in node.get("properties", ())]
    values = [value for node in nodes for value in node.get("enum", ())]
    others = [*schema.get("$defs", ()), *(node["const"] for node in nodes if "const" in node)]
    characters = sum(len(str(text)) for text in (*names, *values, *others))
    depth = _depth(schema, schema.get("$defs", {}), {})
    return len(names) <= 5000 and len(values) <= 1000 and characters <= 120_000 and depth <= 10


def _depth(schema: Json, definitions: Json, known: dict[str, int]) -> int:
    deepest = 0
    for node, level in _walk({key: value for key, value in schema.items() if key != "$defs"}):
        if "$ref" in node:
            if (name := _referent(node)) not in known:
                known[name] = 0  # A reference back to a definition under way adds no level.
                known[name] = _depth(definitions[name], definitions, known)
            deepest = max(deepest, level - 1 + known[name])
        elif "properties" in node:
            deepest = max(deepest, level)
    return deepest
