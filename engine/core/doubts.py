"""Calls whose outcome nobody knows, which keep their chat in the inbox until a person has looked them up.

A turn that is handed over notes `CallLeftInDoubt` for each. A person answers with `CallChecked`, which needs no row.
"""

from pydantic import JsonValue

from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Event
from stateward.engine.core.log import Log


class CallLeftInDoubt(Event, internal=True):
    """A turn has stopped, and this call of a tool may or may not have taken effect."""

    key: str
    name: str
    arguments: dict[str, JsonValue]
    why: str


class CallChecked(Event):
    """A person has looked up a call whose outcome was unknown.

    Send it to the chat, for one of the calls in `InboxItem.in_doubt`. It needs no row and does not move the run. The
    chat leaves the inbox once every such call has been checked, unless it waits for a person for another reason.
    """

    key: str
    """The call's idempotency key, which its tool had as `run.key`."""
    happened: bool
    """Whether the call took effect. If not, it no longer counts for `at_most_once`."""


def unchecked(log: Log) -> list[str]:
    """The keys of the calls in doubt that nobody has checked."""
    if not log.count(CallLeftInDoubt):
        return []
    kept = log._keep or None
    checked = {each.key for each in log.all(CallChecked, last=kept)}
    return [each.key for each in log.all(CallLeftInDoubt, last=kept) if each.key not in checked]


def require_unchecked(log: Log, key: str) -> None:
    if key not in (keys := unchecked(log)):
        others = f" Those in doubt are: {', '.join(keys[:10])}." if keys else ""
        raise EventRefused(
            f"run {log.run!r} has no call in doubt with the key {key[:60]!r}. "
            f"It may have been checked already.{others}"
        )
