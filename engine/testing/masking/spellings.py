"""The ways in which a value is spelled in a journal: escaped inside other text, or in base64."""

import base64
import html
import json
import re
from collections.abc import Callable
from urllib.parse import quote, quote_plus, unquote

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|([\"'/])|[nrtbf])")
_NO_BREAK_IN_REPR = re.compile(r"(?<!\\)(?:\\++xc2)?\\++xa0")
_BASE64 = re.compile(
    r"(?<![\w+/-])(?:[A-Za-z0-9+/_-]{4})++(?:[A-Za-z0-9+/_-]{2}==|[A-Za-z0-9+/_-]{3}=)?(?![\w+/-])"
)
_SURELY_BYTES = 24
"""A shorter run of base64's letters is taken for a plain word, unless it decodes to text."""

_ESCAPERS: tuple[Callable[[str], str], ...] = (
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # among double quotes, a single one is escaped
    lambda text: repr(text.encode(errors="replace"))[2:-1],
    lambda text: quote(text, errors="replace"),
    lambda text: quote(text, safe="", errors="replace"),
    lambda text: quote_plus(text, errors="replace"),
    html.escape,
)
_NESTING = 3
SPACE = (
    r"(?:\s|\\++(?:[nrtf]|x0[bc]|u000b|(?:u00|x(?:c2\\++x)?)(?:a0|85)|u(?:200[0-9a]|202[89f]|205f|3000)"
    r"|xe2\\++x80\\++x(?:8[0-9a]|a[89f])|xe3\\++x80\\++x80)"
    r"|\+|%(?:20|0[9a-d]|c2%a0|e2%80%(?:8[0-9a]|a[89f])|e3%80%80)|&(?:nbsp|#160|#xa0);)++"
)
"""A run of white space of any kind: as it is, or escaped for JSON, Python, a URL or HTML. Match it in any case."""
BETWEEN_WORDS = re.compile(f"(?s)(?<=.){SPACE}(?=.)", re.IGNORECASE)


def spellings(value: str, stand_in: str) -> dict[str, str]:
    """Each spelling of a value, with the same spelling of its stand-in. JSON may be nested in JSON."""
    found = {value: stand_in}
    for escapers in (_ESCAPERS, *[_ESCAPERS[:3]] * _NESTING):
        for old, new in list(found.items()):
            for escape in escapers:
                found.setdefault(escape(old), escape(new))
    return found


def unescaped(text: str) -> str:
    """Text to search, in which an escape neither hides a value nor seems to be part of one."""
    return html.unescape(unquote(without_backslashes(_NO_BREAK_IN_REPR.sub(" ", text))))


def without_backslashes(text: str) -> str:
    """Like `unescaped`, for a password, in which "%41" or "&amp;" may be just that."""
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else escape[2] or "\n", text)


def inside_base64(text: str, rewrite: Callable[[str], str]) -> str:
    """Apply `rewrite` to what each run of base64 holds, such as a document or a field of bytes."""

    def rewritten(run: re.Match[str]) -> str:
        data = base64.urlsafe_b64decode(run[0])  # it reads both alphabets
        old = data.decode(errors="surrogateescape")
        if (len(run[0]) < _SURELY_BYTES and not "".join(old.split()).isprintable()) or (
            new := rewrite(old)
        ) == old:
            return run[0]
        # Pydantic writes bytes in the alphabet for URLs, and a data: URL has the other.
        is_standard = text.endswith(";base64,", 0, run.start()) or "+" in run[0] or "/" in run[0]
        encode = base64.b64encode if is_standard else base64.urlsafe_b64encode
        return encode(new.encode(errors="surrogateescape")).decode()

    return _BASE64.sub(rewritten, text)
