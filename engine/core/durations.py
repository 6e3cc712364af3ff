"""Durations: reading them from arguments, and writing them in messages and labels."""

import math
from datetime import timedelta

Duration = float | timedelta

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def in_seconds(duration: Duration, what: str = "a duration") -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{what} must be a number of seconds or a timedelta, 0 or more; got {duration!r}.")
    return float(value)


def exactly(seconds: float) -> str:
    """Such as "90 min". Timers are stored under this text, so it must not change."""
    for unit, size in _UNITS:
        if seconds >= size and seconds % size == 0:
            return f"{seconds / size:.12g} {unit}"
    return f"{seconds:.12g} s"


def roughly(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
