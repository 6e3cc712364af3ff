"""How much a run may use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stateward.engine.core.durations import Duration, in_seconds

MAX_METADATA = 256_000
"""Bytes of JSON in a run's metadata, which every one of its records repeats."""


@dataclass(frozen=True, kw_only=True)
class Price:
    """What a million tokens cost. Cached input costs the same as other input unless you say."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on a run. Passing one gives `Failed(kind="exhausted")`, which rows can route.

    The first five start afresh at each outside event. Children draw on their parent's calls, tokens and
    cost. States whose role is "degraded" or "escalate" may still work once steps or time have run out.
    """

    steps: int = 1_000
    """Transitions taken."""
    seconds: Duration | None = 3_600
    """Time at work and in retry waits, in one process."""
    calls: int | None = None
    """Model calls."""
    tokens: int | None = 10_000_000
    cost: float | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    """By model name. They win over the `prices` extra's. Under a `cost` limit, a model with no price is an error."""
    resumes: int = 10
    """Times that one interrupted repeatable activity runs again."""
    queue: int = 1_000
    """Events held by `defer`, and events waiting for one run or one subscriber."""
    payload: int = 16_000_000
    """Bytes of JSON in one event."""
    hops: int = 100
    """Messages of `run.send` in a chain, where each led to the next."""
    messages: int = 10_000
    """Messages that one run sends in a turn."""

    def __post_init__(self) -> None:
        for name in ("steps", "calls", "tokens", "cost", "resumes", "queue", "payload", "hops", "messages"):
            value = getattr(self, name)
            if value is None and name in ("calls", "tokens", "cost"):
                continue
            if not isinstance(value, int | float) or not value > 0:
                raise ValueError(f"Limits({name}={value!r}) must be a number above 0.")
        if self.seconds is not None:
            in_seconds(self.seconds, "Limits(seconds=...)")
