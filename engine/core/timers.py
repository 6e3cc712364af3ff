"""When a state's or a group's timer is due."""

from stateward.engine.core.durations import in_seconds
from stateward.engine.core.events import Event
from stateward.engine.core.log import Log
from stateward.engine.core.rows import Delay


def deadline_of(delay: Delay, log: Log, entering: Event, now: float) -> float:
    """For a timer that starts `now`. A function sees the log as a guard of the entering event does."""
    if not callable(delay):
        return round(now + delay, 6)
    log._pending_event = (entering, now)
    try:
        return round(now + in_seconds(delay(log, entering)), 6)
    finally:
        log._pending_event = None
