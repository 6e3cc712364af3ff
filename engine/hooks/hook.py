"""What a call hook is, and the decorator that makes one of a function."""

import functools
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

from pydantic import JsonValue

from stateward.engine.core.arguments import takes
from stateward.engine.core.events import Failed
from stateward.engine.core.introspect import bound_values, constructor_arguments, name_of
from stateward.engine.core.run import Run
from stateward.engine.core.vocabulary import HookActed

Point = Literal["run", "state", "model", "tool", "memory.read", "memory.write", "handoff", "output"]
Part = Literal["before", "after", "wrap", "error"]
Names = str | Collection[str]

POINTS: tuple[Point, ...] = get_args(Point)
_PARAMETERS = {
    "before": ("call",),
    "after": ("call", "result"),
    "wrap": ("call", "proceed"),
    "error": ("call", "failure"),
}


class HookHost(Protocol):
    """What the hook chain and the ready-made hooks need of a run, beyond the public `Run`."""

    def record(self, event: HookActed) -> None: ...
    def classify_call_error(self, error: Exception, call: "Call", hook: "Hook | None") -> Failed: ...
    def scratch(self, hook: "Hook") -> dict[str, Any]: ...
    def show(self, value: object) -> JsonValue:
        """The value as plain data, without the credentials that the run knows of."""

    def conceal(self, secret: str) -> None:
        """Mask this secret in the failures of the run's calls."""


class Tracer(Protocol):
    """Set on a call by `Tracing`, to be told what the hooks inside it do."""

    async def call_in_span(self, hook: "Hook", part: Part, *arguments: Any) -> Any: ...
    def add_event(self, event: HookActed) -> None: ...


@dataclass(slots=True)
class CallPart:
    """For a tool's call that may pause: which part of it the hooks are round. See activity/paused_calls.py."""

    is_first: bool
    has_paused: bool = False

    def pause(self) -> None:
        self.has_paused = True


@dataclass(slots=True)
class Call:
    """One call, as a hook sees it. The engine makes it, and passes it to each of the hook's methods.

    What `name`, `input` and the call's result are depends on the point:

    - `"run"`: the machine's name, the event being handled, and the run's status. A hook can change neither.
    - `"state"`: a working state's name, its input event, and the event that it returns.
    - `"model"`: the model's name, a `Request`, and a `Reply`.
    - `"tool"`: the tool's name, its arguments as a dict, and what it returns.
    - `"memory.read"`: the namespace, `{"key": ...}` or `{"query": ..., "limit": ...}`, and a list of `Memo`.
    - `"memory.write"`: the namespace, a `Memo`, and None.
    - `"handoff"`: the name of the child's machine, its first event, and a `Child`, or None while the child waits.
    - `"output"`: the state's name, the event that answers or ends the run, and that same event.

    Attributes:
        point: The kind of call, from the list above.
        name: What is being called.
        input: What it is being called with, as the earlier hooks have left it.
        run: The `Run` that makes the call.
        key: The call's idempotency key, by which the journal also names it.
        dependency: The service that the call relies on, if one was named with `dependency=`.
        repeatable: Whether making the call twice with the same key is harmless.
        local: A dict for this hook to use in this run. It is not stored, so it starts empty in another process.
    """

    point: Point
    name: str
    input: Any
    run: Run[Any]
    key: str
    dependency: str | None = None
    repeatable: bool = False
    local: dict[str, Any] = field(default_factory=dict, repr=False)
    _tracer: Tracer | None = field(default=None, repr=False)
    _model: object = field(default=None, repr=False)
    """At the point "model", the model itself."""
    _part: CallPart | None = field(default=None, repr=False)

    def failure_of(self, error: Exception) -> Failed:
        """Classify an exception that a `wrap` has caught, as the engine would.

        Args:
            error: The exception, usually from `await proceed()`.

        Returns:
            A `Failed` with the failure's kind and source, and a message in which credentials are masked.
        """
        return self._host.classify_call_error(error, self, None)

    @property
    def _host(self) -> HookHost:
        return self.run  # type: ignore[return-value]


class Proceed(Protocol):
    """The type of a `wrap`'s second argument, for annotations.

    `await proceed()` makes the call, through the hooks that come later, and returns its result.
    `await proceed(input)` makes it with another input.
    """

    def __call__(self, input: Any = ..., /) -> Awaitable[Any]:
        """Make the call, through the inner hooks, with its input or another."""


