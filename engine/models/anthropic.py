"""Anthropic's Messages.

Newer Claude models sign each thinking block together with everything before it, and reject a request in which
that has changed: another system prompt, another set of tools, a trimmed history. So each block is kept with a
digest of its prefix. One whose prefix has changed is left out, except in the tool round under way, where it
has to stay and the server is told to drop it.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from stateward.engine.core.documents import Document
from stateward.engine.core.errors import StatewardError
from stateward.engine.core.messages import Image, Message, Request, ToolCall, Usage
from stateward.engine.core.text import fix_surrogates
from stateward.engine.core.tool_schemas import with_object_root
from stateward.engine.models import schemas
from stateward.engine.models.codec import ModelEndpoint, ProtocolCodec, ReplyBuilder
from stateward.engine.models.history import EMPTY, FAILED, fix_tool_calls, interleave, with_schema_prompt
from stateward.engine.models.settings import chosen_tool
from stateward.engine.models.wire import Json, int_at, merged

_ROOM_TO_ANSWER = 8192
# Above this a whole reply can take so long that an idle connection is dropped on the way.
_MUST_STREAM_ABOVE = 21_000
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_ID = re.compile(r"[A-Za-z0-9_-]+")
_THINKING = ("thinking", "redacted_thinking")
_DELTA_FIELD = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


class _Transcript:
    """The messages of a request, with a running digest of everything added so far."""

    def __init__(self, system: object, tools: object) -> None:
        self.messages: list[Json] = []
        self._digest = hashlib.sha256()
        self._unhashed: list[object] = [system, tools]

    def add(self, role: str, block: Json) -> None:
        if not self.messages or self.messages[-1]["role"] != role:
            self.messages.append({"role": role, "content": []})
        content = self.messages[-1]["content"]
        if block["type"] == "tool_result":
            content.insert(sum(other["type"] == "tool_result" for other in content), block)
        else:
            content.append(block)
        self._unhashed.append((role, block))

    def prefix(self) -> str:
        for part in self._unhashed:
            self._digest.update(json.dumps(part, sort_keys=True).encode())
        self._unhashed.clear()
        return self._digest.hexdigest()[:16]


class Messages(ProtocolCodec):
    """The codec for Anthropic's Messages API."""

    path = "/messages"
    reserved = ("model", "messages", "system", "stream")
    key_header, key_prefix = "x-api-key", ""

    def __init__(self, endpoint: ModelEndpoint) -> None:
        super().__init__(endpoint)
        self.headers["anthropic-version"] = "2023-06-01"
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def write(self, request: Request, settings: Json, *, stream: bool) -> Json:
        profile = self.endpoint.profile
        budget = int_at(settings, "thinking", "budget_tokens") or 0
        limit = max(profile.default_max_tokens, budget + _ROOM_TO_ANSWER)
        body: Json = {"model": self.endpoint.model, "max_tokens": limit}
        messages = request.messages
        if request.output:
            schema = schemas.strict(request.output.json_schema, schemas.ANTHROPIC)
            if schema and not schemas.has_few_enough_choices(schema, profile):
                schema = None
            if schema:
                body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
            if not (schema and profile.enforces_format):
                messages = with_schema_prompt(request)
        start = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
        if system := "\n\n".join(message.content for message in messages[:start] if message.content.strip()):
            body["system"] = system
        if request.tools:
            body["tools"] = [
                {**schemas.label(tool), "input_schema": with_object_root(tool.json_schema)}
                for tool in request.tools
            ]
        body = merged(body, _translated(settings, profile.thinking_off))

        self._transcript = _Transcript(body.get("system"), body.get("tools"))
        thinking = body.get("thinking") or {"type": "adaptive"}
        is_off = thinking.get("type") in ("disabled", profile.thinking_off)
        stale = self._write_turns(fix_tool_calls(messages[start:], _ID, unique_ids=True), thinks=not is_off)
        body["messages"] = self._transcript.messages
        if marker := body.get("cache_control"):
            _mark_shared_start(body, marker)
        if stale and profile.binds_thinking:
            body["thinking"] = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}
        if "block_binding" in body.get("thinking", ()):
            self.headers["anthropic-beta"] = _BINDING_BETA
        if stream or (int_at(body, "max_tokens") or 0) > _MUST_STREAM_ABOVE:
            body["stream"] = True
        return body

    def _write_turns(self, messages: Sequence[Message], *, thinks: bool) -> bool:
        """Add the messages to the transcript. True if a thinking block had to stay although its prefix changed."""
        transcript, stale = self._transcript, False
        round_start = _round_start(messages)
        for position, message in enumerate(messages):
            if message.role != "assistant":
                for block in _user_blocks(message):
                    transcript.add("user", block)
                continue
            for slot, part in interleave(message, self.endpoint.provider_data(message).get("layout", ())):
                if "prefix" in slot and slot["prefix"] != transcript.prefix():
                    if position < round_start or not thinks:
                        continue
                    stale = True
                self._add_assistant_part(slot["opaque"] if part is None else part)
        return stale

    def _add_assistant_part(self, part: Json | str | ToolCall) -> None:
        if isinstance(part, ToolCall):
            part = {"type": "tool_use", "id": part.id, "name": part.name, "input": _input(part.arguments)}
        elif isinstance(part, str):
            if not part.strip():
                return
            part = {"type": "text", "text": part}
        self._transcript.add("assistant", part)

    def read_body(self, body: Json) -> None:
        if not isinstance(body.get("content"), list):
            raise ValueError("it has no content")
        self._begin(body)
        self.complete = True

    def read_event(self, name: str, event: Json) -> None:
        match event.get("type", name):
            case "message_start":
                self._begin(event["message"])
            case "content_block_start":
                self._open(event["index"], event["content_block"])
            case "content_block_delta":
                if field := _DELTA_FIELD.get(event["delta"].get("type")):
                    piece = event["delta"].get(field) or ""
                    self._pieces[event["index"], field].append(piece)
                    self._emit_block({field: piece})
            case "message_delta":
                self._message |= _without_nulls(event.get("delta"))
                self._usage |= _without_nulls(event.get("usage"))
            case "message_stop":
                self.ended, self.complete = True, bool(self._message)

    def _begin(self, message: Json) -> None:
        self._message, self._usage = dict(message), _without_nulls(message.get("usage"))
        for index, block in enumerate(message.get("content") or ()):
            self._open(index, block)

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = dict(block)
        self._emit_block(block)

    def _emit_block(self, block: Json) -> None:
        self.emit(block.get("thinking"), "reasoning")
        self.emit(block.get("text"))

    def assemble(self) -> ReplyBuilder:
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            block[field] = fix_surrogates((block.get(field) or "") + "".join(pieces))
        message = self._message
        reply = ReplyBuilder(usage=_usage(self._usage), model=message.get("model"), id=message.get("id"))
        reply.stop_reason = message.get("stop_reason") or "stop"  # some other servers never name one
        if reply.ending == "refusal":
            reply.refusal = (message.get("stop_details") or {}).get("explanation") or ""
        layout = [slot for block in self._blocks.values() if (slot := self._slot(block, reply))]
        if any("opaque" in slot for slot in layout):
            reply.provider_data["layout"] = layout
        return reply

    def _slot(self, block: Json, reply: ReplyBuilder) -> Json | None:
        """Add a content block to the reply, and return its slot in the layout (see `interleave`)."""
        written = block.pop("partial_json", "")
        if block["type"] == "text":
            reply.text += (text := block.get("text") or "")
            self._add_assistant_part(text)
            return {"text": len(text)}
        if block["type"] == "tool_use":
            reply.add_call(block.get("id"), block.get("name"), written or block.get("input"))
            self._add_assistant_part(reply.calls[-1])
            return {"call": True}
        if written:
            block["input"] = _input(written)
        slot: Json = {"opaque": block}
        if block["type"] in _THINKING:
            reply.reasoning += block.get("thinking") or ""
            if self.endpoint.profile.signs_thinking and not (block.get("signature") or block.get("data")):
                return None  # Cut short before it was signed, so it would be rejected.
            slot["prefix"] = self._transcript.prefix()
        self._add_assistant_part(block)
        return slot


