"""Repairs to the text that models and people write."""

import re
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
    """Join surrogate pairs that came in two pieces, and replace lone halves, which cannot be stored."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fix_escaped_surrogates(json: str) -> str:
    """The same for JSON text, where a lone half may be spelled as an escape."""
    if "\\ud" not in json and "\\uD" not in json:
        return json
    return _JSON_ESCAPE.sub(lambda escape: "\\ufffd" if escape[1] else escape[0], json)


def fix_all_surrogates(value: T) -> T:
    """`fix_surrogates` on every string in a model, a dict, a list or a tuple."""
    fixed: Any = value
    if isinstance(value, str):
        fixed = fix_surrogates(value)
    elif isinstance(value, BaseModel):
        fields = fix_all_surrogates(value.__dict__)
        changed = {name: new for name, new in fields.items() if new != value.__dict__[name]}
        fixed = value.model_copy(update=changed) if changed else value
    elif isinstance(value, dict):
        fixed = {fix_all_surrogates(key): fix_all_surrogates(item) for key, item in value.items()}
    elif type(fixed) in (list, tuple):
        fixed = type(fixed)(map(fix_all_surrogates, fixed))
    result: T = fixed
    return result
