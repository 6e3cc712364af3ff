"""Repairs to text, alone or inside data: code fences around JSON, and lone surrogates, which UTF-8 cannot hold."""

import copy
import dataclasses
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T")
Rewrite = Callable[[str, object], str]
"""Takes a string and the key or field name that holds it, and returns the new string."""

_FENCE = "```"
# Every escape is matched, so that an escaped backslash is never taken for the start of one.
_JSON_ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE)


def strip_fence(text: str) -> str:
    """The JSON inside a Markdown code fence. Any other text is returned as it is."""
    bare = text.strip()
    if len(bare) < 2 * len(_FENCE) or not (bare.startswith(_FENCE) and bare.endswith(_FENCE)):
        return text
    inside = bare[len(_FENCE) : -len(_FENCE)]
    if inside[:4].lower() == "json":
        return inside[4:].strip()
    language, _, rest = inside.partition("\n")
    return text if language.strip().isalpha() and rest.strip() else inside.strip()


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs that came in two pieces, and replace each lone half with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fix_escaped_surrogates(json: str) -> str:
    """`fix_surrogates` for JSON text, where a lone half may be spelled as an escape."""
    if "\\ud" not in json and "\\uD" not in json:
        return json
    return _JSON_ESCAPE.sub(lambda escape: "\\ufffd" if escape[1] else escape[0], json)


def escape_surrogates(text: str) -> str:
    r"""Like `fix_surrogates`, but a lone half is kept as an escape such as `\udce9`, for a person to read."""
    joined = str.encode(text, "utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode(errors="backslashreplace").decode()


def fix_all_surrogates(value: T) -> T:
    """`fix_surrogates` on every string in some data."""
    fixed: T = map_strings(fix_surrogates, value)
    return fixed


def map_strings(fix: Callable[[str], str], value: Any) -> Any:
    """Some data with `fix` applied to every string and path in it."""
    return rewritten(value, lambda text, name: fix(text), all_text=True)


def rewritten(value: Any, rewrite: Rewrite, name: object = None, all_text: bool = False) -> Any:
    """A copy of the same types with each string rewritten, or the same object if nothing changes.

    Paths and subclasses of `str`, such as enums, are left alone unless `all_text`. Bytes always are.
    """
    if type(value) is str or (all_text and isinstance(value, str)):
        return value if (new := rewrite(value, name)) == value else new
    if isinstance(value, list | tuple | set | frozenset):
        items = [rewritten(item, rewrite, name, all_text) for item in value]
        return value if all(map(operator.is_, items, value)) else getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        return _rewritten_dict(value, rewrite, all_text)
    if isinstance(value, BaseModel):
        changed = _changed_fields(value, rewrite, all_text)
        return value.model_copy(update=changed) if changed else value
    if all_text and hasattr(value, "__fspath__"):
        return value if (new := rewrite(str(value), name)) == str(value) else type(value)(new)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
        if changed := _changed_fields(fields, rewrite, all_text):
            value = copy.copy(value)
            for key, new in changed.items():
                object.__setattr__(value, key, new)  # it may be frozen
    return value


def _changed_fields(fields: Iterable[tuple[str, Any]], rewrite: Rewrite, all_text: bool) -> dict[str, Any]:
    return {key: new for key, old in fields if (new := rewritten(old, rewrite, key, all_text)) is not old}


def _rewritten_dict(value: dict[Any, Any], rewrite: Rewrite, all_text: bool) -> dict[Any, Any]:
    keys = [rewritten(key, rewrite, None, all_text) for key in value]
    changed = _changed_fields(value.items(), rewrite, all_text)
    if not changed and keys == list(value):
        return value
    result, uses = copy.copy(value), Counter[Any]()
    result.clear()
    for name, (key, old) in zip(keys, value.items(), strict=True):
        uses[name] += 1  # two keys may have become equal
        result[name if uses[name] == 1 else f"{name} ({uses[name]})"] = changed.get(key, old)
    return result
