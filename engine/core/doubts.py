"""Calls whose outcome nobody knows, which keep their chat in the inbox until a person has looked them up.

A chat notes `CallLeftInDoubt` for each: as it leaves a state that was making the call, as the child run that made it
ends, or at the latest as the turn is handed over. A person answers with `CallChecked`, which needs no row.

A fork does not inherit a doubt. If both runs could be told that the call did not happen, both could make it again.
"""

from collections.abc import Mapping
from typing import cast

from pydantic import JsonValue

from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Event, Forked
from stateward.engine.core.log import Log
from stateward.engine.core.vocabulary import CallEvent, ToolCallFailed, ToolCallRequested

CUT_SHORT = "An interruption, a crash or a time limit cut it short before its result was recorded."
UNSURE = ("unknown", "bug")
"""The kinds of failure that do not say whether a call took effect."""


class CallLeftInDoubt(Event, internal=True):
    """This call of a tool may or may not have taken effect."""

    key: str
    name: str
    arguments: dict[str, JsonValue]
    why: str
    run: str = ""
    """The run that noted it, which tells a fork's copy of the note from a note of its own."""


class CallChecked(Event):
    """A person has looked up a call whose outcome was unknown.

    Send it to the chat, for one of the calls in `InboxItem.in_doubt`. It needs no row and does not move the run. The
    chat leaves the inbox once every such call has been checked, unless it waits for a person for another reason.
    """

    key: str
    """The call's idempotency key, which its tool had as `run.key`."""
    happened: bool
    """Whether the call took effect. If not, it no longer counts for `at_most_once`."""


def own_doubts(log: Log) -> list[CallLeftInDoubt]:
    """The calls that this run has been left in doubt about, checked or not."""
    if not log.count(CallLeftInDoubt):
        return []
    return [each for each in log.all(CallLeftInDoubt, last=log._keep or None) if each.run in ("", log.run)]


def checks(log: Log) -> list[CallChecked]:
    return log.all(CallChecked, last=log._keep or None)


def unchecked(log: Log) -> list[str]:
    """The keys of the calls in doubt that nobody has checked."""
    if not (doubts := own_doubts(log)):
        return []
    checked = {each.key for each in checks(log)}
    return [each.key for each in doubts if each.key not in checked]


def require_unchecked(log: Log, key: str) -> None:
    if key not in (keys := unchecked(log)):
        others = f" Those in doubt are: {', '.join(keys[:10])}." if keys else ""
        forked = " If the run that this was forked from made the call, check it there."
        raise EventRefused(
            f"run {log.run!r} has no call in doubt with the key {key[:60]!r}. "
            f"It may have been checked already.{others}{forked if log.count(Forked) else ''}"
        )


def left_by(log: Log, calls: Mapping[str, CallEvent]) -> list[CallLeftInDoubt]:
    """The new doubts of an activity that was stopped. `calls` has the last event of each of its calls, by key."""
    causes = {}
    for key, last in calls.items():
        if isinstance(last, ToolCallRequested):
            causes[key] = CUT_SHORT
        elif isinstance(last, ToolCallFailed) and last.kind in UNSURE:
            causes[key] = last.message or last.kind
    if not causes:
        return []
    requests: dict[str, ToolCallRequested] = {}
    for event in log.all(cast(type[Event], (ToolCallRequested, Forked)), last=log._keep or None):
        if not isinstance(event, ToolCallRequested):
            requests.clear()  # those were the original's
        elif event.call in causes and not event.repeatable:
            requests[event.call] = event
    noted = {each.key for each in own_doubts(log)}
    return [
        CallLeftInDoubt(key=key, name=call.name, arguments=call.arguments, why=causes[key], run=log.run)
        for key, call in requests.items()
        if key not in noted
    ]
