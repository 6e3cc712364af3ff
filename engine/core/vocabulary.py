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

# A class's docstring goes into its JSON schema, and so into prompts and the keys of calls. So the docstring of a
# released class must not change, nor may one be added. Write a comment above the class, or a string after a field: the
# reference shows both.


# A message from a user. Start an assistant with one, or send one to carry its chat on.
class UserQueryReceived(Event):
    content: str
    """What the user wrote."""
    images: tuple[Image, ...] = ()
    """Pictures that came with it."""
    history: tuple[Message, ...] = ()
    """What was said before this, in another run or elsewhere."""
    documents: Documents = ()
    """Files that came with it."""

    __iter__ = fields_in_use

    # A browser that cuts a message in the middle of an emoji sends half of it.
    _fix_surrogates = field_validator("content", "history")(fix_all_surrogates)


class AgentThought(Event):
    """Reasoning worth keeping, for `run.emit`."""

    content: str
    """The reasoning, as text."""


# An answer that is still to be checked or approved.
class DraftResponseReady(Event):
    content: str
    """The text of the draft."""


# An assistant's answer to its user.
class FinalResponseReady(Event):
    content: str
    """The text of the answer."""
    output: JsonValue = None
    """The structured answer, if one was asked for."""


class Approve(Event):
    """Let a pending call go ahead. With `arguments`, those run in place of the model's."""

    call: str | None = None
    """Which call: the `id` of one of `Outcome.pending`. It is needed unless the event is sent to that id."""
    arguments: dict[str, JsonValue] | None = None
    """Arguments to make the call with, in place of the model's."""
    leaves_warning: Annotated[SkipJsonSchema[bool], Field(exclude_if=not_, repr=False)] = False
    """Whether to approve only the sender's own step, without accepting a warning that the call may repeat an effect."""

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Leaves out `leaves_warning` while it is false, so that keys made from an approval do not change."""
        return (pair for pair in super().__iter__() if pair[1] or pair[0] != "leaves_warning")


class Reject(Event):
    """Refuse a pending call."""

    call: str | None = None
    """Which call, as for `Approve`."""
    reason: str = ""
    """Why it is refused. An assistant tells its model."""


class Respond(Event):
    """Answer a `Question` that a tool has asked."""

    call: str | None = None
    """Which call asked it, as for `Approve`."""
    answer: JsonValue
    """The answer, as JSON data that fits the question's `answer_schema`."""


class CallEvent(Event, internal=True):
    """Part of a journalled call. `call` is its idempotency key."""

    call: str
    """The call's idempotency key. All the events of one call have the same."""


# The base of the events for a failed tool call or model request.
class CallFailed(CallEvent):
    kind: FailureKind
    """What sort of failure it was: see `Failed.kind`."""
    message: str
    """What went wrong."""
    seconds: float = 0
    """How long the call took."""


class ToolCallRequested(CallEvent):
    """The intent to call a tool or function, durable before the call is made."""

    name: str
    """The name of the tool or function."""
    arguments: dict[str, JsonValue]
    """Its arguments by name, as JSON data, with known credentials masked."""
    repeatable: bool = False
    """Whether the tool says that calling it twice is harmless."""


# The result of a call to a tool or function.
class ToolCallSucceeded(CallEvent):
    name: str
    """The name of the tool or function."""
    result: JsonValue
    """What it returned, as JSON data."""
    seconds: float = 0
    """How long the call took."""
    told: Annotated[SkipJsonSchema[Message | None], Field(exclude_if=not_, repr=False)] = None
    """For a call that an assistant's model asked for: what the model is told, if that is more than `result` as text."""
    event_class: Annotated[SkipJsonSchema[tuple[str, str] | None], Field(exclude_if=not_, repr=False)] = None
    """For the engine's use. If such a call returned an event, this is the event's tag and the path of its class."""


# A call to a tool or function failed.
class ToolCallFailed(CallFailed):
    name: str
    """The name of the tool or function."""


class ToolCallPaused(CallEvent):
    """A call has asked a question or started a sub-agent. Its result comes later, under the same key."""

    name: str
    """The tool's name."""
    run: str
    """The id of the child run that waits."""
    question: str | None = None
    """The name of the question's class, or None for a sub-agent."""
    data: dict[str, JsonValue]
    """The fields of the question, or of the sub-agent's first event."""


class ToolCallResumed(CallEvent):
    """A paused call has its answer, and the rest of the tool's code is about to run."""

    name: str
    """The tool's name."""


class LLMRequestSent(CallEvent):
    """A request to a model. It holds only what the run has not said before; `Outcome.prompts` rebuilds it."""

    model: str
    """The model's name."""
    new: tuple[Message, ...]
    """Messages added to the run's numbered list of messages."""
    spans: tuple[tuple[int, int], ...]
    """The prompt, as half-open ranges of that list."""
    setup: str
    """The rest of the request as JSON text, which stores keep once however often it recurs."""


# A model's reply.
class LLMResponseReceived(CallEvent):
    model: str
    """The model's name."""
    reply: Reply
    """The reply, as hooks left it."""
    usage: Usage = Field(default_factory=Usage)
    """The tokens that the call used, and their cost."""
    seconds: float = 0
    """How long the call took."""


# A request to a model failed, or its answer was refused.
class LLMRequestFailed(CallFailed):
    model: str
    """The model's name."""
    partial: str = ""
    """The incomplete or refused text, as far as it came."""
    usage: Usage = Field(default_factory=Usage)
    """The tokens that the call used, and their cost."""


class EventSent(CallEvent):
    """`Run.send` has sent an event to another run. `call` is the `key` of that run's record of it."""

    to: str
    """The id of the run that it was sent to."""
    type: str
    """The event's tag."""
    data: dict[str, JsonValue]
    """The event's fields."""
    event_class: str = Field(repr=False)
    """For the engine's use: the path of the event's class."""
    chain: dict[str, JsonValue] = Field(repr=False)
    """The messages that led to this one. "hops" is their number, counting this one, and "runs" has the latest
    senders."""


class HookActed(Event, internal=True):
    """A call hook did more than look."""

    hook: str
    """The hook's id."""
    point: str
    """The point that it acted at, such as "tool" or "model"."""
    name: str
    """The name of what was being called."""
    call: str
    """The key of that call."""
    action: Literal["changed", "denied", "handled", "failed"]
    """What it did: "changed" the input or the result, "denied" the call, "handled" its failure, or itself "failed"."""
    message: str = ""
    """What was changed, or the message of the failure."""
    seconds: float = 0
    """How long the hook took."""


class CallRewritten(Event, internal=True):
    """Hooks have changed the arguments of the model's call that is requested next. These are the model's."""

    call: str
    arguments: dict[str, JsonValue]


class MemoryRead(CallEvent):
    """What a read or a search gave, after hooks."""

    namespace: str
    """The namespace that was read or searched."""
    keys: tuple[str, ...]
    """The keys of the entries that were found."""
    values: tuple[JsonValue, ...]
    """Their values, in the same order."""


# An entry of `run.memory` was set or removed.
class MemoryWritten(CallEvent):
    namespace: str
    """The entry's namespace."""
    key: str
    """The entry's key."""
