"""What activities, hooks and tools are handed."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, overload

from pydantic import JsonValue
from typing_extensions import TypeVar

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.langchain_schemas import LangChainTool
from stateward.engine.core.log import Log
from stateward.engine.core.messages import Message, Model, Reply, Schema, Value

Deps = TypeVar("Deps", covariant=True, default=Any)
T = TypeVar("T")
P = ParamSpec("P")

Prompt = str | Sequence[Message]


class HasSchema(Protocol):
    """The part of a tool that a model and a diagram need."""

    @property
    def schema(self) -> Schema: ...


class Arguments(dict[str, Any]):
    """Arguments that have been validated. Given to `run.call` as its only one, they are used as they are."""


class Memo(Value):
    """One entry of an agent's memory."""

    namespace: str
    key: str
    value: JsonValue


class Memory(Protocol):
    """What runs remember for one another. Implement this to put it somewhere other than the store."""

    async def read(self, namespace: str, key: str) -> JsonValue:
        """The value, or None."""

    async def write(self, namespace: str, key: str, value: JsonValue) -> None:
        """Set the value. None removes the entry."""

    async def search(self, namespace: str, query: str, *, limit: int = 10) -> list[Memo]:
        """The entries that hold the query's words, best first."""


class Run(Protocol[Deps]):
    """One run, as its own work sees it. `Run[T]` gives `deps` the type `T`."""

    @property
    def id(self) -> str: ...
    @property
    def parent(self) -> str | None:
        """The id of the run that this one is a child of, or None at the top."""

    @property
    def root(self) -> str:
        """The id of the run at the top of its family, such as the chat of an approved call. At the top it is `id`."""

    @property
    def state(self) -> str:
        """The state that this activity or hook belongs to."""

    @property
    def log(self) -> Log: ...
    @property
    def deps(self) -> Deps: ...
    @property
    def actor(self) -> str | None:
        """Who asked for the work, even when another's approval resumed it."""

    @property
    def metadata(self) -> Mapping[str, Any]: ...
    @property
    def attempt(self) -> int:
        """1, and one more for each `again=True` since the last outside event."""

    @property
    def key(self) -> str:
        """An idempotency key for this piece of work: the same across its retries, crashes and processes."""

    @property
    def memory(self) -> Memory: ...

    def emit(self, event: Event) -> None:
        """Add an event to the log and tell subscribers. It is not routed."""

    async def send(self, to: str | None, event: Event, /) -> None:
        """Send an event to the run with this id: `run.parent`, a child, this run, or any other in the store.

        It returns once the message is stored, and does not wait for the receiver. The message arrives once, after
        this run's earlier ones, even if this run then dies. A retry or a resumed activity does not send it again.
        A receiver that is busy with no row for it takes it later. One that is idle records it as not taken.

            await run.send(run.parent, Progress(done=3))

        A plain function writes `anyio.from_thread.run(run.send, to, event)`. If it is never awaited, the work fails.

        Raises `ValueError` if `to` is None, and `NotStorable` as `emit` does. Raises a `Failure` that is
        "permanent" if there is no such run or it has ended, "transient" if `Limits.queue` events wait for it,
        "exhausted" past `Limits.hops` or `Limits.messages`, and "denied" for `Approve`, `Reject`, `Respond` or an
        internal event.
        """

    @overload
    async def call(
        self,
        function: Callable[Concatenate["Run[Any]", P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...
    @overload
    async def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def call(
        self, function: Callable[Concatenate["Run[Any]", P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    # For `tool.parse(...)`. mypy says that these two are never reached, but it does reach them.
    @overload
    async def call(  # type: ignore[overload-cannot-match]
        self, function: Callable[..., Awaitable[T]], arguments: Arguments, /
    ) -> T: ...
    @overload
    async def call(  # type: ignore[overload-cannot-match]
        self, function: Callable[..., T], arguments: Arguments, /
    ) -> T: ...
    @overload
    async def call(self, function: LangChainTool, /, *args: Any, **kwargs: Any) -> Any: ...
    async def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool or any function, journalling the intent and the result.

        After a crash or in a retry, a finished call is answered from the journal. If the function's first
        parameter is annotated `Run`, it is given one whose `key` is this call's.
        """

    async def needs_approval(self, tool: Callable[..., Any], /) -> bool:
        """Whether a rule wants a person's `Approve` before this run's next call of the tool."""

    async def refusal(
        self,
        tool: Callable[..., Any],
        arguments: Mapping[str, Any],
        /,
        *,
        after: Sequence[tuple[Callable[..., Any], Mapping[str, Any]]] = (),
    ) -> Failed | None:
        """Why a rule or a `Policy` would refuse a call even if a person approved it, or None. Ask before they are.

        No call is made, and no other hook runs. A refusal is journalled. `after` are calls that will be put to a
        person with this one, and `at_most_once` counts them as made.
        """

    @overload
    async def ask(
        self,
        model: str | Model,
        prompt: Prompt,
        *,
        output: type[T],
        check: Callable[[T], object] | None = None,
        system: str | None = None,
        stream: bool = False,
        dependency: str | None = None,
        **settings: JsonValue,
    ) -> T: ...
    @overload
    async def ask(
        self,
        model: str | Model,
        prompt: Prompt,
        *,
        output: type[T],
        tools: Sequence[HasSchema | Schema | LangChainTool],
        check: Callable[[T], object] | None = None,
        system: str | None = None,
        stream: bool = False,
        dependency: str | None = None,
        **settings: JsonValue,
    ) -> T | Reply: ...
    @overload
    async def ask(
        self,
        model: str | Model,
        prompt: Prompt,
        *,
        output: Schema | None = None,
        check: Callable[[Reply], object] | None = None,
        tools: Sequence[HasSchema | Schema | LangChainTool] = (),
        system: str | None = None,
        stream: bool = False,
        dependency: str | None = None,
        **settings: JsonValue,
    ) -> Reply: ...
    async def ask(self, model: str | Model, prompt: Prompt, **options: Any) -> Any:
        """Ask a model once, journalling the request and the reply.

        With an `output` type the answer is validated and returned as that type. `check` refuses an answer
        by raising `ValueError` or returning False. A refused answer is `Failed(kind="invalid")`, and a
        retry tells the model why. A reply that calls one of `tools` is returned as the `Reply` that it is.
        """

    async def choose(
        self, model: str | Model, prompt: Prompt, *, system: str | None = None, **settings: JsonValue
    ) -> Any:
        """Have a model pick, and fill in, one of the events that this state's rows take. Return that event.

        The return annotation narrows the choice. One that the guards refuse is `Failed(kind="invalid")`.
        """

    def failure_of(self, error: Exception) -> Failed:
        """The event that an exception would become if the activity let it through."""
