"""The base class of the three protocols, which writes a request and reads its reply."""

import json
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal, cast

from stateward.engine.core.errors import Failure, FailureKind
from stateward.engine.core.messages import ONE_CALL, Chunk, Message, Reply, Request, ToolCall, Usage
from stateward.engine.core.text import fix_all_surrogates, fix_surrogates
from stateward.engine.models.catalog import STOP_REASONS
from stateward.engine.models.profile import Profile
from stateward.engine.models.wire import Json

Finish = Literal["stop", "tool_calls", "length", "refusal", "pause"]

_MEANINGS = {reason: meaning for meaning, reasons in STOP_REASONS.items() for reason in reasons.split()}
_FAILURES: dict[str, tuple[FailureKind, str]] = {
    "bad_output": ("invalid", "the reply was malformed, or did not fit its schema"),
    "context_overflow": ("permanent", "the prompt left too little of the context window for the reply"),
    "cut_off": ("transient", "the server ran out of time before the model had finished"),
    "provider_error": ("transient", "the model stopped for a reason that is not known to mean success"),
}


@dataclass(frozen=True, slots=True)
class ModelEndpoint:
    """The provider, model and host that a request is written for."""

    provider: str
    model: str
    host: str
    profile: Profile
    max_tokens_field: str | None = None

    @property
    def origin(self) -> str:
        """Tags provider data, since signed or encrypted reasoning is valid only on its own model and host."""
        return f"{self.provider}:{self.model}@{self.host}"

    def provider_data(self, message: Message) -> Json:
        """The message's provider data, if it came from this endpoint."""
        data = message.provider_data
        return data if data and data.get("origin") == self.origin else {}


class ErrorInReply(Exception):
    """The provider reported an error under status 200. Its one argument is the JSON that holds it."""


class UnusableReply(Failure):
    """A whole reply that must be discarded. Its `usage` is still paid for."""

    usage: Usage = ONE_CALL


class ProtocolCodec(ABC):
    """Encodes one request in one protocol, then decodes its reply from a whole body or a stream of events."""

    path: str
    reserved: tuple[str, ...]
    """The fields of the body that no setting may replace."""
    key_header, key_prefix = "authorization", "Bearer "

    def __init__(self, endpoint: ModelEndpoint) -> None:
        self.endpoint = endpoint
        self.headers: dict[str, str] = {}
        self._chunks: list[Chunk] = []
        self.complete = False
        """True once the model has finished, so a stream that breaks now has lost nothing."""
        self.ended = False
        """True once the stream has sent its last event."""

    @abstractmethod
    def write(self, request: Request, settings: Json, *, stream: bool) -> Json:
        """Return the request body. `settings` is a copy, which this may change."""

    @abstractmethod
    def read_body(self, body: Json) -> None: ...

    @abstractmethod
    def read_event(self, name: str, event: Json) -> None: ...

    def read_done(self) -> None:
        """Handle OpenAI's `[DONE]` marker, which gateways also add to other protocols."""
        self.ended = True

    @abstractmethod
    def assemble(self) -> "ReplyBuilder": ...

    def emit(self, text: str | None, kind: Literal["text", "reasoning"] = "text") -> None:
        if text:
            self._chunks.append(Chunk(text=fix_surrogates(text), kind=kind))

    def take_chunks(self) -> list[Chunk]:
        chunks, self._chunks = self._chunks, []
        return chunks


@dataclass(slots=True)
class ReplyBuilder:
    """Collects the parts of a reply as a codec decodes them."""

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    provider_data: Json = field(default_factory=dict)
    stop_reason: str = "stop"
    """In the server's own words."""
    usage: Usage = ONE_CALL
    model: str | None = None
    id: str | None = None
    _ids: dict[tuple[str, str | None, str], str] = field(default_factory=dict)
    """By the id, name and arguments that the server gave: the id that the call has here."""

    def add_call(self, id: str | None, name: str | None, arguments: object) -> None:
        """Different calls get different ids. A call that the server sent twice keeps one, so it can be made once."""
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
        arguments = fix_surrogates(arguments) if arguments.strip() else "{}"
        is_free = not any(call.id == id for call in self.calls)
        unique = id if id and is_free else f"call_{secrets.token_hex(12)}"
        if id:
            unique = self._ids.setdefault((id, name, arguments), unique)
        self.calls.append(ToolCall(id=unique, name=name or "", arguments=arguments))

    @property
    def ending(self) -> str:
        """The reply's `finish`, or the code of its failure. Gemini puts details after a colon."""
        return _MEANINGS.get(self.stop_reason.partition(":")[0].lower(), "provider_error")

    def build(self, origin: str) -> Reply | Failure:
        ending = "refusal" if self.refusal else self.ending
        if ending in _FAILURES:
            kind, problem = _FAILURES[ending]
            failure = UnusableReply(kind, f"{problem} ({self.stop_reason[:200]}).", code=ending)
            failure.usage = self.usage
            return failure
        finish = cast(Finish, ending)
        data = fix_all_surrogates({"origin": origin, **self.provider_data}) if self.provider_data else None
        text, calls = fix_surrogates(self.text), tuple(self.calls)
        return Reply(
            message=Message(role="assistant", content=text, tool_calls=calls, provider_data=data),
            # Some providers say "stop" after a tool call.
            finish="tool_calls" if finish == "stop" and self.calls else finish,
            refusal=fix_surrogates(self.refusal),
            usage=self.usage,
            reasoning=fix_surrogates(self.reasoning),
            model=self.model or None,
            id=self.id or None,
        )
