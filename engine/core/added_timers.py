"""Replaying records that another version of the machine wrote, when today's has timers that it lacked."""

import contextlib
import math
from typing import TYPE_CHECKING

from stateward.engine.core.events import Event, Timeout
from stateward.engine.core.records import Record
from stateward.engine.core.timers import deadline_of

if TYPE_CHECKING:
    from stateward.engine.core.run_state import RunState


def skip_added_schedules(run_state: "RunState", fired: Timeout) -> None:
    """A schedule that a later version added or changed does not go back over times that the old one served."""
    if fired.scheduled is None:
        return
    served = fired.scheduled.timestamp()
    for timer in run_state.added_timers:
        schedule = run_state.schedule_of(timer)
        if schedule and schedule.cron and run_state.timers.get(timer, math.inf) <= served:
            run_state.timers[timer] = schedule.next_after(served)


def timers_added_since(run_state: "RunState", record: Record, event: Event) -> dict[tuple[str, str], float]:
    """The timers that today's table would also have set, for a move made by another version of it.

    They are worked out before the move is applied, so that their functions see the log as it was then.
    """
    table = run_state.table
    target = table.nodes.get(table.name_now(record.target or ""))
    delays = {
        (node.name, label): delay
        for node in (target.self_and_ancestors if target else ())
        for label, delay in node.timers.items()
    }
    for key in run_state.added_timers:
        if key not in delays:  # the record cannot say that it left a group that did not exist yet
            run_state.timers.pop(key, None)
    exits: list[str] = record.detail.get("exits") or [record.source or ""]
    left = set(map(table.name_now, exits))
    running = {key for key in run_state.timers if key[0] not in left}
    recorded = {(table.name_now(owner), label) for owner, label, _ in record.detail.get("timers", ())}
    added, last_scheduled = {}, run_state.last_scheduled_with(event)
    for key, delay in delays.items():
        if key not in running and key not in recorded:
            with contextlib.suppress(Exception):  # `Recorder.resume` reports it if it matters
                added[key] = deadline_of(delay, run_state.log, event, record.time, last_scheduled)
    run_state.added_timers = (*(key for key in run_state.added_timers if key in running), *added)
    return added
