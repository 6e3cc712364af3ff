"""Reading the JSON Schema of a tool's arguments, and giving it the root that providers ask for."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

JsonSchema = Mapping[str, Any]
COMBINATIONS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = ("$ref", *COMBINATIONS, "enum", "const", "not")
"""With one of these at a tool's root, OpenAI refuses the whole request. So does Anthropic, for a combination."""


def target_of(schema: JsonSchema, root: JsonSchema) -> Any:
    """What the schema's `$ref` points to within `root`, or None."""
    reference = schema.get("$ref")
    if not isinstance(reference, str) or (reference != "#" and not reference.startswith("#/")):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        try:
            found = found[
                int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")
            ]
        except (LookupError, TypeError, ValueError):
            return None
    return found


def keyword(schema: JsonSchema, name: str, kind: type) -> Any:
    """A keyword's value, or an empty one if it is missing or malformed, as a server's may be."""
    value = schema.get(name)
    return value if isinstance(value, kind) else kind()


def parts_of(schemas: Iterable[Any], root: JsonSchema) -> list[JsonSchema]:
    """These schemas, and all that they refer to or combine. Each may describe the same value."""
    found: dict[int, JsonSchema] = {}
    queue = list(schemas)
    for schema in queue:
        if isinstance(schema, Mapping) and id(schema) not in found:
            found[id(schema)] = schema
            queue.append(target_of(schema, root))
            queue += [part for name in COMBINATIONS for part in keyword(schema, name, list)]
    return list(found.values())


def properties_of(root: JsonSchema) -> dict[str, JsonSchema]:
    """Every argument that the schema names, with its schema, or with `anyOf` them if its parts give several."""
    found: dict[str, list[JsonSchema]] = {}
    for part in parts_of([root], root):
        for name, schema in keyword(part, "properties", dict).items():
            if schema is not False and schema not in found.setdefault(name, []):
                found[name].append(schema if isinstance(schema, Mapping) else {})
    return {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in found.items()}


def with_object_root(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema to send for a tool: an object with `properties`, and no combination at its root.

    What the root cannot say moves into its description, where the model still reads it. Arguments are
    validated against the real schema, so a looser one here is safe.
    """
    moved = {name: schema[name] for name in _NOT_AT_ROOT if name in schema}
    if not moved and schema.get("type") == "object" and isinstance(schema.get("properties"), dict):
        return schema
    root = {name: value for name, value in schema.items() if name not in (*moved, "required")}
    root |= {"type": "object", "properties": properties_of(schema)}
    if required := _always_required(schema, schema, {}):
        root["required"] = required
    if moved:
        rules = json.dumps(moved, ensure_ascii=False)
        root["description"] = f"{schema.get('description', '')} The arguments must also fit {rules}".lstrip()
    return _with_references_mended(root, schema)


def _always_required(schema: Any, root: JsonSchema, known: dict[int, list[str]]) -> list[str]:
    """The arguments that are required whichever alternative is taken."""
    if not isinstance(schema, Mapping):
        return []
    if id(schema) not in known:
        known[id(schema)] = []  # for a reference back to here
        names = [name for name in keyword(schema, "required", list) if isinstance(name, str)]
        for part in (target_of(schema, root), *keyword(schema, "allOf", list)):
            names += _always_required(part, root, known)
        for combination in ("anyOf", "oneOf"):
            each = [_always_required(part, root, known) for part in keyword(schema, combination, list)]
            names += [name for name in (each[0] if each else ()) if all(name in other for other in each)]
        known[id(schema)] = list(dict.fromkeys(names))
    return known[id(schema)]


def _with_references_mended(root: dict[str, Any], original: JsonSchema) -> dict[str, Any]:
    """A `$ref` may point into a combination that has left the root. Its target is copied to `$defs`."""
    added: dict[str, Any] = {}

    def mended(node: Any) -> Any:
        if isinstance(node, list):
            return [mended(item) for item in node]
        if not isinstance(node, Mapping):
            return node
        copy = {key: mended(value) for key, value in node.items()}
        target = target_of(node, original)
        if target is not None and target_of(node, root) is None:
            name = re.sub(r"\W", "_", node["$ref"][2:])
            if name not in added:
                added[name] = None  # for a reference back to here
                added[name] = mended(target)
            copy["$ref"] = f"#/$defs/{name}"
        return copy

    result: dict[str, Any] = mended(root)
    return {**result, "$defs": keyword(result, "$defs", dict) | added} if added else result
