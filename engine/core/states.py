"""The kinds of state: working, waiting, final, a group of others, and those that start child runs."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime, time, tzinfo
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, get_args, overload

from typing_extensions import TypeVar

from stateward.engine.core.arguments import listed, takes
from stateward.engine.core.durations import Duration, exactly, in_seconds
from stateward.engine.core.events import Event, Timeout, is_event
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
    """A state that does no work: the run waits in it for an outside event or a timer.

    For a state that does work, put `@state` on a function. Every kind of state has the methods below, which write
    the rows of a `Machine`. As an annotation, `State[T]` says that only an event of type `T` may enter the state,
    so that a type checker can find a wrong row.

    Args:
        name: Its name in diagrams and in the journal. It must be unique in the machine. Stored runs find their
            state by name, so after a rename pass `Machine(renamed=...)`.
        role: Its part in recovery, if it has one: "retry", "degraded" or "escalate". A run that enters a degraded
            state is marked degraded from then on, and one that waits in an escalate state is listed by
            `Agent.inbox`. `recover` gives these roles by itself.
        doc: A description, which diagrams show.

    Raises:
        ValueError: If `role` is not one of those three.

    Example:
        ::

            from stateward.engine import Agent, Event, Final, Machine, State

            class Paid(Event): ...

            unpaid, done, expired = State("unpaid"), Final("done"), Final("expired", status="failed")
            machine = Machine(
                "invoice",
                unpaid.on(Paid).to(done),
                unpaid.after(seconds=3600).to(expired),
                initial=unpaid,
            )
            agent = Agent(machine)
            assert agent.run(id="invoice-1").status == "waiting"
            assert agent.send("invoice-1", Paid()).state == "done"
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
    _instead_of_refine: str | None = None
    """For a group whose own rows take its result: what to write to have that result checked."""
    _is_only_for_rules = False
    """Whether no run can enter it unless a rule on a tool wants a call approved."""
    _approves_one_call = False
    """Whether its machine is for one call of a model's, so that an `Approve` there counts for that call alone."""
    _notes_doubts = False
    """Whether its calls of unknown outcome go to the inbox if it is stopped or fails. See core/doubts.py."""
    _may_leave_doubts: Callable[[Any], bool] | None = None
    """For an `Each`, given a `Child` that has ended: whether such calls of the child's go to the inbox."""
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
        """Begin a row that is taken when an event of this type arrives in this state.

        The event may be the result of the state's activity, a `Failed`, or an event sent from outside. Finish the
        row with `.to(target)` or `.stay()`, as in `review.on(Approve).to(done)`.

        Args:
            event: A subclass of `Event`. The row takes its subclasses too.

        Raises:
            TypeError: If `event` is not one subclass of `Event`. For an exception, write a row on `Failed`.
        """
        return On(Row(self, _event_type(event)))

    def after(self, seconds: Duration | Callable[[Log, Any], Duration]) -> On[Timeout]:
        """Begin a row that is taken once the run has been in this state for some time.

        The timer starts when the state is entered, and fires at most once before the state is entered again. Its
        deadline is stored, so it outlasts a restart. The row's event is a `Timeout`.

        Args:
            seconds: The delay, as a number of seconds or a `timedelta`. Or a pure function that works it out from
                `(log, event)`, where `event` is the one that entered the state. A `Retry` is such a function.

        Raises:
            ValueError: If the delay is negative or not finite.
        """
        if callable(seconds):
            return On(Row(self, Timeout, timer=name_of(seconds), delay=seconds))
        delay = in_seconds(seconds, "after(...)")
        return On(Row(self, Timeout, timer=exactly(delay), delay=delay))

    def at(
        self, when: str | time | Callable[[Log, Any], datetime], *, tz: str | tzinfo | None = None
    ) -> On[Timeout]:
        """Begin a row that is taken at a time on the calendar.

        The row's event is a `Timeout`, whose `scheduled` is the time that it was set for. `Machine` raises
        `DefinitionError` for a bad expression or time zone, and for a schedule that never fires.

        Args:
            when: A time of day ("09:30" or a `time`) or a cron expression ("0 9 * * MON-FRI"), which fires at each
                such time while the run is in this state. Or a pure function of `(log, event)` that returns a
                datetime, which fires once. `event` is the one that entered the state.
            tz: A time zone's IANA name, or a `ZoneInfo`. Without it, a time of day or a cron expression is in UTC,
                and the datetime from a function must have a zone of its own.
        """
        schedule = make_schedule(when, tz)
        return On(Row(self, Timeout, timer=schedule.key, delay=schedule))

    def defer(self, event: type[Event]) -> Row:
        """Make a row that holds outside events of this type until the run reaches a state that takes them.

        Use it in a working state, so that an event which comes early is kept and not refused. The row is complete,
        and needs no `.to()`.

        Args:
            event: A subclass of `Event`.
        """
        return Row(self, _event_type(event), action="defer")

    def on_enter(self, hook: H) -> H:
        """Have a function called each time that this state is entered, before its activity.

        Use it as a decorator, before the `Machine` is built. After a crash the hook may be called again. If it
        raises, the exception becomes a `Failed` event and the activity is skipped.

        Args:
            hook: A plain or async function of `(run, event)`, where `event` is the one that entered the state.

        Returns:
            The function, unchanged.
        """
        self._on_enter.append(hook)
        return hook

    def on_exit(self, hook: H) -> H:
        """Have a function called each time that a row leaves this state.

        Use it as a decorator, before the `Machine` is built. After a crash the hook may be called again. It is not
        called if the run is cancelled, or ends by a failure that no row takes.

        Args:
            hook: A plain or async function of `(run, event)`, where `event` is the one that the row took.

        Returns:
            The function, unchanged.
        """
        self._on_exit.append(hook)
        return hook


