"""Reads pydantic-ai's responses and stream events."""

from dataclasses import replace

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import messages as ai
from pydantic_ai.models import StreamedResponse
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_jsonable_python

from stateward.engine.core.errors import Failure
from stateward.engine.core.messages import Chunk, Reply, Usage
from stateward.engine.core.text import fix_all_surrogates
from stateward.engine.models.codec import ReplyBuilder
from stateward.engine.models.wire import Json

PARTS = TypeAdapter(
    list[ai.ModelResponsePart],
    config=ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"),
)
_TAGS = ("id", "provider_name", "provider_details")
"""The fields of a text or a call that hold its signature, if it has one."""
_SOURCE = ("model_name", "provider_name", "provider_url", "canonical_system")
"""The fields of a response by which pydantic-ai decides that its signatures may be sent back."""
_STOP_REASONS: dict[str | None, str] = {"stop": "stop", "tool_call": "stop", "content_filter": "refusal"}


def chunk_in(event: ai.ModelResponseStreamEvent) -> Chunk | None:
    match event:
        case ai.PartStartEvent(part=part):
            return chunk_of(part)
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)) if text:
            return Chunk(text=text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought)) if thought:
            return Chunk(text=thought, kind="reasoning")
    return None


def chunk_of(part: ai.ModelResponsePart) -> Chunk | None:
    if isinstance(part, ai.TextPart | ai.ThinkingPart) and part.content:
        return Chunk(text=part.content, kind="text" if isinstance(part, ai.TextPart) else "reasoning")
    return None


def failed_calls_in(stream: StreamedResponse) -> list[object]:
    """A list that gains each call that Groq could not parse, as the stream is read.

    pydantic-ai ends such a stream just as if it had been cut off, and only this private method sees the error.
    """
    failed: list[object] = []

    def note(written: object) -> tuple[()]:
        failed.append(written)
        return ()

    vars(stream)["_map_tool_use_failed"] = note
    return failed


def failed_call(response: ai.ModelResponse) -> ai.ModelResponse:
    """The response, with the server's own reason for it put back."""
    return replace(response, finish_reason="error", provider_details={"finish_reason": "tool_use_failed"})


def reply_from(response: ai.ModelResponse, origin: str) -> Reply | Failure:
    reply = ReplyBuilder(
        stop_reason=_stop_reason(response),
        refusal=str((response.provider_details or {}).get("refusal") or ""),
        usage=_usage(response.usage),
        model=response.model_name,
        id=response.provider_response_id,
    )
    layout: list[Json] = []
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            reply.text += part.content
            layout.append({"text": len(part.content), **_tags(part)})
        elif isinstance(part, ai.ToolCallPart):
            reply.add_call(part.tool_call_id, part.tool_name, part.args)
            layout.append({"call": True, **_tags(part)})
        else:
            reply.reasoning += part.content if isinstance(part, ai.ThinkingPart) else ""
            layout.append({"opaque": PARTS.dump_json([fix_all_surrogates(part)]).decode()})
    if any("opaque" in slot or "tags" in slot for slot in layout):
        reply.provider_data = {
            "layout": layout,
            "source": {name: getattr(response, name) for name in _SOURCE},
        }
    return reply.build(origin)


def _tags(part: ai.TextPart | ai.ToolCallPart) -> Json:
    if not (part.id or part.provider_details):
        return {}
    return {"tags": to_jsonable_python({name: getattr(part, name) for name in _TAGS}, bytes_mode="base64")}


def _stop_reason(response: ai.ModelResponse) -> str:
    """pydantic-ai's reason where that is exact, and else the provider's own."""
    if response.state == "suspended":
        return "pause_turn"
    own = str((response.provider_details or {}).get("finish_reason") or "")
    if response.finish_reason == "length":  # which it also says of a full context window
        return own if own.startswith("model_") else "length"
    return _STOP_REASONS.get(response.finish_reason) or own or response.finish_reason or "stop"


def _usage(used: RequestUsage) -> Usage:
    """pydantic-ai has 0 for a count that was not reported."""
    return Usage(
        calls=1,
        input_tokens=used.input_tokens or None,
        output_tokens=used.output_tokens or None,
        cache_read_tokens=used.cache_read_tokens or None,
        cache_write_tokens=used.cache_write_tokens or None,
        reasoning_tokens=used.output_reasoning_tokens or None,
    )
