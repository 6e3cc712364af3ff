"""What happens in an assistant's turn, beyond the engine's own vocabulary."""

from operator import not_
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field, JsonValue
from pydantic.json_schema import SkipJsonSchema

from stateward.engine import Document, Event, FinalResponseReady, Image, Message, ToolCall

T = TypeVar("T")

Ending = Literal["ok", "error", "invalid", "rejected", "unknown"]
Omission = Literal[
    "system_order", "unanswered_files", "unanswered_text", "old_files", "old_reasoning", "new_files"
]
"""Something to leave out of a prompt. "Unanswered" is of earlier turns that no model took, and "new" of this one."""
NOT_MADE = "The call was not made, because the turn had to stop."


class Interrupt(Event):
    """Stop the turn under way, and keep the conversation."""


class Answer(FinalResponseReady, Generic[T]):
    """A typed answer: `output` is an instance of the type that was asked for."""

    output: T  # type: ignore[assignment]


class ToolsRequested(Event, internal=True):
    """The model's reply calls tools."""

    message: Message
    by_fallback: bool = False


class ApprovalRequested(Event, internal=True):
    """A call that waits for `Approve` or `Reject`. `reason` says why, unless the tool itself asks for it."""

    name: str
    arguments: dict[str, JsonValue]
    reason: str = ""
    index: int
    """Its place among the calls of the model's reply."""


class ApprovalsNeeded(Event, internal=True):
    """Every call of a reply has its result but these."""

    calls: tuple[ApprovalRequested, ...]


class ToolAnswered(Event, internal=True):
    """How one call ended. `content` is what the model is told."""

    index: int
    name: str
    arguments: str
    """JSON text: as they ran, if a person changed them."""
    ending: Ending
    content: str
    images: tuple[Image, ...] = ()
    documents: Annotated[SkipJsonSchema[tuple[Document, ...]], Field(exclude_if=not_, repr=False)] = ()

    __iter__ = Message.__iter__  # leaves out empty `documents`, so that keys made from a result do not change


def answered(
    index: int, call: ToolCall, ending: Ending, content: str, files_of: Message | None = None
) -> ToolAnswered:
    images, documents = (files_of.images, files_of.documents) if files_of else ((), ())
    return ToolAnswered(
        index=index, name=call.name, arguments=call.arguments, ending=ending, content=content, images=images,
        documents=documents,
    )  # fmt: skip


class ToolsAnswered(Event, internal=True):
    """Every call of a reply has its result. These are the ones not yet in the log."""

    results: tuple[ToolAnswered, ...] = ()


class Trimmed(Event, internal=True):
    """The model could not take the whole conversation, so it is sent at most this much of it."""

    tokens: int | None
    by_fallback: bool = False
    without: tuple[Omission, ...] = ()
    step: int = 0
    """How far the search has got for what a provider rejects. It is 0 if the prompt was only too long."""


class HandedOver(Event, internal=True):
    """The turn stopped with no answer. `results` are the tool calls that had succeeded in it.

    `kind` and `code` are those of the failure, or "exhausted" with "loop", "bad_arguments" or "rounds".
    """

    reason: str
    kind: str
    code: str | None = None
    results: tuple[ToolAnswered, ...] = ()
