"""What a user gives to be rehearsed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, get_args

from stateward.engine.core.arguments import takes
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.events import Event
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.hooks.hook import Hook
from stateward.engine.runtime.outcome import Outcome

_Sent = Event | Callable[[Outcome], Event | None]
Answer = _Sent | Duration | tuple[_Sent, str | None] | tuple[_Sent, str | None, Mapping[str, Any]]
Rule = Literal["unrouted failure", "endless loop", "hang", "bug"]


@dataclass(frozen=True)
class Scenario:
    """One run of a machine against fakes, for `rehearse` and `replay` to play with faults.

    Activities, state hooks and notifiers really run in every trial, so all that they touch must be fake. Give a
    `ScriptedModel` a `default=`, since faults bring more calls than a clean run makes. A scenario is a frozen
    dataclass, so `dataclasses.replace` makes a variant of one.

    Attributes:
        machine: A `Machine`, or a function of the fakes that builds one. The function is called again after a
            crash.
        event: The event that starts the run.
        deps: A function that makes the fakes, afresh for each trial. They become `run.deps`, and outlive a crash as
            real services do.
        answers: What to send when the run or a child waits. It gets the first unused answer that it takes. An
            answer is an event, a function from the waiting run's `Outcome` to an event or None, or a duration to
            let pass. To say who sends it, write `(answer, actor)` or `(answer, actor, metadata)`. If no answer
            fits, time passes to the next timer, and with no timer the trial is over.
        invariants: Functions of `(outcome, deps)`, which are called when the trial is over. One fails by returning
            False or raising.
        hooks: The agent's hooks, or a function of the fakes that makes them.
        limits: The agent's `Limits`.
        start: The virtual time at which each trial starts.
        lasts: How long to play. A machine with `forever=True` needs it.
        tolerate: The built-in rules to turn off, from `"unrouted failure"`, `"endless loop"`, `"hang"` and `"bug"`.
        actor: Who starts the run.

    Raises:
        TypeError: An argument is of the wrong kind, as with `deps=FakeBank()` in place of `deps=FakeBank`.
        ValueError: A duration is not valid, or `tolerate` names an unknown rule.
    """

    machine: Machine | Callable[[Any], Machine]
    event: Event | None = None
    _: KW_ONLY
    deps: Callable[[], Any] = lambda: None
    answers: Sequence[Answer] = ()
    invariants: Sequence[Callable[[Outcome, Any], object]] = ()
    hooks: Sequence[Hook] | Callable[[Any], Sequence[Hook]] = ()
    limits: Limits | None = None
    start: datetime = datetime(2030, 1, 1, 9, tzinfo=UTC)
    lasts: Duration | None = None
    tolerate: Collection[Rule] = ()
    actor: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.machine, Machine) and not takes(self.machine, 1):
            raise TypeError(
                f"a Scenario needs a Machine, or a function from the deps to one, not {self.machine!r}."
            )
        if not takes(self.deps, 0):
            raise TypeError(
                "each trial needs fresh fakes, so deps= takes a function: deps=FakeShop, not FakeShop()."
            )
        if not isinstance(self.invariants, Sequence) or not all(takes(check, 2) for check in self.invariants):
            raise TypeError("invariants= takes a list of functions of two arguments: (outcome, deps).")
        if not isinstance(self.answers, list | tuple):
            raise TypeError("answers= takes a list, since each trial goes through it again.")
        for given in self.answers:
            answer = with_sender(given)[0]
            if isinstance(given, int | float | timedelta):
                in_seconds(given, "a duration in answers=")
            elif isinstance(answer, type) or not (isinstance(answer, Event) or takes(answer, 1)):
                raise TypeError(
                    f"{answer!r} is not an answer. Give an event such as Approve(), a duration, or a function of "
                    "the waiting run."
                )
        if self.lasts is not None:
            in_seconds(self.lasts, "lasts=")
        if not set(self.tolerate) <= set(get_args(Rule)):
            raise ValueError(f"tolerate= takes a list of these: {', '.join(map(repr, get_args(Rule)))}.")


def with_sender(answer: Answer) -> tuple[Any, str | None, Mapping[str, Any] | None]:
    """An answer, its actor and its metadata."""
    match answer:
        case (sent, str() | None as actor):
            return sent, actor, None
        case (sent, str() | None as actor, Mapping() as metadata):
            return sent, actor, metadata
    return answer, None, None
