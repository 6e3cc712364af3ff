"""When a dependency counts as down, and the state of its breaker as the store keeps it."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

from pydantic import Field

from stateward.diagrams.labels import count
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.events import Event
from stateward.engine.correction.history import MOST_FAILURES, WEEK, History, Stored
from stateward.engine.correction.notifiers import LogNotifier, Notice, Notifier, checked
from stateward.engine.correction.streak import Stage, Streak
from stateward.engine.hooks.hook import Hook
from stateward.engine.journal.store import Store

SPACE = "breakers"
Tier = Literal["passing", "persistent", "systemic"]
Init = TypeVar("Init", bound=Callable[..., None])

_RECENT = 600
_KEPT = 100
"""Outages, and notices that could not be sent."""


class ServiceDegraded(Event, internal=True):
    """A breaker opened. Only the run that opened it records this."""

    dependency: str
    evidence: str


class ServiceRestored(Event, internal=True):
    """A probe succeeded, after `seconds` of outage. Only the run that made it records this."""

    dependency: str
    seconds: float


@dataclass(frozen=True, slots=True)
class Terms:
    failures: int
    within: float
    rate: float | None
    cooldown: float
    notify: Notifier
    by_streak: bool = False
    """True if the user set none of the first three, so that `Streak.is_outage` decides in place of `trips`."""

    def trips(self, history: History, now: float, closed: float) -> bool:
        """What happened before it last closed is not held against the service."""
        since = now - self.within
        if sum(time >= since and time > closed for time in history.failed) < self.failures:
            return False
        return self.rate is None or history.since(max(since, closed)).rate >= self.rate


def _by_streak_unless_set(init: Init) -> Init:
    """Tell `Breaker()` from `Breaker(failures=5)`, which `__init__` cannot, as its defaults are plain numbers."""

    @functools.wraps(init)
    def wrapper(self: "Breaker", *dependencies: str, **options: Any) -> None:
        init(self, *dependencies, **options)
        if all(options.get(name) is None for name in ("failures", "within", "rate")):
            self._terms = replace(self._terms, by_streak=True)

    return cast(Init, wrapper)


class Breaker(Hook):
    """Other terms than the default for these dependencies, or with no names for all. Put it in `hooks=`.

    If you give `failures`, `within` or `rate`, it opens at `failures` failures `within` a time, whatever
    succeeds between them; with a `rate`, only if they are also that share of the calls. If you give none of
    the three, it opens as the default breaker does: at five failures in a row, or up to twenty if the service
    has just been working. After each `cooldown` one call goes through as a probe. `notify` is told once when
    it opens and once when it closes.
    """

    points = ("state", "model", "tool")
    only = ()  # the chain passes it by: the gate, which stands inside all hooks, reads its terms
    _parts = frozenset({"wrap"})

    @_by_streak_unless_set
    def __init__(
        self,
        *dependencies: str,
        failures: int = 5,
        within: Duration = 60.0,
        rate: float | None = None,
        cooldown: Duration = 30.0,
        notify: Notifier | None = None,
    ) -> None:
        if not all(isinstance(name, str) for name in dependencies):
            raise TypeError('Breaker takes the names of dependencies first: Breaker("eu", "us", failures=3).')
        if not isinstance(failures, int) or not 1 <= failures <= MOST_FAILURES:
            raise ValueError(
                f"Breaker(failures={failures!r}) needs a whole number from 1 to {MOST_FAILURES:,}."
            )
        if rate is not None and not 0 < rate <= 1:
            raise ValueError(f"Breaker(rate={rate!r}) is a share of the calls. For a half, write 0.5.")
        self._dependencies = dependencies
        self._terms = Terms(
            failures,
            window(within, "Breaker(within=...)"),
            rate,
            in_seconds(cooldown, "Breaker(cooldown=...)"),
            LogNotifier() if notify is None else checked(notify),
        )


def terms(dependency: str, hooks: Iterable[object]) -> Terms:
    """One that names the dependency comes before one for all, and a later hook before an earlier."""
    breakers = [_DEFAULT, *(hook for hook in hooks if isinstance(hook, Breaker))]
    named = [breaker for breaker in breakers if dependency in breaker._dependencies]
    return (named or [breaker for breaker in breakers if not breaker._dependencies])[-1]._terms


def window(duration: Duration, what: str) -> float:
    if not 0 < (seconds := in_seconds(duration, what)) <= WEEK:
        raise ValueError(f"{what} must be above 0 and at most a week, which is how long calls are kept.")
    return seconds


_DEFAULT = Breaker()


def evaluate(dependency: str, history: History, now: float, within: float = 0) -> tuple[Tier, str]:
    """The tier of a failure while the breaker is closed, and the evidence."""
    span = max(_RECENT, within)
    recent = history.since(now - span)
    evidence = f"{count(recent.failures, 'failure')} in {in_words(span)} from {dependency}"
    persistent = recent.failures >= 3 and recent.rate >= 0.1
    return "persistent" if persistent else "passing", f"{evidence}, in {count(recent.calls, 'call')}"


def in_words(seconds: float) -> str:
    sizes = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    unit, size = next((pair for pair in sizes if seconds >= 2 * pair[1]), ("second", 1))
    return count(round(seconds / size), unit)


class Claim(Stored):
    """The right to do something that only one may, which lapses if its owner dies or takes too long."""

    owner: str
    until: float
    token: str

    def holds(self, store: Store, now: float) -> bool:
        return now < self.until and store.alive(self.owner)


class Circuit(Stored):
    opened: float | None = None
    closed: float = 0
    next_probe: float = 0
    evidence: str = ""
    outages: tuple[tuple[float, float], ...] = ()
    untold: tuple[Notice, ...] = ()
    """Written with the change that they tell of, so that a crash cannot lose one."""
    probe: Claim | None = None
    teller: Claim | None = None
    streaks: dict[Stage, Streak] = Field(default_factory=dict)
    """Kept here since every call reads this entry, and so learns whether its success would end one."""

    def admits(self, store: Store, now: float) -> bool:
        """Whether a call made now would go through, if only as the probe."""
        if self.opened is None:
            return True
        return now >= self.next_probe and not (self.probe and self.probe.holds(store, now))

    def open(self, dependency: str, now: float, cooldown: float, evidence: str, cause: str) -> None:
        self.opened, self.next_probe, self.evidence = now, now + cooldown, evidence
        self.streaks = {}
        body = f"{evidence}. The last one: {cause}\nCalls to it are paused until a probe succeeds."
        self._tell(dependency, "degraded", body)

    def close(self, dependency: str, now: float, why: str) -> None:
        assert self.opened is not None
        self._tell(dependency, "back", f"{why}, after {in_words(now - self.opened)} of outage.")
        self.outages = (*self.outages, (self.opened, max(now, self.opened)))[-_KEPT:]
        self.opened, self.closed, self.probe, self.evidence = None, now, None, ""
        self.streaks = {}

    def _tell(self, dependency: str, what: str, body: str) -> None:
        key = f"{dependency} {what} {self.opened} {len(self.outages)}"
        notice = Notice(subject=f"{dependency} is {what}", body=body, key=key, dependency=dependency)
        self.untold = (*self.untold, notice)[-_KEPT:]


def read(store: Store, dependency: str) -> Circuit | None:
    """None if nothing has been held against it."""
    text = store.entries(SPACE, dependency).get(dependency)
    return None if text is None else Circuit.model_validate_json(text)


def change(store: Store, dependency: str, edit: Callable[[Circuit], bool]) -> tuple[Circuit, bool]:
    """Edit it as one step across all processes. Returns it, and whether `edit` said that it changed it."""
    circuit, changed = Circuit(), False

    def apply(text: str | None) -> str | None:
        nonlocal circuit, changed
        circuit = Circuit.model_validate_json(text or "{}")
        changed = edit(circuit)
        return circuit.model_dump_json() if changed else text

    store.update(SPACE, dependency, apply)
    return circuit, changed