class Hook:
    """The base class of hooks, which see, change, delay or deny the calls that a run makes.

    Subclass it, override any of `before`, `after`, `error` and `wrap`, and put an instance in the `hooks=` of an
    agent, a state or a tool. For a single function, `hook` is shorter. Hooks nest in the order in which they are
    listed, so the `before` methods run first to last and the `after` methods last to first.

    `wrap` is async, and the others may be plain or async. Plain methods run on the event loop, so they must not
    block. To deny a call, raise `Failure("denied", why)`. Whatever a hook changes, denies or handles is journalled
    as a `HookActed`.

    One instance serves all runs, so its attributes are shared. Keep what belongs to one run in `call.local`.

    Attributes:
        points: The kinds of call that the hook sees, by default `("model", "tool")`. `Call` lists them all.
        only: A name or a list of names. If it is set, the hook sees only calls whose name, dependency or model
            provider is among them.
        observer: If true, the hook only looks: what it returns is ignored, and if it raises, the call goes on.
        innermost: If true, the hook comes after all the others, just before the call is made.

    Example:
        ::

            from stateward.engine import Agent, Hook, UserQueryReceived
            from stateward.engine.testing import ScriptedModel
            from stateward.machines import assistant

            class CountTokens(Hook):
                points = ("model",)
                observer = True
                total = 0

                def after(self, call, reply):
                    self.total += reply.usage.tokens

            counter = CountTokens()
            Agent(assistant(ScriptedModel("Hello.")), hooks=[counter]).run(UserQueryReceived(content="Hi"))
            assert counter.total == 15
    """

    points: tuple[Point, ...] = ("model", "tool")
    only: Names | None = None
    observer = False
    innermost = False
    _id: str | None = None

    if not TYPE_CHECKING:  # so that a type checker goes by each subclass's `__init__`

        def __new__(cls, *args, **kwargs):
            """Keep the arguments, so that `diff` sees the settings of any hook, a user's own included."""
            if (args or kwargs) and cls.__init__ is object.__init__:
                raise TypeError(f"{cls.__name__}() takes no arguments")
            hook = super().__new__(cls)
            named = {name: _snapshot(value) for name, value in kwargs.items()}
            vars(hook)["_Hook__arguments"] = [*map(_snapshot, args)], named
            return hook

    @property
    def id(self) -> str:
        """The hook's name in the journal and on diagrams. It is the name of its class, unless you assign another."""
        return self._id or type(self).__name__

    @id.setter
    def id(self, name: str) -> None:
        self._id = name

    def before(self, call: Call) -> Any:
        """Runs before the call is made.

        Args:
            call: The call that is about to be made.

        Returns:
            A new input, or None to leave the input as it is.
        """

    def after(self, call: Call, result: Any) -> Any:
        """Runs when the call has returned.

        Args:
            call: The call that was made.
            result: What it returned.

        Returns:
            A new result, or None to leave the result as it is.
        """

    def error(self, call: Call, failure: Failed) -> Any:
        """Runs when the call has failed, which includes a run or a child that ends as failed.

        Args:
            call: The call that failed.
            failure: What went wrong.

        Returns:
            A result to use instead, or None to let the failure through.
        """

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        """Runs around the call, and decides whether and when to make it.

        Only a model, tool or memory call may be made more than once. A tool call that may have taken effect may be
        made again only if the tool is repeatable.

        Args:
            call: The call.
            proceed: `await proceed()` makes the call, and `await proceed(input)` makes it with another input.

        Returns:
            The call's result.
        """
        return await proceed()

    @property
    def _diff_settings(self) -> dict[str, object]:
        """What `diff` compares: the arguments that it was made with, and where it applies."""
        given = constructor_arguments(type(self), *vars(self).get("_Hook__arguments", ((), {})))
        given.pop("id", None)
        functions = {part: bound_values(vars(self)[part]) for part in _PARAMETERS if part in vars(self)}
        only = [self.only] if isinstance(self.only, str) else self.only
        place = {"points": set(self.points), "only": None if only is None else set(only)}
        return given | functions | place | {"observer": self.observer, "innermost": self.innermost}

    def _covers(self, name: str, dependency: str | None) -> bool:
        """Whether `only` lets it see a call."""
        if self.only is None:
            return True
        names = (self.only,) if isinstance(self.only, str) else self.only
        return name in names or dependency in names or name.partition(":")[0] in names

    def __repr__(self) -> str:
        only = "" if self.only is None else f", only for {self.only!r}"
        return f"<Hook {self.id!r} at {', '.join(self.points)}{only}>"

    @functools.cached_property
    def _parts(self) -> frozenset[str]:
        """The methods that it overrides. The chain spends no time on the others."""
        return frozenset(
            part
            for part in _PARAMETERS
            if getattr(getattr(self, part), "__func__", None) is not getattr(Hook, part)
        )

    def _set_scope(self, points: Point | Sequence[Point], only: Names | None, id: str | None) -> None:
        """Set where it applies and its id, the options that all ready-made hooks take, and check them."""
        self.points = (points,) if isinstance(points, str) else tuple(points)
        self.only, self._id = only, id
        require_hook(self)


