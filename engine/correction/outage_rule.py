"""The default breaker's rule, which tells an outage from a service that mostly works. No I/O.

An outage shows as consecutive failures. But a service that fails 30% of its calls also fails five in a row once
in 600 calls, though twenty in a row only once in 40 billion. So five open the breaker only while nothing
suggests that the service works.

Calls do not end in the order in which they began, so failures can look consecutive when they are not. Slow
failures end last, so a failure is left out once a later call has succeeded. Fast failures end first, so each
earlier call that is still in flight raises the number of failures needed.
"""

import itertools
import math
import secrets
import threading
import weakref
from typing import Literal

from pydantic import Field

from stateward.engine.correction.history import History
from stateward.engine.correction.stored import Stored
from stateward.engine.journal.store import Store
from stateward.engine.loop import forking

Stage = Literal["call", "confirm"]
"""Calls and the `@confirm` checks of their effects are counted apart, since a call may say OK and do nothing."""

_MIN_IN_A_ROW, _MAX_IN_A_ROW = 5, 20
"""The range of the number of failures that opens a breaker, with no call in flight."""
WINDOW = 60.0
_FLUSH_INTERVAL = 5.0
_RECENT_SUCCESSES, _EARLIER_FAILURES, _LONG_SILENCE = 10.0, 120.0, 600.0
_IN_FLIGHT_WEIGHT = 2
"""With this weight, a service that fails 30% of its calls at once is no likelier to open the breaker."""


class FailureSeries(Stored):
    """Consecutive failures: those of all processes since the last success of any."""

    began: float
    length: int = 0
    in_flight: dict[str, tuple[float, int]] = Field(default_factory=dict)
    """By process: when it last failed, and how many of its earlier calls were in flight then."""

    def is_outage(self, history: History, now: float, closed: float) -> bool:
        """`closed` is when the breaker last closed. Failures from before that are forgiven."""

        def successes(seconds: float) -> int:
            window = history.since(now - seconds)
            return window.calls - window.failures

        if (recent := history.failures_since(now - WINDOW, closed)) < _MIN_IN_A_ROW:
            return False
        # With no success at all, every failure is consecutive, including those of the other stage and those
        # counted by an older version, which did not keep this record.
        length = self.length if successes(_LONG_SILENCE) else max(self.length, recent)
        needed = _MIN_IN_A_ROW
        if successes(WINDOW):
            earlier = max(0, history.failures_since(now - _EARLIER_FAILURES, closed) - length)
            needed = min(_MAX_IN_A_ROW, _MIN_IN_A_ROW + successes(_RECENT_SUCCESSES) + earlier)
        return length >= needed + _IN_FLIGHT_WEIGHT * sum(count for _, count in self.in_flight.values())


class LocalCalls:
    """What only this process knows of its calls to one dependency: their order, and which are in flight.

    A call's `order` is any number that is greater for one that began later. Safe from any thread.
    """

    def __init__(self) -> None:
        self._process = secrets.token_hex(4)
        self._lock = threading.Lock()
        self._orders = itertools.count()
        self._in_flight: dict[float, float] = {}  # when each began, in order
        self._latest_success = self._latest_failure = -math.inf  # orders
        self._unreported_success = self._flushed = -math.inf  # times

    def begin(self, now: float) -> float:
        with self._lock:
            self._in_flight[order := next(self._orders)] = now
        return order

    def end(self, order: float) -> None:
        with self._lock:
            self._in_flight.pop(order, None)

    def succeeded(self, order: float, now: float) -> None:
        with self._lock:
            self._in_flight.pop(order, None)
            self._latest_success, self._unreported_success = max(self._latest_success, order), now

    def success_reported(self) -> None:
        """The stored series has been ended, so `extend` need not end it for this process's latest success."""
        with self._lock:
            self._unreported_success = -math.inf

    def claim_flush(self, now: float) -> bool:
        """Whether a success should have the buffered samples written now, which is allowed only so often."""
        if is_due := now - self._flushed >= _FLUSH_INTERVAL:
            self._flushed = now
        return is_due

    def extend(self, series: FailureSeries | None, order: float, now: float) -> FailureSeries | None:
        """The stored series after a failure in this process. An unreported success ends the old series first."""
        with self._lock:
            if series is not None and self._unreported_success >= series.began:
                series = None
            self._unreported_success = -math.inf
            if order <= self._latest_success:
                return series
            latest = self._latest_failure = max(self._latest_failure, order)
            earlier = itertools.takewhile(lambda call: call[0] < latest, self._in_flight.items())
            in_flight = sum(began > now - WINDOW for _, began in earlier)
        series = series or FailureSeries(began=now)
        series.length += 1
        reports = series.in_flight | {self._process: (now, in_flight)}
        series.in_flight = {name: (at, n) for name, (at, n) in reports.items() if n and at > now - WINDOW}
        return series


_local: weakref.WeakKeyDictionary[Store, dict[tuple[str, Stage], LocalCalls]] = weakref.WeakKeyDictionary()
forking.in_child(_local.clear)


def local_calls(store: Store, dependency: str, stage: Stage) -> LocalCalls:
    known = _local.get(store) or _local.setdefault(store, {})
    return known.get((dependency, stage)) or known.setdefault((dependency, stage), LocalCalls())
