"""For a state that passes on the events that its tools return. See core/optional_results.py."""

import json

from stateward.engine.core.events import Event
from stateward.engine.core.log import Log
from stateward.engine.core.vocabulary import ToolCallSucceeded
from stateward.engine.runtime.activity.context import ActivityContext


def event_to_leave_by(run: ActivityContext, call: str) -> Event | None:
    """The event that the call with this key returned, if a row would now take it out of this state."""
    success = _success_of(run.log, call) if run.node.optional else None
    if success is None or success.event_class is None:
        return None
    registry, (tag, path) = run.run_state.table.registry, success.event_class
    if not issubclass(registry.find_or_replace(run.id, tag, path), run.node.optional):
        return None
    event = registry.decode(run.id, tag, json.dumps(success.result), path)
    return event if run.host.interpreter.would_leave_by(event, run.now()) else None


def _success_of(log: Log, call: str) -> ToolCallSucceeded | None:
    """It is among the latest, so this does not go through a long chat."""
    count = 8
    while True:
        latest = log.all(ToolCallSucceeded, last=count)
        found = next((each for each in reversed(latest) if each.call == call), None)
        if found or len(latest) < count:
            return found
        count *= 4
