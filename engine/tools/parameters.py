"""A function's parameters: described to a model as a JSON Schema, and validated on each call."""

import functools
import inspect
import math
import re
import types
import typing
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from stateward.engine.core.hints import Hints
from stateward.engine.core.introspect import name_of
from stateward.engine.core.run import Arguments, Run

_STORED = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")
_STARRED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_cache: "weakref.WeakKeyDictionary[Any, Parameters]" = weakref.WeakKeyDictionary()


class Parameters:
    """A tool's parameters, less `skipped` leading ones (`self`), those `fixed` by a partial, and a first `Run`."""

    def __init__(self, name: str, hints: Hints, skipped: int = 0, fixed: Collection[str] = ()) -> None:
        self.name, self.hints, self.fixed = name, hints, fixed
        own = [p for p in hints.signature.parameters.values() if p.name not in fixed][skipped:]
        self.takes_run = bool(own) and self.is_run(own[0])
        self.signature = hints.signature.replace(parameters=own[self.takes_run :])
        self.names = tuple(self.signature.parameters)
        self.simple = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in self.signature.parameters.values())
        """Whether every argument can be passed by name."""

    @functools.cached_property
    def bound(self) -> "Parameters":
        """The parameters once the function is bound as a method."""
        first = next(iter(self.hints.signature.parameters.values()), None)
        return self if first is None or first.kind in _STARRED else Parameters(self.name, self.hints, 1)

    def is_run(self, parameter: inspect.Parameter) -> bool:
        hint = self.hints.of(parameter.name)
        if hint is Any and isinstance(parameter.annotation, str):  # imported only for type checkers
            return re.fullmatch(r"['\"]?(\w+\.)*Run(\[.*\])?['\"]?", parameter.annotation) is not None
        return Run in (hint, typing.get_origin(hint))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self.simple and not kwargs and len(args) == len(self.names):
            return dict(zip(self.names, args, strict=True))
        return dict(self.signature.bind(*args, **kwargs).arguments)

    def spread(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.simple:
            return (), arguments
        if unknown := arguments.keys() - set(self.names):
            raise TypeError(f"{self.name}() has no parameter {min(unknown)!r}.")
        bound = inspect.BoundArguments(self.signature, arguments)
        return bound.args, bound.kwargs

    def from_json(self, text: str) -> Arguments:
        return self._to_arguments(self._for_models.model_validate_json(text))

    def from_python(self, arguments: Mapping[str, Any]) -> Arguments:
        return self._to_arguments(self._for_code.model_validate(arguments))

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments  # validating them put the defaults in

    def describe(self, function: Callable[..., Any]) -> tuple[str, dict[str, Any]]:
        """The function's description and its JSON Schema, which share out the text of its docstring."""
        from stateward.engine.tools.docstrings import read_docstring

        schema = self._for_models.model_json_schema(schema_generator=_CompactSchema)
        del schema["title"]
        has_own = {name for name, described in schema["properties"].items() if "description" in described}
        description, notes = read_docstring(function, self.hints.signature.parameters.keys() - has_own)
        for name, described in schema["properties"].items():
            if notes.get(name):
                described["description"] = notes[name]
        return description, schema

    @functools.cached_property
    def result(self) -> TypeAdapter[Any]:
        """For writing a result to the journal and reading it back."""
        try:
            return _adapter(self.hints.returns)
        except TypeError:  # the annotation cannot be hashed
            return _adapter.__wrapped__(self.hints.returns)

    @functools.cached_property
    def _for_models(self) -> type[BaseModel]:
        problems = [problem for p in self.signature.parameters.values() if (problem := self._problem(p))]
        if problems:
            raise TypeError("\n- ".join([f"{self.name} cannot be described to a model:", *problems]))
        # NaN is greater than nothing, so it would slip past an approval test such as `amount > 100`.
        return self._model(self.hints.of, allow_inf_nan=False)

    @functools.cached_property
    def _for_code(self) -> type[BaseModel]:
        """Code may pass what no model could, such as a client, so such parameters are not validated."""

        def hint_of(name: str) -> Any:
            hint, kind = self.hints.of(name), self.signature.parameters[name].kind
            return Any if kind in _STARRED or not _is_data(hint, TypeAdapter) else hint

        return self._model(hint_of, allow_inf_nan=True)

    def _model(self, hint_of: Callable[[str], Any], allow_inf_nan: bool) -> type[BaseModel]:
        # Fields are numbered, since a parameter may have a name that pydantic keeps for itself.
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(self.signature.parameters.items()):
            given = parameter.default
            if parameter.kind in _STARRED:
                given = () if parameter.kind is parameter.VAR_POSITIONAL else {}
            if not isinstance(given, FieldInfo):
                given = Field() if given is parameter.empty else Field(given)
            fields[f"field_{index}"] = Annotated[hint_of(name), given, Field(alias=name)]
        config = ConfigDict(extra="forbid", allow_inf_nan=allow_inf_nan)
        return create_model("Arguments", __config__=config, **fields)

    def _to_arguments(self, parsed: BaseModel) -> Arguments:
        return Arguments(zip(self.names, parsed.__dict__.values(), strict=True))

    def _problem(self, parameter: inspect.Parameter) -> str | None:
        name, written, hint = parameter.name, parameter.annotation, self.hints.of(parameter.name)
        if parameter.kind in _STARRED:
            return f"{parameter} could be anything. Name each parameter."
        if name == "self" and written is parameter.empty:
            return "it is a method. Pass it as instance.method."
        if written is parameter.empty:
            return f"{name} has no annotation. Write {name}: str, or another type."
        if hint is Any and written is not Any and not re.fullmatch(r"(\w+\.)?Any", str(written)):
            return f"the type of {name}, {written!r}, was not found. Import it when the program runs."
        if not _is_data(hint, lambda hint: TypeAdapter(hint).json_schema(schema_generator=_CompactSchema)):
            return (
                f"{name} is {inspect.formatannotation(hint)}, which a model cannot write as JSON. "
                "Take a first parameter `run: Run`, and get it from run.deps."
            )
        return None


def parameters_of(function: Callable[..., Any]) -> Parameters:
    """Worked out once for each function, since `run.call` asks on every call."""
    is_method = isinstance(function, types.MethodType) and isinstance(function.__func__, types.FunctionType)
    plain = function.__func__ if is_method else function  # type: ignore[attr-defined]
    if not isinstance(plain, types.FunctionType):
        # What a partial fixes, such as a tenant, is not for a model to see or change.
        fixed = function.keywords if isinstance(function, functools.partial) else ()
        return Parameters(name_of(function), Hints(function), fixed=fixed)
    found = _cache.get(plain)
    if found is None:
        found = _cache[plain] = Parameters(name_of(plain), Hints(plain))
    return found.bound if is_method else found


class _CompactSchema(GenerateJsonSchema):
    """Leaves out the titles of fields, and defaults that JSON cannot hold."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def default_schema(self, schema: Any) -> Any:
        default = schema.get("default")
        if isinstance(default, float) and not math.isfinite(default):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _is_data(hint: Any, build: Callable[[Any], object]) -> bool:
    try:
        build(hint)
    except PydanticUserError:
        return False
    return True


@functools.lru_cache(maxsize=512)
def _adapter(returns: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[returns], config=_STORED)  # in a list, so that a model keeps its own config
