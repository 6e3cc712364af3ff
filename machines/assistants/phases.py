"""Leaving a turn by an event that one of its tools has returned."""

from typing import Any, cast

from stateward.engine import Event, Message, Run, UserQueryReceived
from stateward.machines.assistants.conversation import conversation_in
from stateward.machines.assistants.events import RetryTurn, ToolsAnswered, ToolsRequested, TurnLeft
from stateward.machines.assistants.run_internals import internals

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
        if result.event_call and (event := internals(run)._event_to_leave_by(result.event_call)) is not None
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


async def left_over(run: Run[Any], event: Event, prefix: str) -> ToolsRequested | None:
    """If the turn stopped before it could leave by a tool's event, and is now going on: what leads to `use_tools`.

    Only that state can return the event. It no longer counts if the chat has moved since it stopped, as it may have
    been signed out. `prefix` begins the names of the turn's states.
    """
    if not (isinstance(event, RetryTurn | UserQueryReceived) and conversation_in(run.log).left_over):
        return None
    states = [prefix + name for name in ("use_tools", "approvals", "collect")]
    if not await internals(run)._stopped_in(states, by_way_of=f"{prefix}hand_over"):
        return None
    return ToolsRequested(message=Message(role="assistant", content=""), is_left_over=True)


def leave_by_left_over(run: Run[Any]) -> ToolsAnswered:
    """The first event that a row takes, of those that the stopped reply's calls returned."""
    for key in conversation_in(run.log).left_over:
        if (event := internals(run)._event_to_leave_by(key)) is not None:
            return cast(ToolsAnswered, event)
    return ToolsAnswered()
