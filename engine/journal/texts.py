"""Long strings, kept once per run however many records repeat them; and the words of an entry."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping

SHORTEST = 256
_MARK = "\\u0000#"
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')  # "?" keeps it linear even on text that is cut off
_REFERENCE = re.compile(r'"\\u0000#([0-9a-f]{32})"')


def pack(payload: str, texts: dict[str, str]) -> str:
    """The JSON with each long string moved to `texts`, under its digest. It is still JSON."""
    if len(payload) < SHORTEST and _MARK not in payload:
        return payload

    def moved(match: re.Match[str]) -> str:
        literal = match[0]
        # A string that could pass for a reference is moved too, so that every one left is real.
        if len(literal) < SHORTEST and _MARK not in literal:
            return literal
        digest = hashlib.blake2b(literal.encode(), digest_size=16).hexdigest()
        texts[digest] = literal
        return f'"{_MARK}{digest}"'

    return _STRING.sub(moved, payload)


def references(packed: str) -> list[str]:
    return _REFERENCE.findall(packed) if _MARK in packed else []


def unpack(packed: str, texts: Mapping[str, str]) -> str:
    """A missing text is left as its reference, for the record's checksum to catch."""
    return _REFERENCE.sub(lambda match: texts.get(match[1], match[0]), packed) if _MARK in packed else packed


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def searchable(key: str, value: str) -> str:
    """The key and the values of an entry, without JSON's punctuation and escapes."""
    return " ".join((key, *_leaves(json.loads(value))))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif value is not None:
        yield str(value)
