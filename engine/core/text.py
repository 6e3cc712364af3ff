"""Repairs to text: code fences around JSON, and lone surrogates, which UTF-8 and so the journal cannot hold."""

import copy
import dataclasses
import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T")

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
    """A copy of some data, of the same types, with `fix` applied to every string and path in it."""
    if isinstance(value, str):
        return value if (text := fix(value)) == value else text
    if isinstance(value, dict):
        return {map_strings(fix, key): map_strings(fix, part) for key, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return getattr(value, "_make", type(value))([map_strings(fix, part) for part in value])
    if isinstance(value, BaseModel):
        fields = ((name, old, map_strings(fix, old)) for name, old in value)
        changed = {name: new for name, old, new in fields if new is not old and new != old}
        return value.model_copy(update=changed) if changed else value
    if hasattr(value, "__fspath__"):
        return value if (text := fix(str(value))) == str(value) else type(value)(text)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, map_strings(fix, getattr(value, field.name)))
    return value
