"""Delaying calls, first come first served, to keep within a service's rate limits."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio

from stateward.engine.core.durations import Duration, in_seconds, roughly
from stateward.engine.core.errors import Failure
from stateward.engine.core.messages import Reply, Request
from stateward.engine.hooks.hook import Call, Hook, Names, Point, Proceed
from stateward.engine.hooks.trimming import estimate_tokens
from stateward.engine.loop import clock
from stateward.engine.loop.loops import Waker

_held_windows: ContextVar[tuple["_Window", ...]] = ContextVar("stateward rate limits", default=())


class RateLimit(Hook):
    """A hook that delays calls, first come first served, to keep within a service's rate limits.

    All the runs and agents in one process that have this hook share its allowance. Other processes do not. Give at
    least one of `requests`, `tokens` and `concurrency`.

    Args:
        only: A dependency, provider, model or tool, or a list of them, whose calls share one allowance. Without it,
            each dependency has an allowance of its own, as does each model or tool that names no dependency.
        requests: The most calls in any period of length `per`.
        tokens: The most tokens in any such period. A model call's tokens are estimated first, and corrected by its
            reply.
        per: The length of the period, as seconds or a `timedelta`.
        concurrency: The most calls under way at once.
        patience: How long a call may wait. It then fails as `"transient"`, with the code `"rate_limit"`. By default
            it waits for as long as it takes.
        points: The kinds of call to limit.
        id: The hook's name in the journal and on diagrams.

    Raises:
        ValueError: No limit is given, or one is not a whole number from 1.
    """

    innermost = True

    def __init__(
        self,
        only: Names | None = None,
        *,
        requests: int | None = None,
        tokens: int | None = None,
        per: Duration = 60.0,
        concurrency: int | None = None,
        patience: Duration | None = None,
        points: Sequence[Point] = ("model", "tool"),
        id: str | None = None,
    ) -> None:
        given = [limit for limit in (requests, tokens, concurrency) if limit is not None]
        if not given or not all(isinstance(limit, int) and limit >= 1 for limit in given):
            raise ValueError(
                "RateLimit needs requests=, tokens= or concurrency=, each a whole number from 1."
            )
        self._limits = _Limits(
            requests or math.inf, tokens or math.inf, concurrency or math.inf, in_seconds(per, "per")
        )
        self._patience = math.inf if patience is None else in_seconds(patience, "patience")
        self._windows: dict[str, _Window] = {}
        self._set_scope(points, only, id)

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        name = "" if self.only is not None else call.dependency or call.name
        window = self._windows.get(name) or self._windows.setdefault(name, _Window(self._limits))
        counted = isinstance(call.input, Request) and self._limits.tokens < math.inf
        # A call made from within another shares its concurrency slot, or the two could deadlock.
        use = _Use(_expected_tokens(call.input) if counted else 0, window in _held_windows.get())
        if not await window.acquire(use, self._patience):
            problem = f"{call.name} waited {roughly(self._patience)} for its turn under {self.id}."
            raise Failure("transient", problem, code="rate_limit")
        token, tokens = _held_windows.set((*_held_windows.get(), window)), use.tokens
        try:
            result = await proceed()
            if counted and isinstance(result, Reply):
                tokens = result.usage.tokens or tokens
            return result
        finally:
            _held_windows.reset(token)
            window.release(use, tokens)


def _expected_tokens(request: Request) -> int:
    """The tokens to reserve until the reply says how many were really used."""
    most = request.settings.get("max_tokens")
    tools = sum(len(schema.model_dump_json()) for schema in request.tools) // 4
    return estimate_tokens(request.messages) + tools + (most if isinstance(most, int) else 0)


@dataclass(frozen=True, slots=True)
class _Limits:
    """The arguments of a `RateLimit`, with infinity for no limit."""

    requests: float
    tokens: float
    concurrency: float
    per: float


@dataclass(slots=True, eq=False)
class _Use:
    """One call's share of the allowance. It is counted from its admission until it `expires`."""

    tokens: int
    nested: bool
    expires: float = 0.0
    is_counted: bool = False


class _Window:
    """The recent calls to one service. Agents on other threads may share it, hence the lock."""

    def __init__(self, limits: _Limits) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._uses: deque[_Use] = deque()
        self._waiting: deque[Waker] = deque()
        self._tokens = self._running = 0

    async def acquire(self, use: _Use, timeout: float) -> bool:
        queue = deque() if use.nested else self._waiting  # a nested call does not wait for its turn
        with self._lock:
            if not queue and not self._admit(use):
                return True
            queue.append(waker := Waker())
        try:
            with anyio.move_on_after(timeout):
                while True:
                    with self._lock:
                        wait = self._admit(use) if queue[0] is waker else math.inf
                    if not wait:
                        return True
                    await waker.wait(wait)
            return False
        finally:
            with self._lock:
                queue.remove(waker)
                self._wake_first()

    def release(self, use: _Use, tokens: int) -> None:
        with self._lock:
            self._running -= not use.nested
            if use.is_counted:
                self._tokens, use.tokens = self._tokens + tokens - use.tokens, tokens
            self._wake_first()

    def _admit(self, use: _Use) -> float:
        """Count the call and return 0, or return how long to wait before asking again."""
        limits, uses, mock = self._limits, self._uses, clock.virtual()
        now = time.monotonic() if mock is None else mock.current_time()
        while uses and uses[0].expires <= now:
            old = uses.popleft()
            self._tokens, old.is_counted = self._tokens - old.tokens, False
        if not use.nested and self._running >= limits.concurrency:
            return math.inf
        # A call that needs more than the whole allowance is admitted once the window is empty.
        if uses and (len(uses) >= limits.requests or self._tokens + use.tokens > limits.tokens):
            return max(uses[0].expires - now, 1e-6)
        self._running += not use.nested
        if min(limits.requests, limits.tokens) < math.inf:
            use.expires, use.is_counted, self._tokens = now + limits.per, True, self._tokens + use.tokens
            uses.append(use)
        return 0

    def _wake_first(self) -> None:
        if self._waiting:
            self._waiting[0].wake()
