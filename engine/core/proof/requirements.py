"""What a user can require of a machine."""

from dataclasses import dataclass
from typing import Any

from stateward.engine.core.events import Event, is_event
from stateward.engine.core.states import State


@dataclass(frozen=True)
class OnlyAfter:
    """The requirement that `only_after` makes."""

    state: State[Any]
    event: type[Event]

    def __str__(self) -> str:
        return f"{self.state.name!r} is entered only after {self.event.__name__}"


@dataclass(frozen=True)
class AtMostOnce:
    """The requirement that `at_most_once` makes."""

    state: State[Any]

    def __str__(self) -> str:
        return f"{self.state.name!r} is entered at most once"


@dataclass(frozen=True)
class FollowedBy:
    """The requirement that `followed_by` makes."""

    state: State[Any]
    others: tuple[State[Any], ...]

    def __str__(self) -> str:
        return f"{self.state.name!r} is always followed by {' or '.join(repr(s.name) for s in self.others)}"


Requirement = OnlyAfter | AtMostOnce | FollowedBy


def only_after(state: State[Any], event: type[Event]) -> Requirement:
    """For `Machine(require=...)`: the state is never entered unless the run has taken such an event."""
    if not isinstance(state, State) or not is_event(event):
        raise TypeError("only_after takes a state and a type of event: only_after(refund, Approve).")
    return OnlyAfter(state, event)


def at_most_once(state: State[Any]) -> Requirement:
    """For `Machine(require=...)`: no run enters the state twice, not even to retry."""
    if not isinstance(state, State):
        raise TypeError("at_most_once takes the state itself: at_most_once(charge).")
    return AtMostOnce(state)


def followed_by(state: State[Any], other: State[Any], *others: State[Any]) -> Requirement:
    """For `Machine(require=...)`: a run that enters the state goes on to enter one of the others.

    In between it cannot end, wait with no deadline, or loop without a bound.
    """
    if not all(isinstance(one, State) for one in (state, other, *others)):
        raise TypeError("followed_by takes states: followed_by(charge, ship, refund).")
    return FollowedBy(state, (other, *others))
