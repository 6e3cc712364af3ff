"""What a tool returns to ask its user something."""

import functools
import json
import re
import typing
from datetime import timedelta
from typing import Any, Generic, TypeVar

from pydantic import JsonValue, TypeAdapter, field_validator
from pydantic_core import to_jsonable_python

from stateward.engine.core.durations import in_seconds
from stateward.engine.core.errors import explain
from stateward.engine.core.events import MAX_EVENT_CLASSES
from stateward.engine.core.hints import Hints, members
from stateward.engine.core.messages import Value
from stateward.engine.core.run import Run

A = TypeVar("A")


class Question(Value, Generic[A]):
    """What an assistant's tool returns to ask the user something. `Question[T]` wants an answer of type `T`.

    Name it in the tool's return annotation. The call then waits, durably, until a `Respond` event answers it, and
    the model is given the answer.

    To act on the answer first, subclass `Question[T]`, add fields for what the tool has found so far, and override
    `answered`. The tool's own function is never run again.
    """

    text: str
    """The question, as the user is shown it."""
    choices: list[A] = []  # noqa: RUF012 (pydantic copies it)
    """The only answers that are allowed. If it is empty, any answer of the right type is."""
    timeout: float | timedelta | None = None
    """How long to wait, in seconds or as a `timedelta`. By default, the assistant's `approval_timeout`."""

    @field_validator("timeout")
    @classmethod
    def _in_seconds(cls, timeout: float | timedelta | None) -> float | None:
        return None if timeout is None else in_seconds(timeout, "timeout")

    def answered(self, run: Run[Any], answer: A, /) -> Any:
        """Finish the tool's call, now that the user has answered. An override may be plain or async.

        Args:
            run: The run, whose `key` is that of the call.
            answer: The user's answer, validated.

        Returns:
            The tool's result, or another question. By default, the question and its answer.
        """
        return {"question": self.text, "answer": to_jsonable_python(answer)}

    @property
    def _seconds(self) -> float | None:
        return None if self.timeout is None else in_seconds(self.timeout)

    def _answer_schema(self) -> dict[str, JsonValue]:
        adapter = _adapter(type(self))
        schema = adapter.json_schema()
        if self.choices:
            schema["enum"] = [adapter.dump_python(each, mode="json", by_alias=True) for each in self.choices]
        return schema

    def _parse(self, answer: JsonValue) -> A:
        """The validated answer, or a `ValueError` that says what is wrong with it."""
        try:
            value: A = _adapter(type(self)).validate_json(json.dumps(answer), strict=True)
        except ValueError as error:
            raise ValueError(explain(error)) from None
        if self.choices and value not in self.choices:
            raise ValueError(
                f"it must be one of {json.dumps(self._answer_schema()['enum'], ensure_ascii=False)}"
            )
        return value


# Here and elsewhere `Question[Any]` is quoted, since evaluating it has pydantic build a class and load its plugins.
QuestionKind = type["Question[Any]"]


@functools.lru_cache(maxsize=MAX_EVENT_CLASSES)
def _adapter(kind: QuestionKind) -> TypeAdapter[Any]:
    [hint] = typing.get_args(kind.model_fields["choices"].annotation)
    return TypeAdapter(str if isinstance(hint, TypeVar) else hint)


def kinds_in(returns: Any) -> dict[str, QuestionKind]:
    """The questions that a return annotation names, and those that they lead to, by the names that are stored."""
    found: dict[str, QuestionKind] = {}
    todo = list(members(returns))
    for kind in todo:
        if isinstance(kind, type) and issubclass(kind, Question) and kind not in found.values():
            if found.setdefault(name_of_kind(kind), kind) is not kind:
                raise TypeError(f"one tool asks two kinds of question called {kind.__name__}. Rename one.")
            _adapter(kind).json_schema()  # so that a type which no form could ask for is refused at once
            todo += members(Hints(kind.answered).returns)
    return found


def name_of_kind(kind: QuestionKind) -> str:
    """`Question[Annotated[...]]` may have a function's address in its name, which no other process shares."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", kind.__name__)


def declared_kind(question: "Question[Any]", kinds: dict[str, QuestionKind], tool: str) -> QuestionKind:
    """Which of `kinds` it is. A bare `Question(...)` takes its answer's type from the annotation."""
    name = name_of_kind(type(question))
    plain = [kind for kind in kinds.values() if kind.__pydantic_generic_metadata__["origin"] is Question]
    if name in kinds:
        return kinds[name]
    if type(question) is Question and len(plain) == 1:
        return plain[0]
    raise TypeError(f"{tool} returned a {name}, which its return annotation does not name. Write -> {name}.")


def typed_in(text: str, schema: dict[str, Any]) -> JsonValue:
    """What a person means by text that they typed for an answer of this schema."""
    choices = schema.get("enum", ())
    if text in choices or (schema.get("type") == "string" and not choices):
        return text
    if schema.get("type") == "boolean" and text.lower() in ("y", "yes", "n", "no"):
        return text.lower().startswith("y")
    try:
        value: JsonValue = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value
