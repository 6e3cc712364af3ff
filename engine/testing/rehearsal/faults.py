"""The faults that a rehearsal can inject, and their syntax in a script."""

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
_CALL_SYNTAX = re.compile(r"(state|tool|model):(.*)#([1-9]\d*)(\+?)=([\w-]+)", re.DOTALL)
# A record or an answer has no name and no "+", so those two groups are empty.
_OTHER_SYNTAX = re.compile(r"(record|answer)()#([1-9]\d*)()=([\w-]+)")


@dataclass(frozen=True)
class Site:
    """The nth time that a state works, a tool or model is called, a record is written or an answer is due."""

    point: str
    name: str
    nth: int


@dataclass(frozen=True)
class Fault:
    """One thing that goes wrong at one site."""

    site: Site
    what: str
    persistent: bool = False
    """Whether it also applies every later time, as an outage does."""

    def applies_to(self, site: Site) -> bool:
        same_work = (site.point, site.name) == (self.site.point, self.site.name)
        return same_work and (site.nth >= self.site.nth if self.persistent else site.nth == self.site.nth)

    def __str__(self) -> str:
        site = self.site
        where = f"{site.point}:{site.name}" if site.point in CALL_POINTS else site.point
        return f"{where}#{site.nth}{'+' * self.persistent}={self.what}"


Script = tuple[Fault, ...]


def parse(script: Iterable[str]) -> Script:
    return tuple(map(_fault, [script] if isinstance(script, str) else script))


def _fault(text: str) -> Fault:
    match = _CALL_SYNTAX.fullmatch(text) or _OTHER_SYNTAX.fullmatch(text)
    if not match:
        raise ValueError(
            f"{text!r} is not a fault. Write one like state:NAME#1=transient, tool:NAME#2+=lost-reply, "
            "model:NAME#1=invalid, record#3=crash-after or answer#1=silence."
        )
    point, name, nth, persistent, what = match.groups()
    if what not in _FAULTS[point]:
        raise ValueError(f"{text!r} ends in {what!r}. Use one of: {', '.join(_FAULTS[point])}.")
    return Fault(Site(point, name, int(nth)), what, bool(persistent))