def _round_start(messages: Sequence[Message]) -> int:
    """The index where the current tool round began. A user message after a tool result does not end it."""
    start, calling = 0, False
    for position, message in enumerate(messages):
        if message.role == "assistant":
            calling = bool(message.tool_calls)
        elif not calling:
            start = position
    return start


def _user_blocks(message: Message) -> Iterator[Json]:
    blocks = [*map(_document, message.documents), *map(_image, message.images)]
    if message.content.strip():
        blocks.append({"type": "text", "text": message.content})
    if message.role == "tool":
        result: Json = {"type": "tool_result", "tool_use_id": message.call_id}
        if message.is_error:
            result |= {"is_error": True, "content": FAILED}
        if blocks:
            result["content"] = blocks if message.images or message.documents else message.content
        yield result
    else:
        # An empty turn is rejected, and leaving it out would make the model continue its own last message.
        yield from blocks or [{"type": "text", "text": EMPTY}]


def _document(pdf: Document) -> Json:
    source = {"type": "url", "url": pdf.url}
    if pdf.url.startswith("data:"):
        source = {"type": "base64", "media_type": pdf.media_type, "data": pdf.url.partition(",")[2]}
    return {"type": "document", "source": source, "title": pdf.name[:500]}


def _image(image: Image) -> Json:
    if not image.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    head, _, data = image.url.removeprefix("data:").partition(",")
    if not head.endswith(";base64"):
        raise StatewardError("an image's data: URL must be in base64, as in 'data:image/png;base64,...'.")
    return {"type": "image", "source": {"type": "base64", "media_type": head.partition(";")[0], "data": data}}


