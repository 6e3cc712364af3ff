"""What `Archive.stream` gives: a chat as its user may see it.

Each update has a `type`, and a `cursor` to carry on from. Its JSON is safe to send to that user.
"""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import JsonValue

from stateward.diagrams.graph import Role
from stateward.engine.core.approvers import Approver
from stateward.engine.core.documents import Document
from stateward.engine.core.messages import Image, Value

__all__ = [
    "QueryHeld",
    "Rested",
    "StateEntered",
    "StepEnded",
    "StepStarted",
    "TextAdded",
    "TextRetracted",
    "ToolCalled",
    "ToolReturned",
    "TurnEnded",
    "TurnStarted",
    "Update",
    "UserMessage",
    "WaitEnded",
    "WaitStarted",
]

TurnOutcome = Literal[
    "answered", "degraded", "handed_over", "interrupted", "failed", "cancelled", "waiting", "done"
]


class _Update(Value):
    """What every update has."""

    cursor: str = ""
    """Pass it to `stream` as `after=` to get all that follows this update. It is opaque, and safe in a URL or a
    header."""


class _Query(_Update):
    """What the updates about a user's query share."""

    id: str
    """The message's id, which is unique in the chat."""
    text: str
    """What the user wrote."""
    images: tuple[Image, ...] = ()
    """Pictures that came with it."""
    documents: tuple[Document, ...] = ()
    """Files that came with it."""
    key: str | None = None
    """The `key` that it was sent with, by which a front end can recognise its own message."""


class UserMessage(_Query):
    """The chat has read a query from its user."""

    type: Literal["user_message"] = "user_message"
    """Says which update this is, in JSON."""


class QueryHeld(_Query):
    """A query came during a turn, and is kept for later. Its `UserMessage` will have the same `id`."""

    type: Literal["query_held"] = "query_held"
    """Says which update this is, in JSON."""


class TurnStarted(_Update):
    """The run has begun to work on a turn. The turn stays open while its calls wait for a person."""

    type: Literal["turn_started"] = "turn_started"
    """Says which update this is, in JSON."""
    turn: str
    """The turn's id, which is unique in the chat."""


class _Ending(_Update):
    """How a turn came out."""

    outcome: TurnOutcome
    """How the turn came out.

    - "answered": with a full answer.
    - "degraded": with less than was wanted. There may still be an answer.
    - "handed_over": with no answer, in a state that escalates to a person.
    - "interrupted": it was stopped by an `Interrupt`, or by a newer query.
    - "failed": by a failure, or in a final state that is failed.
    - "cancelled": the run was cancelled.
    - "waiting": in a wait for an outside event.
    - "done": with no answer and no failure, as in a machine that is not a chat.
    """
    reason: str | None = None
    """The kind of a failure, never its message. For a degraded answer, "not_passed", "fallback" or "incomplete"."""
    text: str | None = None
    """The answer, if the outcome is "answered" or "degraded"."""
    output: JsonValue = None
    """That answer as data, if it is typed."""


class TurnEnded(_Ending):
    """The turn is over, and each of its steps and calls has ended. Only the outcome "answered" is a full answer."""

    type: Literal["turn_ended"] = "turn_ended"
    """Says which update this is, in JSON."""


class StateEntered(_Update):
    """The run has entered a state. Its children's states are not given."""

    type: Literal["state_entered"] = "state_entered"
    """Says which update this is, in JSON."""
    state: str
    """The state's name."""
    role: Role | None = None
    """Its part in recovery, if it has one."""


class StepStarted(_Update):
    """A model has begun one of the assistant's messages. Retries and a fallback are part of the same step."""

    type: Literal["step_started"] = "step_started"
    """Says which update this is, in JSON."""
    message: str
    """The message's id, which is unique in the chat."""


class TextAdded(_Update):
    """More of a message's text. Until the step ends, it may be taken back."""

    type: Literal["text_added"] = "text_added"
    """Says which update this is, in JSON."""
    message: str
    """The message's id, as in its `StepStarted`."""
    text: str
    """The text to add to what the message has so far."""


class TextRetracted(_Update):
    """Discard all the text that this message has so far."""

    type: Literal["text_retracted"] = "text_retracted"
    """Says which update this is, in JSON."""
    message: str
    """The message's id, as in its `StepStarted`."""


class StepEnded(_Update):
    """The message has all its text and calls. If the step failed or was stopped, it has neither."""

    type: Literal["step_ended"] = "step_ended"
    """Says which update this is, in JSON."""
    message: str
    """The message's id, as in its `StepStarted`."""


class _OfCall(_Update):
    """Says which tool call an update is about."""

    id: str
    """The call's id, which is unique in the chat."""
    call_id: str
    """The model's own id for the call. Some models use the same one again."""
    name: str
    """The tool's name."""
    parent: str | None = None
    """If a sub-agent made the call: the `id` of the call that runs that sub-agent."""


