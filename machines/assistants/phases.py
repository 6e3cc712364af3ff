"""Leaving a turn by an event that one of its tools has returned."""

from typing import Any, cast

from stateward.engine import Run
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.events import ToolsAnswered, TurnLeft

_PASSED_OVER = "Nothing was done about this result: one reply can hand over only once, and {} came first."


def leave_or(run: Run[Any], done: ToolsAnswered) -> ToolsAnswered:
    """For a reply whose calls all have results: the first of their events that a row takes, or else `done`.

    No annotation can name those events. The table adds them to the results that the state declares.
    """
    if not any(result.event_call for result in (*done.results, *conversation_in(run.log).answers.values())):
        return done
    for result in done.results:  # so that a guard sees every result
        run.emit(result)
    taken = [
        (result, event)
        for _, result in sorted(conversation_in(run.log).answers.items())
        if result.event_call and (event := run._event_to_leave_by(result.event_call)) is not None  # type: ignore[attr-defined]
    ]
    if not taken:
        return ToolsAnswered()
    (first, event), *others = taken
    for result, other in others:
        if other != event:
            told = f"{result.content}\n{_PASSED_OVER.format(first.name)}"
            run.emit(result.model_copy(update={"content": told, "event_call": None}))
    run.emit(TurnLeft(index=first.index))
    return cast(ToolsAnswered, event)
