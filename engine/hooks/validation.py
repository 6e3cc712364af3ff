"""Refusing a result that has the wrong shape, is out of range or fails a test."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import Failure, explain
from stateward.engine.core.events import Failed
from stateward.engine.core.introspect import name_of
from stateward.engine.core.messages import Reply
from stateward.engine.core.vocabulary import FinalResponseReady
from stateward.engine.hooks.hook import Call, Hook, Names, Point
from stateward.engine.loop import threads
from stateward.engine.tools.json_schema import schema_checker


class Validate(Hook):
    """A hook that refuses a result which has the wrong shape, is out of range or fails a test.

    The call then fails as `"invalid"`, with the code `"bad_output"` and a message that says what is wrong, so a
    retry tells the model why. Give at least one of `schema`, `minimum`, `maximum` and `check`.

    The value that is judged is a tool's result, a model's text, a final response's `output` (or else its text), or
    any other event itself. Text from a model is read as JSON when a field, a range or a schema needs that. A reply
    that calls tools is not judged.

    Args:
        schema: A type, such as a pydantic model or `list[int]`, or a JSON Schema as a dict.
        field: The path to the part of the value to judge, such as `"lines.0.price"`.
        minimum: The smallest number that is allowed.
        maximum: The largest number that is allowed.
        check: A function of the value, plain or async, that refuses it by returning False or raising `ValueError`.
        points: The kinds of call whose results are judged. By default, only the run's output.
        only: Limits the hook to calls with this name, dependency or model provider, or with any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        TypeError: There is nothing to check, or `check` does not take one argument.
        ValueError: `minimum` is above `maximum`, or the JSON Schema is not valid.
    """

    def __init__(
        self,
        schema: Any = None,
        *,
        field: str | None = None,
        minimum: float | None = None,
        maximum: float | None = None,
        check: Callable[[Any], object] | None = None,
        points: Sequence[Point] = ("output",),
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        self._has_range = minimum is not None or maximum is not None
        if schema is None and check is None and not self._has_range:
            raise TypeError("Validate checks nothing. Give it a schema, minimum=, maximum= or check=.")
        if check is not None and not takes(check, 1):
            raise TypeError("Validate(check=...) needs a function of the value.")
        self._low = float("-inf") if minimum is None else minimum
        self._high = float("inf") if maximum is None else maximum
        if not self._low <= self._high:
            raise ValueError(f"Validate(minimum={minimum!r}, maximum={maximum!r}) would refuse everything.")
        self._schema_errors = schema_checker(schema) if isinstance(schema, Mapping) else None
        self._type: TypeAdapter[Any] | None = None
        if schema is not None and self._schema_errors is None:
            self._type = TypeAdapter(schema)
            schema = self._type.json_schema()
        self._reads_json = bool(field or self._has_range or (schema and schema.get("type") != "string"))
        self._field, self._check = field, check
        self._set_scope(points, only, id)

    async def after(self, call: Call, result: Any) -> None:
        if isinstance(result, Failed) or (isinstance(result, Reply) and result.message.tool_calls):
            return
        try:
            value = self._check_schema(self._select_field(self._subject(result)))
            if self._has_range:
                self._check_range(value)
            if self._check is not None:
                passed = await threads.resolved(self._check(value))
                if passed is not None and not passed:
                    raise ValueError(f"it did not pass the check {name_of(self._check)}")
        except ValueError as error:
            where = f"{self._field} in the result" if self._field else "the result"
            problem = f"{where} of {call.name} is not valid: {explain(error)}"
            raise Failure("invalid", problem, code="bad_output") from None

    def _subject(self, result: Any) -> Any:
        if isinstance(result, FinalResponseReady) and result.output is not None:
            return result.output
        if not isinstance(result, Reply | FinalResponseReady):
            return result
        text = result.text if isinstance(result, Reply) else result.content
        try:
            return json.loads(text) if self._reads_json else text
        except (ValueError, RecursionError):
            return text

    def _select_field(self, value: Any) -> Any:
        for step in self._field.split(".") if self._field else ():
            try:
                if isinstance(value, list | tuple) and step.isdecimal():
                    value = value[int(step)]
                else:
                    value = value[step] if isinstance(value, Mapping) else getattr(value, step)
            except (LookupError, AttributeError):
                raise ValueError("it is missing") from None
        return value

    def _check_schema(self, value: Any) -> Any:
        if self._type is not None:
            return self._type.validate_python(value, from_attributes=True)
        if self._schema_errors is not None and (errors := self._schema_errors(to_jsonable_python(value))):
            raise ValueError(errors)
        return value

    def _check_range(self, value: Any) -> None:
        if isinstance(value, bool) or not hasattr(value, "__float__"):
            raise ValueError(f"it must be a number, not {type(value).__name__}")
        if value != value or not self._low <= value <= self._high:
            raise ValueError(f"{value} is not between {self._low:,} and {self._high:,}")
