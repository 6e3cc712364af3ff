"""A run's records round its first difference, each in a line or two."""

import json
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from stateward.diagrams import labels
from stateward.diagrams.graph import Step
from stateward.diagrams.path import failure

_BEFORE, _AFTER = 3, 6
_LENGTH = 140


class Line(NamedTuple):
    """One record, or with no `seq` a remark such as "3 more"."""

    seq: int | None
    what: str
    detail: str = ""
    is_difference: bool = False


def side_by_side(
    traces: Sequence[list[Step]], places: Sequence[tuple[str, int | None]], *, are_exact: Sequence[bool]
) -> list[list[Line]]:
    """For each trace, the records of a run near the one with this `seq`, or with None its last ones.

    If neither place is exact, the difference is at the first lines from there on that do not read alike.
    """
    shown, at = list[list[Step]](), list[int]()
    for trace, (run, seq), is_exact in zip(traces, places, are_exact, strict=True):
        own = [s for s in trace if s["run"] == run and (_is_shown(s) or (is_exact and s["seq"] == seq))]
        shown.append(own)
        at.append(next((n for n, step in enumerate(own) if seq and step["seq"] >= seq), len(own)))
    alike = 0
    if not any(are_exact):
        pairs = zip(shown[0][at[0] :], shown[1][at[1] :], strict=False)
        alike = sum(1 for _ in takewhile(lambda pair: _described(pair[0]) == _described(pair[1]), pairs))
    return [_around(own, place + alike) for own, place in zip(shown, at, strict=True)]


def _around(shown: list[Step], at: int) -> list[Line]:
    start, end = max(0, at - _BEFORE), at + 1 + _AFTER
    lines = [Line(None, f"{start:,} earlier")] if start else []
    for number, step in enumerate(shown[start:end], start):
        what, detail = (labels.clip(text[: 2 * _LENGTH], _LENGTH) for text in _described(step))
        lines.append(Line(step["seq"], what, detail, number == at))
    return [*lines, Line(None, f"{len(shown) - end:,} more" if len(shown) > end else "no further record")]


def _is_shown(step: Step) -> bool:
    return step["type"].startswith(("LLM", "ToolCall")) if step["kind"] == "note" else step["kind"] != "late"


def _described(step: Step) -> tuple[str, str]:
    data = step["data"]
    if step["kind"] != "note":
        ends = [name for name in (step["source"], step["target"]) if name is not None]
        what = " → ".join(ends) if step["kind"] == "move" else f"{step['kind']} in {ends[-1]}"
        said = failure(step) or data.get("content")
        return what, ": ".join([step["row"] or step["type"], *([said] if isinstance(said, str) else [])])
    match step["type"], data:
        case "LLMRequestSent", {"model": model}:
            return f"asks {model}", ""
        case "LLMResponseReceived", {"reply": {"message": message}}:
            calls = ", ".join(call["name"] for call in message.get("tool_calls", ()))
            return "the model replies", message.get("content") or f"with a call to {calls}" * bool(calls)
        case "ToolCallRequested", {"name": name, "arguments": arguments}:
            return f"calls {name}", _brief(arguments)
        case "ToolCallSucceeded", {"name": name, "result": result}:
            return f"{name} returns", _brief(result)
        case (("ToolCallFailed" | "LLMRequestFailed"), {"kind": kind, "message": message}):
            return f"{data.get('name') or data.get('model')} fails", f"{kind}: {message}"
    return step["type"], _brief(data)


def _brief(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
