"""Keeping tools' results within what a model is sent, and what one event holds."""

from collections.abc import Sequence

from pydantic_core import to_json

from stateward.machines.assistants.events import ToolAnswered

MAX_RESULT = 400_000
"""Characters, which is about 100,000 tokens."""
_HEADROOM = 1_000
"""Bytes for the event that holds a result."""


def cut(text: str, limit: int) -> str:
    """The text, or its two ends with a note between them. The end is kept since totals and errors come last."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    note = f"[The result was cut: {len(text) - limit:,} of its {len(text):,} characters are left out here.]"
    return f"{text[: limit - tail]}\n{note}\n{text[len(text) - tail :]}"


def fitted(result: ToolAnswered, payload: int) -> ToolAnswered:
    """The result, with less in it if it would not fit in an event of `payload` bytes."""
    return _within(result, payload - min(_HEADROOM, payload // 8))


def all_fitted(results: Sequence[ToolAnswered], payload: int) -> tuple[ToolAnswered, ...]:
    """Results for one event. If they do not fit, each gets an equal share, and then the oldest go."""
    room = payload - min(_HEADROOM, payload // 8)
    if sum(map(_size, results)) <= room:
        return tuple(results)
    kept = []
    for result in reversed([_within(result, room // len(results)) for result in results]):
        if (size := _size(result)) <= room:
            kept.append(result)
            room -= size
    return tuple(reversed(kept))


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
    return len(to_json(result)) + 1
