"""Earlier turns, made fit to send again, whichever model wrote them and whatever a hook did to them."""

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from stateward.engine.core.messages import Message, Request, ToolCall, legal_name
from stateward.engine.models.codec import Json
from stateward.engine.models.schemas import instruction


def normalize_tool_calls(
    messages: Sequence[Message], *, legal_id: re.Pattern[str], unique_ids: bool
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
                    id = "call_" + hashlib.sha256(f"{position} {place} {id!a}".encode()).hexdigest()[:24]
                used.add(id)
                renamed[call.id].append(id)
                calls.append(ToolCall(id=id, name=legal_name(call.name), arguments=_valid(call.arguments)))
            message = message.model_copy(update={"tool_calls": tuple(calls)})
        elif (ids := renamed.get(message.call_id)) and (id := ids.popleft()) != message.call_id:
            message = message.model_copy(update={"call_id": id})
        result.append(message)
    return result


def _valid(arguments: str) -> str:
    """Servers reject a history with broken JSON in it. Wrapped, the model can still see its mistake."""
    try:
        value = json.loads(arguments.strip() or "{}")
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return arguments if value else "{}"
    return json.dumps({"invalid_json": arguments}, ensure_ascii=False)


def with_schema_prompt(request: Request) -> Sequence[Message]:
    """The messages, with the output's schema in the system prompt."""
    assert request.output is not None
    return with_system_text(request.messages, instruction(request.output))


def with_system_text(messages: Sequence[Message], text: str) -> tuple[Message, ...]:
    """The text joins the system prompt if there is one, since many chat templates allow only one."""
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
    rest: list[Any] = [text, *calls] if text else [*calls]
    for part in rest:
        yield {}, part
