"""Deadlines for cancel scopes, most of which are an hour off and never come."""

import contextvars
import math
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    import asyncio

SWEEP = 30.0
"""Seconds between sweeps. A deadline is far if it is more than two sweeps away."""


class Deadlines:
    """Keeps far deadlines in a dict, hidden from `anyio.current_effective_deadline`, until they come near.

    On asyncio a timer costs 8% of a run of two steps, and far timers slow every other sleep, since they are
    compared in Python. On trio, where `loop` is None, there is no need, and a virtual clock must see them.
    """

    def __init__(self, loop: "asyncio.AbstractEventLoop | None") -> None:
        self._loop = loop
        self._far: dict[anyio.CancelScope, float] = {}
        self._sweeping = False

    def set(self, scope: anyio.CancelScope, deadline: float) -> None:
        """The deadline is on the loop's own clock. Call `drop` once the scope has been left."""
        if self._loop is None or not self._loop.time() + 2 * SWEEP < deadline < math.inf:
            self.drop(scope)
            scope.deadline = deadline
            return
        if scope.deadline != math.inf:
            scope.deadline = math.inf
        self._far[scope] = deadline
        if not self._sweeping:
            self._sweeping = True
            self._loop.call_later(SWEEP, self._sweep, context=contextvars.Context())

    def drop(self, scope: anyio.CancelScope) -> None:
        self._far.pop(scope, None)

    def _sweep(self) -> None:
        self._sweeping = False
        for scope, deadline in list(self._far.items()):
            self.set(scope, deadline)
