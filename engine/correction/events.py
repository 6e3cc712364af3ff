"""The events that self-correction records. They stand apart since the engine always loads them, to read any run."""

from typing import Literal

from pydantic import Field

from stateward.engine.core.events import Event


class ServiceDegraded(Event, internal=True):
    """A breaker opened. Only the run that opened it records this."""

    dependency: str
    evidence: str


class ServiceRestored(Event, internal=True):
    """A probe succeeded, after `seconds` of outage. Only the run that made it records this."""

    dependency: str
    seconds: float


class Health(Event, internal=True):
    """How a dependency has done in the last `within` seconds. Latencies are seconds, or None with no calls."""

    dependency: str
    breaker: Literal["closed", "open", "probing"]
    within: float
    calls: int
    failures: int
    failure_rate: float
    latency: float | None
    """The mean."""
    p95: float | None
    """To within a tenth."""
    moving_failure_rate: float
    moving_latency: float | None
    """In the two moving averages, a call's weight halves with each tenth of the window."""
    opened: float | None = None
    next_probe: float | None = None
    """Like `opened`, in seconds since 1970."""
    evidence: str = ""
    """Why the breaker is open."""


class Observed(Event, internal=True):
    """What `observe` gave. It is journalled so that an evaluation can give the same."""

    health: Health


class Notified(Event, internal=True):
    """One try at telling a person. `error` is empty if it went out."""

    notifier: str
    subject: str
    error: str = ""


class NotYet(Event, internal=True):
    """The effect has not been seen, and there is time left: until `deadline`, in seconds since 1970."""

    looks: int
    wait: float
    deadline: float
    claimant: str | None = None
    """The state whose work is being looked for."""
    error: str = ""
    """Why this look could not be made, if it could not."""


class Chosen(Event, internal=True):
    """A switch picked a strategy, which is entered with this event."""

    switch: str
    strategy: str
    tried: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """Those whose breakers were open."""
    chances: dict[str, float] = Field(default_factory=dict)
    """If it learns: how likely it thought each candidate was to work."""


class Learned(Event, internal=True):
    """One try's result went into a switch's beliefs. `chance` is the strategy's, afterwards."""

    switch: str
    strategy: str
    worked: bool
    chance: float
    key: str


class Tuned(Event, internal=True):
    """A knob has a new value in this run."""

    knob: str
    value: float
    why: str
