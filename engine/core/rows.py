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
    """A row being written. Finish it with `to` or `stay`."""

    def __init__(self, row: Row) -> None:
        self._row = row

    def when(self, guard: Callable[[Log, E], object], name: str | None = None) -> "On[E]":
        """Only if `guard(log, event)` is true. The log lacks this event. The name labels the diagram.

        To turn an outside event away with a reason, the guard may raise `EventRefused(why)`.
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
        """Only this many times; after that, it leads to `otherwise`, or with none, later rows are tried.

        The count is for the whole run. With `per="turn"` it restarts at each outside event, and with
        `per="input"` also whenever the state is entered other than by `again=True`.

        `per="target"` is for a row that sends work back with `again=True`. It counts the times in a row, for one
        input of the target. Each time is new work, and restarts the target's own `per="input"` counts.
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
        """Move there, with this event as its input, or with `again=True` the input that it had before."""
        row = replace(self._row, action="move", again=again)
        if isinstance(target, History):
            return replace(row, target=target.group, history=target)
        return replace(row, target=target)

    def stay(self) -> Row:
        """Only record the event: the activity and timers go on, and no hook runs."""
        return self._row
