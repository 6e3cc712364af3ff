"""What rules add to a journal, beyond the calls' own events."""

from typing import Literal

from pydantic import JsonValue

from stateward.engine.core.events import Event

CODE = "rule"
"""The code of a failure by which a rule denies a call."""

How = Literal["taken", "noted", "first"]
"""How an event came into a run's log. "first" is the event that a parent started a child with."""

ChildFact = tuple[str, How, float, str, str | None, str | None, bool]
"""An event of a descendant: that run's place in the chat, how it came, its time, its tag, its JSON if rules or guards
need it, its class path, and whether it is to be added to the log."""


class CallAllowed(Event, internal=True):
    """What the call that is requested next has used up."""

    call: str
    spends: dict[str, tuple[str, int]]
    """By machine and rule: where its fresh event came from, and how many had come from there."""
    values: dict[str, JsonValue]
    """The arguments that a `per=` names, as they are compared, where the request has them otherwise."""


class CallInDoubt(Event, internal=True):
    """A call may have had its effect, whatever the kind of the failure that follows says."""

    call: str


class ChildCallsCopied(Event, internal=True):
    """What the descendants of one visit to an `Each` did, as far as rules and their guards can ask."""

    visit: int
    facts: tuple[ChildFact, ...]