def _mark_shared_start(body: Json, marker: Json) -> None:
    """The request's own marker caches the conversation. This one lets others share its tools and system prompt."""
    if "system" in body:
        body["system"] = [{"type": "text", "text": body["system"], "cache_control": marker}]
    elif tools := body.get("tools"):
        body["tools"] = [*tools[:-1], {"cache_control": marker, **tools[-1]}]


def _translated(settings: Json, thinking_off: str) -> Json:
    """Accept OpenAI's names for the common settings too, so that a fallback model can share them."""
    if (stop := settings.pop("stop", None)) is not None:
        settings["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if (limit := settings.pop("max_completion_tokens", None)) is not None:
        settings["max_tokens"] = limit
    if (effort := settings.pop("reasoning_effort", None)) == "none":
        settings.setdefault("thinking", {"type": thinking_off})
    elif effort:
        settings["output_config"] = {"effort": effort, **(settings.get("output_config") or {})}
    choice = settings.get("tool_choice")
    if isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    elif name := chosen_tool(choice):
        choice = {"type": "tool", "name": name}
    if settings.pop("parallel_tool_calls", None) is False and choice != {"type": "none"}:
        choice = {"type": "auto", **(choice or {}), "disable_parallel_tool_use": True}
    return settings | {"tool_choice": choice}


def _input(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def _without_nulls(fields: Json | None) -> Json:
    return {key: value for key, value in (fields or {}).items() if value is not None}


def _usage(usage: Json) -> Usage:
    fresh = int_at(usage, "input_tokens")
    read, written = int_at(usage, "cache_read_input_tokens"), int_at(usage, "cache_creation_input_tokens")
    return Usage(
        calls=1,
        input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
        output_tokens=int_at(usage, "output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=int_at(usage, "output_tokens_details", "thinking_tokens"),
    )
