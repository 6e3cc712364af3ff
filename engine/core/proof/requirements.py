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
    """Require that a run which enters one state goes on to enter one of some others.

    In between, the run must not be able to end, wait with no deadline, or loop without a bound. Pass the result to
    `Machine(require=...)`, and `Machine.check` proves it or shows a path that breaks it. For example,
    `followed_by(charge, ship, refund)` says that each charge leads to a shipment or a refund.

    Args:
        state: The state that must be followed.
        other: A state that may follow it.
        *others: More states, any of which will do in place of `other`.

    Raises:
        TypeError: If an argument is not a state.
    """
    if not all(isinstance(one, State) for one in (state, other, *others)):
        raise TypeError("followed_by takes states: followed_by(charge, ship, refund).")
    return FollowedBy(state, (other, *others))
