"""An MCP tool's result as one value. A server may send content, structured content or both, and they may differ."""

import json
from typing import Any

from mcp_types import CallToolResult
from pydantic import JsonValue


def value_in(result: CallToolResult) -> JsonValue:
    """The structured content, with any text that says something else under "_text". Without it, the text."""
    structured = result.structured_content
    text = "\n".join(map(_text_of, _not_in(structured, result.content)))
    if structured is None:
        return text
    if not text:
        return structured  # type: ignore[no-any-return]
    fields, key = structured if isinstance(structured, dict) else {"result": structured}, "_text"
    while key in fields:
        key = f"_{key}"
    return {**fields, key: text}


def error_in(result: CallToolResult) -> str:
    value = value_in(result)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _not_in(structured: Any, content: list[Any]) -> list[Any]:
    """The blocks that do not just repeat the structured content."""
    if structured is None:
        return content
    # The Python SDK puts any value but an object under "result", and writes each item of a list as a block.
    inner = (
        structured["result"] if isinstance(structured, dict) and set(structured) == {"result"} else structured
    )
    if isinstance(inner, list):
        items = _flattened(inner)
        if len(items) == len(content) and all(map(_repeats, content, items)):
            return []
    return [block for block in content if not (_repeats(block, structured) or _repeats(block, inner))]


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in _flattened(item)]
    return [] if value is None else [value]


def _repeats(block: Any, value: Any) -> bool:
    try:
        return block.type == "text" and bool(block.text == value or json.loads(block.text) == value)
    except (ValueError, RecursionError):
        return False


def _text_of(content: Any) -> str:
    inner = getattr(content, "resource", content)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    return f"[{getattr(inner, 'uri', None) or getattr(inner, 'mime_type', None) or content.type}, not shown]"
