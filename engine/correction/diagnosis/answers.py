"""Telling an activity that refused a model's answer from one that could not read a service's reply.

Both raise pydantic's `ValidationError`. The first is `invalid`, and a retry asks the model again. The second
may come after an effect, so it must not be retried blindly.
"""

import json
import re
from collections.abc import Iterator, Mapping

from pydantic import BaseModel, ValidationError

from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.vocabulary import LLMResponseReceived, ToolCallSucceeded


def rejects_an_answer(error: ValidationError, work: AttemptState | None) -> bool:
    """Whether all that pydantic refused was given to this work by a model, or by a call that may be repeated."""
    answers = list(_answers(work)) if work else []
    if not answers:
        return False
    refused = {text for fault in error.errors()[:10] for text in _values(fault["input"])}
    return all(any(_occurs(text, answer) for answer in answers) for text in refused)


def _answers(work: AttemptState) -> Iterator[str]:
    for event in work.calls.values():
        if isinstance(event, LLMResponseReceived):
            yield event.reply.text
            yield from (call.arguments for call in event.reply.message.tool_calls)
        elif isinstance(event, ToolCallSucceeded) and event.name in work.repeatable:
            yield event.result if isinstance(event.result, str) else json.dumps(event.result)


def _values(data: object) -> Iterator[str]:
    """The keys and plain values in some data, as text."""
    if isinstance(data, BaseModel):
        data = data.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if isinstance(data, Mapping | list | tuple) and data:
        for part in data.items() if isinstance(data, Mapping) else data:
            yield from _values(part)
    elif isinstance(data, bytes):
        yield data.decode(errors="replace")
    elif isinstance(data, float) and data.is_integer():
        yield str(int(data))
    else:
        yield "null" if data is None else str(data).strip()


def _occurs(text: str, answer: str) -> bool:
    if not text:
        return '""' in answer or not answer.strip()
    forms = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    if len(text) > 20:
        return any(form in answer for form in forms)
    # A short value must stand alone, or 1 would be found in any text that has the digit.
    return any(re.search(rf"(?i)(?<!\w){re.escape(form)}(?!\w)", answer) for form in forms)
