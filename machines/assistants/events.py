"""What happens in an assistant's turn, beyond the engine's own vocabulary."""

from collections.abc import Generator, Mapping
from operator import not_
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field, JsonValue
from pydantic.json_schema import SkipJsonSchema

from stateward.engine import Approver, Document, Event, FinalResponseReady, Image, Message, ToolCall

T = TypeVar("T")

Ending = Literal["ok", "error", "invalid", "rejected", "unknown"]
Omission = Literal[
    "system_order", "unanswered_files", "unanswered_text", "old_files", "old_reasoning", "new_files"
]
"""Something to leave out of a prompt. "Unanswered" is of earlier turns that no model took, and "new" of this one."""
NOT_MADE = "The call was not made, because the turn had to stop."
_OMITTED = Field(exclude_if=lambda value: value is None, repr=False)
_IF_SET = Field(exclude_if=not_)
"""For a field that the first release did not have, so that what it stored is still written the same."""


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


class AnswersHeld(Event, internal=True):
    """What the model writes next is for a check, and nobody else sees it."""


class AnswerDrafted(Event, internal=True):
    """The model's answer in a turn with a check. It has not been given to anybody."""

    content: str
    output: JsonValue = None
    by_fallback: bool = False


class TypedDraft(AnswerDrafted, Generic[T]):
    """The draft of an `Answer`."""

    output: T  # type: ignore[assignment]


class DegradedAnswer(FinalResponseReady, internal=True):
    """With `degrade=True`: the best of a turn's answers, none of which passed the check. `feedback` says why not."""

    feedback: str = ""


class TypedDegradedAnswer(DegradedAnswer, Generic[T]):
    """One whose `output` is an instance of the type that was asked for."""

    output: T  # type: ignore[assignment]


class ToolsRequested(Event, internal=True):
    """The model's reply calls tools."""

    message: Message
    by_fallback: bool = False
    offered: Annotated[tuple[str, ...] | None, _OMITTED] = None
    """The names of the tools that the model was offered, if a function of the run gave them."""
    problem: Annotated[str | None, _OMITTED] = None
    """With `offered`: what is wrong with the first bad call, since a guard cannot ask that function."""
    copies: Annotated[tuple[int, ...], _IF_SET] = ()
    """The indices of calls that repeat an earlier one of the reply, id and all. They are not made."""
    is_left_over: Annotated[bool, _IF_SET] = False
    """Whether no model was asked, and there is no call to make: see `left_over` in phases.py."""


class ApprovalRequested(Event, internal=True):
    """A call that waits for `Approve` or `Reject`. `reason` says why, unless the tool itself asks for it."""

    name: str
    arguments: dict[str, JsonValue]
    reason: str = ""
    index: int
    """Its place among the calls of the model's reply."""
    approver: Annotated[Approver | None, _IF_SET] = None
    """The step that waits, with who may answer it. With None anybody may."""
    later: Annotated[tuple[Approver, ...], _IF_SET] = ()
    """The steps that come after it."""
    approved: Annotated[tuple[tuple[Approver, str | None], ...], _IF_SET] = ()
    """The steps that have approved these arguments, each with its actor."""
    requester: Annotated[str | None, _OMITTED] = None
    """With an `approver`: the actor of the query that led to the call."""
    edited: Annotated[bool, _IF_SET] = False
    """Whether an approver has changed the model's arguments to these. If so, an `Approve` must give `arguments`."""

    def may_answer(self, actor: str | None, metadata: Mapping[str, Any] | None = None) -> bool:
        """Whether an `Approve` or a `Reject` that is sent with this actor and metadata is theirs to give."""
        return self._why_not(actor, metadata or {}) is None

    def _why_not(self, actor: str | None, metadata: Mapping[str, Any]) -> str | None:
        if self.approver is None:
            return None
        return self.approver._why_not(actor, metadata, self.requester, self.approved, self.later)


class FullyApproved(Event, internal=True):
    """Every step has approved the call's arguments as they stand."""


class CallRequested(Event, internal=True):
    """A call that needs no approval, but is a child run because it may ask a question or run a sub-agent."""

    index: int
    call: ToolCall


class ApprovalsNeeded(Event, internal=True):
    """Every call of a reply has its result but these, which become child runs."""

    calls: tuple[ApprovalRequested | CallRequested, ...]


class ApprovalWaived(Event, internal=True):
    """A tool's `approval=` has looked at the run, and found that this call of the reply needs none."""

    work: str
    """The key of the activity that makes the reply's calls."""
    index: int


class QuestionAsked(Event, internal=True):
    """A tool's question, which waits for `Respond` or `Reject`. `name` and `arguments` are of the call that asks."""

    text: str
    answer_schema: dict[str, JsonValue]
    """The JSON Schema of the answer."""
    name: str
    arguments: dict[str, JsonValue]
    timeout: float | None = None
    """In seconds, if the question has one of its own."""
    index: int


class Delegated(Event, internal=True):
    """A call of this sub-agent has been allowed, and its machine is to run."""

    name: str


class DoubtRaised(Event, internal=True):
    """This call of the reply is the same as these calls in doubt, so its success settles them."""

    index: int
    signatures: tuple[str, ...]


class DoubtSettled(Event, internal=True):
    """These calls of sub-agents, by key, are no reason for a later one to need approval."""

    calls: tuple[str, ...]


class NoCallInDoubt(Event, internal=True):
    """These calls of sub-agents, by key, have ended with no call inside them in doubt."""

    calls: tuple[str, ...]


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


class DraftAnswer(FinalResponseReady):
    """What the `check` of an assistant is given: the answer's `content` and `output`, with what it should rest on.

    `query` is the text of the turn's query, and `results` are the tool calls that have succeeded in the turn.
    """

    output: Any = None
    query: str = ""
    results: Annotated[
        tuple[ToolAnswered, ...], Field(exclude=True)
    ] = ()  # or a judge would be shown them twice


class ToolsAnswered(Event, internal=True):
    """Every call of a reply has its result. These are the ones not yet in the log."""

    results: tuple[ToolAnswered, ...] = ()


class TurnLeft(Event, internal=True):
    """The event that this call returned takes the run out of its turn."""

    index: int


class TurnResumed(Event, internal=True):
    """A model is about to be asked, after the conversation was left, stopped or given a `ResultReady`."""


class Trimmed(Event, internal=True):
    """The model could not take the whole conversation, so it is asked again with less.

    Read these from the log to see what a model no longer knows. A trim lasts only if the model then replies.
    """

    tokens: int | None
    """About how much is sent, or None if no message goes for the sake of length."""
    by_fallback: bool = False
    without: tuple[Omission, ...] = ()
    step: int = 0
    """How far the search has got for what a provider rejects. It is 0 if the prompt was only too long."""
    reason: Annotated[str, _IF_SET] = ""
    """What the provider said."""
    left_out: Annotated[int, _IF_SET] = 0
    """How many more messages the model is no longer sent."""
    noted: Annotated[bool, _IF_SET] = False
    """Whether the prompt has a note of them. The first release's had none, and must stay as they were."""


class HandedOver(Event, internal=True):
    """The turn stopped with no answer. `results` are the tool calls that had succeeded in it.

    `kind` and `code` are those of the failure, or "exhausted" with "loop", "bad_arguments" or "rounds".
    In a turn with a check, `reason` quotes no answer and no feedback: the log's last `Failed` and `Verdict` have those.
    """

    reason: str
    kind: str
    code: str | None = None
    results: tuple[ToolAnswered, ...] = ()
