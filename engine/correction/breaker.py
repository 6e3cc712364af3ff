"""When a dependency counts as down, and the state of its breaker as the store keeps it."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

from pydantic import Field

from stateward.diagrams.labels import count
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.correction.history import MAX_FAILURES, WEEK, History
from stateward.engine.correction.notifiers import LogNotifier, Notice, Notifier, require_notifier
from stateward.engine.correction.outage_rule import FailureSeries, Stage
from stateward.engine.correction.stored import Stored
from stateward.engine.hooks.hook import Hook
from stateward.engine.journal.store import Store

Tier = Literal["passing", "persistent", "systemic"]
Init = TypeVar("Init", bound=Callable[..., None])

_RECENT = 600
_KEPT = 100
"""How many past outages and unsent notices a circuit keeps."""


@dataclass(frozen=True, slots=True)
class BreakerConfig:
    """The checked arguments of a `Breaker`."""

    failures: int
    within: float
    rate: float | None
    cooldown: float
    notify: Notifier
    adaptive: bool = False
    """True if the user set none of the first three. Then `FailureSeries.is_outage` decides, and not `trips`."""

    def trips(self, history: History, now: float, closed: float) -> bool:
        since = now - self.within
        if history.failures_since(since, closed) < self.failures:
            return False
        return self.rate is None or history.since(max(since, closed)).rate >= self.rate


def _adaptive_unless_set(init: Init) -> Init:
    """Tell `Breaker()` from `Breaker(failures=5)`, which `__init__` cannot, as its defaults are plain numbers."""

    @functools.wraps(init)
    def wrapper(self: "Breaker", *dependencies: str, **options: Any) -> None:
        init(self, *dependencies, **options)
        if all(options.get(name) is None for name in ("failures", "within", "rate")):
            self._config = replace(self._config, adaptive=True)

    return cast(Init, wrapper)


class Breaker(Hook):
    """Settings for the circuit breakers of some dependencies. Put it in the `hooks=` of an agent, a state or a tool.

    Every name given as `dependency=` has a breaker, even with no `Breaker`. It is kept in the store, so all runs
    and processes share it. While it is open, calls are not made, and fail as `"unavailable"`. After each cooldown
    one call goes through as a probe, and if that succeeds the breaker closes. Failures of the kinds `"transient"`,
    `"unknown"` and `"soft"` count towards opening it.

    By default it opens when five calls in a row fail within a minute, or up to twenty if the service has just been
    working. Giving any of `failures`, `within` and `rate`, even `failures=5`, replaces that rule with a plain
    count. A plain count ignores successes, so for a busy dependency give a `rate` too.

    Args:
        *dependencies: The names that the settings are for. With none, they are for every dependency that no other
            `Breaker` names.
        failures: How many failures open the breaker, up to 1,000.
        within: The time in which they must happen, up to a week.
        rate: If given, the failures must also be at least this share of the calls, such as 0.5.
        cooldown: The time between probes.
        notify: A `Notifier`, which is told once when the breaker opens and once when it closes. By default the
            notice goes to the log.

    Raises:
        TypeError: A dependency is not text, or `notify` is not a function of one argument.
        ValueError: A number or a duration is out of range.

    Example:
        ::

            from stateward.engine import Agent, Event, Failure, Final, Machine, state
            from stateward.engine.correction import Breaker

            class Order(Event): ...

            class Shipped(Event): ...

            @state(dependency="courier")
            async def ship(run, order: Order) -> Shipped:
                raise Failure("transient", "HTTP 503")

            notices = []
            machine = Machine("shipping", ship.on(Shipped).to(Final("done")), initial=ship)
            agent = Agent(machine, hooks=[Breaker("courier", failures=2, notify=notices.append)])
            assert [agent.run(Order()).event.kind for _ in range(3)] == ["transient", "transient", "unavailable"]
            assert notices[0].subject == "courier is degraded"
    """

    points = ("state", "model", "tool")
    only = ()  # the chain skips it. `BreakerGuard`, which runs inside all hooks, reads its config
    _parts = frozenset({"wrap"})

    @_adaptive_unless_set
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
        if not isinstance(failures, int) or not 1 <= failures <= MAX_FAILURES:
            raise ValueError(
                f"Breaker(failures={failures!r}) needs a whole number from 1 to {MAX_FAILURES:,}."
            )
        if rate is not None and not 0 < rate <= 1:
            raise ValueError(f"Breaker(rate={rate!r}) is a share of the calls. For a half, write 0.5.")
        self._dependencies = dependencies
        self._config = BreakerConfig(
            failures,
            checked_window(within, "Breaker(within=...)"),
            rate,
            in_seconds(cooldown, "Breaker(cooldown=...)"),
            LogNotifier() if notify is None else require_notifier(notify),
        )


def config_for(dependency: str, hooks: Iterable[object]) -> BreakerConfig:
    """A `Breaker` that names the dependency wins over one for all, and a later hook over an earlier one."""
    breakers = [_DEFAULT, *(hook for hook in hooks if isinstance(hook, Breaker))]
    named = [breaker for breaker in breakers if dependency in breaker._dependencies]
    return (named or [breaker for breaker in breakers if not breaker._dependencies])[-1]._config


def checked_window(duration: Duration, what: str) -> float:
    if not 0 < (seconds := in_seconds(duration, what)) <= WEEK:
        raise ValueError(f"{what} must be above 0 and at most a week, which is how long calls are kept.")
    return seconds


_DEFAULT = Breaker()


def evaluate(dependency: str, history: History, now: float, within: float) -> tuple[Tier, str]:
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


class Lease(Stored):
    """The exclusive right to probe or to send notices. It lapses if its owner dies or takes too long."""

    owner: str
    until: float
    token: str

    def is_held(self, store: Store, now: float) -> bool:
        return now < self.until and store.alive(self.owner)


class Circuit(Stored):
    """The state of one dependency's breaker. It has no entry until a call has failed."""

    SPACE = "breakers"
    opened: float | None = None
    closed: float = 0
    next_probe: float = 0
    evidence: str = ""
    outages: tuple[tuple[float, float], ...] = ()
    unsent: tuple[Notice, ...] = Field(default=(), alias="untold")
    """An outbox, written with the change that each notice reports, so that a crash cannot lose one."""
    probe: Lease | None = None
    notifier_lease: Lease | None = Field(default=None, alias="teller")
    series: dict[Stage, FailureSeries] = Field(default_factory=dict, alias="streaks")
    """Kept here because every call reads this entry, and so learns whether its success would end a series."""

    def admits(self, store: Store, now: float) -> bool:
        """Whether a call made now would go through, if only as the probe."""
        if self.opened is None:
            return True
        return now >= self.next_probe and not (self.probe and self.probe.is_held(store, now))

    def open(self, dependency: str, now: float, cooldown: float, evidence: str, cause: str) -> None:
        self.opened, self.next_probe, self.evidence = now, now + cooldown, evidence
        body = f"{evidence}. The last one: {cause}\nCalls to it are paused until a probe succeeds."
        self._changed(dependency, "degraded", body)

    def close(self, dependency: str, now: float, why: str) -> bool:
        """Returns whether it was open."""
        if self.opened is None:
            return False
        self._changed(dependency, "back", f"{why}, after {in_words(now - self.opened)} of outage.")
        self.outages = (*self.outages, (self.opened, max(now, self.opened)))[-_KEPT:]
        self.opened, self.closed, self.probe, self.evidence = None, now, None, ""
        return True

    def release_probe(self, lease: Lease) -> bool:
        """Returns False if another call has taken the lease over. Then this probe's result decides nothing."""
        if is_ours := self.probe == lease:
            self.probe = None
        return is_ours

    def _changed(self, dependency: str, what: str, body: str) -> None:
        """Queue a notice that it has opened or closed, and start counting failures anew."""
        key = f"{dependency} {what} {self.opened} {len(self.outages)}"
        notice = Notice(subject=f"{dependency} is {what}", body=body, key=key, dependency=dependency)
        self.unsent, self.series = (*self.unsent, notice)[-_KEPT:], {}
