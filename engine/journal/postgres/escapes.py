"""PostgreSQL's text cannot hold NUL. So U+0000 is kept as U+0001 U+0001, and U+0001 as U+0001 U+0002.

That keeps the order of names, and leaves all other text as `psql` would show it.
"""

import json
import re

from psycopg import postgres
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader

_PAIR = re.compile("\1[\1\2]")
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class TextDumper(Dumper):
    """Escapes text on its way to the server."""

    oid = postgres.types["text"].oid

    def dump(self, obj: str) -> bytes:
        return obj.replace("\1", "\1\2").replace("\0", "\1\1").encode()


class TextLoader(Loader):
    """Unescapes text from the server."""

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return _PAIR.sub(lambda pair: chr(ord(pair[0][1]) - 1), text) if "\1" in text else text


def as_json(data: object) -> str:
    """JSON whose strings are escaped in the same way."""
    text = _encode(data)
    if "\\u000" not in text:
        return text
    # With the escaped backslashes set aside, every backslash that is left starts an escape.
    text = text.replace("\\\\", "\0").replace("\\u0001", "\\u0001\\u0002")
    return text.replace("\\u0000", "\\u0001\\u0001").replace("\0", "\\\\")
