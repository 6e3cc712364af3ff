"""A breaker's settings: when a dependency counts as down, and how serious a failure is until then."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

from stateward.diagrams.labels import count
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.correction.circuit import in_words
from stateward.engine.correction.history import MAX_FAILURES, WEEK, History
from stateward.engine.correction.notifiers import LogNotifier, Notifier, require_notifier
from stateward.engine.hooks.hook import Hook

Tier = Literal["passing", "persistent", "systemic"]
Init = TypeVar("Init", bound=Callable[..., None])

_RECENT = 600
"""Seconds. A failure's tier is judged over at least this long."""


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


def tier_of(dependency: str, history: History, now: float, within: float) -> tuple[Tier, str]:
    """The tier of a failure while the breaker is closed, and the evidence."""
    span = max(_RECENT, within)
    recent = history.since(now - span)
    evidence = f"{count(recent.failures, 'failure')} in {in_words(span)} from {dependency}"
    persistent = recent.failures >= 3 and recent.rate >= 0.1
    return "persistent" if persistent else "passing", f"{evidence}, in {count(recent.calls, 'call')}"
