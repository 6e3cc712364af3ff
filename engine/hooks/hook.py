"""What a call hook is, and the decorators that make one of a function."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from stateward.engine.core.events import Failed
from stateward.engine.core.labels import name_of
from stateward.engine.core.run import Run

Point = Literal["run", "state", "model", "tool", "memory.read", "memory.write", "handoff", "output"]
Part = Literal["before", "after", "wrap", "error"]


@dataclass(slots=True)
class Call:
    """One call, as a hook sees it.

    | point | name | input | result |
    |---|---|---|---|
    | run | the machine | the event in hand; cannot be changed | the status |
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
    local: dict[str, Any] = field(default_factory=dict)
    """This hook's scratch space for this run, kept while this process drives it."""


class Proceed(Protocol):
    def __call__(self, input: Any = ..., /) -> Awaitable[Any]:
        """Make the call, through the hooks further in, with its input or another."""


class Hook:
    """Subclass this and override any of the four methods. All but `wrap` may be plain or async.

    Plain methods run on the event loop, so they must not block. Attributes are shared by all runs;
    `call.local` is per run. To deny a call, raise `Failure("denied", why)`.
    """

    points: tuple[Point, ...] = ("model", "tool")
    observer = False
    """An observer only looks: what it returns is ignored, and if it fails the call goes on."""
    innermost = False
    """Whether it goes after all other hooks, just before the call."""
    _id: str | None = None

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
        """Return the result, awaiting `proceed()` for it as often as you need."""
        return await proceed()

    def __repr__(self) -> str:
        return f"<Hook {self.id!r} at {', '.join(self.points)}>"


def hook(
    part: Part, point: Point, *more: Point, id: str | None = None, observer: bool = False
) -> Callable[[Callable[..., Any]], Hook]:
    """Make a `Hook` of one function, with the arguments of the method that it stands for.

    `@hook("before", "tool")` goes on `(call)`, "after" on `(call, result)`, "error" on `(call, failure)`
    and "wrap" on `async (call, proceed)`.
    """
    if part not in get_args(Part):
        raise ValueError(f"write @hook(part, point), where part is one of {', '.join(get_args(Part))}.")

    def make(function: Callable[..., Any]) -> Hook:
        members = {part: staticmethod(function), "points": (point, *more), "observer": observer}
        made: Hook = type(id or name_of(function), (Hook,), members)()
        return checked(made)

    return make


def checked(candidate: object) -> Hook:
    if not isinstance(candidate, Hook):
        raise TypeError(
            f'{candidate!r} is not a Hook. Subclass Hook, or put @hook("before", "tool") on a function.'
        )
    if isinstance(candidate.points, str) or not set(candidate.points) <= set(get_args(Point)):
        raise ValueError(f"the points of hook {candidate.id!r} must be among: {', '.join(get_args(Point))}.")
    return candidate
