"""Attaching a `Failed` event to an exception, so that every layer that it passes reports the same failure."""

import math
import time
from collections.abc import Callable
from typing import Any

from stateward.engine.core.events import Failed

_KEY = "__stateward_failed__"

attributes_of: Callable[[BaseException], dict[str, Any]] = vars(BaseException)["__dict__"].__get__
"""An exception's `__dict__`, read without running any code of its subclass, which might raise."""


def attach_failed(error: BaseException, failure: Failed | None) -> None:
    """Make `to_failed` return this event for the exception. With None, it is classified again."""
    attributes_of(error)[_KEY] = failure and (failure, time.perf_counter())


def attached_failed(error: BaseException, before: float = math.inf) -> Failed | None:
    """The event that was attached to the exception, if that was before this `perf_counter` time."""
    failure, attached_at = attributes_of(error).get(_KEY) or (None, math.inf)
    return failure if attached_at < before else None
