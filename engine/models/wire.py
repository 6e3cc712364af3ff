"""What is sent to a model's server: the HTTP request, and helpers for its JSON. This imports no httpx."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True, slots=True, repr=False)
class Post:
    """An HTTP request. Its repr shows no fields, since they hold credentials and tracebacks may show locals."""

    url: str
    headers: Mapping[str, str]
    body: bytes
    timeout: float


def unsendable(headers: Mapping[str, object]) -> str | None:
    """The name of the first header that HTTP cannot carry."""
    for name, value in headers.items():
        if not (isinstance(value, str) and _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            return name
    return None


def json_or_text(text: str) -> Any:
    """The value that the text holds as JSON, or else the text itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def int_at(source: object, *path: str) -> int | None:
    """The number at this path of keys, or None if there is none."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) else None


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """Apply settings to a request body: objects are merged, lists are joined, and None removes a field."""
    result = dict(base)
    for key, value in over.items():
        below = result.get(key)
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(below, dict):
            result[key] = merged(below, value)
        elif isinstance(value, list) and isinstance(below, list):
            result[key] = [*below, *(item for item in value if item not in below)]
        else:
            result[key] = value
    return result
