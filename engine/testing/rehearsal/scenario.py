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
    """One run of a machine against fakes, for `rehearse`.

    `deps()` makes the fakes, afresh for each trial. They outlive a crash, as real services do. `machine` and
    `hooks` may be functions of them, which are called again after a crash.

    Whenever the run waits, it is sent the first unused one of `answers` that it takes. An answer is an event,
    a function from the waiting run to an event or None, or a duration to let pass. With none, time passes.
    `actor` starts the run. To say who sends an answer, write `(answer, actor)` or `(answer, actor, metadata)`.

    When the run is over, or `lasts` has passed, each of `invariants` is called as `(outcome, deps)`. It fails by
    returning False or raising. `tolerate` turns off the rules that every rehearsal otherwise holds a run to.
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
