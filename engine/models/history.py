"""Prepares a conversation's earlier messages for sending, whichever model wrote them or hook edited them."""

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from stateward.engine.core.messages import Message, Request, ToolCall, legal_name
from stateward.engine.models.wire import Json

EMPTY, FAILED = "(empty)", "(failed)"
"""What is sent in place of blank text, and of a failed call's blank result."""


def fix_tool_calls(
    messages: Sequence[Message], legal_id: re.Pattern[str], *, unique_ids: bool
) -> list[Message]:
    """Give each call an id, a name and arguments that the provider takes, and its result the same id.

    What a message becomes depends only on those before it, so that a growing history keeps its prefix.
    """
    result = []
    used: set[str] = set()
    renamed: defaultdict[str | None, deque[str]] = defaultdict(deque)
    for position, message in enumerate(messages):
        if message.tool_calls:
            renamed.clear()
            if not unique_ids:
                used.clear()
            calls = []
            for place, call in enumerate(message.tool_calls):
                id = call.id
                if id in used or not legal_id.fullmatch(id):
                    digest = hashlib.sha256(f"{position} {place} {id!a}".encode()).hexdigest()
                    id = f"call_{digest[:24]}"
                    if not legal_id.fullmatch(id):
                        id = digest[:9]  # the narrowest rule is for nine letters and digits
                used.add(id)
                renamed[call.id].append(id)
                calls.append(ToolCall(id=id, name=legal_name(call.name), arguments=_valid(call.arguments)))
            message = message.model_copy(update={"tool_calls": tuple(calls)})
        elif (ids := renamed.get(message.call_id)) and (id := ids.popleft()) != message.call_id:
            message = message.model_copy(update={"call_id": id})
        result.append(message)
    return result


def _valid(arguments: str) -> str:
    """Wrap arguments that are not a JSON object. Servers reject them, but the model should see its mistake."""
    try:
        value = json.loads(arguments.strip() or "{}")
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return arguments if value else "{}"
    return json.dumps({"invalid_json": arguments}, ensure_ascii=False)


def without_blanks(messages: Sequence[Message]) -> list[Message]:
    """Many servers reject blank text. A blank system message is dropped, and a blank query or result says so.

    A model's own text is left to the caller, since a signature may depend on it.
    """
    result = []
    for message in messages:
        if message.role == "assistant" or message.content.strip():
            result.append(message)
        elif message.images or message.documents:
            result.append(message.model_copy(update={"content": ""}))
        elif message.role != "system":
            result.append(message.model_copy(update={"content": FAILED if message.is_error else EMPTY}))
    return result or [Message(role="user", content=EMPTY)]


def with_schema_prompt(request: Request) -> tuple[Message, ...]:
    """The messages, with the output schema in the system prompt, for a provider that cannot enforce it."""
    assert request.output is not None
    ask = "Give your final answer as JSON alone, with no other text, to fit this JSON schema:\n"
    return with_system_text(
        request.messages, ask + json.dumps(request.output.json_schema, ensure_ascii=False)
    )


def with_system_text(messages: Sequence[Message], text: str) -> tuple[Message, ...]:
    """Append text to the system prompt, or add one. Many chat templates allow only one system message."""
    if messages and messages[0].role == "system":
        text, messages = f"{messages[0].content}\n\n{text}", messages[1:]
    return (Message(role="system", content=text), *messages)


def interleave(message: Message, layout: Sequence[Json]) -> Iterator[tuple[Json, str | ToolCall | None]]:
    """Put a message's text and calls back among the opaque parts that they came with.

    A layout has `{"opaque": part}`, `{"text": length}` and `{"call": True}` slots. It holds no copy of the
    text or the arguments, so what is sent is the message as it now stands, after any edit or redaction.
    """
    text, calls = message.content, deque(message.tool_calls)
    edited = sum(slot.get("text", 0) for slot in layout) != len(text)
    for slot in layout:
        if "opaque" in slot:
            yield slot, None
        elif "text" in slot:
            end = len(text) if edited else slot["text"]
            if piece := text[:end]:
                yield slot, piece
            text = text[end:]
        elif calls:
            yield slot, calls.popleft()
    if text:
        yield {}, text
    yield from (({}, call) for call in calls)
