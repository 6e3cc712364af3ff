"""Where a reader has got to in a chat: a place in each run that it follows, and the text that it has been given.

A cursor comes from a client, so nothing in it decides what is safe to show. A false one only garbles its own stream.
"""

import re
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_LENGTH = 200_000
"""Characters, which is enough for some 10,000 children at once."""

_N = r"\d{1,15}"
_PLACE = rf"{_N}-{_N}-{_N}"
_STEP = rf"{_N}\.{_N}"
_CURSOR = re.compile(rf"({_PLACE})((?:~{_STEP}(?:_{_STEP})*-{_PLACE})*)(?:~t({_N})-({_N}))?", re.ASCII)
_TURN_AT = re.compile(rf"turn@({_N})", re.ASCII)


def turn_at(seq: int) -> str:
    """An `after` that begins with the turn in which the chat wrote this record."""
    return f"turn@{seq}"


def record_of_turn(after: object, last: int) -> int | None:
    """If `after` names a turn and is not a cursor: a record of that turn, in a chat with `last` of them."""
    if isinstance(after, str) and (found := _TURN_AT.fullmatch(after)):
        return max(1, min(int(found[1]), last))
    return last if after == "turn" else None


class Place(NamedTuple):
    """A point in one run's journal."""

    anchor: int = 0
    """A record that the rest can be understood from. A reader that carries on reads again from here."""
    seq: int = 0
    given: int = 0
    """If only some of that record's updates have been given: how many."""


class Shown(NamedTuple):
    """The text that a reader has of the open message. A checksum will do, since it is only ever compared."""

    length: int = 0
    checksum: int = 0

    def plus(self, text: str) -> "Shown":
        return Shown(self.length + len(text), zlib.crc32(text.encode(errors="replace"), self.checksum))

    def begins(self, text: str) -> bool:
        return Shown().plus(text[: self.length]) == self


@dataclass
class Cursor:
    """`places` are by path: what a run's id adds to the chat's, such as "" or "/8.1/5.0"."""

    places: dict[str, Place] = field(default_factory=dict)
    shown: Shown = field(default_factory=Shown)

    @classmethod
    def parse(cls, text: object) -> "Cursor":
        found = _CURSOR.fullmatch(text) if isinstance(text, str) and len(text) <= MAX_LENGTH else None
        if found is None:
            raise ValueError(
                f'after={text!r:.80} is not a cursor. Give an update\'s `cursor`, "turn" or None.'
            )
        places = {"": Place(*map(int, found[1].split("-")))}
        for child in found[2].split("~")[1:]:
            path, *numbers = child.split("-")
            places["/" + path.replace("_", "/")] = Place(*map(int, numbers))
        return cls(places, Shown(int(found[3] or 0), int(found[4] or 0)))

    def add_text(self, text: str) -> None:
        self.shown = self.shown.plus(text)

    def clear_text(self) -> None:
        self.shown = Shown()

    def __str__(self) -> str:
        parts = ["{}-{}-{}".format(*self.places.get("", Place()))]
        parts += ["{}-{}-{}-{}".format(p[1:].replace("/", "_"), *at) for p, at in self.places.items() if p]
        return "~".join([*parts, "t{}-{}".format(*self.shown)] if self.shown.length else parts)
