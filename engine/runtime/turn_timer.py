"""`Limits(seconds=)` in the local backend."""

import contextlib
import math
from collections.abc import Iterator

import anyio

from stateward.engine.loop.loops import Loop


class DeadlineTimer:
    """A `TurnTimer` that cancels the run's current scope when the turn has lasted `seconds`."""

    __slots__ = ("_deadline", "_loop", "_paused", "_scope", "_seconds", "expired")

    def __init__(self, loop: Loop, seconds: float) -> None:
        self._loop, self._seconds = loop, seconds
        self._scope: anyio.CancelScope | None = None
        self._paused = self.expired = False
        self._deadline = loop.time() + seconds

    def attach(self, scope: anyio.CancelScope) -> None:
        self._scope = scope
        self._set(self._deadline)

    def detach(self) -> None:
        if self._scope is not None:
            self._loop.deadlines.drop(self._scope)
        self._scope = None

    def restart(self) -> None:
        self.expired = False
        if not self._paused:
            self._set(self._loop.time() + self._seconds)

    def expire(self) -> None:
        """The deadline has passed. The states that degrade or escalate get as long again."""
        self.restart()
        self.expired = True

    def add_backoff(self, seconds: float) -> None:
        """The deadline keeps running through a backoff, so there is nothing to add."""

    def stop(self) -> None:
        """Have no deadline until the next turn."""
        self._set(math.inf)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        left, self._paused = self._deadline - self._loop.time(), True
        self.stop()
        try:
            yield
        finally:
            self._paused = False
            self._set(self._loop.time() + left)

    def _set(self, deadline: float) -> None:
        self._deadline = deadline
        if self._scope is not None:
            self._loop.deadlines.set(self._scope, deadline)
