"""Keeping tools' results within what a model is sent, and what one event holds."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from stateward.engine import Run
from stateward.machines.assistants.events import HandedOver, ToolAnswered
from stateward.machines.assistants.run_internals import internals

MAX_RESULT = 400_000
"""Characters, which is about 100,000 tokens."""
_HEADROOM = 1_000
"""Bytes for the event that holds a result."""
_PER_CHILD = 400
"""Bytes for what `Joined` says of a child, besides its result."""


def cut(text: str, limit: int) -> str:
    """The text, or its two ends with a note between them. The end is kept since totals and errors come last."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    note = f"[The result was cut: {len(text) - limit:,} of its {len(text):,} characters are left out here.]"
    return f"{text[: limit - tail]}\n{note}\n{text[len(text) - tail :]}"


def fitted(run: Run[Any], result: ToolAnswered, among: int = 1) -> ToolAnswered:
    """The result, with less in it if it would not fit in an event that holds `among` results."""
    return _within(result, _room(run) // among - _PER_CHILD * (among > 1))


def handed_over(
    run: Run[Any], reason: str, kind: str, code: str | None, results: Sequence[ToolAnswered]
) -> HandedOver:
    """The event. If the results do not all fit in it, each gets an equal share, and then the oldest go."""
    reason = cut(reason, _room(run) // 12)
    room = _room(run) - len(to_json(reason))
    if sum(map(_size, results)) > room:
        kept = []
        for result in reversed([_within(result, room // len(results)) for result in results]):
            if (size := _size(result)) <= room:
                kept.append(result)
                room -= size
        results = kept[::-1]
    return HandedOver(reason=reason, kind=kind, code=code, results=tuple(results))


def _room(run: Run[Any]) -> int:
    payload = internals(run)._payload_limit
    return payload - min(_HEADROOM, payload // 8)


def _within(result: ToolAnswered, size: int) -> ToolAnswered:
    if _size(result) <= size:
        return result
    if result.images or result.documents:
        content = f"{result.content}\n[Its images and documents are too large to keep, and are left out.]"
        result = result.model_copy(update={"content": content, "images": (), "documents": ()})
    text, limit = result.content, len(result.content)
    while limit and _size(result) > size:
        limit = min(limit, size) // 2
        result = result.model_copy(update={"content": min(text, cut(text, limit), key=len)})
    return result


def _size(result: ToolAnswered) -> int:
    """Its bytes in a child's payload, which is JSON inside JSON."""
    return len(to_json(to_json(result).decode()))
