"""The rows of a table, and the phrase that builds one: `s.on(T).when(guard).at_most(n).to(t)`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, get_args, overload

from stateward.engine.core.durations import Duration
from stateward.engine.core.events import Event
from stateward.engine.core.introspect import label_of, name_of
from stateward.engine.core.log import Log
from stateward.engine.core.schedules import Schedule

if TYPE_CHECKING:
    from stateward.engine.core.states import Group, State, StateHook

E = TypeVar("E", bound=Event)

Role = Literal["retry", "degraded", "escalate"]
Per = Literal["run", "turn", "input", "target"]
Delay = float | Callable[[Log, Any], Duration] | Schedule


@dataclass(frozen=True, eq=False)
class History:
    """As a row's target: the member of a group that was active last."""

    group: "Group"
    deep: bool
    default: "State[Any] | None"


@dataclass(frozen=True, eq=False)
class Row:
    """One line of a machine's table."""

    source: "State[Any]"
    event: type[Event]
    action: Literal["move", "stay", "defer"] = "stay"
    target: "State[Any] | None" = None
    history: History | None = None
    """Set if the row leads to the history of the group that is its target."""
    guard: Callable[[Log, Any], object] | None = None
    guard_name: str | None = None
    timer: str | None = None
    delay: Delay | None = None
    bound: int | None = None
    per: Per = "run"
    again: bool = False
    recovery: bool = False
    guard_key: str | None = None
    """The guard's part of `key`."""
    guard_source: Callable[..., object] | None = None
    """The user's function, if `guard` is a wrapper that the engine put around it."""
    otherwise: "State[Any] | History | None" = None
    """Where it leads once its bound is spent. The table holds that as a second row: see `spelled_out`."""
    in_place_of: "State[Any] | None" = None
    """For such a second row: the target of the first."""

    def spelled_out(self) -> "list[Row]":
        """The rows that it stands for."""
        if self.otherwise is None:
            return [self]
        bounded = replace(self, otherwise=None)
        unbounded = replace(bounded, bound=None, per="run", history=None, in_place_of=self.target)
        return [bounded, On[Any](unbounded).to(self.otherwise)]

    @property
    def is_certain(self) -> bool:
        """Whether it takes every event that it matches, having no guard and no bound."""
        return self.guard is None and self.bound is None

    @property
    def timer_name(self) -> str | None:
        """The timer as it is shown. `timer` is what its deadline is stored under."""
        if isinstance(self.delay, Schedule):
            return self.delay.label
        return label_of(self.delay) if callable(self.delay) else self.timer

    @property
    def label(self) -> str:
        """The row as it is shown, in diagrams, messages and records."""
        return self._format(self.timer_name, self.guard_name)

    @property
    def key(self) -> str:
        """What its `at_most` count is stored under. Runs in flight depend on it, so it is stored format.

        It differs from the label only for a nested lambda, and for guards that share a name.
        """
        return self._format(self.timer, self.guard_key)

    def _format(self, timer: str | None, guard: str | None) -> str:
        cause = timer or self.event.__tag__
        if timer and not isinstance(self.delay, Schedule):  # whose name begins with "at"
            cause = f"after {timer}"
        if self.action == "defer":
            return f"defer {cause}"
        return f"{cause} [{guard}]" if self.guard else cause

    if not TYPE_CHECKING:  # hidden, so that a type checker still reports the mistake

        def when(self, *args: object, **options: object) -> NoReturn:
            raise TypeError("this row is finished. Write state.on(Event).when(guard).at_most(n).to(target).")

        at_most = when


def covers(earlier: Row, later: Row) -> bool:
    """Whether the earlier row of a state always takes what the later one would."""
    is_matched = issubclass(later.event, earlier.event) and earlier.timer in (None, later.timer)
    return earlier.is_certain and is_matched


