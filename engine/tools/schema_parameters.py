"""A tool's parameters as a JSON Schema gives them, for a function that takes its arguments as keywords."""

import copy
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from stateward.engine.core.run import Arguments
from stateward.engine.core.tool_schemas import properties_of
from stateward.engine.tools.json_schema import require_local_references, schema_checker
from stateward.engine.tools.parameters import Parameters

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class SchemaParameters:
    """Stands in for `Parameters`. The schema says what is valid, and the function's signature what it can take."""

    def __init__(self, own: Parameters, schema: Mapping[str, Any], *, checked: bool = True) -> None:
        """A bad schema is a `ValueError`. With `checked=False` it is never applied, and any object is valid."""
        if checked:
            self._errors_in = schema_checker(schema)
            require_local_references(schema)
            if "object" not in schema.get("type", "object"):
                raise ValueError('arguments have names, so its "type" must be "object"')
        else:
            self._errors_in = lambda arguments: ""
        self._properties = properties_of(schema)
        self.names = tuple(self._properties)
        self._use(own)

    def _use(self, own: Parameters) -> None:
        self._own, self.name, self.hints, self.takes_run = own, own.name, own.hints, own.takes_run
        parameters = own.signature.parameters.values()
        self._keywords = {p.name: p for p in parameters if p.kind in _BY_NAME}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        everything = own.hints.signature.parameters.values()
        self._taken = {
            *own.fixed,
            *(p.name for p in everything if p.kind in _BY_NAME),
        } - self._keywords.keys()
        """The names of `self`, the `Run` and what a partial fixes, which no argument may replace."""

    @property
    def bound(self) -> "SchemaParameters":
        """The parameters once the function is bound as a method."""
        bound = copy.copy(self)
        bound._use(self._own.bound)
        return bound

    @property
    def result(self) -> TypeAdapter[Any]:
        return self._own.result

    def mismatch(self) -> str | None:
        """Why the function could not be called as the schema describes, if it could not."""
        for name in self.names:
            if not self._takes(name):
                return f"it has the property {name!r}, which the function cannot take as a keyword"
        for p in self._own.signature.parameters.values():
            is_needed = p.default is p.empty and p.kind in (*_BY_NAME, p.POSITIONAL_ONLY)
            if is_needed and (p.kind is p.POSITIONAL_ONLY or (self.names and p.name not in self.names)):
                return f"it has no property {p.name!r}, which the function needs"
        return None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = [name for name, p in self._keywords.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(args) > len(names):
            raise TypeError("it takes its arguments by name")
        return with_names(names, args, kwargs)

    def spread(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), arguments

    def from_json(self, text: str) -> Arguments:
        try:
            arguments = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"Invalid JSON: {error}") from None
        return self.from_python(arguments)

    def from_python(self, arguments: Mapping[str, Any]) -> Arguments:
        try:
            plain = to_jsonable_python(arguments)
            json.dumps(plain, allow_nan=False, ensure_ascii=False).encode()
            errors = self._errors_in(plain) if isinstance(plain, dict) else "they must be a JSON object"
        except RecursionError:
            errors = "they are nested too deeply"
        if errors:
            raise ValueError(errors)
        for name in plain:
            if not self._takes(name):
                raise ValueError(f"there is no parameter {name[:100]!r}")
        for name, parameter in self._keywords.items():
            if name not in plain and parameter.default is parameter.empty:
                if "default" not in self._properties.get(name, ()):
                    raise ValueError(f"{name!r} is a required property")
                plain[name] = copy.deepcopy(self._properties[name]["default"])
        return Arguments(plain)

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """An argument that was left out has the function's default, or else the schema's, or None."""
        described = {name: schema.get("default") for name, schema in self._properties.items()}
        own = {name: p.default for name, p in self._keywords.items() if p.default is not p.empty}
        return described | own | arguments

    def _takes(self, name: str) -> bool:
        return name in self._keywords or (self._takes_any and name not in self._taken)


def with_names(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments by name, where the positional ones are for the first of `names`."""
    named = dict(zip(names, args, strict=False))
    if twice := named.keys() & kwargs.keys():
        raise TypeError(f"multiple values for argument {min(twice)!r}")
    return {**named, **kwargs}
