"""Requests to a model and its replies, as plain data, and the `Model` protocol."""

import re
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from stateward.engine.core.documents import Documents, fields_in_use

_hash_fields = itemgetter("role", "content", "call_id", "tool_calls")


class Value(BaseModel):
    """The base of the frozen models in this module."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Image(Value):
    """A picture in a message, at an `https:` or `data:` URL."""

    url: str
    """The picture's address, or the picture itself as a `data:` URL."""


class ToolCall(Value):
    """A model's wish to call a tool. `arguments` is the text that it wrote, which may not be valid JSON."""

    id: str
    """The model's id for the call. The "tool" message that answers it has this as its `call_id`."""
    name: str
    """The tool's name."""
    arguments: str = "{}"
    """The arguments, as the JSON text that the model wrote."""


class Message(Value):
    """One turn of a conversation. A "tool" message answers the call named by `call_id`."""

    role: Literal["system", "user", "assistant", "tool"]
    """Who is speaking."""
    content: str = ""
    """The text."""
    images: tuple[Image, ...] = ()
    """Pictures that go with the text."""
    tool_calls: tuple[ToolCall, ...] = ()
    """In an "assistant" message: the calls that the model asks for."""
    call_id: str | None = None
    """In a "tool" message: the `id` of the `ToolCall` that it answers."""
    is_error: bool = False
    """In a "tool" message: whether the call failed."""
    provider_data: dict[str, JsonValue] | None = None
    """The provider's reasoning and signatures. Only the client that wrote them reads them, to send them back."""
    documents: Documents = ()
    """Files that go with the text."""

    __iter__ = fields_in_use

    def __hash__(self) -> int:
        return hash(_hash_fields(self.__dict__))


class Schema(Value):
    """A tool or an output type, as a model is told of it."""

    name: str
    """The name of the tool or the type."""
    description: str = ""
    """What it is for, in words for the model."""
    json_schema: dict[str, JsonValue]
    """The JSON Schema of the tool's arguments, or of the answer."""


def legal_name(name: str) -> str:
    """The nearest name that every provider takes for a tool or an output type."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


class Usage(Value):
    """What model calls used. A count of None was not reported, which is not the same as zero."""

    calls: int = 0
    """The number of model calls."""
    input_tokens: int | None = None
    """Tokens sent, cached ones included."""
    output_tokens: int | None = None
    """Tokens written, reasoning included."""
    cache_read_tokens: int | None = None
    """The input tokens that were read from the provider's cache."""
    cache_write_tokens: int | None = None
    """The input tokens that were written to the provider's cache."""
    reasoning_tokens: int | None = None
    """The output tokens that were reasoning."""
    cost: float | None = None
    """What the calls cost: by `Limits.prices`, or else as the provider reported, or else by list prices."""

    @property
    def tokens(self) -> int:
        """Input and output tokens together. A count that was not reported adds nothing."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**summed(self.__dict__, other))


NOTHING_USED = Usage.model_construct()
ONE_CALL = Usage.model_construct(calls=1)


def summed(counts: dict[str, Any], usage: Usage) -> dict[str, Any]:
    """Add `usage` to the fields of another `Usage`, without the cost of building one."""
    total = counts.copy()
    for name, count in usage.__dict__.items():
        if count is not None:
            total[name] = (total[name] or 0) + count
    return total


class Request(Value):
    """One call to a model. `settings` (temperature, max_tokens, ...) are sent only when given."""

    messages: tuple[Message, ...]
    """The conversation so far, oldest first."""
    tools: tuple[Schema, ...] = ()
    """The tools that the model may ask for."""
    output: Schema | None = None
    """The form that the answer must have, or None for free text."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """The model's settings for this call, by name."""
    headers: dict[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    """Extra HTTP headers. They may hold credentials, so they are never journalled."""


class Reply(Value):
    """A model's whole answer."""

    message: Message
    """What the model said, with any tool calls."""
    finish: Literal["stop", "tool_calls", "length", "refusal", "pause"] = "stop"
    """Why it stopped: it had finished ("stop"), wants tools called, reached the length limit, declined, or was
    paused by the provider before it had finished."""
    usage: Usage = NOTHING_USED
    """What the call used."""
    reasoning: str = ""
    """The model's reasoning, if the provider gives it."""
    refusal: str = ""
    """Why the model declined, if it said."""
    model: str | None = None
    """The name of the model that answered, as the provider reported it."""
    id: str | None = None
    """The provider's id for the reply."""

    @property
    def text(self) -> str:
        """The text of `message`."""
        return self.message.content


class Chunk(Value):
    """A piece of a streamed answer. When `call` or `attempt` changes, the text starts over."""

    text: str
    """The new text, to add to what came before."""
    kind: Literal["text", "reasoning"] = "text"
    """Whether it is part of the answer, or of the model's reasoning."""
    run: str = ""
    """The id of the run that asked. The engine fills in this, `call` and `attempt`."""
    call: str = ""
    """The key of the model call."""
    attempt: int = 1
    """Which try of that call it is from, counting from 1."""


class Model(Protocol):
    """What Stateward needs of a language model. `model()` makes one for a known provider.

    Implement it to use any other SDK as a model.

    Example:
        ::

            from stateward.engine import (
                Agent, Event, Final, FinalResponseReady, Machine, Message, Reply, Request, Run, state,
            )

            class Echo:
                name = "local:echo"

                async def complete(self, request: Request, on_chunk=None) -> Reply:
                    return Reply(message=Message(role="assistant", content=request.messages[-1].content))

            @state
            async def answer(run: Run, event: Event) -> FinalResponseReady:
                reply = await run.ask(Echo(), "Hello")
                return FinalResponseReady(content=reply.text)

            machine = Machine("echo", answer.on(FinalResponseReady).to(Final("done")), initial=answer)
            assert Agent(machine).run().event.content == "Hello"
    """

    @property
    def name(self) -> str:
        """The model's name, in the form "provider:model". Records and prices use it."""

    async def complete(self, request: Request, on_chunk: Callable[[Chunk], None] | None = None) -> Reply:
        """Answer one request. Do not retry here: the machine's rows do that, so that each try is on record.

        Args:
            request: The messages, tools and settings to send.
            on_chunk: If given, call it with each piece of the answer as it arrives.

        Raises:
            Failure: If the request fails. Its kind decides whether the request is tried again.
        """
