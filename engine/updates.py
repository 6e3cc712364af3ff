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
    """Pass it as `after=` to get all that follows this update. It is opaque, and fit for a URL or a header."""


class _Query(_Update):
    """A query from outside. `key` is the one that it was sent with."""

    id: str
    text: str
    images: tuple[Image, ...] = ()
    documents: tuple[Document, ...] = ()
    key: str | None = None


class UserMessage(_Query):
    """The chat has read a query. `key` is the one that it was sent with."""

    type: Literal["user_message"] = "user_message"


class QueryHeld(_Query):
    """A query came during a turn, and is kept for later. Its `UserMessage` will have the same `id`."""

    type: Literal["query_held"] = "query_held"


class TurnStarted(_Update):
    """The run has begun to work. The turn goes on while its calls wait for a person."""

    type: Literal["turn_started"] = "turn_started"
    turn: str


class _Ending(_Update):
    """How a turn came out."""

    outcome: TurnOutcome
    reason: str | None = None
    """The kind of a failure, never its message. For a degraded answer, "not_passed", "fallback" or "incomplete"."""
    text: str | None = None
    """The answer, if the outcome is "answered" or "degraded"."""
    output: JsonValue = None
    """That answer as data, if it is typed."""


class TurnEnded(_Ending):
    """The turn is over, and each of its steps and calls has ended. Only the outcome "answered" is a full answer."""

    type: Literal["turn_ended"] = "turn_ended"


class StateEntered(_Update):
    """The run has entered a state. Its children's states are not given."""

    type: Literal["state_entered"] = "state_entered"
    state: str
    role: Role | None = None


class StepStarted(_Update):
    """A model is at work on the message with this id. Retries and a fallback are part of the same step."""

    type: Literal["step_started"] = "step_started"
    message: str


class TextAdded(_Update):
    """More of a message's text. Until the step ends, it may be taken back."""

    type: Literal["text_added"] = "text_added"
    message: str
    text: str


class TextRetracted(_Update):
    """Discard all the text that this message has so far."""

    type: Literal["text_retracted"] = "text_retracted"
    message: str


class StepEnded(_Update):
    """The message has all its text and calls. If the step failed or was stopped, it has neither."""

    type: Literal["step_ended"] = "step_ended"
    message: str


class _OfCall(_Update):
    """Says which tool call an update is about."""

    id: str
    """No other call in the chat has it."""
    call_id: str
    """The model's own id, which some models use again."""
    name: str
    parent: str | None = None
    """If a sub-agent made the call: the `id` of the call that runs that sub-agent."""


class ToolCalled(_OfCall):
    """A model has asked for a call. `arguments` is the text that it wrote, which may not be valid JSON."""

    type: Literal["tool_called"] = "tool_called"
    message: str
    """The chat's message that has the call, or that has the sub-agent's call which it is inside."""
    arguments: str


class ToolReturned(_OfCall):
    """How a call ended. A "rejected" or "cancelled" call went no further. An "unknown" one may have had effect."""

    type: Literal["tool_returned"] = "tool_returned"
    status: Literal["ok", "error", "rejected", "cancelled", "unknown"]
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
    """A run of the chat waits for a person. Send the answer, one of the events in `takes`, to `run`.

    An approval or a question is about a tool's call. Any other wait has the kind "event", and says only where it is.
    """

    type: Literal["wait_started"] = "wait_started"
    id: str
    """Each step of an approval, and each question, has its own."""
    run: str
    seq: int
    """Of the record by which that run began to wait."""
    kind: Literal["approval", "question", "event"]
    state: str
    takes: tuple[str, ...]
    deadline: float | None = None
    """In seconds since 1970."""
    call: str | None = None
    """The `id` of its `ToolCalled`, of which `call_id` and `parent` are copies."""
    call_id: str | None = None
    parent: str | None = None
    name: str | None = None
    arguments: dict[str, JsonValue] | None = None
    text: str = ""
    """The question, or why the call needs approval if its tool does not always."""
    answer_schema: dict[str, JsonValue] | None = None
    approver: str | None = None
    """The name of the step that waits, unless anybody may answer."""
    edited: bool = False
    """Whether an earlier approver changed the arguments. If so, an `Approve` must repeat them."""
    _rule: _WhoMayAnswer | None = None
    """It names people, so it is not in the JSON, and a wait that was read from JSON admits nobody to a step."""

    def _set_rule(self, request: Mapping[str, Any]) -> None:
        self._rule = _WhoMayAnswer(
            **{name: request[name] for name in _WhoMayAnswer.model_fields if name in request}
        )

    def may_answer(self, actor: str | None, metadata: Mapping[str, Any] | None = None) -> bool:
        """Whether the approval's step takes an answer sent with this actor and metadata. True if there is no step."""
        return self.approver is None or (self._rule is not None and self._rule.admits(actor, metadata or {}))


class WaitEnded(_Update):
    """The wait with this `id` is over. `arguments` are those that an `Approve` gave, if it gave any."""

    type: Literal["wait_ended"] = "wait_ended"
    id: str
    run: str
    outcome: Literal["approved", "rejected", "answered", "timed_out", "withdrawn"]
    call: str | None = None
    call_id: str | None = None
    arguments: dict[str, JsonValue] | None = None


class Rested(_Ending):
    """The chat has ended, or can do no more until somebody sends it something or a timer fires.

    It is not part of the history: each reading gives it whenever it has caught up with a chat at rest. The outcome is
    that of the last turn, or "waiting" if the turn's calls wait.
    """

    type: Literal["rested"] = "rested"
    state: str
    ended: bool
    waits: tuple[WaitStarted, ...] = ()


Update = (
    UserMessage | QueryHeld | TurnStarted | TurnEnded | StateEntered | StepStarted | TextAdded | TextRetracted
    | StepEnded | ToolCalled | ToolReturned | WaitStarted | WaitEnded | Rested
)  # fmt: skip
