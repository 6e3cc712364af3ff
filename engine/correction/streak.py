"""The default breaker's rule, which tells an outage from a service that mostly works. No I/O.

An outage is a streak: failures with no success between them. A service that fails 30% of its calls also has
streaks, of five once in 600 calls but of twenty once in 40 billion. So five are enough only while nothing
suggests that the service works.

Calls do not end in the order in which they began, which would make streaks that are not there. If failures
are slower than successes, they come last, so a failure is left out once a later call has succeeded. If they
are faster, they come first, so each earlier call that is still in flight has to be outweighed.
"""

import itertools
import math
import os
import secrets
import threading
import weakref
from typing import Literal

from pydantic import Field

from stateward.engine.correction.history import History, Stored
from stateward.engine.journal.store import Store

Stage = Literal["call", "confirm"]
"""Calls and the `@confirm` checks of their effects have a streak each, since a call's OK may be empty."""

SHORTEST, LONGEST = 5, 20
"""The least and the most failures in a row that open a breaker, with no call in flight."""
WINDOW = 60.0
_RECENT_SUCCESSES, _EARLIER_FAILURES, _LONG_SILENCE = 10.0, 120.0, 600.0
_IN_FLIGHT_WEIGHT = 2
"""With this weight, a service that fails 30% of its calls at once is no likelier to reach a given streak."""


class Streak(Stored):
    """The failures of all processes since the last success of any."""

    began: float
    length: int = 0
    in_flight: dict[str, tuple[float, int]] = Field(default_factory=dict)
    """By process: when it last failed, and how many of its earlier calls were in flight then."""

    def is_outage(self, history: History, now: float, closed: float) -> bool:
        """`closed` is when the breaker last closed. Failures from before that are forgiven."""

        def failures(seconds: float) -> int:
            return sum(time >= now - seconds and time > closed for time in history.failed)

        def successes(seconds: float) -> int:
            window = history.since(now - seconds)
            return window.calls - window.failures

        if (recent := failures(WINDOW)) < SHORTEST:
            return False
        # With no success at all, every failure is in a row, though it be of the other stage or be counted by
        # a version that keeps no streak.
        length = self.length if successes(_LONG_SILENCE) else max(self.length, recent)
        needed = SHORTEST
        if successes(WINDOW):
            earlier = max(0, failures(_EARLIER_FAILURES) - length)
            needed = min(LONGEST, SHORTEST + successes(_RECENT_SUCCESSES) + earlier)
        return length >= needed + _IN_FLIGHT_WEIGHT * sum(count for _, count in self.in_flight.values())


class LocalCalls:
    """What only this process knows of its calls to one dependency: their order, and which are in flight.

    A call's `order` is any number that is greater for one that began later. Safe from any thread.
    """

    def __init__(self) -> None:
        self.tallied = -math.inf
        """When a success last had this process's counts written to the store."""
        self._name = secrets.token_hex(4)
        self._lock = threading.Lock()
        self._orders = itertools.count()
        self._in_flight: dict[float, float] = {}  # when each began, in order
        self._latest_success = self._latest_failure = -math.inf  # orders
        self._unreported_success = -math.inf  # a time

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
        with self._lock:
            self._unreported_success = -math.inf

    def extend(self, streak: Streak | None, order: float, now: float) -> Streak | None:
        """The stored streak, brought up to date with a failure of this process and its successes."""
        with self._lock:
            if streak is not None and self._unreported_success >= streak.began:
                streak = None
            self._unreported_success = -math.inf
            if order <= self._latest_success:
                return streak
            latest = self._latest_failure = max(self._latest_failure, order)
            earlier = itertools.takewhile(lambda call: call[0] < latest, self._in_flight.items())
            in_flight = sum(began > now - WINDOW for _, began in earlier)
        streak = streak or Streak(began=now)
        streak.length += 1
        reports = streak.in_flight | {self._name: (now, in_flight)}
        streak.in_flight = {name: (at, n) for name, (at, n) in reports.items() if n and at > now - WINDOW}
        return streak


_local: weakref.WeakKeyDictionary[Store, dict[tuple[str, Stage], LocalCalls]] = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_local.clear)


def local_calls(store: Store, dependency: str, stage: Stage) -> LocalCalls:
    known = _local.get(store) or _local.setdefault(store, {})
    return known.get((dependency, stage)) or known.setdefault((dependency, stage), LocalCalls())
