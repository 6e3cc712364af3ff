"""Whether a record of a playback says what the stored one says, apart from what no replay could reproduce."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, cast

from stateward.diagrams.differences import Difference, first_difference
from stateward.diagrams.graph import Step
from stateward.engine.core.credentials import MASK
from stateward.engine.core.records import Record

_YEARS = 10 * 365 * 86_400.0
_VARYING = re.compile(
    r"((?<= at )0x[0-9a-f]{6,16}\b|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?|(?<![\d.])\d{10}(?:\.\d+)?(?!\d))"
)
"""An object's address, or a time in ISO 8601 or in seconds since 1970."""


@dataclass(frozen=True)
class Allowance:
    """What may differ in the records of one visit."""

    now: float = 0.0
    seconds: float = 0.0
    """If the work has read `run.now()`, which is not journalled: how far apart two readings may be."""
    ids: Mapping[str, str] = field(default_factory=dict)
    """The stored id of each child that has another in the playback."""

    def apply(self, new: Any, stored: Any) -> Any:
        """`new`, with the stored value wherever the two differ only as allowed."""
        if isinstance(new, dict) and isinstance(stored, dict):
            return {
                name: self.apply(part, stored[name]) if name in stored else part for name, part in new.items()
            }
        if isinstance(new, list) and isinstance(stored, list):
            return [*map(self.apply, new, stored), *new[len(stored) :]]
        if isinstance(new, str) and isinstance(stored, str):
            return stored if new == stored or self._is_same_text(new, stored) else new
        # A tool that is said to return a float may have returned 1.
        if {type(new), type(stored)} <= {int, float}:
            return stored if new == stored or self._is_same_time(new, stored) else new
        return stored if stored == MASK else new

    def _is_same_text(self, new: str, stored: str) -> bool:
        if self.ids:
            top = re.escape(min(self.ids, key=len).rpartition("/")[0].partition("/")[0])
            new = re.sub(rf"{top}(?:/[\w.-]*\w)+", lambda found: self.ids.get(found[0], found[0]), new)
        if MASK in stored:
            return _fits_mask(new, stored.split(MASK))
        ours, theirs = _VARYING.split(new), _VARYING.split(stored)
        return ours[::2] == theirs[::2] and all(map(self._is_same_token, ours[1::2], theirs[1::2]))

    def _is_same_token(self, new: str, stored: str) -> bool:
        if new == stored or new[:2] == stored[:2] == "0x":
            return True
        try:
            return self._is_same_time(_seconds(new), _seconds(stored))
        except ValueError:
            return False

    def _is_same_time(self, new: float, stored: float) -> bool:
        if not (self.seconds and all(self.now - _YEARS < time < self.now + _YEARS for time in (new, stored))):
            return False
        rounding = 1 if new % 1 == stored % 1 == 0 else 0
        return abs(new - stored) <= self.seconds + rounding


def difference(
    stored: Record | None,
    new: Record | None,
    allowance: Allowance,
    stored_data: dict[str, Any] | None = None,
    new_data: dict[str, Any] | None = None,
) -> Difference | None:
    """What differs between two records, either of which may be missing. Data that is given replaces theirs."""
    if stored is not None and stored_data is None:
        stored_data = stored.data
    if new is not None and new_data is None:
        new_data = new.data
    if stored is not None and new is not None and stored.type == new.type:
        new_data = allowance.apply(new_data, stored_data)
    return first_difference(_trace(stored, stored_data), _trace(new, new_data))


def whole_prompt(sent: dict[str, Any], numbered: list[dict[str, Any]]) -> dict[str, Any]:
    """The data of an `LLMRequestSent` as if it were its run's first, so that it holds all its messages."""
    messages = [message for start, end in sent["spans"] for message in numbered[start:end]]
    return {**sent, "call": "", "new": messages, "spans": [[0, len(messages)]]}


def with_one_system_message(prompt: dict[str, Any]) -> dict[str, Any]:
    """The first release sent system messages as it was given them. Today those at the start are joined."""
    leading = list(takewhile(lambda message: message["role"] == "system", prompt["new"]))
    if len(leading) < 2:
        return prompt
    text = "\n\n".join(dict.fromkeys(filter(None, (message["content"] for message in leading))))
    messages = [leading[0] | {"content": text}, *prompt["new"][len(leading) :]]
    return {**prompt, "new": messages, "spans": [[0, len(messages)]]}


def _trace(record: Record | None, data: dict[str, Any] | None) -> list[Step]:
    if record is None or data is None:
        return []
    tag = record.type
    if tag == "ToolCallResumed":
        tag, data = "ToolCallRequested", {**data, "arguments": {}}
    elif tag == "ToolCallPaused":
        tag, data = "ToolCallSucceeded", {**data, "result": {"question": data["question"], **data["data"]}}
    is_call = record.kind == "note" and tag.startswith(("LLM", "ToolCall"))
    step = {"run": record.run, "seq": record.seq, "type": tag, "data": data, "detail": record.detail}
    return [cast(Step, step | {"kind": "note" if is_call else "stay", "target": None})]


def _fits_mask(text: str, parts: list[str]) -> bool:
    """Whether the text has these parts in order, with anything where a secret was masked between them."""
    first, *middle, last = parts
    at = len(first)
    for part in middle:
        if (found := text.find(part, at)) < 0:
            return False
        at = found + len(part)
    return text.startswith(first) and text.endswith(last) and len(text) - len(last) >= at


def _seconds(token: str) -> float:
    return datetime.fromisoformat(token).replace(tzinfo=UTC).timestamp() if "-" in token else float(token)
