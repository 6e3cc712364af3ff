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
    """The group of entries that it is in, such as one for each user."""
    key: str
    """Its name within the namespace."""
    value: JsonValue
    """What is remembered, as JSON data."""


class Memory(Protocol):
    """What runs remember for one another: JSON values by namespace and key.

    An activity has it as `run.memory`, and other code as `agent.memory`. It is kept in the agent's store. To keep
    it elsewhere, implement these three methods and pass the object as `Agent(memory=...)`.
    """

    async def read(self, namespace: str, key: str) -> JsonValue:
        """Get the value of an entry, or None if there is no such entry.

        Args:
            namespace: The group that the entry is in.
            key: The entry's name.
        """

    async def write(self, namespace: str, key: str, value: JsonValue) -> None:
        """Set or remove an entry.

        Args:
            namespace: The group that the entry is in.
            key: The entry's name.
            value: JSON data, or None to remove the entry.
        """

    async def search(self, namespace: str, query: str, *, limit: int = 10) -> list[Memo]:
        """Find the entries that hold a query's words, best first.

        Args:
            namespace: The group to search in.
            query: The words to look for.
            limit: The most entries to return.
        """


class Run(Protocol[Deps]):
    """The run, as its own activities, hooks and tools see it. The engine passes it as their first argument.

    Do work that has an effect through `call`, and ask models through `ask`. Both are journalled, so a retry or a
    resumed run does not repeat what has finished. As an annotation, `Run[T]` gives `deps` the type `T`.

    A plain function, which runs in a thread, reaches the async methods as in
    `anyio.from_thread.run(run.call, charge, 5)`. If a `call`, `ask`, `choose` or `send` is never awaited, the work
    that made it fails as a "bug".

    Example:
        ::

            from stateward.engine import Agent, Event, Failure, Final, Machine, Retry, Run, recover, state

            class Paid(Event): ...

            charges = []

            def charge(amount: int) -> None:
                charges.append(amount)

            @state
            async def pay(run: Run, event: Event) -> Paid:
                await run.call(charge, 5)
                if run.attempt == 1:
                    raise Failure("transient", "the receipt was not sent")
                return Paid()

            rows = [pay.on(Paid).to(Final("done")), recover(pay, retry=Retry(wait=0))]
            outcome = Agent(Machine("payment", rows, initial=pay)).run()
            assert outcome.path == ["pay", "pay.retry", "pay", "done"]
            assert charges == [5]  # the second try got its result from the journal
    """

    @property
    def id(self) -> str:
        """The run's id."""

    @property
    def parent(self) -> str | None:
        """The id of the run that started this one as a child, or None if it is not a child."""

    @property
    def root(self) -> str:
        """The id of its topmost ancestor, such as the chat that a tool's call belongs to. With no parent, it is
        `id`."""

    @property
    def state(self) -> str:
        """The name of the state that this activity or hook belongs to."""

    @property
    def log(self) -> Log:
        """The events that the run has taken or emitted so far."""

    @property
    def deps(self) -> Deps:
        """The `deps` that the agent was given, or what its `deps_for` made for this run."""

    @property
    def actor(self) -> str | None:
        """Who asked for the work: the sender of the first event, or of the latest event of that same type.

        An approval by somebody else does not change it.
        """

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata that the run was started with, and what later sends have added to it."""

    @property
    def attempt(self) -> int:
        """Which try of this work it is, from 1.

        Each row with `again=True` that leads back here adds one. An outside event starts the count again.
        """

    @property
    def key(self) -> str:
        """An idempotency key for this piece of work, which is the same across retries, crashes and processes.

        Send it to a service that can ignore a repeated request. Inside a function that `call` runs, it is the key
        of that call.

        It is derived from the machine's name, the run's id and the place in the journal, and not from the store. A
        run that reuses an id, after `delete` or in another store, can get the same keys, and a service would then
        skip its work as a repeat. So never reuse an id among the runs that call one service.
        """

    @property
    def memory(self) -> Memory:
        """What runs remember for one another. Its reads and writes are journalled, and pass through hooks."""

    def emit(self, event: Event) -> None:
        """Add an event to the log, and tell subscribers of it. No row is tried, so the run does not move.

        Args:
            event: The event to record.

        Raises:
            NotStorable: If the event would not come back from the journal equal, or is over `Limits.payload`.
        """

    async def send(self, to: str | None, event: Event, /) -> None:
        """Send an event to another run, as in `await run.send(run.parent, Progress(done=3))`.

        It returns once the message is stored, and does not wait for the receiver. The message arrives once, after
        this run's earlier ones, even if this process then dies. A retry or a resumed activity does not send it
        again. If the receiver has no row for the event, a busy receiver takes it later, and an idle one records it
        as not taken.

        Args:
            to: The receiver's id: `run.parent`, a child, this run, or any other run in the store.
            event: The event to send.

        Raises:
            ValueError: If `to` is None, as `run.parent` is in a run that is not a child.
            NotStorable: If the event cannot be stored, as for `emit`.
            Failure: Its kind is "permanent" if there is no such run or it has ended; "transient" if `Limits.queue`
                events already wait for it, or it is a spawned child that has not started; "exhausted" past
                `Limits.hops` or `Limits.messages`; and "denied" for `Approve`, `Reject`, `Respond` or an internal
                event.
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
        """Call a tool or any other function, and record the request and the result in the journal.

        After a crash or in a retry, a call that has finished is not made again: its result comes from the journal.
        A call is recognised by the function's name and its arguments, so derive those from events and `run.key`,
        and not from the clock or from chance.

        An exception from the function passes to the caller. If the activity lets it through, it becomes a `Failed`.

        Args:
            function: A tool, or a plain or async function. Annotate its return type, since the result is read back
                from the journal as that type. If its first parameter is annotated `Run`, it is given one whose
                `key` is this call's.
            *args: Its positional arguments, without that `Run`.
            **kwargs: Its keyword arguments.

        Returns:
            What the function returned.

        Raises:
            Failure: Its kind is "denied" if a rule or a hook refuses the call; "unavailable" if its dependency's
                breaker is open; and "unknown" if it is not repeatable, and an earlier try may have taken effect.
            NotStorable: If the result would not come back from the journal equal.
        """

    async def needs_approval(self, tool: Callable[..., Any], /) -> bool:
        """Find out whether a rule wants a person's `Approve` before this run next calls a tool.

        Args:
            tool: The tool or function that would be called.
        """

    async def refusal(
        self,
        tool: Callable[..., Any],
        arguments: Mapping[str, Any],
        /,
        *,
        after: Sequence[tuple[Callable[..., Any], Mapping[str, Any]]] = (),
    ) -> Failed | None:
        """Find out whether a rule or a `Policy` would refuse a call even if a person approved it.

        Use it before you ask a person, so that nobody approves what cannot be done. No call is made, and no other
        hook runs. A refusal is journalled.

        Args:
            tool: The tool or function that would be called.
            arguments: Its arguments, by name.
            after: Other calls that will be put to the person with this one, each as `(tool, arguments)`.
                `at_most_once` counts them as made.

        Returns:
            The failure that says why the call would be refused, or None if it would not be.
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
        """Ask a model once, and record the request and the reply in the journal.

        It never retries by itself: use `recover` for that. If an answer is refused, the retry tells the model why.

        Args:
            model: A `Model`, or a name for `model()`, in the form "provider:model".
            prompt: The text of one user message, or a list of `Message` objects.
            **options: These keywords, and the model's settings, such as `temperature` and `max_tokens`.

                - `output`: a type to validate the answer as. Or a `Schema`, which is only passed to the model.
                - `check`: a function of the answer, which refuses it by raising `ValueError` or returning False.
                - `tools`: the tools that the model may ask for. `ask` does not call them.
                - `system`: the text of a system message to put first.
                - `stream`: whether to pass on the answer as it is written, for `Agent.watch` to give.
                - `dependency`: the name of the circuit breaker that this call counts towards.

        Returns:
            The answer as the `output` type, if one was given. Otherwise, or if the model asks for one of `tools`,
            the `Reply`.

        Raises:
            Failure: Its kind is "invalid" if the answer does not fit `output`, fails `check` or was cut off at the
                length limit; "permanent" if the model declined; and "exhausted" past one of the `Limits`. A request
                that fails raises one too.
        """

    async def choose(
        self, model: str | Model, prompt: Prompt, *, system: str | None = None, **settings: JsonValue
    ) -> Any:
        """Have a model pick one of the events that this state's rows take, and fill in its fields.

        Return that event from the activity, and the model has chosen the next state. If the activity has a return
        annotation, only those events are offered. The model is shown the docstring of each.

        Args:
            model: A `Model` or its name, as for `ask`.
            prompt: The text of one user message, or a list of `Message` objects.
            system: The text of a system message to put first.
            **settings: The model's settings, such as `temperature`.

        Raises:
            Failure: Its kind is "invalid" if the guards refuse the chosen event. Otherwise as for `ask`.
            TypeError: If the state has no row for an event that a model may choose.
        """

    def failure_of(self, error: Exception) -> Failed:
        """Get the `Failed` event that an exception would become if the activity let it through.

        Args:
            error: An exception that the activity has caught.
        """
