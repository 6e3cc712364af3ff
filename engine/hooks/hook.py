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
    """One call, as a hook sees it.

    | point | name | input | result |
    |---|---|---|---|
    | run | the machine | the event being handled | the status; neither can be changed |
    | state | the state | its input event | the event that it returns |
    | model | the model | a `Request` | a `Reply` |
    | tool | the tool | its arguments, a dict | what it returns |
    | memory.read | the namespace | {"key": ...} or {"query": ..., "limit": ...} | a list of `Memo` |
    | memory.write | the namespace | a `Memo` | None |
    | handoff | the child's machine | its first event | a `Child`, or None while it waits |
    | output | the state | the event that answers or ends the run | that event |
    """

    point: Point
    name: str
    input: Any
    run: Run[Any]
    key: str
    dependency: str | None = None
    repeatable: bool = False
    local: dict[str, Any] = field(default_factory=dict, repr=False)
    """This hook's scratch space for this run. It is not stored, so another process starts with it empty."""
    _tracer: Tracer | None = field(default=None, repr=False)
    _model: object = field(default=None, repr=False)
    """At the point "model", the model itself."""
    _part: CallPart | None = field(default=None, repr=False)

    def failure_of(self, error: Exception) -> Failed:
        """For a `wrap` that has caught an exception: its kind, its source and its message without secrets."""
        return self._host.classify_call_error(error, self, None)

    @property
    def _host(self) -> HookHost:
        return self.run  # type: ignore[return-value]


class Proceed(Protocol):
    """The type of a `wrap`'s second argument."""

    def __call__(self, input: Any = ..., /) -> Awaitable[Any]:
        """Make the call, through the inner hooks, with its input or another."""


class Hook:
    """Subclass this and override any of the four methods. All but `wrap` may be plain or async.

    Plain methods run on the event loop, so they must not block. Attributes are shared by all runs;
    `call.local` is per run. To deny a call, raise `Failure("denied", why)`.
    """

    points: tuple[Point, ...] = ("model", "tool")
    only: Names | None = None
    """If given, it sees only calls with one of these names, dependencies or model providers."""
    observer = False
    """An observer only looks: what it returns is ignored, and if it fails the call goes on."""
    innermost = False
    """Whether it goes after all other hooks, just before the call."""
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
        """Its name in the journal and on diagrams: the class's, unless one is assigned."""
        return self._id or type(self).__name__

    @id.setter
    def id(self, name: str) -> None:
        self._id = name

    def before(self, call: Call) -> Any:
        """Return a new input, or None to leave it."""

    def after(self, call: Call, result: Any) -> Any:
        """Return a new result, or None to leave it."""

    def error(self, call: Call, failure: Failed) -> Any:
        """Return a result to use instead, or None to let the failure through."""

    async def wrap(self, call: Call, proceed: Proceed) -> Any:
        """Return the result, awaiting `proceed()` for it. Only a model, tool or memory call may be repeated."""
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
    """Make a `Hook` of one function, with the arguments of the method that it stands for.

    `@hook("before", "tool")` goes on `(call)`, "after" on `(call, result)`, "error" on `(call, failure)`
    and "wrap" on `async (call, proceed)`.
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
