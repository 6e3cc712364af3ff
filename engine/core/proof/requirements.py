"""What a user can require of a machine's states. `only_after` and `at_most_once` take tools too, so are in tools/."""

from dataclasses import dataclass
from typing import Any

from stateward.engine.core.events import Event
from stateward.engine.core.rules.kinds import ToolRule
from stateward.engine.core.states import State


@dataclass(frozen=True)
class OnlyAfter:
    """The requirement that `only_after` makes."""

    state: State[Any]
    event: type[Event]
    each: bool = False

    def __str__(self) -> str:
        return f"{self.state.name!r} is entered only after {self.event.__name__}{', each time' if self.each else ''}"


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


StateRule = OnlyAfter | AtMostOnce | FollowedBy
Requirement = StateRule | ToolRule


def followed_by(state: State[Any], other: State[Any], *others: State[Any]) -> Requirement:
    """For `Machine(require=...)`: a run that enters the state goes on to enter one of the others.

    In between it cannot end, wait with no deadline, or loop without a bound.
    """
    if not all(isinstance(one, State) for one in (state, other, *others)):
        raise TypeError("followed_by takes states: followed_by(charge, ship, refund).")
    return FollowedBy(state, (other, *others))
