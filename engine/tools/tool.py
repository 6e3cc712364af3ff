"""`Tool`: a typed function that a model can be told of, and that says how it may be called."""

import copy
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from types import MethodType, SimpleNamespace
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import anyio
from pydantic import PydanticUserError, TypeAdapter

from stateward.engine.core import questions
from stateward.engine.core.approvers import Approver, steps_of
from stateward.engine.core.arguments import listed, takes
from stateward.engine.core.durations import Duration, in_seconds
from stateward.engine.core.errors import Failure, NotStorable, describe, explain
from stateward.engine.core.events import Event
from stateward.engine.core.hints import Hints
from stateward.engine.core.introspect import is_async
from stateward.engine.core.langchain_schemas import LangChainTool, is_langchain_tool
from stateward.engine.core.messages import Schema
from stateward.engine.core.run import Arguments, Run
from stateward.engine.core.states import HasId
from stateward.engine.core.vocabulary import ToolCallPaused
from stateward.engine.loop import threads
from stateward.engine.tools import descriptions_in_keys
from stateward.engine.tools.decoding import decoded, may_be_encoded
from stateward.engine.tools.machine_tool import MachineCall
from stateward.engine.tools.options import Approval, Verify, check_options
from stateward.engine.tools.parameters import Parameters, parameters_of
from stateward.engine.tools.schema_parameters import SchemaParameters

P = ParamSpec("P")
Q = ParamSpec("Q")
T = TypeVar("T")


