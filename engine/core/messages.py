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


class ToolCall(Value):
    """A model's wish to call a tool. `arguments` is the text that it wrote, which may not be valid JSON."""

    id: str
    name: str
    arguments: str = "{}"


class Message(Value):
    """One turn of a conversation. A "tool" message answers the call named by `call_id`."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    images: tuple[Image, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    provider_data: dict[str, JsonValue] | None = None
    """Reasoning and signatures, opaque to all but the client that wrote them and sends them back."""
    documents: Documents = ()

    __iter__ = fields_in_use

    def __hash__(self) -> int:
        return hash(_hash_fields(self.__dict__))


class Schema(Value):
    """A tool or an output type, as a model is told of it."""

    name: str
    description: str = ""
    json_schema: dict[str, JsonValue]


def legal_name(name: str) -> str:
    """The nearest name that every provider takes for a tool or an output type."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


class Usage(Value):
    """What model calls used. A count of None was not reported, which is not the same as zero."""

    calls: int = 0
    input_tokens: int | None = None
    """Cached tokens included."""
    output_tokens: int | None = None
    """Reasoning tokens included."""
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None

    @property
    def tokens(self) -> int:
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
    tools: tuple[Schema, ...] = ()
    output: Schema | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    """Extra HTTP headers. They may hold credentials, so they are never journalled."""


class Reply(Value):
    """A model's whole answer."""

    message: Message
    finish: Literal["stop", "tool_calls", "length", "refusal", "pause"] = "stop"
    usage: Usage = NOTHING_USED
    reasoning: str = ""
    refusal: str = ""
    """Why the model declined, if it said."""
    model: str | None = None
    id: str | None = None

    @property
    def text(self) -> str:
        return self.message.content


class Chunk(Value):
    """A piece of a streamed answer. When `call` or `attempt` changes, the text starts over."""

    text: str
    kind: Literal["text", "reasoning"] = "text"
    run: str = ""
    call: str = ""
    attempt: int = 1


class Model(Protocol):
    """Implement this to use any SDK as a model."""

    @property
    def name(self) -> str:
        """As "provider:model". Prices and records go by it."""

    async def complete(self, request: Request, on_chunk: Callable[[Chunk], None] | None = None) -> Reply:
        """Answer once, streaming if `on_chunk` is given. Raise `Failure` on trouble, and never retry."""
