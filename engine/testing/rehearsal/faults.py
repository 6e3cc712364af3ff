"""The faults that a rehearsal can inject, and their syntax in a script."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from stateward.engine.core.errors import KINDS
from stateward.engine.testing.rehearsal.verdicts import VERDICT_FAULTS

LOST_REPLY, HANG, CHOOSE = "lost-reply", "hang", "choose"
INJECTED_CODE = "rehearsed"
"""The `Failed.code` of a failure for which the script gives none."""
CALL_FAULTS = (*KINDS, LOST_REPLY, HANG)
CALL_POINTS = ("state", "tool", "model")
NAMED_POINTS = (*CALL_POINTS, "check")
_FAULTS = dict.fromkeys(CALL_POINTS, CALL_FAULTS) | {
    "check": VERDICT_FAULTS,
    "record": ("crash-before", "crash-after"),
    "answer": ("silence",),
}
_CALL_SYNTAX = re.compile(r"(state|tool|model|check):(.*)#([1-9]\d*)(\+?)=(\S+)", re.DOTALL)
# A record or an answer has no name and no "+", so those two groups are empty.
_OTHER_SYNTAX = re.compile(r"(record|answer)()#([1-9]\d*)()=([\w-]+)")
_FAILURE_SYNTAX = re.compile(r"([\w-]+)(?::([\w.-]+))?(?:@(\d{1,9})s)?")


@dataclass(frozen=True)
class Site:
    """The nth time that a state works, a call is made, work is checked, a record is written or an answer is due."""

    point: str
    name: str
    nth: int

    def __str__(self) -> str:
        where = f"{self.point}:{self.name}" if self.point in NAMED_POINTS else self.point
        return f"{where}#{self.nth}"


@dataclass(frozen=True)
class Fault:
    """One thing that goes wrong at one site."""

    site: Site
    what: str
    persistent: bool = False
    """Whether it also applies every later time, as an outage does."""
    state: str = field(default="", compare=False)
    """For a variation that the search found: the machine and state that it was found in."""

    @property
    def kind(self) -> str:
        """`what`, without a code, a Retry-After or a choice."""
        return self.what.partition(":")[0].partition("@")[0]

    @property
    def code(self) -> str | None:
        return None if self.kind == CHOOSE else self.what.partition("@")[0].partition(":")[2] or None

    @property
    def retry_after(self) -> int | None:
        seconds = self.what.partition("@")[2].removesuffix("s")
        return int(seconds) if seconds else None

    @property
    def choice(self) -> str | None:
        return self.what.partition(":")[2] if self.kind == CHOOSE else None

    def applies_to(self, site: Site) -> bool:
        same_work = (site.point, site.name) == (self.site.point, self.site.name)
        return same_work and (site.nth >= self.site.nth if self.persistent else site.nth == self.site.nth)

    def __str__(self) -> str:
        return f"{self.site}{'+' * self.persistent}={self.what}"


Script = tuple[Fault, ...]


def parse(script: Iterable[str]) -> Script:
    return tuple(map(_fault, [script] if isinstance(script, str) else script))


def _fault(text: str) -> Fault:
    match = _CALL_SYNTAX.fullmatch(text) or _OTHER_SYNTAX.fullmatch(text)
    if not match:
        raise ValueError(
            f"{text!r} is not a fault. Write one like state:NAME#1=transient, tool:NAME#2+=lost-reply, "
            "model:NAME#1=invalid, check:NAME#1=fail, record#3=crash-after or answer#1=silence."
        )
    point, name, nth, persistent, what = match.groups()
    fault = Fault(Site(point, name, int(nth)), what, bool(persistent))
    is_failure = (
        point in CALL_POINTS and fault.kind in (*KINDS, LOST_REPLY) and _FAILURE_SYNTAX.fullmatch(what)
    )
    if not (what in _FAULTS[point] or is_failure or (point == "model" and fault.choice)):
        more = " A kind may have a code and a Retry-After, as in transient:http_429@60s." * (
            point in CALL_POINTS
        )
        more += " A model can also choose:EVENT or choose:FIELD=VALUE." * (point == "model")
        raise ValueError(f"{text!r} ends in {what!r}. Use one of: {', '.join(_FAULTS[point])}.{more}")
    return fault
