"""OpenAI's Chat Completions, and the many servers that implement it with small differences."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stateward.engine.core.messages import Message, Request, Usage
from stateward.engine.core.text import fix_surrogates
from stateward.engine.core.tool_schemas import with_object_root
from stateward.engine.models import schemas
from stateward.engine.models.attachments import pdf_name
from stateward.engine.models.codec import ErrorInReply, ModelEndpoint, ProtocolCodec, ReplyBuilder
from stateward.engine.models.history import EMPTY, fix_tool_calls, with_schema_prompt, without_blanks
from stateward.engine.models.wire import Json, int_at, merged

_ERROR_REASONS = ("error", "abort", "network_error", "insufficient_system_resource")
_CACHE_ALIASES = ("prompt_cache_hit_tokens", "num_cached_tokens")


@dataclass(slots=True)
class _Call:
    """A tool call whose fragments are still arriving."""

    id: str = ""
    name: str = ""
    arguments: Any = ""
    extra: Json = field(default_factory=dict)


class ChatCompletions(ProtocolCodec):
    """The codec for Chat Completions."""

    path = "/chat/completions"
    reserved = ("model", "messages", "stream")

    def __init__(self, endpoint: ModelEndpoint) -> None:
        super().__init__(endpoint)
        self._reply = ReplyBuilder()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[Json] = []
        self._calls: list[_Call] = []
        self._at_index: dict[int | None, _Call] = {}
        self._began = False

    def write(self, request: Request, settings: Json, *, stream: bool) -> Json:
        endpoint, profile = self.endpoint, self.endpoint.profile
        body: Json = {"model": endpoint.model}
        messages = request.messages
        if request.output:
            allowed = profile.format_with_tools or not request.tools
            form = schemas.openai_format(request.output) if allowed else None
            if form and profile.output_format == "json_schema":
                body["response_format"] = {"type": "json_schema", "json_schema": form}
            else:
                messages = with_schema_prompt(request)
                if form:
                    body["response_format"] = {"type": "json_object"}
        legal_id = re.compile(profile.call_id)
        turns = self._messages(fix_tool_calls(without_blanks(messages), legal_id, unique_ids=False))
        body["messages"] = list(turns if profile.takes_user_after_tool else _with_results_answered(turns))
        if profile.needs_cache_markers and (marker := settings.get("cache_control")):
            # The request's own marker caches the conversation. This one lets other conversations share its start.
            if (first := body["messages"][0])["role"] == "system" and isinstance(first["content"], str):
                first["content"] = [{"type": "text", "text": first["content"], "cache_control": marker}]
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {**schemas.label(tool), "parameters": with_object_root(tool.json_schema)},
                }
                for tool in request.tools
            ]
            if profile.chat_tools == "without reasoning":
                body["reasoning_effort"] = "none"
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if "max_tokens" in settings:
            body[endpoint.max_tokens_field or profile.max_tokens_field] = settings.pop("max_tokens")
        return merged(body, settings)

    def _messages(self, messages: Sequence[Message]) -> Iterator[Json]:
        # A tool message cannot hold a picture or a file, and nothing may come between the results of one turn.
        from_tools: list[Json] = []
        for message in messages:
            if from_tools and message.role != "tool":
                yield {"role": "user", "content": from_tools}
                from_tools = []
            files = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
            files += [
                {"type": "file", "file": {"filename": pdf_name(pdf), "file_data": pdf.url}}
                for pdf in message.documents
            ]
            if message.role == "assistant":
                yield self._assistant(message)
            elif message.role == "tool":
                content = message.content or "(attached)"
                yield {"role": "tool", "tool_call_id": message.call_id, "content": content}
                if files:
                    from_tools += [{"type": "text", "text": f"From tool call {message.call_id}:"}, *files]
            else:
                text = [{"type": "text", "text": message.content}] if message.content else []
                yield {"role": message.role, "content": [*text, *files] if files else message.content}
        if from_tools:
            yield {"role": "user", "content": from_tools}

    def _assistant(self, message: Message) -> Json:
        kept = self.endpoint.provider_data(message)
        text = message.content if message.content.strip() else "" if message.tool_calls else EMPTY
        turn: Json = {"role": "assistant", "content": text, **kept.get("fields", {})}
        if "thinking" in kept:
            turn["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": kept["thinking"]}]}]
            turn["content"] += [{"type": "text", "text": text}] if text else []
        if message.tool_calls:
            turn["content"] = turn["content"] or None
            turn["tool_calls"] = [
                {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
                for c in message.tool_calls
            ]
            extras = kept.get("calls") or [self.endpoint.profile.unsigned_call]
            for call, extra in zip(turn["tool_calls"], extras, strict=False):
                if extra:
                    call["extra_content"] = extra
        return turn

    def read_body(self, body: Json) -> None:
        self._read(body, "message")
        if not self._began:
            raise ValueError("it has no choices")
        self.complete = True

    def read_event(self, name: str, event: Json) -> None:
        self._read(event, "delta")

    def read_done(self) -> None:
        # Some servers never name a finish reason.
        self.ended, self.complete = True, self._began

    def _read(self, body: Json, part: str) -> None:
        reply = self._reply
        reply.id, reply.model = reply.id or body.get("id"), reply.model or body.get("model")
        if usage := body.get("usage"):
            reply.usage = read_usage(usage, "prompt_tokens", "completion_tokens", *_CACHE_ALIASES)
            cost = usage.get("cost") if self.endpoint.profile.reports_cost else None
            # With the user's own key for the provider behind it, a gateway reports only its fee.
            if isinstance(cost, int | float) and 0 <= cost < math.inf and not usage.get("is_byok"):
                reply.usage = reply.usage.model_copy(update={"cost": float(cost)})
        choices = body.get("choices") or ()
        choice = next((each for each in choices if part == "message" or not each.get("index")), None)
        if choice is None:
            return
        reason = choice.get("finish_reason")
        if choice.get("error") or reason in _ERROR_REASONS:
            raise ErrorInReply(choice.get("error") or f"the model stopped with the reason {reason!r}")
        self._began = True
        self._read_message(choice.get(part) or {}, streamed=part == "delta")
        if reason:
            self.complete = True
            if reply.ending == "stop":  # some servers add a last "stop" to whatever went before
                reply.stop_reason = reason

    def _read_message(self, message: Json, *, streamed: bool) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(message.get(name), str):
                self._add_reasoning(message[name], name)
                if message[name]:
                    break
        self._read_content(message.get("content"))
        self._reply.refusal += message.get("refusal") or ""
        for detail in message.get("reasoning_details") or ():
            if not (streamed and self._details and _extend(self._details[-1], detail)):
                self._details.append(dict(detail))
            if not (message.get("reasoning") or message.get("reasoning_content")):
                self._add_reasoning(detail.get("text") or detail.get("summary") or "", "")
        if extra := message.get("extra_content"):
            self._reply.provider_data["fields"] = {"extra_content": extra}
        legacy = message.get("function_call") or {}
        for piece in message.get("tool_calls") or ([{"function": legacy}] if any(legacy.values()) else ()):
            self._read_call(piece, streamed=streamed)

    def _read_content(self, content: Any) -> None:
        if isinstance(content, str):
            self._text.append(content)
            self.emit(content)
            return
        for part in content or ():
            if isinstance(part, str):
                self._read_content(part)
            elif part.get("type") in ("text", "output_text"):
                self._read_content(part.get("text"))
            elif part.get("type") == "refusal":
                self._reply.refusal += part.get("refusal") or ""
            elif part.get("type") == "thinking":
                inner = part.get("thinking") or ""
                text = inner if isinstance(inner, str) else "".join(each.get("text", "") for each in inner)
                self._add_reasoning(text, "thinking")

    def _add_reasoning(self, text: str, source: str) -> None:
        if source and (text or not self._reasoning_field):
            self._reasoning_field = source
        self._reasoning.append(text)
        self.emit(text, "reasoning")

    def _read_call(self, piece: Json, *, streamed: bool) -> None:
        function = piece.get("function") or {}
        id, name, index = piece.get("id") or "", function.get("name") or "", piece.get("index")
        arguments = function.get("arguments")
        call = self._continued(id, name, index, arguments) if streamed else None
        if call is None:
            if streamed and not (id or name or arguments or piece.get("extra_content")):
                return
            self._calls.append(call := _Call())
        self._at_index[index] = self._at_index[None] = call
        call.id, call.name = call.id or id, call.name or name
        if isinstance(arguments, str) and isinstance(call.arguments, str):
            call.arguments += arguments
        elif arguments:
            call.arguments = arguments
        call.extra = merged(call.extra, piece.get("extra_content") or {})

    def _continued(self, id: str, name: str, index: int | None, arguments: Any) -> _Call | None:
        """The call that a fragment belongs to. Servers leave out the index, the id or both, or reuse them."""
        call = self._at_index.get(index)
        if call is None:
            starts = id or name or (arguments and index is not None)
            return None if starts else self._at_index.get(None)
        if id and call.id and id != call.id:
            return next((other for other in self._calls if other.id == id and not name), None)
        if name and call.name and (name != call.name or (arguments and _is_complete_json(call.arguments))):
            return None
        return call

    def assemble(self) -> ReplyBuilder:
        reply = self._reply
        reply.text, reply.reasoning = "".join(self._text), fix_surrogates("".join(self._reasoning))
        for call in self._calls:
            reply.add_call(call.id, call.name, call.arguments)
        if any(call.extra for call in self._calls):
            reply.provider_data["calls"] = [call.extra for call in self._calls]
        source = self._reasoning_field
        if self._details:
            reply.provider_data.setdefault("fields", {})["reasoning_details"] = self._details
        elif source == "thinking":
            reply.provider_data["thinking"] = reply.reasoning
        elif source == "reasoning_content" or (source and reply.reasoning and reply.calls):
            reply.provider_data.setdefault("fields", {})[source] = reply.reasoning
        return reply


def _is_complete_json(arguments: Any) -> bool:
    try:
        return isinstance(arguments, dict) or isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _with_results_answered(turns: Iterable[Json]) -> Iterator[Json]:
    """Put a turn of the model's between a tool's result and a user's message."""
    previous = None
    for turn in turns:
        if (previous, turn["role"]) == ("tool", "user"):
            yield {"role": "assistant", "content": "OK"}
        previous = turn["role"]
        yield turn


