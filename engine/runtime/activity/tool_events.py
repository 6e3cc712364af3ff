"""For a state that passes on the events that its tools return. See core/optional_results.py."""

import json
from collections.abc import Sequence

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.log import Log
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import ToolCallSucceeded
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.relatives import stopping_on_error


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


async def stopped_in(run: ActivityContext, states: Sequence[str], by_way_of: str) -> bool:
    """Whether the run came here after one wait, having been stopped in one of these states.

    It is False if the first of them passes on no events. The state `by_way_of` may come before the wait.
    """
    table = run.run_state.table
    if not table.nodes[states[0]].optional:
        return False

    def is_earlier_move(record: Record) -> bool:
        is_earlier = record.kind == "move" and record.seq < run.visit.seq
        return is_earlier and table.name_now(record.source or "") != by_way_of

    def read() -> Record | None:
        head = run.store.head(run.id)
        return run.store.last(head, is_earlier_move) if head else None

    with stopping_on_error(run.host):
        last = await run.host.services.io(read)
    if last is None or table.name_now(last.source or "") not in states:
        return False
    # It was not stopped if the state left by a result, such as a tool's event.
    return last.origin != "activity" or holds(last, Failed)


def _success_of(log: Log, call: str) -> ToolCallSucceeded | None:
    """It is among the latest, so this does not go through a long chat."""
    count = 8
    while True:
        latest = log.all(ToolCallSucceeded, last=count)
        found = next((each for each in reversed(latest) if each.call == call), None)
        if found or len(latest) < count:
            return found
        count *= 4
