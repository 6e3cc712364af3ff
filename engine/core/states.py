"""The kinds of state: working, waiting, final, a group of others, and those that start child runs."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime, time, tzinfo
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, get_args, overload

from typing_extensions import TypeVar

from stateward.engine.core.arguments import listed, takes
from stateward.engine.core.durations import Duration, exactly, in_seconds
from stateward.engine.core.events import Event, Timeout
from stateward.engine.core.hints import Hints
from stateward.engine.core.introspect import is_async, name_of
from stateward.engine.core.langchain_schemas import LangChainTool, described
from stateward.engine.core.log import Log
from stateward.engine.core.rows import History, On, Role, Row
from stateward.engine.core.run import HasSchema, Run
from stateward.engine.core.schedules import make_schedule

if TYPE_CHECKING:
    from stateward.engine.core.machine import Machine

In = TypeVar("In", bound=Event, contravariant=True, default=Event)
E = TypeVar("E", bound=Event)

StateHook = Callable[[Run[Any], Any], object]
H = TypeVar("H", bound=StateHook)
Activity = Callable[[Run[Any], E], Event | Awaitable[Event]]

MAX_DEPTH = 50
"""The largest `depth`. A child's id, and a result that is passed up whole, grow at each level."""


class HasId(Protocol):
    """The part of a call hook that a table needs."""

    @property
    def id(self) -> str: ...