class ToolCalled(_OfCall):
    """A model has asked for a tool call."""

    type: Literal["tool_called"] = "tool_called"
    """Says which update this is, in JSON."""
    message: str
    """The id of the message that has the call. For a sub-agent's call, it is the message that called the sub-agent."""
    arguments: str
    """The arguments, as the text that the model wrote. It may not be valid JSON."""


class ToolReturned(_OfCall):
    """A tool call has ended."""

    type: Literal["tool_returned"] = "tool_returned"
    """Says which update this is, in JSON."""
    status: Literal["ok", "error", "rejected", "cancelled", "unknown"]
    """How it ended. A "rejected" or "cancelled" call went no further. An "unknown" one may have taken effect."""
    content: str = ""
    """What the model was told, if the status is "ok". The text of an error is never given."""


class _WhoMayAnswer(Value):
    """The step of an approval that waits, among the others, as the assistant's `ApprovalRequested` has them."""

    approver: Approver
    later: tuple[Approver, ...] = ()
    approved: tuple[tuple[Approver, str | None], ...] = ()
    requester: str | None = None

    def admits(self, actor: str | None, metadata: Mapping[str, Any]) -> bool:
        return self.approver._why_not(actor, metadata, self.requester, self.approved, self.later) is None


class WaitStarted(_Update):
    """The chat or one of its child runs waits for a person. To answer, send one of the events in `takes` to `run`."""

    type: Literal["wait_started"] = "wait_started"
    """Says which update this is, in JSON."""
    id: str
    """The wait's id. Each step of an approval, and each question, has its own."""
    run: str
    """The id of the run that waits."""
    seq: int
    """The number of the record with which that run began to wait."""
    kind: Literal["approval", "question", "event"]
    """An "approval" or a "question" is about a tool call. Any other wait is an "event", and says only where it is."""
    state: str
    """The name of the state that the run waits in."""
    takes: tuple[str, ...]
    """The tags of the events that answer it."""
    deadline: float | None = None
    """When it times out, in seconds since 1970, if it does."""
    call: str | None = None
    """The `id` of the `ToolCalled` that it is about, if any."""
    call_id: str | None = None
    """That call's `call_id`."""
    parent: str | None = None
    """That call's `parent`."""
    name: str | None = None
    """The tool's name."""
    arguments: dict[str, JsonValue] | None = None
    """The arguments of the call."""
    text: str = ""
    """The question. For an approval, why this call needs one, if its tool does not always."""
    answer_schema: dict[str, JsonValue] | None = None
    """For a question: the JSON Schema that `Respond.answer` must fit."""
    approver: str | None = None
    """The name of the `Approver` whose step this is, or None if anybody may answer."""
    edited: bool = False
    """Whether an earlier approver changed the arguments. If so, an `Approve` must repeat them."""
    _rule: _WhoMayAnswer | None = None
    """It names people, so it is not in the JSON, and a wait that was read from JSON admits nobody to a step."""

    def _set_rule(self, request: Mapping[str, Any]) -> None:
        self._rule = _WhoMayAnswer(
            **{name: request[name] for name in _WhoMayAnswer.model_fields if name in request}
        )

    def may_answer(self, actor: str | None, metadata: Mapping[str, Any] | None = None) -> bool:
        """Whether this step of an approval would take an answer from a person. It is True if there is no `approver`.

        Who may approve is left out of the update's JSON. So on an update that was read back from JSON, this is
        False whenever there is an `approver`.

        Args:
            actor: The actor that the answer would be sent with.
            metadata: The metadata that it would be sent with.
        """
        return self.approver is None or (self._rule is not None and self._rule.admits(actor, metadata or {}))


class WaitEnded(_Update):
    """A wait for a person is over."""

    type: Literal["wait_ended"] = "wait_ended"
    """Says which update this is, in JSON."""
    id: str
    """The `id` of its `WaitStarted`."""
    run: str
    """The id of the run that waited."""
    outcome: Literal["approved", "rejected", "answered", "timed_out", "withdrawn"]
    """How it ended."""
    call: str | None = None
    """The `id` of the `ToolCalled` that it was about, if any."""
    call_id: str | None = None
    """That call's `call_id`."""
    arguments: dict[str, JsonValue] | None = None
    """The arguments that an `Approve` gave, if it gave any."""


class Rested(_Ending):
    """The chat has ended, or can do no more until somebody sends it something or a timer fires.

    It is not part of the history: a stream gives it each time that it catches up with such a chat. `outcome` is
    that of the last turn, or "waiting" if that turn's calls still wait.
    """

    type: Literal["rested"] = "rested"
    """Says which update this is, in JSON."""
    state: str
    """The name of the state that the run is in."""
    ended: bool
    """Whether the run has ended."""
    waits: tuple[WaitStarted, ...] = ()
    """The waits for a person that are still open."""


Update = (
    UserMessage | QueryHeld | TurnStarted | TurnEnded | StateEntered | StepStarted | TextAdded | TextRetracted
    | StepEnded | ToolCalled | ToolReturned | WaitStarted | WaitEnded | Rested
)  # fmt: skip
"""Any of the updates that `Archive.stream` gives. Tell them apart with `match`, or in JSON by their `type`."""
