"""The time of day. Under trio's `MockClock` it is virtual, and advances with that clock."""

import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

_epochs: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()


def virtual() -> Any:
    """The running loop's `MockClock`, if it has one."""
    if "trio.testing" not in sys.modules:
        return None
    import trio.testing

    try:
        clock = trio.lowlevel.current_clock()
    except RuntimeError:
        return None
    return clock if isinstance(clock, trio.testing.MockClock) else None


def set_epoch(clock: Any, epoch: float) -> None:
    """Set the time of day at a `MockClock`'s zero. Otherwise it starts at the present."""
    _epochs[clock] = epoch


def reader() -> Callable[[], float]:
    """A function that tells the running loop's time of day, from any thread."""
    clock = virtual()
    if clock is None:
        return time.time
    epoch = _epochs.setdefault(clock, round(time.time() - clock.current_time()))
    return lambda: float(round(epoch + clock.current_time(), 6))


def now() -> float:
    """Seconds since 1970."""
    return reader()()


def since(started: float) -> float:
    """The seconds since a `time.perf_counter()`, to the microsecond."""
    return int((time.perf_counter() - started) * 1e6) / 1e6