class State(Generic[In]):
    """A state with no activity: it waits for an outside event or a timer. `@state` makes one that works.

    `State[T]` can be entered only by an event of type `T`.
    """

    _restarts_with_group = False
    """Whether `recover`'s retry of a group that starts here restarts this state's attempts and bounds."""
    _makes_no_calls = False
    """Whether its activity adds nothing to a shared log that a sibling could need."""
    _tools_from: Callable[..., object] | None = None
    """The function that gives its tools, if they are not known until it runs."""
    _tools_return: tuple[Any, ...] = ()
    """The return annotations of the tools whose events it may pass on. See optional_results.py."""
    _never_from_tools: tuple[type[Event], ...] = ()
    """The events that it does not pass on, whatever its tools return."""
    _otherwise: Event | None = None
    """Its result after all, if no row takes an event that it has passed on."""
    _withdrawn_by: type[Event] | None = None
    """For an `Each`: while such an event is deferred, descendants that wait for `Approve` are cancelled."""
    _asks_for_approval = False
    """For a group: whether a model makes the calls in it, and those that a rule wants approved are put to a person."""
    _approves_one_call = False
    """Whether its machine is for one call of a model's, so that an `Approve` there counts for that call alone."""
    _refusal_of: Callable[[Run[Any], Any], Awaitable[Event | None]] | None = None
    """For an `Each` of those, given the event that a child waits with: what to emit if its call is now forbidden."""

    def __init__(self, name: str, *, role: Role | None = None, doc: str = "") -> None:
        if not isinstance(name, str):
            raise TypeError(f"a state's name must be text, not {name!r}. For a function, use @state.")
        if role is not None and role not in get_args(Role):
            raise ValueError(f"role={role!r} is not one of {', '.join(get_args(Role))}.")
        self.name = name
        self.role = role
        self._doc = doc
        self._activity: Callable[..., Any] | None = None
        self._hints: Hints | None = None
        self._repeatable = False
        self._dependency: str | None = None
        self._call_hooks: tuple[HasId, ...] = ()
        self._tools: tuple[HasSchema, ...] = ()
        self._on_enter: list[StateHook] = []
        self._on_exit: list[StateHook] = []
        self._diff_settings: dict[str, object] = {}
        """Options that change what it does and show in no row, for `diff` to compare."""
        self._why_incompatible: Callable[[Log], str | None] | None = None
        """For `diff --store`: returns why a stored run in this state could not continue, or None if it could."""
        self._steps_added: Callable[[Log], Sequence[object] | None] | None = None
        """For `diff --store`: returns the approvers that a call which waits here would need besides its own."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def on(self, event: type[E]) -> On[E]:
        """Begin a row for this type of event and its subclasses."""
        return On(Row(self, _event_type(event)))

    def after(self, seconds: Duration | Callable[[Log, Any], Duration]) -> On[Timeout]:
        """Begin a row for a timer that starts on entry. A function of (log, entering event) may set it."""
        if callable(seconds):
            return On(Row(self, Timeout, timer=name_of(seconds), delay=seconds))
        delay = in_seconds(seconds, "after(...)")
        return On(Row(self, Timeout, timer=exactly(delay), delay=delay))

    def at(
        self, when: str | time | Callable[[Log, Any], datetime], *, tz: str | tzinfo | None = None
    ) -> On[Timeout]:
        """Begin a row for a timer that goes by the calendar. Its `Timeout` has the time in `scheduled`.

        `when` is a time of day ("09:30" or a `time`) or a cron expression ("0 9 * * MON-FRI"), which fires at each
        such time while the run is here. Or it is a function of (log, entering event) that gives a datetime, which
        fires once a visit. `tz` is a zone's IANA name, or a `ZoneInfo`. Without it a time of day or an expression
        is in UTC, and a function's datetime must have a zone of its own.

        `Machine` raises `DefinitionError` for a bad expression or zone, and for a schedule that never fires.
        """
        schedule = make_schedule(when, tz)
        return On(Row(self, Timeout, timer=schedule.key, delay=schedule))

    def defer(self, event: type[Event]) -> Row:
        """A row that holds outside events of this type until a later state takes them."""
        return Row(self, _event_type(event), action="defer")

    def on_enter(self, hook: H) -> H:
        """Call `hook(run, event)` on entry, before the activity. After a crash it may be called again."""
        self._on_enter.append(hook)
        return hook

    def on_exit(self, hook: H) -> H:
        """Call `hook(run, event)` when a row leaves this state. After a crash it may be called again."""
        self._on_exit.append(hook)
        return hook


class Final(State[Event]):
    """A state that ends the run."""

    def __init__(
        self,
        name: str,
        *,
        status: Literal["done", "failed"] = "done",
        role: Role | None = None,
        doc: str = "",
    ) -> None:
        super().__init__(name, role=role, doc=doc)
        if status not in ("done", "failed"):
            raise ValueError(f'a final state\'s status is "done" or "failed", not {status!r}.')
        self.status = status


class Group(State[Event]):
    """States that share rows, timers and hooks. It starts in `initial`, or else its first member."""

    def __init__(
        self,
        name: str,
        *members: State[Any],
        initial: State[Any] | None = None,
        role: Role | None = None,
        doc: str = "",
    ) -> None:
        super().__init__(name, role=role, doc=doc)
        if not members or not all(isinstance(member, State) for member in members):
            raise TypeError(f"group {name!r} needs states as its members: Group({name!r}, first, second).")
        self._members = members
        self._initial = initial or members[0]

    def history(self, *, deep: bool = False, default: State[Any] | None = None) -> History:
        """A target that returns to the member last active, or with `deep`, to the very state within it."""
        return History(self, deep, default)


class Fanout(State[In]):
    """What `Each` and `Spawn` have in common: the machines of their children, and what each child starts with."""

    _share_log = False
    _quorum: int | None = None

    def __init__(
        self,
        name: str,
        machine: "Machine | Callable[[], Machine] | Sequence[Machine | Callable[[], Machine]]",
        over: Callable[[Log, In], Iterable[Event]] | None,
        depth: int | None,
        limit: int,
        hooks: Sequence[HasId],
        role: Role | None,
        doc: str,
    ) -> None:
        super().__init__(name, role=role, doc=doc)
        kind = "Spawn" if isinstance(self, Spawn) else "Each"
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"{kind}({name!r}, limit={limit!r}) needs a whole number from 1.")
        if depth is not None and (type(depth) is not int or not 1 <= depth <= MAX_DEPTH):
            raise ValueError(f"{kind}({name!r}, depth={depth!r}) needs a whole number from 1 to {MAX_DEPTH}.")
        self._side_by_side = isinstance(machine, Sequence)
        self._machines = tuple(machine) if isinstance(machine, Sequence) else (machine,)
        if not self._machines or not all(map(_gives_a_machine, self._machines)):
            raise TypeError(
                f"{kind}({name!r}, ...) needs a Machine, or a list of them. For one that does not exist yet, "
                "give a plain function of no arguments: lambda: machine."
            )
        self._depth = depth
        self._call_hooks = listed(hooks, "hooks")
        self._over = over
        self._limit = limit
        self._diff_settings = {"over": over, "limit": limit, "side by side": self._side_by_side}


class Each(Fanout[In]):
    """A state that starts child runs and leaves with one `Joined`.

    With one machine, `over(log, event)` gives the first event of each child. With several, they run side
    by side, and `over` gives one event for each. Without `over`, each machine gets the entering event.
    At most `limit` children work at once; one that waits for the outside gives up its place. `join` is
    "all", "first", or how many must end "done"; when a join is decided, the rest are cancelled.

    With `share_log`, a child's `run.log` begins with its parent's log and its siblings' calls. When the
    children have ended, their calls and what they emitted join the parent's log.

    For a machine that contains itself, give a function that returns it, and a `depth` from 1 to 50:
    `Each("deeper", lambda: research, over=follow_ups, depth=4)`. The function is called when the machine is
    first used, which raises `DefinitionError` if it fails or a cycle has no `depth`. In a run that has `depth`
    runs of its own machine above it, the state starts no child and fails as "exhausted", with the code "depth".
    """

    def __init__(
        self,
        name: str,
        machine: "Machine | Callable[[], Machine] | Sequence[Machine | Callable[[], Machine]]",
        *,
        over: Callable[[Log, In], Iterable[Event]] | None = None,
        depth: int | None = None,
        limit: int = 100,
        join: Literal["all", "first"] | int = "all",
        hooks: Sequence[HasId] = (),
        share_log: bool = False,
        role: Role | None = None,
        doc: str = "",
    ) -> None:
        super().__init__(name, machine, over, depth, limit, hooks, role, doc)
        if join not in ("all", "first") and not (isinstance(join, int) and join >= 1):
            raise ValueError(f'Each({name!r}, join={join!r}) needs "all", "first" or a whole number from 1.')
        self._share_log = self._diff_settings["share_log"] = share_log
        self._quorum = None if join == "all" else 1 if join == "first" else join


class Spawn(Fanout[In]):
    """A state that starts child runs and leaves at once with `Spawned`. They work while the run goes on.

    Use it for a long job beside a conversation, or for parallel regions. To wait for all the children, use `Each`.

        launch = Spawn("launch", job, over=due_jobs)
        rows = [launch.on(Spawned).to(idle), idle.on(ChildEnded).to(report)]

    `machine`, `over`, `depth` and `hooks` are as for `Each`. At most `limit` of its children work at once, and the rest
    queue; one that waits for the outside gives up its place. They belong to the group round this state, or else to
    the run, and are cancelled when that is left. Each one's end is a `ChildEnded`, which is offered to the rows when
    the run next waits in a state that has one for it.

    It fails as "exhausted", with the code "children", rather than give a run over 100,000 spawned children at once.
    """

    def __init__(
        self,
        name: str,
        machine: "Machine | Callable[[], Machine] | Sequence[Machine | Callable[[], Machine]]",
        *,
        over: Callable[[Log, In], Iterable[Event]] | None = None,
        depth: int | None = None,
        limit: int = 100,
        hooks: Sequence[HasId] = (),
        role: Role | None = None,
        doc: str = "",
    ) -> None:
        super().__init__(name, machine, over, depth, limit, hooks, role, doc)


def _gives_a_machine(given: object) -> bool:
    return hasattr(given, "_own_table") or (takes(given, 0) and not is_async(given))


class _Decorator(Protocol):
    """What `@state(...)` returns when it is given options."""

    def __call__(self, activity: Activity[E], /) -> State[E]: ...


@overload
def state(activity: Activity[E], /) -> State[E]: ...
@overload
def state(
    *,
    name: str | None = None,
    repeatable: bool = False,
    dependency: str | None = None,
    role: Role | None = None,
    hooks: Sequence[HasId] = (),
    tools: Sequence[HasSchema | LangChainTool] = (),
) -> _Decorator: ...
def state(
    activity: Activity[Any] | None = None,
    /,
    *,
    name: str | None = None,
    repeatable: bool = False,
    dependency: str | None = None,
    role: Role | None = None,
    hooks: Sequence[HasId] = (),
    tools: Sequence[HasSchema | LangChainTool] = (),
) -> Any:
    """Make a working state of `(run, event) -> event`. A plain `def` runs in a thread.

    `repeatable` says that doing the work twice is harmless. `dependency` names the service that it depends
    on, which gives it a breaker. `hooks` apply to its calls, and `tools` are shown on the diagram.
    """

    def make(function: Activity[Any]) -> State[Any]:
        if not callable(function):
            raise TypeError(f"@state goes on a function. To name it, write @state(name={function!r}).")
        doc = (inspect.getdoc(function) or "") if inspect.isroutine(function) else ""
        made: State[Any] = State(name_of(function) if name is None else name, role=role, doc=doc)
        made._activity, made._hints = function, Hints(function)
        made._repeatable, made._dependency = repeatable, dependency
        made._call_hooks, made._tools = listed(hooks, "hooks"), tuple(map(described, listed(tools, "tools")))
        for each in made._tools:
            if not hasattr(each, "schema"):
                raise TypeError(f"tools= holds {each!r}, which is not a tool. Put @tool on its function.")
        return made

    return make if activity is None else make(activity)


def _event_type(event: type[E]) -> type[E]:
    if isinstance(event, type) and issubclass(event, Event):
        return event
    if isinstance(event, type) and issubclass(event, BaseException):
        raise TypeError(
            f"rows take events, and an exception arrives as Failed. Write "
            f".on(Failed).when(lambda log, failure: failure.error == {event.__name__!r})."
        )
    raise TypeError(f"rows take one subclass of Event, not {event!r}. Write .on(Order), a row for each type.")
