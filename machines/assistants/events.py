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
    """Something to tell the model, from a state of your own or from a person. Lead it to a `Turn` by a row."""

    content: str = Field(pattern=r"\S")
    """The text, which must not be blank. If the last turn ended because a tool returned an event, the model is
    given it as the result of that call. Otherwise it is added to the conversation as text from the user."""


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
    calls: int = 0
    """How many tool calls the turn had made. With it, the same words after more work are not the same draft."""


class TypedDraft(AnswerDrafted, Generic[T]):
    """The draft of an `Answer`."""

    output: T  # type: ignore[assignment]


class DegradedAnswer(FinalResponseReady, internal=True):
    """The best of a turn's answers, none of which passed the check. It is given only with `degrade=True`."""

    feedback: str = ""
    """What the check said of this answer."""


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


# It is the `event` of an item of `outcome.pending`. If the tool's `approval=` lists approvers, each of them is one
# step of the approval, and they are asked in order.
class ApprovalRequested(Event, internal=True):
    """A call that waits for `Approve` or `Reject`. `reason` says why, unless the tool itself asks for it."""

    name: str
    """The tool's name."""
    arguments: dict[str, JsonValue]
    """The arguments with which it will run."""
    reason: str = ""
    """A warning to show the approver, such as that an earlier call like this one may have taken effect. It is empty
    if there is none."""
    index: int
    """The call's place among the calls of the model's reply, from 0."""
    approver: Annotated[Approver | None, _IF_SET] = None
    """The step that waits now, which says who may answer. If None, anybody may."""
    later: Annotated[tuple[Approver, ...], _IF_SET] = ()
    """The steps that come after it."""
    approved: Annotated[tuple[tuple[Approver, str | None], ...], _IF_SET] = ()
    """The steps that have approved these arguments, each with the actor who did."""
    requester: Annotated[str | None, _OMITTED] = None
    """The actor of the query that led to the call. It is set only if there is an `approver`."""
    edited: Annotated[bool, _IF_SET] = False
    """Whether an approver has changed the model's arguments to these. If so, an `Approve` must repeat them in its
    `arguments`."""

    def may_answer(self, actor: str | None, metadata: Mapping[str, Any] | None = None) -> bool:
        """Whether this person may approve or reject the call now. Use it to decide who is shown the buttons.

        Args:
            actor: The `actor` with which they would send their answer.
            metadata: The `metadata` with which they would send it, such as their role.
        """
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
    """A tool's question, which waits for `Respond` or `Reject`. It is the `event` of an item of `outcome.pending`."""

    text: str
    """The question, to show to the person."""
    answer_schema: dict[str, JsonValue]
    """The JSON Schema that the answer must fit."""
    name: str
    """The name of the tool that asks."""
    arguments: dict[str, JsonValue]
    """The arguments of the call that asks."""
    timeout: float | None = None
    """The seconds for which it waits. If None, the assistant's `approval_timeout` applies."""
    index: int
    """The call's place among the calls of the model's reply, from 0."""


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
    """The call's place among the calls of the model's reply, from 0."""
    name: str
    """The tool's name."""
    arguments: str
    """The arguments, as JSON text. If an approver changed them, these are the changed ones."""
    ending: Ending
    """How it ended:

    - "ok": it succeeded.
    - "error": it failed, or was denied.
    - "invalid": it had bad arguments, or named no tool.
    - "rejected": it was not approved, its question was not answered, or it was a copy of another call.
    - "unknown": it may or may not have taken effect.
    """
    content: str
    """The text that the model is given as the result."""
    images: tuple[Image, ...] = ()
    """The images that the model is given with it."""
    documents: Annotated[SkipJsonSchema[tuple[Document, ...]], Field(exclude_if=not_, repr=False)] = ()
    """The documents that the model is given with it."""
    event_call: Annotated[SkipJsonSchema[str | None], _OMITTED] = None
    """If the tool returned an event, the key of the call, whose `ToolCallSucceeded` holds that event."""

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
    """An answer that has not been given yet, as an assistant's `check` sees it."""

    output: Any = None
    """The typed answer, if the assistant has an `output` type."""
    query: str = ""
    """The text of the query that it answers."""
    # Left out of the JSON, or a judge would be shown them twice.
    results: Annotated[tuple[ToolAnswered, ...], Field(exclude=True)] = ()
    """The tool calls that have succeeded in this turn."""


class ToolsAnswered(Event, internal=True):
    """Every call of a reply has its result. These are the ones not yet in the log."""

    results: tuple[ToolAnswered, ...] = ()


class TurnLeft(Event, internal=True):
    """The event that this call returned takes the run out of its turn."""

    index: int


class TurnResumed(Event, internal=True):
    """A model is about to be asked, after the conversation was left, stopped or given a `ResultReady`."""


# Read these from the log to see what a model no longer knows. A trim lasts only if the model then replies.
class Trimmed(Event, internal=True):
    """The model could not take the whole conversation, so it is sent at most this much of it."""

    tokens: int | None
    """About how many tokens the prompt was cut to, or None if it was not cut for length."""
    by_fallback: bool = False
    """Whether it was the fallback model that could not take the prompt."""
    without: tuple[Omission, ...] = ()
    """The kinds of content that are left out, such as "old_files"."""
    step: int = 0
    """Which of the ways to mend a rejected prompt is being tried, from 1 to 9. It is 0 if the prompt was only too
    long."""
    reason: Annotated[str, _IF_SET] = ""
    """What the provider said."""
    left_out: Annotated[int, _IF_SET] = 0
    """How many more messages the model is no longer sent."""
    noted: Annotated[bool, _IF_SET] = False
    """Whether the prompt has a note that messages are left out. It is False only in runs that were stored by the
    first release."""


class HandedOver(Event, internal=True):
    """The turn stopped with no answer. `results` are the tool calls that had succeeded in it.

    `kind` and `code` are those of the failure, or "exhausted" with "loop", "bad_arguments" or "rounds".
    """

    reason: str
    """Why, in a sentence. In a turn with a `check` it quotes no answer and no feedback: the log's last `Failed` and
    `Verdict` have those."""
    kind: str
    """The kind of the failure, such as "transient" or "unknown". It is "exhausted" if a limit ran out or the model
    was getting nowhere."""
    code: str | None = None
    """The failure's code. For a model that was getting nowhere it is "loop", "bad_arguments" or "rounds"."""
    results: tuple[ToolAnswered, ...] = ()
    """The tool calls that had succeeded in the turn."""