@dataclass(frozen=True, eq=False)
class Recovery:
    """The rows that `recover` or `refine` writes, and the roles that they give to the states that they name."""

    rows: list[Row] = field(default_factory=list)
    last_resorts: list[Row] = field(default_factory=list)
    """Rows that are dropped if an earlier row covers them, since degraded states are often shared."""
    roles: "dict[State[Any], Role]" = field(default_factory=dict)
    recovers: "dict[State[Any], State[Any]]" = field(default_factory=dict)
    """For each retry or verify state: the state that it recovers."""
    verifiers: "dict[State[Any], State[Any]]" = field(default_factory=dict)
    """For each verify state: the state that it checks, and whose rows it gets copies of."""
    checks: "dict[State[Any], State[Any]]" = field(default_factory=dict)
    """For the check state of a `refine`: the work whose results it checks."""
    untold: "set[State[Any]]" = field(default_factory=set)
    """The refined work whose prompts are not given the feedback."""
    if_checked: "dict[State[Any], Callable[[State[Any]], Recovery]]" = field(default_factory=dict)
    """For some states: what to add if the machine also refines them, given the check state."""
    on_exit: "dict[State[Any], StateHook]" = field(default_factory=dict)
    """Hooks that states have in this machine alone."""


class On(Generic[E]):
    """A row that is being written. `State.on`, `State.after` and `State.at` return one.

    Narrow it with `when` and `at_most`, and finish it with `to` or `stay`, as in
    `grade.on(Graded).when(is_poor).at_most(3).to(rewrite)`. A state's rows are tried in the order written, and the
    first that matches is taken.
    """

    def __init__(self, row: Row) -> None:
        self._row = row

    def when(self, guard: Callable[[Log, E], object], name: str | None = None) -> "On[E]":
        """Take the row only if a guard returns true.

        Args:
            guard: A pure, plain function of `(log, event)`. The log does not hold the event yet. To turn an outside
                event away with a reason, the guard may raise `EventRefused(why)`.
            name: The guard's label in diagrams. By default, the function's name or the lambda's text. An `at_most`
                count is stored under the name, so pass the old one when you rename a guard.

        Raises:
            TypeError: If the row already has a guard.
        """
        name, key = name or label_of(guard), name or name_of(guard)
        if self._row.guard is None:
            return On(replace(self._row, guard=guard, guard_name=name, guard_key=key))
        raise TypeError(
            f"this row already has the guard {self._row.guard_name!r}. "
            f"Write one guard that tests both it and {name!r}."
        )

    def at_most(
        self, times: int, *, per: Per = "run", otherwise: "State[E] | History | None" = None
    ) -> "On[E]":
        """Take the row only so many times. Use it to put a bound on a loop.

        Args:
            times: How many times, from 1.
            per: When the count starts again. With "run", never. With "turn", at each outside event that moves the
                run. With "input", also whenever the state is entered other than by `again=True`. "target" is for a
                row that sends work back with `.to(work, again=True)`: it counts the consecutive times for one input
                of `work`. Each of those is new work, and restarts that state's own `per="input"` counts.
            otherwise: Where the row leads once the count is used up. Without it, the later rows are tried.

        Raises:
            ValueError: If `times` or `per` is not one of those values.
        """
        if not isinstance(times, int) or times < 1 or per not in get_args(Per):
            raise ValueError(
                f"at_most({times!r}, per={per!r}) needs a whole number from 1, per run, turn, input or target."
            )
        return On(replace(self._row, bound=times, per=per, otherwise=otherwise))

    @overload
    def to(self, target: "State[E] | History") -> Row: ...
    @overload
    def to(self, target: "State[Any] | History", *, again: Literal[True]) -> Row: ...
    def to(self, target: "State[Any] | History", *, again: bool = False) -> Row:
        """Finish the row: it moves the run to a state.

        The move cancels the current state's activity and timers, even if the target is the same state.

        Args:
            target: A state, a group, or `group.history()`. The row's event becomes the target's input.
            again: Whether to give the target the input that it had before, in place of this event. This is how a
                retry goes back to the work that failed.
        """
        row = replace(self._row, action="move", again=again)
        if isinstance(target, History):
            return replace(row, target=target.group, history=target)
        return replace(row, target=target)

    def stay(self) -> Row:
        """Finish the row: it only records the event. The activity and timers go on, and no hook runs."""
        return self._row
