"""For a state that passes on the events that its tools return. See core/optional_results.py."""

from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.events import Event
from stateward.engine.runtime.activity.context import ActivityContext

Packed = tuple[str, str, str]
"""An event's tag, its JSON and its class path."""


def pack(run: ActivityContext, event: Event) -> Packed:
    """An event as data that another event can hold, and that any run can read back as the same class."""
    return event.__tag__, encode(event, ANY_SIZE), class_path(type(event))


def event_to_leave_by(run: ActivityContext, packed: Packed) -> Event | None:
    """The event, if a row would now take it out of this state."""
    if not run.node.optional:
        return None
    event = run.run_state.table.registry.decode(run.id, *packed)
    return event if run.host.interpreter.would_leave_by(event, run.now()) else None