def _snapshot(argument: Any) -> Any:
    """A container is copied, since a hook may go on to fill the one that it was given."""
    return type(argument)(argument) if type(argument) in (list, dict, set) else argument


def hook(
    part: Part,
    point: Point,
    *more: Point,
    id: str | None = None,
    only: Names | None = None,
    observer: bool = False,
) -> Callable[[Callable[..., Any]], Hook]:
    """A decorator that makes a `Hook` of one function.

    The function stands for one of the methods of `Hook`. It takes that method's arguments, and what it returns has
    the same meaning.

    Args:
        part: Which method the function is. `"before"` takes `(call)`, `"after"` takes `(call, result)`, `"error"`
            takes `(call, failure)`, and `"wrap"`, which is async, takes `(call, proceed)`.
        point: The kind of call that it sees, such as `"tool"` or `"model"`. `Call` lists them all.
        *more: Further kinds of call.
        id: The hook's name in the journal and on diagrams. By default it is the function's name.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        observer: If true, the hook only looks: what it returns is ignored, and if it raises, the call goes on.

    Raises:
        ValueError: `part` or a point is not known.
        TypeError: The function does not take the arguments of that part.

    Example:
        ::

            from stateward.engine import Agent, Failure, HookActed, UserQueryReceived, hook
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            async def refund(order: str) -> str:
                return "Paid back."

            @hook("before", "tool", only="refund")
            def no_test_orders(call):
                if call.input["order"].startswith("test"):
                    raise Failure("denied", "test orders are not refunded")

            model = ScriptedModel(tool_call(refund, order="test-7"), "I may not refund that.")
            agent = Agent(assistant(model, tools=[refund]), hooks=[no_test_orders])
            outcome = agent.run(UserQueryReceived(content="Refund test-7"))
            assert outcome.log.last(HookActed).action == "denied"
    """
    if part not in _PARAMETERS:
        raise ValueError(f"write @hook(part, point), where part is one of {', '.join(_PARAMETERS)}.")

    def make(function: Callable[..., Any]) -> Hook:
        made = Hook()
        setattr(made, part, function)
        made.observer, made.__doc__ = observer, function.__doc__
        made._set_scope((point, *more), only, id or name_of(function))
        return made

    return make


def require_hook(candidate: object) -> Hook:
    """Return the hook, or raise an error that says why it could never work."""
    if isinstance(candidate, type) and issubclass(candidate, Hook):
        raise TypeError(
            f"{candidate.__name__} is a class of hooks. Pass one of them: {candidate.__name__}()."
        )
    if not isinstance(candidate, Hook):
        raise TypeError(
            f'{candidate!r} is not a Hook. Subclass Hook, or put @hook("before", "tool") on a function.'
        )
    if isinstance(candidate.points, str) or not candidate.points or not set(candidate.points) <= {*POINTS}:
        raise ValueError(f"the points of hook {candidate.id!r} must be a tuple of: {', '.join(POINTS)}.")
    if not candidate._parts:
        raise TypeError(f"hook {candidate.id!r} does nothing. Give it one of: {', '.join(_PARAMETERS)}.")
    for part in candidate._parts:
        if not takes(getattr(candidate, part), len(_PARAMETERS[part])):
            raise TypeError(
                f"the {part} of hook {candidate.id!r} must take ({', '.join(_PARAMETERS[part])})."
            )
    return candidate
