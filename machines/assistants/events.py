"""What happens in an assistant's turn, beyond the engine's own vocabulary."""

from collections.abc import Generator
from operator import not_
from typing import Annotated, Any, Generic, Literal, TypeVar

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
_OMITTED = Field(exclude_if=lambda value: value is None, repr=False)


class Interrupt(Event):
    """Stop the turn under way, and keep the conversation."""


class RetryTurn(Event):
    """Try a turn that was handed over again. The model is asked from where it stopped, and no call is repeated."""


class ResultReady(Event):
    """What a state of your own, or a person, has to tell the model. Lead it to a `Turn` by a row.

    If a tool's event left the last turn, `content` is given as the result of that call. If not, it is a message.
    """

    content: str = Field(pattern=r"\S")


class Answer(FinalResponseReady, Generic[T]):
    """A typed answer: `output` is an instance of the type that was asked for."""

    output: T  # type: ignore[assignment]


class ToolsRequested(Event, internal=True):
    """The model's reply calls tools."""

    message: Message
    by_fallback: bool = False
    offered: Annotated[tuple[str, ...] | None, _OMITTED] = None
    """The names of the tools that the model was offered, if a function of the run gave them."""
    problem: Annotated[str | None, _OMITTED] = None
    """With `offered`: what is wrong with the first bad call, since a guard cannot ask that function."""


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
    event_call: Annotated[SkipJsonSchema[str | None], _OMITTED] = None
    """If the tool returned an event: the key of the call, whose record has that event."""

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Leaves out the later fields while they are empty, so that keys made from a result do not change."""
        return (pair for pair in super().__iter__() if pair[1] or pair[0] not in ("documents", "event_call"))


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


class TurnLeft(Event, internal=True):
    """The event that this call returned takes the run out of its turn."""

    index: int


class TurnResumed(Event, internal=True):
    """A model is about to be asked, after the conversation was left, stopped or given a `ResultReady`."""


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
