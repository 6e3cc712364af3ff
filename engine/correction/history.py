"""A dependency's calls over the last week, in a bounded size: older calls are merged into wider buckets."""

import math
from bisect import bisect_right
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
    span: float = 0
    """The seconds from its first call to its latest."""
    calls: int = 0
    failures: int = 0
    seconds: float = 0
    bins: dict[int, int] = Field(default_factory=dict)

    def merge(self, later: "Bucket") -> None:
        self.time, self.span = later.time, round(max(later.time - self.time + self.span, later.span), 1)
        self.calls += later.calls
        self.failures += later.failures
        self.seconds = round(self.seconds + later.seconds, 6)
        for step, count in later.bins.items():
            self.bins[step] = self.bins.get(step, 0) + count

    def spread(self, count: int) -> list[float]:
        """Evenly spaced times within its span."""
        return [self.time - self.span * number / max(1, count - 1) for number in range(count)]


class Window:
    """The buckets of a span of time, summed."""

    def __init__(self, buckets: list[Bucket], failed: list[float]) -> None:
        self.buckets, self._failed = buckets, failed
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
        """One for each call, spread evenly over its bucket's span and with its bucket's mean latency.

        A failure is at its own time, if that is still kept.
        """
        after = -math.inf
        for bucket in self.buckets:
            mean = bucket.seconds / bucket.calls if bucket.calls else None
            failed = self._failed[bisect_right(self._failed, after) : bisect_right(self._failed, bucket.time)]
            after = bucket.time
            if len(failed) != bucket.failures:
                failed = bucket.spread(bucket.failures)
            yield from (Sample(time, False, mean) for time in failed)
            yield from (Sample(time, True, mean) for time in bucket.spread(bucket.calls - bucket.failures))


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
        return Window([bucket for bucket in self.buckets if bucket.time >= time], self.failed)

    def failures_since(self, time: float, closed: float) -> int:
        """Failures from before the breaker last `closed` do not count against the service."""
        return sum(at >= time and at > closed for at in self.failed)