def _extend(detail: Json, piece: Json) -> bool:
    """Join a streamed fragment of reasoning to the one before, since a signature covers the whole text."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    if key is None or any(detail.get(same) != piece.get(same) for same in ("type", "index")):
        return False
    if detail.get("signature") and piece.get(key):
        return False
    text = (detail.get(key) or "") + (piece.get(key) or "")
    detail.update({name: value for name, value in piece.items() if value})
    if text:
        detail[key] = text
    return True


def read_usage(usage: Json | None, sent: str, received: str, *cache_aliases: str) -> Usage:
    """Token counts in either OpenAI protocol. The two differ only in what they call input and output."""
    cached = [int_at(usage, f"{sent}_details", "cached_tokens"), *(int_at(usage, k) for k in cache_aliases)]
    input, output = int_at(usage, sent), int_at(usage, received)
    reasoning = int_at(usage, f"{received}_details", "reasoning_tokens")
    # Gemini and xAI bill reasoning as output, but count it only in the total.
    if input is not None and (hidden := (int_at(usage, "total_tokens") or 0) - input - (output or 0)) > 0:
        output, reasoning = (output or 0) + hidden, reasoning or hidden
    return Usage(
        calls=1,
        input_tokens=input,
        output_tokens=output,
        cache_read_tokens=next((tokens for tokens in cached if tokens is not None), None),
        cache_write_tokens=int_at(usage, f"{sent}_details", "cache_write_tokens"),
        reasoning_tokens=reasoning,
    )
