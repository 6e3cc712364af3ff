"""Long strings, kept once per run however many records repeat them."""

import hashlib
import re
from collections.abc import Mapping

_SHORTEST = 256
_MARK = "\\u0000#"
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')  # "?" keeps it linear even on text that is cut off
_REFERENCE = re.compile(r'"\\u0000#([0-9a-f]{32})"')


def pack(payload: str, texts: dict[str, str]) -> str:
    """The JSON with each long string moved to `texts`, under its digest. It is still JSON."""
    if len(payload) < _SHORTEST and _MARK not in payload:
        return payload

    def moved(match: re.Match[str]) -> str:
        literal = match[0]
        # A string that could pass for a reference is moved too, so that every one left is real.
        if len(literal) < _SHORTEST and _MARK not in literal:
            return literal
        digest = hashlib.blake2b(literal.encode(), digest_size=16).hexdigest()
        texts[digest] = literal
        return f'"{_MARK}{digest}"'

    return _STRING.sub(moved, payload)


def references(packed: str) -> list[str]:
    """The digests of the strings that `pack` moved out."""
    return _REFERENCE.findall(packed) if _MARK in packed else []


def unpack(packed: str, texts: Mapping[str, str]) -> str:
    """A missing text is left as its reference, for the record's checksum to catch."""
    return _REFERENCE.sub(lambda match: texts.get(match[1], match[0]), packed) if _MARK in packed else packed