class Tool(Generic[P, T]):
    """A function that a model can call, with its options. Make one with `@tool`, which explains the options.

    Give it to an assistant's `tools=`, or call it in an activity with `await run.call(tool, ...)`, which journals
    the call. Calling it directly only calls the function: nothing is validated or journalled, and no hook or rule
    applies.

    Attributes:
        function: The function that it calls.
        name: The name by which models, rules and the journal know it.
        timeout: The seconds after which a call fails as `"unknown"`, or None for no limit.
        repeatable: Whether calling it twice with one key is harmless.
        approval: Its `approval=`, as it was given. For one call, ask `needs_approval`.
        dependency: The service that it relies on, or None.
        verify: The function that checks whether a call had its effect, or None.
        hooks: The hooks for this tool alone.
    """

    _validates = False
    """A function that `run.call` wraps for one call gets its arguments as they are."""
    _description: str | None = None
    """What a model is told in place of the docstring."""
    _machine: MachineCall | None = None
    """If it is a sub-agent."""
    _adapts: object = None
    """The machine or the LangChain tool that it was made of, by which a rule may name it."""

    def __init__(
        self,
        function: Callable[P, T] | LangChainTool,
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        repeatable: bool = False,
        approval: Approval = False,
        dependency: str | None = None,
        verify: Verify | None = None,
        hooks: Sequence[HasId] = (),
    ) -> None:
        described = None
        if is_langchain_tool(function):
            from stateward.engine.tools.langchain import adapt

            self._adapts = function
            function, schema, parameters = adapt(function)
            name, described = name or schema.name, (schema, parameters)
        if not callable(function):
            raise TypeError(f"{function!r} is not a function. Pass the function itself, then its arguments.")
        self.function: Callable[P, T] = function
        self._parameters: Parameters | SchemaParameters = parameters_of(function)
        if isinstance(function, MachineCall):
            self._machine = function
        self._async_function = function if is_async(function) else None
        self.name = self.__name__ = name or self._parameters.name
        self.timeout = None if timeout is None else in_seconds(timeout, "timeout")
        self.repeatable = repeatable
        self.approval = approval
        self.dependency = dependency
        self.verify = verify
        self.hooks = listed(hooks, "hooks")
        check_options(self.name, approval, verify, self.hooks)
        if described:
            self._describe(*described)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], T]", instance: object, owner: type | None = None
    ) -> "Tool[Q, T]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., T]":
        class_name = getattr(self.function, "__qualname__", "").rpartition(".")[0]
        is_method = inspect.isfunction(self.function) and class_name and not class_name.endswith("<locals>")
        if instance is None or not is_method:
            return self
        bound = object.__new__(type(self))
        bound.__dict__.update(self.__dict__)
        bound.function, bound._parameters = MethodType(self.function, instance), self._parameters.bound
        if isinstance(self._parameters, Parameters):
            bound.__dict__.pop("_schema", None)
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name!r}>"

    @property
    def schema(self) -> Schema:
        """What a model is told of the tool: its name, its description and the JSON Schema of its arguments.

        Raises:
            TypeError: Some parameters cannot be described to a model. The message lists them.
        """
        return self._schema  # pyright does not let a cached property satisfy `HasSchema`

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self._schema = schema

    @functools.cached_property
    def _schema(self) -> Schema:
        assert isinstance(self._parameters, Parameters)  # any other tool is given its schema
        description, json_schema = self._parameters.describe(self.function)
        if self._description is not None:
            return Schema(name=self.name, description=self._description, json_schema=json_schema)
        schema = Schema(name=self.name, description=description, json_schema=json_schema)
        from stateward.engine.tools.docstrings import docstring_of

        names = self._parameters.hints.signature.parameters
        descriptions_in_keys.remember(schema, docstring_of(self.function), names)
        return schema

    def parse(self, arguments: str) -> Arguments:
        """Turn the JSON that a model wrote into validated arguments.

        `run.call(tool, tool.parse(text))` calls the tool with exactly these. An object or an array that the model
        wrote inside a string is decoded, if the schema allows no string there.

        Args:
            arguments: The JSON text, such as a `ToolCall`'s `arguments`.

        Returns:
            A dict of the arguments by name.

        Raises:
            Failure: The arguments do not fit. Its kind is `"invalid"`, and its message says what is wrong.
        """
        parsed = self._parsed(arguments)[1]
        if self._machine is not None:
            self._first_event(parsed)
        return parsed

    def needs_approval(self, arguments: dict[str, Any], run: Run[Any] | None = None) -> bool:
        """Return whether the tool's `approval=` asks for a person to approve this call.

        Args:
            arguments: The call's arguments, as `parse` gives them.
            run: The run, for an `approval=` that is a function of `(run, args)`. If that needs the run and none is
                given, the answer is True.
        """
        return (run is None and self._approval_reads_run) or self._approvers(run, arguments) is not None

    def _approvers(self, run: Run[Any] | None, arguments: dict[str, Any]) -> tuple[Approver, ...] | None:
        """None if the call needs no approval. Otherwise its steps, of which there are none if anybody will do."""
        approval: Any = self.approval
        if callable(approval):
            args = self._namespace(arguments)
            approval = approval(run, args) if self._approval_reads_run else approval(args)
        return steps_of(approval)

    @functools.cached_property
    def _approval_reads_run(self) -> bool:
        return callable(self.approval) and not takes(self.approval, 1)

    @functools.cached_property
    def _questions(self) -> dict[str, questions.QuestionKind]:
        """The questions that it may ask."""
        return questions.kinds_in(self._parameters.hints.returns)

    @property
    def _returns(self) -> tuple[Any, ...]:
        """Its return annotation, and those of the code that takes the answers to its questions."""
        overriding = (k for k in self._questions.values() if k.answered is not questions.Question.answered)
        return self._parameters.hints.returns, *(Hints(kind.answered).returns for kind in overriding)

    @property
    def _may_pause(self) -> bool:
        return self._machine is not None or bool(self._questions)

    def _question(self, paused: ToolCallPaused) -> "questions.Question[Any]":
        try:
            return self._questions[paused.question or ""].model_validate_json(json.dumps(paused.data))
        except (KeyError, ValueError):
            problem = (
                f"{self.name} has changed since it asked its {paused.question}, and can take no answer to it."
            )
            raise Failure("permanent", problem) from None

    def _first_event(self, arguments: dict[str, Any]) -> Event:
        assert self._machine is not None
        try:
            return self._machine.event_of(arguments)
        except ValueError as error:
            raise self._invalid(str(error)) from None

    def _parsed(self, text: str) -> tuple[str, Arguments]:
        """The JSON that the model meant, which is what it wrote unless that had to be decoded, and its arguments."""
        try:
            try:
                return text, self._parameters.from_json(text.strip() or "{}")
            except ValueError:
                if (meant := decoded(text, self.schema.json_schema)) == text:
                    raise
            return meant, self._parameters.from_json(meant)
        except ValueError as error:
            raise self._invalid(explain(error)) from None

    def _as_meant(self, text: str) -> str | None:
        """The JSON that `parse` would go by, if that is not the text itself."""
        try:
            meant = self._parsed(text)[0] if may_be_encoded(text) else text
        except Failure:
            return None
        return None if meant == text else meant

    def _describe(self, schema: Schema, parameters: SchemaParameters) -> None:
        """Go by a JSON Schema in place of the function's signature and docstring."""
        self._schema = schema.model_copy(update={"name": self.name})
        self._parameters, self._validates = parameters, True

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name."""
        self._result  # noqa: B018 (refuse a result type that cannot be journalled before the call is made)
        if len(args) == 1 and not kwargs and type(args[0]) is Arguments:
            return args[0]
        try:
            arguments = self._by_name(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        return self._validated(arguments) if self._validates else arguments

    def _by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self._parameters.bind(args, kwargs)

    def _validated(self, arguments: dict[str, Any]) -> Arguments:
        try:
            return self._parameters.from_python(arguments)
        except ValueError as error:
            raise self._invalid(explain(error)) from None

    def _validating(self) -> Self:
        """The same tool, with its arguments validated on each call."""
        if self._validates:
            return self
        made = copy.copy(self)
        made._validates = True
        return made

    def _revalidated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, validated again if a hook has changed them."""
        is_changed = self._validates and type(arguments) is not Arguments
        return self._validated(arguments) if is_changed else arguments

    async def _invoke(self, run: Run[Any], arguments: dict[str, Any]) -> Any:
        args, kwargs = self._spread(run, arguments)
        if self.timeout is None and self.function is self._async_function:  # saves inspecting it on each call
            result = await self.function(*args, **kwargs)  # type: ignore[misc]
        else:
            result = await self._with_timeout(self.name, self.function, args, kwargs)
        if self.verify is not None:
            try:
                worked = await self._with_timeout("it", self.verify, (self._namespace(arguments), result), {})
            except Exception as error:  # whatever its kind, a retry would make the call a second time
                problem = f"{self.name} returned, but its check failed: {describe(error)}"
                raise Failure("unknown", problem, code="unverified") from error
            if not worked:
                raise Failure("soft", f"{self.name} returned, but its check says that it had no effect.")
        return result

    def _spread(self, run: Run[Any], arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = self._parameters.spread(arguments)
        return (run, *args) if self._parameters.takes_run else args, kwargs

    async def _with_timeout(
        self, what: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self.timeout is None:
            return await threads.call(function, *args, **kwargs)
        with anyio.move_on_after(self.timeout):
            return await threads.call(function, *args, **kwargs)
        raise Failure("unknown", f"{what} took over {self.timeout:g} s.", code="timeout")

    def _namespace(self, arguments: dict[str, Any]) -> SimpleNamespace:
        return SimpleNamespace(**self._parameters.with_defaults(arguments))

    def _invalid(self, why: str) -> Failure:
        failure = Failure("invalid", f"bad arguments for {self.name}: {why}", code="bad_arguments")
        failure._bad_arguments = True
        return failure

    @property
    def _result(self) -> TypeAdapter[Any]:
        try:
            return self._parameters.result
        except PydanticUserError:
            returns = inspect.formatannotation(self._parameters.hints.returns)
            raise NotStorable(
                f"{self.name} returns {returns}, which cannot be journalled. Return plain data or a pydantic model."
            ) from None
