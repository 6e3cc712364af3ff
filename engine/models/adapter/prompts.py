"""Writes a request as pydantic-ai's messages and parameters."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote_to_bytes

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from stateward.engine.core.documents import PDF, Document
from stateward.engine.core.messages import Image, Message, Request, Schema, ToolCall, legal_name
from stateward.engine.core.tool_schemas import with_object_root
from stateward.engine.models import history, schemas
from stateward.engine.models.adapter.replies import PARTS
from stateward.engine.models.attachments import NO_PDFS, OTHER_KIND
from stateward.engine.models.profile import Profile
from stateward.engine.models.wire import Json

_CALL_ID = r"[A-Za-z0-9_.:|-]{1,128}"
"""The table narrows this for a provider that needs it."""


def objection(model: Model, document: Document) -> str | None:
    kinds = model.profile.get("supported_document_media_types", {PDF})
    if model.profile.get("supports_document_input", True) and document.media_type in kinds:
        return None
    return NO_PDFS if document.media_type == PDF else OTHER_KIND


def prompt_for(
    model: Model, request: Request, origin: str, profile: Profile
) -> tuple[list[ai.ModelMessage], ModelRequestParameters]:
    messages = request.messages
    parameters = ModelRequestParameters(function_tools=list(map(_tool, request.tools)))
    if request.output:
        can_enforce = model.profile.get("supports_json_schema_output") and (
            profile.format_with_tools or not request.tools
        )
        # The narrowest dialect, so that pydantic-ai need not drop anything to suit a provider.
        if can_enforce and (schema := schemas.strict(request.output.json_schema, schemas.ANTHROPIC)):
            output = OutputObjectDefinition(schema, legal_name(request.output.name), strict=True)
            parameters = replace(parameters, output_mode="native", output_object=output)
        else:
            messages = history.with_schema_prompt(request)
    legal_id = re.compile(rf"(?={_CALL_ID}\Z)(?:{profile.call_id})")
    fixed = history.fix_tool_calls(history.without_blanks(messages), legal_id, unique_ids=True)
    return _conversation(fixed, origin), parameters


def _tool(tool: Schema) -> ToolDefinition:
    schema = with_object_root(tool.json_schema)
    return ToolDefinition(
        name=tool.name, description=tool.description or None, parameters_json_schema=schema, strict=False
    )


def _conversation(messages: Sequence[Message], origin: str) -> list[ai.ModelMessage]:
    """All that lies between two of the model's replies is one request."""
    result: list[ai.ModelMessage] = []
    tools: dict[str | None, str] = {}
    for message in messages:
        if message.role == "assistant":
            tools |= {call.id: call.name for call in message.tool_calls}
            if (response := _response(message, origin)).parts:
                result.append(response)
        elif result and isinstance(last := result[-1], ai.ModelRequest):
            last.parts = [*last.parts, _request_part(message, tools)]
        else:
            result.append(ai.ModelRequest([_request_part(message, tools)]))
    return result


def _request_part(message: Message, tools: dict[str | None, str]) -> ai.ModelRequestPart:
    if message.role == "system":
        return ai.SystemPromptPart(message.content)
    files = [*map(_image, message.images), *map(_document, message.documents)]
    content = [*filter(None, [message.content]), *files] if files else message.content
    if message.role == "user":
        return ai.UserPromptPart(content)
    return ai.ToolReturnPart(
        tools.get(message.call_id, "unknown"),
        content,
        message.call_id or "",
        outcome="failed" if message.is_error else "success",
    )


def _image(image: Image) -> ai.UserContent:
    header, _, body = image.url.partition(",")
    if not header.startswith("data:"):
        return ai.ImageUrl(image.url)
    data = base64.b64decode(body) if header.endswith(";base64") else unquote_to_bytes(body)
    return ai.BinaryContent(data, media_type=header.removeprefix("data:").partition(";")[0])


def _document(document: Document) -> ai.UserContent:
    if (data := document.data) is None:
        return ai.DocumentUrl(document.url, media_type=document.media_type, identifier=document.name)
    return ai.BinaryContent(data, media_type=document.media_type, identifier=document.name)


def _response(message: Message, origin: str) -> ai.ModelResponse:
    """Reasoning and signatures go back only to the model that made them."""
    data = message.provider_data or {}
    own: Json = data if data.get("origin") == origin else {}
    return ai.ModelResponse(list(_response_parts(message, own.get("layout", []))), **own.get("source", {}))


def _response_parts(message: Message, layout: list[Json]) -> Iterator[ai.ModelResponsePart]:
    for slot, piece in history.interleave(message, layout):
        if isinstance(piece, ToolCall):
            yield ai.ToolCallPart(piece.name, piece.arguments, piece.id, **slot.get("tags", {}))
        elif piece is None:
            yield from PARTS.validate_json(slot["opaque"])
        elif piece.strip() or "tags" in slot:  # blank text goes back only to carry its signature
            yield ai.TextPart(piece, **slot.get("tags", {}))
