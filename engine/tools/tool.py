"""`@tool`: a typed function that a model can be told of, and that says how it may be called."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

import anyio
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model

from stateward.engine.core.codec import explain
from stateward.engine.core.errors import Failure
from stateward.engine.core.hints import Hints
from stateward.engine.core.labels import Duration, in_seconds, name_of
from stateward.engine.core.messages import Schema
from stateward.engine.core.run import Run
from stateward.engine.core.states import Identified
from stateward.engine.loop import threads

P = ParamSpec("P")
T = TypeVar("T")


class Tool(Generic[P, T]):
    """A function with its terms. `run.call` journals it; calling it directly calls the bare function."""

    def __init__(
        self,
        function: Callable[P, T],
        *,
        name: str | None = None,
        timeout: Duration | None = None,
        repeatable: bool = False,
        approval: bool | Callable[[Any], object] = False,
        dependency: str | None = None,
        verify: Callable[[Any, Any], object] | None = None,
        hooks: Sequence[Identified] = (),
    ) -> None:
        if not callable(function):
            raise TypeError(f"{function!r} is not a function. Pass the function itself, then its arguments.")
        self.function = function
        self.name = self.__name__ = name or name_of(function)
        self.timeout = None if timeout is None else in_seconds(timeout, "timeout")
        self.repeatable = repeatable
        self.approval = approval
        self.dependency = dependency
        self.verify = verify
        self.hooks = tuple(hooks)
        self._hints = Hints(function)
        parameters = list(self._hints.signature.parameters.values())
        self._takes_run = bool(parameters) and Run in (
            self._hints.at(0),
            typing.get_origin(self._hints.at(0)),
        )
        self._signature = self._hints.signature.replace(parameters=parameters[self._takes_run :])

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    @functools.cached_property
    def schema(self) -> Schema:
        """What a model is told."""
        description = inspect.getdoc(self.function) or ""
        return Schema(name=self.name, description=description, json_schema=self._model.model_json_schema())

    def parse(self, arguments: str) -> dict[str, Any]:
        """A model's JSON as validated arguments, or `Failure("invalid")` saying what is wrong."""
        try:
            parsed = self._model.model_validate_json(arguments.strip() or "{}")
        except ValidationError as error:
            raise Failure("invalid", f"bad arguments for {self.name}: {explain(error)}") from None
        return {
            field.alias or name: getattr(parsed, name) for name, field in self._model.model_fields.items()
        }

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        return bool(self.approval(SimpleNamespace(**arguments)) if callable(self.approval) else self.approval)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name."""
        try:
            return dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None

    async def _invoke(self, run: Run[Any], arguments: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(self._signature, arguments)
        args = (run, *bound.args) if self._takes_run else bound.args
        if self.timeout is None:
            result = await threads.call(self.function, *args, **bound.kwargs)
        else:
            with anyio.move_on_after(self.timeout) as deadline:
                result = await threads.call(self.function, *args, **bound.kwargs)
            if deadline.cancelled_caught:
                raise Failure("unknown", f"{self.name} took over {self.timeout:g} s.", code="timeout")
        if self.verify and not await threads.call(self.verify, SimpleNamespace(**arguments), result):
            raise Failure("soft", f"{self.name} returned, but its check says that it had no effect.")
        return result

    @functools.cached_property
    def _result(self) -> TypeAdapter[Any]:
        """For writing a result to the journal and reading it back."""
        return _adapter(self._hints.returns)

    @functools.cached_property
    def _model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(self._signature.parameters.items()):
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"field_{index}"] = (self._hints.of(name), Field(default, alias=name))
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)


_STORED = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")


@functools.lru_cache(maxsize=512)
def _adapter(returns: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[returns], config=_STORED)  # in a list, so that a model keeps its own config


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, T], /) -> Tool[P, T]: ...


@overload
def tool(function: Callable[P, T], /) -> Tool[P, T]: ...
@overload
def tool(
    *,
    name: str | None = None,
    timeout: Duration | None = None,
    repeatable: bool = False,
    approval: bool | Callable[[Any], object] = False,
    dependency: str | None = None,
    verify: Callable[[Any, Any], object] | None = None,
    hooks: Sequence[Identified] = (),
) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **terms: Any) -> Any:
    """Make a tool of a typed function, async or plain. Its signature and docstring describe it to a model.

    `repeatable` says that calling it twice with one key is harmless. `approval` is True, or a test of the
    arguments. `verify(args, result)` checks that the call really had its effect.
    """

    def make(function: Callable[..., Any]) -> Tool[..., Any]:
        made = Tool(function, **terms)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", made.name):
            raise ValueError(
                f"{made.name!r} cannot name a tool. Pass name= of up to 64 letters, digits, _ or -."
            )
        return made

    return make if function is None else make(function)
