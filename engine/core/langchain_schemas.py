"""Recognising a LangChain tool and reading its schema, without importing LangChain."""

import sys
from typing import Any, Protocol

from stateward.engine.core.messages import Schema, legal_name


class LangChainTool(Protocol):
    """LangChain's `BaseTool`, for type checkers."""

    @property
    def tool_call_schema(self) -> Any: ...

    @property
    def return_direct(self) -> bool: ...


def is_langchain_tool(value: object) -> bool:
    module = sys.modules.get("langchain_core.tools.base")  # whoever made one has imported it
    return module is not None and isinstance(value, getattr(module, "BaseTool", ()))


def langchain_schema(given: Any) -> Schema:
    """What a model is told of the tool. Injected arguments are left out."""
    described = given.tool_call_schema
    if given.args_schema is None and hasattr(given, "func"):  # a `Tool`, which takes one string
        described = {"type": "object", "properties": given.args, "required": list(given.args)}
    elif not isinstance(described, dict):
        described = getattr(described, "model_json_schema", described.schema)()  # the second is pydantic 1's
        described = _by_alias(described, getattr(given.args_schema, "model_fields", {}))
    own = {key: value for key, value in described.items() if key not in ("title", "description")}
    description = given.description or described.get("description", "")
    return Schema(name=legal_name(given.name), description=description, json_schema=own)


def _by_alias(schema: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """LangChain describes a field by its name, and then validates it by its alias."""
    aliases = {name: f.validation_alias for name, f in fields.items() if isinstance(f.validation_alias, str)}
    if not aliases:
        return schema
    properties = {aliases.get(name, name): part for name, part in schema["properties"].items()}
    required = [aliases.get(name, name) for name in schema.get("required", ())]
    return {**schema, "properties": properties, "required": required}
