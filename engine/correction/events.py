"""The events that self-correction records. They stand apart since the engine always loads them, to read any run."""

from typing import Literal

from pydantic import Field

from stateward.engine.core.events import Event


class ServiceDegraded(Event, internal=True):
    """A breaker opened. Only the run that opened it records this."""

    dependency: str
    """The dependency whose breaker opened."""
    evidence: str
    """Why, such as "5 failures in 10 minutes from eu, in 5 calls"."""


class ServiceRestored(Event, internal=True):
    """A probe succeeded, after `seconds` of outage. Only the run that made it records this."""

    dependency: str
    """The dependency whose breaker closed."""
    seconds: float
    """How long the breaker had been open."""


class Health(Event, internal=True):
    """How a dependency has done in the last `within` seconds. Latencies are seconds, or None with no calls."""

    dependency: str
    """The dependency's name."""
    breaker: Literal["closed", "open", "probing"]
    """The state of its breaker. `"probing"` means that it is open, and one call is testing the service."""
    within: float
    """The length of the window that the figures cover, in seconds."""
    calls: int
    """The calls in the window. Those that the breaker refused, or that were wrong in themselves, are left out."""
    failures: int
    """How many of the calls failed."""
    failure_rate: float
    """The share of the calls that failed, from 0 to 1."""
    latency: float | None
    """The mean time that a call took."""
    p95: float | None
    """The 95th percentile of that time, accurate to about 10%."""
    moving_failure_rate: float
    """The failure rate with more weight on recent calls: a call's weight halves with each tenth of the window."""
    moving_latency: float | None
    """The mean latency, weighted in the same way."""
    opened: float | None = None
    """When the breaker opened, in seconds since 1970, or None if it is closed."""
    next_probe: float | None = None
    """When the next probe is allowed, in seconds since 1970, or None if the breaker is closed."""
    evidence: str = ""
    """Why the breaker is open."""


class Observed(Event, internal=True):
    """What `observe` gave. It is journalled so that an evaluation can give the same."""

    health: Health


class Notified(Event, internal=True):
    """One try at telling a person. `error` is empty if it went out."""

    notifier: str
    """The name of the notifier that was tried."""
    subject: str
    """The subject of the notice."""
    error: str = ""
    """Why the notice could not be sent, or empty if it was sent."""


class NotYet(Event, internal=True):
    """The effect has not been seen, and there is time left: until `deadline`, in seconds since 1970."""

    looks: int
    """How many times the `Confirm` has looked so far."""
    wait: float
    """The seconds until its next look."""
    deadline: float
    """When it gives up, in seconds since 1970."""
    claimant: str | None = None
    """The state whose work is being looked for."""
    error: str = ""
    """Why this look could not be made, if it could not."""


class Chosen(Event, internal=True):
    """A switch picked a strategy, which is entered with this event."""

    switch: str
    """The name of the `Switch`."""
    strategy: str
    """The name of the state that it picked."""
    tried: tuple[str, ...] = ()
    """The strategies that it had already tried, in order."""
    skipped: tuple[str, ...] = ()
    """The strategies that it passed over because their breakers were open."""
    chances: dict[str, float] = Field(default_factory=dict)
    """With `learn=True`: how likely each strategy that it could pick was thought to work, from 0 to 1."""


class Learned(Event, internal=True):
    """One try's result went into a switch's beliefs. `chance` is the strategy's, afterwards."""

    switch: str
    """The name of the `Switch`."""
    strategy: str
    """The strategy that was tried."""
    worked: bool
    """Whether it worked."""
    chance: float
    """How likely the strategy is now thought to work, from 0 to 1."""
    key: str
    """The key of the hook that recorded this, so that a try is not counted again when the hook runs again."""


class Tuned(Event, internal=True):
    """A knob has a new value in this run."""

    knob: str
    """The name of the `Knob`."""
    value: float
    """Its new value."""
    why: str
    """The message of the failure that moved it, or a note that an earlier run needed this value."""
