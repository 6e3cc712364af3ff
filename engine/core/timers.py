"""When a state's or a group's timer is due."""

from collections.abc import Callable
from typing import Any

from stateward.engine.core.durations import in_seconds
from stateward.engine.core.events import Event
from stateward.engine.core.log import Log
from stateward.engine.core.rows import Delay
from stateward.engine.core.schedules import Schedule


def deadline_of(delay: Delay, log: Log, entering: Event, now: float, last_scheduled: float) -> float:
    """For a timer that starts `now`. A function sees the log as a guard of the entering event does.

    A cron schedule is never set for `last_scheduled` or earlier, even by a worker whose clock is slow.
    """
    if not (callable(delay) or isinstance(delay, Schedule)):
        return round(now + delay, 6)
    if isinstance(delay, Schedule) and delay.cron:
        return delay.next_after(max(now, last_scheduled))
    log._pending_event = (entering, now)
    try:
        if isinstance(delay, Schedule):
            return round(delay.ask_function(log, entering), 6)
        return round(now + in_seconds(delay(log, entering)), 6)
    finally:
        log._pending_event = None


def function_of(delay: Delay | None) -> Callable[[Log, Any], object] | None:
    """The function that sets a timer, if one does."""
    if isinstance(delay, Schedule):
        return delay.function
    return delay if callable(delay) else None
