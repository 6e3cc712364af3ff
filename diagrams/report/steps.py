"""A run's records round its first difference, each in a line or two."""

import json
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


def around(trace: list[Step], run: str, seq: int | None) -> list[Line]:
    """The records of `run` near the one numbered `seq`, or with None its last ones."""
    own = [step for step in trace if step["run"] == run]
    shown = [step for step in own if step["seq"] == seq or _is_shown(step)]
    at = next((n for n, step in enumerate(shown) if step["seq"] == seq), len(shown))
    start, end = max(0, at - _BEFORE), at + 1 + _AFTER
    lines = [Line(None, f"{start:,} earlier")] if start else []
    for step in shown[start:end]:
        what, detail = (labels.clip(text[: 2 * _LENGTH], _LENGTH) for text in _described(step))
        lines.append(Line(step["seq"], what, detail, step["seq"] == seq))
    return lines + [Line(None, f"{len(shown) - end:,} more")] * (len(shown) > end)


def _is_shown(step: Step) -> bool:
    return step["kind"] not in ("note", "late") or step["type"].startswith(("LLM", "ToolCall"))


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
