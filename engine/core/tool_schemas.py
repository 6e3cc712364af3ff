"""Reading the JSON Schema of a tool's arguments, through its references and combinations."""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

JsonSchema = Mapping[str, Any]
COMBINATIONS = ("allOf", "anyOf", "oneOf")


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
