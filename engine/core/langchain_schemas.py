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
    own = {key: value for key, value in described.items() if key not in ("title", "description")}
    description = given.description or described.get("description", "")
    return Schema(name=legal_name(given.name), description=description, json_schema=own)
