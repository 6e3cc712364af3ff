"""The time of day, which on trio's `MockClock` is as virtual as sleeping is."""

import functools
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
    """Say what time of day a `MockClock` calls zero. Otherwise it starts at the present."""
    _epochs[clock] = epoch


def reader() -> Callable[[], float]:
    """A function that tells the running loop's time of day, from any thread."""
    clock = virtual()
    if clock is None:
        return time.time
    return functools.partial(
        _read, clock, _epochs.setdefault(clock, round(time.time() - clock.current_time()))
    )


def now() -> float:
    """Seconds since 1970."""
    return reader()()


def since(started: float) -> float:
    """The seconds from a `time.perf_counter()`, to the microsecond."""
    return int((time.perf_counter() - started) * 1e6) / 1e6


def _read(clock: Any, epoch: float) -> float:
    return float(round(epoch + clock.current_time(), 6))
