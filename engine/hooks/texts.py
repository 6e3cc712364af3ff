"""Rewriting each string in a value, and keeping the value's shape and types."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

Rewrite = Callable[[str, object], str]
"""Takes a string and the key or field name that holds it, and returns the new string."""


def rewritten(value: Any, rewrite: Rewrite, name: object = None) -> Any:
    """A copy with each string rewritten, or the same object if nothing changes. Enums and bytes are left alone."""
    if type(value) is str:
        return value if (new := rewrite(value, name)) == value else new
    if isinstance(value, list | tuple | set | frozenset):
        items = [rewritten(item, rewrite, name) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        return _rewritten_dict(value, rewrite)
    if isinstance(value, BaseModel):
        parts = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        return value
    changed = {key: new for key, old in parts.items() if (new := rewritten(old, rewrite, key)) is not old}
    if not changed:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed)
    value = copy.copy(value)
    for key, new in changed.items():
        object.__setattr__(value, key, new)  # it may be frozen
    return value


def _rewritten_dict(value: dict[Any, Any], rewrite: Rewrite) -> dict[Any, Any]:
    result, changed = copy.copy(value), False
    result.clear()
    uses: Counter[Any] = Counter()
    for key, old in value.items():
        name, new = rewritten(key, rewrite), rewritten(old, rewrite, key)
        changed = changed or name is not key or new is not old
        uses[name] += 1
        result[name if uses[name] == 1 else f"{name} ({uses[name]})"] = new  # masking may make two keys equal
    return result if changed else value
