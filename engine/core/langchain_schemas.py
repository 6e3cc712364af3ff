"""Recognising a LangChain tool and reading its schema, without importing LangChain."""

import sys
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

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


@dataclass(frozen=True)
class _Described:
    """A LangChain tool where only a schema is needed. Its own `schema` is a method of pydantic's."""

    schema: Schema


def described(given: Any) -> Any:
    """Any tool as something whose `schema` is its `Schema`."""
    return _Described(langchain_schema(given)) if is_langchain_tool(given) else given


def langchain_schema(given: Any) -> Schema:
    """What a model is told of the tool. Injected arguments are left out."""
    schema = given.tool_call_schema
    if given.args_schema is None and hasattr(given, "func"):  # a `Tool`, which takes one string
        schema = {"type": "object", "properties": given.args, "required": list(given.args)}
    elif not isinstance(schema, dict):
        # A class that is no `BaseModel` is one of pydantic 1.
        schema = schema.model_json_schema() if issubclass(schema, BaseModel) else schema.schema()
        schema = _by_alias(schema, getattr(given.args_schema, "model_fields", {}))
    own = {key: value for key, value in schema.items() if key not in ("title", "description")}
    description = given.description or schema.get("description", "")
    return Schema(name=legal_name(given.name), description=description, json_schema=own)


def _by_alias(schema: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """LangChain describes a field by its name, and then validates it by its alias."""
    aliases = {name: f.validation_alias for name, f in fields.items() if isinstance(f.validation_alias, str)}
    if not aliases:
        return schema
    properties = {aliases.get(name, name): part for name, part in schema["properties"].items()}
    required = [aliases.get(name, name) for name in schema.get("required", ())]
    return {**schema, "properties": properties, "required": required}
