"""What can be made to go wrong, and how a script spells it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from stateward.engine.core.errors import KINDS

LOST_REPLY, HANG = "lost-reply", "hang"
CALL_FAULTS = (*KINDS, LOST_REPLY, HANG)
CALL_POINTS = ("state", "tool", "model")
_FAULTS = dict.fromkeys(CALL_POINTS, CALL_FAULTS) | {
    "record": ("crash-before", "crash-after"),
    "answer": ("silence",),
}
_SYNTAX = re.compile(r"(\w+)(?::(.*))?#([1-9]\d*)(\+?)=([\w-]+)", re.DOTALL)


@dataclass(frozen=True)
class Site:
    """The nth time that a state works, a tool or model is called, a record is written or an answer is due."""

    point: str
    name: str
    nth: int


@dataclass(frozen=True)
class Fault:
    site: Site
    what: str
    persistent: bool = False
    """Whether it also strikes every later time, as an outage does."""

    def applies_to(self, site: Site) -> bool:
        own = self.site
        return site == own or (
            self.persistent and (site.point, site.name) == (own.point, own.name) and site.nth > own.nth
        )

    def __str__(self) -> str:
        site = self.site
        where = f"{site.point}:{site.name}" if site.point in CALL_POINTS else site.point
        return f"{where}#{site.nth}{'+' * self.persistent}={self.what}"


Script = tuple[Fault, ...]


def parse(script: Iterable[str]) -> Script:
    return tuple(map(_fault, [script] if isinstance(script, str) else script))


def _fault(text: str) -> Fault:
    match = _SYNTAX.fullmatch(text)
    is_call = match is not None and match[1] in CALL_POINTS
    if (
        match is None
        or match[1] not in _FAULTS
        or is_call != (match[2] is not None)
        or (match[4] and not is_call)
    ):
        raise ValueError(
            f"{text!r} is not a fault. Write one like state:NAME#1=transient, tool:NAME#2+=lost-reply, "
            "model:NAME#1=invalid, record#3=crash-after or answer#1=silence."
        )
    point, name, nth, persistent, what = match.groups("")
    if what not in _FAULTS[point]:
        raise ValueError(f"{text!r} ends in {what!r}. Use one of: {', '.join(_FAULTS[point])}.")
    return Fault(Site(point, name, int(nth)), what, bool(persistent))
