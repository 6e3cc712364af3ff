"""The events of an agent's work: queries, model calls, tool calls, approvals and answers."""

from collections.abc import Generator
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, field_validator
from pydantic.json_schema import SkipJsonSchema

from stateward.engine.core.documents import Documents, fields_in_use
from stateward.engine.core.errors import FailureKind
from stateward.engine.core.events import Event
from stateward.engine.core.messages import Image, Message, Reply, Usage
from stateward.engine.core.text import fix_all_surrogates

# A docstring goes into an event's JSON schema, and so into prompts and stored keys. Those below must not change.


# A message from a user to an assistant.
class UserQueryReceived(Event):
    content: str
    images: tuple[Image, ...] = ()
    history: tuple[Message, ...] = ()
    """What was said before this, in another run or elsewhere."""
    documents: Documents = ()

    __iter__ = fields_in_use

    # A browser that cuts a message in the middle of an emoji sends half of it.
    _fix_surrogates = field_validator("content", "history")(fix_all_surrogates)


class AgentThought(Event):
    """Reasoning worth keeping, for `run.emit`."""

    content: str


# An answer that is still to be checked or approved.
class DraftResponseReady(Event):
    content: str


# An assistant's answer to its user.
class FinalResponseReady(Event):
    content: str
    output: JsonValue = None
    """The structured answer, if one was asked for."""


class Approve(Event):
    """Let a pending call go ahead. With `arguments`, those run in place of the model's."""

    call: str | None = None
    arguments: dict[str, JsonValue] | None = None
    leaves_warning: Annotated[SkipJsonSchema[bool], Field(exclude_if=not_, repr=False)] = False
    """True if its sender may approve their step, but may not accept a warning that the call could repeat an effect."""

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Leaves out `leaves_warning` while it is false, so that keys made from an approval do not change."""
        return (pair for pair in super().__iter__() if pair[1] or pair[0] != "leaves_warning")


class Reject(Event):
    """Refuse a pending call."""

    call: str | None = None
    reason: str = ""


class Respond(Event):
    """Answer a pending question. `answer` is JSON data that fits the question's `answer_schema`."""

    call: str | None = None
    answer: JsonValue


class CallEvent(Event, internal=True):
    """Part of a journalled call. `call` is its idempotency key."""

    call: str


# The base of the events for a failed tool call or model request.
class CallFailed(CallEvent):
    kind: FailureKind
    message: str
    seconds: float = 0


class ToolCallRequested(CallEvent):
    """The intent to call a tool or function, durable before the call is made."""

    name: str
    arguments: dict[str, JsonValue]
    repeatable: bool = False


# The result of a call to a tool or function.
class ToolCallSucceeded(CallEvent):
    name: str
    result: JsonValue
    seconds: float = 0
    told: Annotated[SkipJsonSchema[Message | None], Field(exclude_if=not_, repr=False)] = None
    """For a call that an assistant's model asked for: what it is told, if that is more than `result` as text."""
    event_class: Annotated[SkipJsonSchema[tuple[str, str] | None], Field(exclude_if=not_, repr=False)] = None
    """For such a call, if `result` is an event: its tag and class path, which its fields may not reveal."""


# A call to a tool or function failed.
class ToolCallFailed(CallFailed):
    name: str


class ToolCallPaused(CallEvent):
    """A call has asked a question or started a sub-agent. Its result comes later, under the same key."""

    name: str
    run: str
    """The child run that waits."""
    question: str | None = None
    """The name of the question's class, or None for a sub-agent."""
    data: dict[str, JsonValue]
    """The fields of the question, or of the sub-agent's first event."""


class ToolCallResumed(CallEvent):
    """The intent to run the rest of a tool's code with an answer, durable before that begins."""

    name: str


class LLMRequestSent(CallEvent):
    """A request to a model. It holds only what the run has not said before; `Outcome.prompts` rebuilds it."""

    model: str
    new: tuple[Message, ...]
    """Messages added to the run's numbered list of messages."""
    spans: tuple[tuple[int, int], ...]
    """The prompt, as half-open ranges of that list."""
    setup: str
    """The rest of the request as JSON text, which stores keep once however often it recurs."""


# A model's reply.
class LLMResponseReceived(CallEvent):
    model: str
    reply: Reply
    usage: Usage = Field(default_factory=Usage)
    seconds: float = 0


# A request to a model failed, or its answer was refused.
class LLMRequestFailed(CallFailed):
    model: str
    partial: str = ""
    """The incomplete or refused text, as far as it came."""
    usage: Usage = Field(default_factory=Usage)


class EventSent(CallEvent):
    """`run.send` has sent an event to the run `to`. `call` is the `key` of that run's record of it."""

    to: str
    type: str
    """The event's tag."""
    data: dict[str, JsonValue]
    event_class: str = Field(repr=False)
    chain: dict[str, JsonValue] = Field(repr=False)
    """Its "hops" are how many messages led to this one, with itself, and its "runs" are the latest senders."""


class HookActed(Event, internal=True):
    """A call hook did more than look."""

    hook: str
    point: str
    name: str
    call: str
    action: Literal["changed", "denied", "handled", "failed"]
    message: str = ""
    seconds: float = 0


class CallRewritten(Event, internal=True):
    """Hooks have changed the arguments of the model's call that is requested next. These are the model's."""

    call: str
    arguments: dict[str, JsonValue]


class MemoryRead(CallEvent):
    """What a read or a search gave, after hooks."""

    namespace: str
    keys: tuple[str, ...]
    values: tuple[JsonValue, ...]


# An entry of `run.memory` was set or removed.
class MemoryWritten(CallEvent):
    namespace: str
    key: str
