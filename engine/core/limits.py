"""How much a run may use."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stateward.engine.core.durations import Duration, in_seconds

MAX_METADATA = 256_000
"""Bytes of JSON in a run's metadata, which every one of its records repeats."""


@dataclass(frozen=True, kw_only=True)
class Price:
    """What a million tokens of one model cost, for `Limits(prices=...)`.

    Attributes:
        input: The price of input tokens.
        output: The price of output tokens, reasoning included.
        cache_read: The price of input tokens that are read from the provider's cache. By default, `input`.
        cache_write: The price of input tokens that are written to that cache. By default, `input`.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How much a run may use. Pass it as `Agent(limits=...)`.

    A run that reaches a limit gets `Failed(kind="exhausted")`, which rows can route like any other failure.
    `steps`, `seconds`, `calls`, `tokens` and `cost` are counted afresh from each outside event. The calls, tokens
    and cost of child runs count towards their parent's. States whose role is "degraded" or "escalate" may still
    work once steps or time have run out.

    Attributes:
        steps: The most transitions.
        seconds: The most time at work and in retry waits, within one process. None for no limit.
        calls: The most model calls. None for no limit.
        tokens: The most input and output tokens together. None for no limit.
        cost: The most that model calls may cost. None for no limit. With a limit, asking a model that has no price
            fails.
        prices: Prices by model name. They take precedence over the list prices of the `prices` extra.
        resumes: How often one repeatable activity may run again after being interrupted.
        queue: The most events that `defer` may hold, and that may wait for one run or one subscriber.
        payload: The most bytes of JSON in one event, or in the result of one call.
        hops: The longest chain of `Run.send` messages in which each led to the next.
        messages: The most messages that one run may send between one outside event and the next.

    Raises:
        ValueError: If a limit is not a number above 0.
    """

    steps: int = 1_000
    seconds: Duration | None = 3_600
    calls: int | None = None
    tokens: int | None = 10_000_000
    cost: float | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    resumes: int = 10
    queue: int = 1_000
    payload: int = 16_000_000
    hops: int = 100
    messages: int = 10_000

    def __post_init__(self) -> None:
        for name in ("steps", "calls", "tokens", "cost", "resumes", "queue", "payload", "hops", "messages"):
            value = getattr(self, name)
            if value is None and name in ("calls", "tokens", "cost"):
                continue
            if not isinstance(value, int | float) or not value > 0:
                raise ValueError(f"Limits({name}={value!r}) must be a number above 0.")
        if self.seconds is not None:
            in_seconds(self.seconds, "Limits(seconds=...)")
