"""What changed between two JSON values: which fields, and which words of each."""

import difflib
import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from stateward.diagrams.exchanges import canonical

ABSENT: Any = object()
"""In place of a value that one side does not have."""

_WORD = re.compile(r"\w+|\s|.", re.DOTALL)
_MAX_WORDS = 1_500
"""Matching words takes quadratic time, so a longer changed stretch is shown as one change."""
_CONTEXT = 90
_MAX_CHANGE = 600
_MAX_PIECES = 24
_MAX_DEPTH = 30


class Piece(NamedTuple):
    """A stretch of text as it was, and as it is. The two are equal where nothing changed."""

    old: str
    new: str


class Edit(NamedTuple):
    """A field that changed. `path` is empty for the whole value. A side that lacks the field has no text."""

    path: str
    pieces: tuple[Piece, ...]
    has_old: bool
    has_new: bool


def edits(old: Any, new: Any, path: str = "", depth: int = 0) -> Iterator[Edit]:
    """Each field that differs, with its text cut down to the changes and some words round them."""
    if old is not ABSENT and new is not ABSENT:
        if canonical(old) == canonical(new):
            return
        if depth < _MAX_DEPTH and (fields := _fields(old, new)):
            for name, one, other in fields:
                yield from edits(one, other, f"{path}.{name}" if path else name, depth + 1)
            return
    is_text = all(isinstance(value, str) or value is ABSENT for value in (old, new))
    before, after = (
        "" if v is ABSENT else v if is_text else json.dumps(v, ensure_ascii=False) for v in (old, new)
    )
    yield Edit(path, tuple(_shortened(_pieces(before, after))), old is not ABSENT, new is not ABSENT)


def _fields(old: Any, new: Any) -> list[tuple[str, Any, Any]]:
    """The members of two containers, paired. Lists of named things, such as tools, are paired by name."""
    if isinstance(old, list) and isinstance(new, list):
        one, other = _by_name(old), _by_name(new)
        if one is None or other is None:
            return [(str(n), a, b) for n, (a, b) in enumerate(zip_longest(old, new, fillvalue=ABSENT))]
        if one.keys() == other.keys() and list(one) != list(other):
            return [("order", ", ".join(one), ", ".join(other)), *_fields(one, other)]
        old, new = one, other
    if isinstance(old, dict) and isinstance(new, dict):
        return [(name, old.get(name, ABSENT), new.get(name, ABSENT)) for name in old | new]
    return []


def _by_name(items: list[Any]) -> dict[str, Any] | None:
    named = {i["name"]: i for i in items if isinstance(i, dict) and isinstance(i.get("name"), str)}
    return named if len(named) == len(items) else None


def _pieces(before: str, after: str) -> list[Piece]:
    old, new = _WORD.findall(before), _WORD.findall(after)
    start = _in_common(old, new)
    end = _in_common(old[start:][::-1], new[start:][::-1])
    head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    middle = [Piece("".join(old), "".join(new))]
    if max(len(old), len(new)) <= _MAX_WORDS:
        spans = difflib.SequenceMatcher(str.isspace, old, new).get_opcodes()
        middle = _joined([Piece("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in spans])
    return [piece for piece in (Piece(head, head), *middle, Piece(tail, tail)) if any(piece)]


def _in_common(old: list[str], new: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _joined(pieces: list[Piece]) -> list[Piece]:
    """Changes with only a space or a comma between them read better as one."""
    joined: list[Piece] = []
    for piece in pieces:
        if joined and joined[-1].old != joined[-1].new and (piece.old != piece.new or len(piece.old) < 3):
            joined[-1] = Piece(joined[-1].old + piece.old, joined[-1].new + piece.new)
        else:
            joined.append(piece)
    return joined


def _shortened(pieces: list[Piece]) -> Iterator[Piece]:
    for number, (old, new) in enumerate(pieces[:_MAX_PIECES]):
        if old != new:
            yield Piece(*_cut_change(old, new))
            continue
        head = old[:_CONTEXT] if number else ""
        tail = old[-_CONTEXT:] if number < len(pieces) - 1 else ""
        text = old if len(old) <= len(head) + len(tail) + 20 else f"{head} … {tail}".strip(" ")
        yield Piece(text, text)
    if len(pieces) > _MAX_PIECES:
        yield Piece(" … (and more changes)", " … (and more changes)")


def _cut_change(old: str, new: str) -> Iterator[str]:
    """Keep the place where they first differ, which may be far into one long word."""
    is_long = max(len(old), len(new)) > _MAX_CHANGE
    start = max(0, _in_common(list(old), list(new)) - _CONTEXT) if is_long else 0
    for text in (old, new):
        rest = len(text) - start - _MAX_CHANGE
        more = f" … ({rest:,} more characters)" if rest > 0 else ""
        yield "…" * bool(start) + text[start : start + _MAX_CHANGE] + more
