"""Events that a state's tools give it, and that it returns only if a row of a group around it takes them.

The state is written before those rows are, so it cannot declare them. The table works out which they are, and
counts them among the state's results. That is how `check` knows where they come from.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from stateward.engine.core.events import Event, Failed, Timeout
from stateward.engine.core.hints import members
from stateward.engine.core.rows import Row
from stateward.engine.core.states import State


def optional_results(state: State[Any], group_rows: Iterable[Row]) -> tuple[type[Event], ...]:
    """The types that the state's tools may return, and that one of these rows may lead out by."""
    routed = [row.event for row in group_rows if row.action == "move" and not row.timer]
    found = (
        returned if issubclass(returned, taken) else taken
        for returned in dict.fromkeys(_classes(state._tools_return))
        for taken in routed
        if issubclass(returned, taken) or issubclass(taken, returned)
    )
    return tuple(
        kind
        for kind in dict.fromkeys(found)
        if not issubclass(kind, (Failed, Timeout, *state._never_from_tools))
    )


def _classes(hints: Iterable[Any]) -> Iterator[type[Event]]:
    for hint in hints:
        for member in members(hint) or (Event,):  # with no annotation, it could be any
            if isinstance(member, type) and Event in member.__mro__:
                yield member
            elif member in Event.__mro__:
                yield Event
