"""A dependency's calls over the last week, in a bounded size: older calls are merged into wider buckets."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import Field

from stateward.engine.correction.stored import Stored

WEEK = 7 * 86_400
MAX_FAILURES = 1_000
"""This many of the latest failures keep their exact times."""

_WIDTHS = ((120, 1), (900, 10), (7_200, 60), (86_400, 600), (WEEK, 3_600))
"""Up to each age in seconds, how many seconds a bucket covers."""
_STEP = 1.2
"""Latencies are counted in bins, each this much wider than the last."""


class Sample(NamedTuple):
    """One call's result and latency."""

    time: float
    ok: bool
    seconds: float | None
    """None for a call that was counted when it returned, and has since proved to have had no effect."""


class Bucket(Stored):
    """The totals of the calls in a short period. `time` is that of the latest, and `bins` counts their latencies."""

    time: float
    calls: int = 0
    failures: int = 0
    seconds: float = 0
    bins: dict[int, int] = Field(default_factory=dict)

    def merge(self, later: "Bucket") -> None:
        self.time = later.time
        self.calls += later.calls
        self.failures += later.failures
        self.seconds = round(self.seconds + later.seconds, 6)
        for step, count in later.bins.items():
            self.bins[step] = self.bins.get(step, 0) + count


class Window:
    """The buckets of a span of time, summed."""

    def __init__(self, buckets: list[Bucket]) -> None:
        self.buckets = buckets
        self.failures = sum(bucket.failures for bucket in buckets)
        self.calls = max(sum(bucket.calls for bucket in buckets), self.failures)
        self.rate = self.failures / self.calls if self.calls else 0.0

    def averages(self, half_life: float = math.inf) -> tuple[float, float | None]:
        """The failure rate and the latency, with a call's weight halving each `half_life` of its age."""
        calls = failures = seconds = 0.0
        for bucket in self.buckets:
            weight = 0.5 ** ((self.buckets[-1].time - bucket.time) / half_life)
            calls += weight * bucket.calls
            failures += weight * bucket.failures
            seconds += weight * bucket.seconds
        return failures / max(calls, failures) if failures else 0.0, seconds / calls if calls else None

    def percentile(self, share: float) -> float | None:
        bins: Counter[int] = Counter()
        for bucket in self.buckets:
            bins.update(bucket.bins)
        left = share * bins.total()
        for step in sorted(bins):
            if (left := left - bins[step]) <= 0:
                return _STEP**step
        return None

    def samples(self) -> Iterator[Sample]:
        """One for each call, at its bucket's time and with its bucket's mean latency."""
        for bucket in self.buckets:
            mean = bucket.seconds / bucket.calls if bucket.calls else None
            for number in range(max(bucket.calls, bucket.failures)):
                yield Sample(bucket.time, number >= bucket.failures, mean)


class History(Stored):
    """A dependency's buckets, oldest first, and the exact times of its latest failures."""

    SPACE = "calls"
    buckets: list[Bucket] = Field(default_factory=list)
    failed: list[float] = Field(default_factory=list)

    def add(self, samples: Iterable[Sample]) -> None:
        for time, ok, seconds in samples:
            bucket = Bucket(time=time, failures=int(not ok))
            if seconds is not None:
                bucket.calls, bucket.seconds = 1, round(seconds, 6)
                bucket.bins[round(math.log(max(seconds, 1e-4), _STEP))] = 1
            self.buckets.append(bucket)
            if not ok:
                self.failed.append(time)
        self.failed = sorted(self.failed)[-MAX_FAILURES:]
        ordered = sorted(self.buckets, key=lambda bucket: bucket.time)
        merged: dict[tuple[int, float], Bucket] = {}
        for bucket in ordered:
            age = ordered[-1].time - bucket.time
            width = next((width for oldest, width in _WIDTHS if age <= oldest), None)
            if width and (first := merged.setdefault((width, bucket.time // width), bucket)) is not bucket:
                first.merge(bucket)
        self.buckets = list(merged.values())

    def since(self, time: float) -> Window:
        return Window([bucket for bucket in self.buckets if bucket.time >= time])

    def failures_since(self, time: float, closed: float) -> int:
        """Failures from before the breaker last `closed` do not count against the service."""
        return sum(at >= time and at > closed for at in self.failed)
