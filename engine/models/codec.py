"""What the three protocols have in common: how one is written, and how its reply is put together."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from stateward.engine.core.messages import Chunk, Message, Reply, Request, Schema, ToolCall, Usage, legal_name
from stateward.engine.core.text import fix_surrogates

Json = dict[str, Any]
Finish = Literal["stop", "tool_calls", "length", "refusal", "pause"]


@dataclass(frozen=True, slots=True)
class ModelEndpoint:
    """Whom a request is written for."""

    provider: str
    model: str
    host: str
    max_tokens_field: str | None = None

    @property
    def origin(self) -> str:
        """Signed and encrypted reasoning is good only for the model, and the host, that it came from."""
        return f"{self.provider}:{self.model}@{self.host}"

    @property
    def is_openai(self) -> bool:
        return self.host.endswith(("api.openai.com", ".azure.com"))

    @property
    def is_anthropic(self) -> bool:
        return self.host == "api.anthropic.com"

    def provider_data(self, message: Message) -> Json:
        data = message.provider_data
        return data if data and data.get("origin") == self.origin else {}


class ErrorInReply(Exception):
    """The provider reported an error under status 200. Its one argument is the JSON that holds it."""


class ProtocolCodec(ABC):
    """One call in one protocol: it writes the request, then reads the reply, whole or as events."""

    path: str
    reserved: tuple[str, ...]
    """The fields of the body that no setting may replace."""

    def __init__(self, endpoint: ModelEndpoint) -> None:
        self.endpoint = endpoint
        self.headers: dict[str, str] = {}
        self.chunks: list[Chunk] = []
        """What has been read and not yet passed to the caller."""
        self.complete = False
        """The reply is whole, so that the stream may now end."""
        self.ended = False
        """The stream has said that nothing follows."""

    @staticmethod
    def credentials(key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    @abstractmethod
    def write(self, request: Request, settings: Json, *, stream: bool) -> Json:
        """The body. `settings` is a copy, to be taken apart."""

    @abstractmethod
    def read_body(self, body: Json) -> None: ...

    @abstractmethod
    def read_event(self, name: str, event: Json) -> None: ...

    def read_done(self) -> None:
        """Take OpenAI's `[DONE]` marker, which gateways also add to other protocols."""
        self.ended = True

    @abstractmethod
    def draft(self) -> "ReplyBuilder": ...

    def emit(self, text: str | None, kind: Literal["text", "reasoning"] = "text") -> None:
        if text:
            self.chunks.append(Chunk(text=fix_surrogates(text), kind=kind))


@dataclass(slots=True)
class ReplyBuilder:
    """A reply as a protocol has read it."""

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    kept: Json = field(default_factory=dict)
    finish: Finish = "stop"
    usage: Usage = field(default_factory=lambda: Usage(calls=1))
    model: str | None = None
    id: str | None = None

    def add_call(self, id: str | None, name: str | None, arguments: object) -> None:
        if not id or any(call.id == id for call in self.calls):
            id = f"call_{secrets.token_hex(12)}"
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
        self.calls.append(
            ToolCall(
                id=id, name=name or "", arguments=fix_surrogates(arguments) if arguments.strip() else "{}"
            )
        )

    def reply(self, endpoint: ModelEndpoint) -> Reply:
        finish = "refusal" if self.refusal else self.finish
        kept = json.dumps({"origin": endpoint.origin, **self.kept}, ensure_ascii=False) if self.kept else ""
        message = Message(
            role="assistant",
            content=fix_surrogates(self.text),
            tool_calls=tuple(self.calls),
            provider_data=json.loads(fix_surrogates(kept)) if kept else None,
        )
        return Reply(
            message=message,
            # Some providers say "stop" after a tool call.
            finish="tool_calls" if finish == "stop" and self.calls else finish,
            refusal=fix_surrogates(self.refusal),
            usage=self.usage,
            reasoning=fix_surrogates(self.reasoning),
            model=self.model or None,
            id=self.id or None,
        )


def count(source: object, *path: str) -> int | None:
    """A token count, or None if it is not there."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) else None


def described(schema: Schema) -> Json:
    return {"name": legal_name(schema.name)} | (
        {"description": schema.description} if schema.description else {}
    )


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """Lay settings over a body: objects are merged, lists are joined, and None takes a field out."""
    result = dict(base)
    for key, value in over.items():
        below = result.get(key)
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(below, dict):
            result[key] = merged(below, value)
        elif isinstance(value, list) and isinstance(below, list):
            result[key] = [*below, *(item for item in value if item not in below)]
        else:
            result[key] = value
    return result