class Final(State[Event]):
    """A state that ends the run.

    Args:
        name: Its name, as for `State`.
        status: The status that the run ends with: "done" or "failed".
        role: Its part in recovery, as for `State`.
        doc: A description, which diagrams show.

    Raises:
        ValueError: If `status` is neither "done" nor "failed".
    """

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
    """Several states that share rows, timers and hooks.

    A row of the group applies in each of its members, and is tried after the member's own rows. A timer of the
    group runs from when the group is entered, however the run moves inside it. Groups can be nested.

    Args:
        name: Its name, as for `State`.
        *members: The states and groups in it. A state can be a direct member of only one group.
        initial: The state that a row into the group enters. By default, the first member.
        role: Its part in recovery, as for `State`.
        doc: A description, which diagrams show.

    Raises:
        TypeError: If there are no members, or one is not a state.

    Example:
        ::

            from stateward.engine import Agent, Event, Final, Group, Machine, State

            class Next(Event): ...
            class Quit(Event): ...

            address, payment = State("address"), State("payment")
            done, left = Final("done"), Final("left")
            checkout = Group("checkout", address, payment)
            machine = Machine(
                "shop",
                address.on(Next).to(payment),
                payment.on(Next).to(done),
                checkout.on(Quit).to(left),  # from either member
                initial=checkout,
            )
            agent = Agent(machine)
            agent.send("cart-1", Next(), start=True)
            assert agent.send("cart-1", Quit()).path == ["address", "payment", "left"]
    """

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
        """Make a target for `.to()` that returns to the member of this group that the run was in last.

        Args:
            deep: If that member is itself a group, whether to return to the very state inside it. Otherwise that
                inner group starts from its initial state.
            default: The state to enter if the run has not been in this group yet. By default, its initial state.
        """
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
    """A state that starts child runs, waits for them, and leaves with one `Joined` event.

    Use it to do the same work on many items at once, or to run several machines side by side. To carry on without
    waiting, use `Spawn`.

    Args:
        name: Its name, as for `State`.
        machine: The machine of each child. Or a list of machines, to run one child of each. For a machine that
            contains itself, give a function that returns it, as in `lambda: research`. The function is called when
            the outer machine is first used, which raises `DefinitionError` if it fails.
        over: A pure function of `(log, event)` that returns the first event of each child, where `event` is the one
            that entered this state. With a list of machines, it must give one event for each. Without `over`, each
            machine gets the entering event itself.
        depth: How deep a machine may be nested in itself, from 1 to 50. Every such cycle needs one. In a run that
            has `depth` runs of its own machine above it, the state starts no child, and fails as "exhausted" with
            the code "depth".
        limit: How many children may work at once. A child that waits for an outside event gives up its place.
        join: How many children must end "done": "all", "first", or a number. With "first" or a number, the rest are
            cancelled as soon as that is reached or can no longer be.
        hooks: Hooks that apply to this state, as for `state`.
        share_log: Whether a child's `run.log` begins with its parent's log and its siblings' calls. If so, the
            children's calls and the events that they emitted also join the parent's log when they have ended.
        role: Its part in recovery, as for `State`.
        doc: A description, which diagrams show.

    Raises:
        TypeError: If `machine` is not a machine, a function that returns one, or a list of those.
        ValueError: If `depth`, `limit` or `join` is out of range.

    Example:
        ::

            from stateward.engine import Agent, Each, Event, Final, Joined, Log, Machine, Run, state

            class Words(Event):
                words: list[str]

            class Word(Event):
                text: str

            @state
            async def shout(run: Run, word: Word) -> Word:
                return Word(text=word.text.upper())

            def each_word(log: Log, event: Words) -> list[Word]:
                return [Word(text=text) for text in event.words]

            done = Final("done")
            child = Machine("one_word", shout.on(Word).to(done), initial=shout)
            shout_all = Each("shout_all", child, over=each_word)
            machine = Machine("all_words", shout_all.on(Joined).to(done), initial=shout_all)

            joined = Agent(machine).run(Words(words=["hi", "there"])).log.last(Joined)
            assert [word.text for word in joined.results(Word)] == ["HI", "THERE"]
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
    """A state that starts child runs in the background, and leaves at once with a `Spawned` event.

    Use it for a long job beside a conversation, or for parts of a run that go on in parallel. To wait for all the
    children, use `Each`.

    The children belong to the group around this state, or else to the run, and are cancelled when the run leaves
    that group or ends. The end of each child is a `ChildEnded` event, which the run takes when it next waits in a
    state that has a row for it. If the run would have over 100,000 spawned children at once, the state fails as
    "exhausted", with the code "children".

    Args:
        name: Its name, as for `State`.
        machine: The machine of each child, as for `Each`.
        over: A function that returns the first event of each child, as for `Each`.
        depth: How deep a machine may be nested in itself, as for `Each`.
        limit: How many of its children may work at once. The rest queue. A child that waits for an outside event
            gives up its place.
        hooks: Hooks that apply to this state, as for `state`.
        role: Its part in recovery, as for `State`.
        doc: A description, which diagrams show.

    Raises:
        TypeError: If `machine` is not a machine, a function that returns one, or a list of those.
        ValueError: If `depth` or `limit` is out of range.

    Example:
        ::

            from stateward.engine import (
                Agent, ChildEnded, Event, Final, Machine, Run, Spawn, Spawned, Started, State, state,
            )

            class Built(Event): ...

            @state
            async def build(run: Run, event: Started) -> Built:
                return Built()

            done, idle = Final("done"), State("idle")
            launch = Spawn("launch", Machine("job", build.on(Built).to(done), initial=build))
            machine = Machine(
                "launcher",
                launch.on(Spawned).to(idle),
                idle.on(ChildEnded).to(done),
                initial=launch,
            )
            assert Agent(machine).run().path == ["launch", "idle", "done"]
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
    """Turn a function into a state that does work. Write it as `@state`, or as `@state(...)` with options.

    The function is the state's activity. It is given the `Run` and the event that entered the state, and returns an
    event, which the state's rows then route. An exception becomes a `Failed` event. Annotate both events, so that
    `Machine` can check the rows against them.

    Args:
        activity: A function of `(run, event)`. An async one runs on the event loop, and a plain one in a thread.
        name: The state's name. By default, the function's.
        repeatable: Whether doing the work twice is harmless. If so, an activity that a crash interrupted runs
            again. If not, the run gets `Failed(kind="unknown")`, and the rows decide what follows.
        dependency: The name of the service that the work depends on. Its failures count towards that service's
            circuit breaker.
        role: Its part in recovery, as for `State`.
        hooks: Hooks that apply to this state and to the calls that it makes, besides the agent's.
        tools: The tools that it calls, for diagrams and `Machine.check` to show.

    Returns:
        The `State`, or if only options were given, a decorator that makes it.

    Example:
        ::

            from stateward.engine import Agent, Event, Final, Machine, Run, state

            class Order(Event):
                items: int

            class Priced(Event):
                total: int

            @state(repeatable=True)
            async def price(run: Run, order: Order) -> Priced:
                return Priced(total=order.items * 5)

            machine = Machine("quote", price.on(Priced).to(Final("done")), initial=price)
            assert Agent(machine).run(Order(items=3)).event == Priced(total=15)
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
    if is_event(event):
        return event
    if isinstance(event, type) and issubclass(event, BaseException):
        raise TypeError(
            f"rows take events, and an exception arrives as Failed. Write "
            f".on(Failed).when(lambda log, failure: failure.error == {event.__name__!r})."
        )
    raise TypeError(f"rows take one subclass of Event, not {event!r}. Write .on(Order), a row for each type.")
