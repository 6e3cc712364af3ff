"""Check a duration in an agent's options. As in the engine, it may be seconds or a `timedelta`."""

import math
from datetime import timedelta


def seconds(duration: float | timedelta, name: str) -> float:
    number = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 < number < math.inf:
        raise ValueError(f"{name} is a number of seconds or a timedelta, above zero, not {duration!r}.")
    return number
