"""Trying one call again, within its activity."""

import itertools
from collections.abc import Sequence
from typing import Any

import anyio

from stateward.engine.core.durations import in_seconds
from stateward.engine.core.errors import KINDS, FailureKind
from stateward.engine.core.events import Failed
from stateward.engine.core.recover import Retry
from stateward.engine.hooks.hook import Call, Hook, Names, Point, Proceed

_REPEATABLE_POINTS = ("model", "tool", "memory.read", "memory.write")
_MAY_HAVE_ACTED = ("unknown", "soft", "bug")


class RetryCalls(Hook):
    """A hook that makes a failed call again, within the same activity and with the same key.

    A call that may have taken effect is made again only if it is repeatable. The wait between tries is not durable,
    so for long waits use `recover(retry=...)`.

    Args:
        retry: How many tries to make, and how long to wait between them. By default it is `Retry()`.
        kinds: The kinds of failure to retry. `"denied"` and `"exhausted"` cannot be.
        points: The kinds of call to retry: `"model"`, `"tool"`, `"memory.read"` or `"memory.write"`.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        TypeError: `retry` is not a `Retry`.
        ValueError: `kinds` is empty, or a kind or a point cannot be retried.
    """

    def __init__(
        self,
        retry: Retry | None = None,
        *,
        kinds: Sequence[FailureKind] = ("transient",),
        points: Sequence[Point] = ("model", "tool"),
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        if not isinstance(retry, Retry | None):
            raise TypeError(f"RetryCalls({retry!r}) needs a Retry, such as Retry(attempts=3).")
        retryable = [kind for kind in KINDS if kind not in ("denied", "exhausted")]
        if not kinds or not set(kinds) <= set(retryable):
            raise ValueError(f"RetryCalls(kinds=...) needs a list of some of: {', '.join(retryable)}.")
        self._retry, self._kinds = retry or Retry(), frozenset(kinds)
        self._set_scope(points, only, id)
        if not set(self.points) <= set(_REPEATABLE_POINTS):
            raise ValueError(
                "RetryCalls is for model, tool and memory calls. For a state, use recover(retry=...)."
            )

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        for attempt in itertools.count(1):
            try:
                return await proceed()
            except Exception as error:
                failure = call.failure_of(error)
                if attempt == self._retry.attempts or not self._allows(call, failure):
                    raise
            # The jitter is seeded from `state`. The call's key goes there, so parallel calls wait differently.
            failure = failure.model_copy(update={"attempt": attempt, "state": call.key})
            await anyio.sleep(self._retry(call.run.log, failure))

    def _allows(self, call: Call, failure: Failed) -> bool:
        # An inner hook may have failed after the call had returned.
        may_have_acted = failure.kind in _MAY_HAVE_ACTED or failure.source == "hook"
        return (
            failure.kind in self._kinds
            and (call.repeatable or not may_have_acted)
            and (failure.retry_after or 0) <= in_seconds(self._retry.patience)
        )
