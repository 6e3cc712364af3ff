"""Records, times and commands, in the words that the terminal shows."""

import json
import shlex
from datetime import datetime
from typing import Any

from stateward.diagrams.labels import count as count
from stateward.engine.cli.terminal import one_line
from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Timeout
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import (
    LLMRequestSent,
    LLMResponseReceived,
    ToolCallRequested,
    ToolCallSucceeded,
)
from stateward.engine.journal.postgres.address import without_password

_STATUS_STYLES = {
    "done": "green",
    "failed": "red",
    "cancelled": "red",
    "waiting": "yellow",
    "running": "cyan",
}


def status(name: str) -> tuple[str, str]:
    return name, f"bold {_STATUS_STYLES[name]}"


def local_time(seconds: float, format: str = "%Y-%m-%d %H:%M:%S") -> str:
    """In local time."""
    return datetime.fromtimestamp(seconds).strftime(format)


def summary(record: Record, width: int) -> str:
    """What a record's event says, on one line."""
    data = record.data
    if holds(record, LLMRequestSent):
        text = f"{data['model']}, {count(sum(end - start for start, end in data['spans']), 'message')}"
    elif holds(record, LLMResponseReceived):
        message = data["reply"]["message"]
        calls = (f"{call['name']}({call['arguments']})" for call in message["tool_calls"])
        text = " ".join([message["content"], *calls])
    elif holds(record, ToolCallRequested):
        text = f"{data['name']}({_fields(data['arguments'])})"
    elif holds(record, ToolCallSucceeded):
        text = f"{data['name']} gave {_json(data['result'])}"
    elif holds(record, Timeout):
        text = data["timer"]
    else:
        text = _summarize_fields(data)
    return one_line(text, width)


def _summarize_fields(data: Any) -> str:
    """A failure's kind and message, a text's content, or else the fields, simple ones first."""
    if not isinstance(data, dict):
        return _json(data)
    if data.keys() >= {"kind", "message", "source"} or data.keys() >= {"kind", "message", "call"}:
        return f"{data['kind']}: {data['message']}"
    if isinstance(data.get("content"), str):
        return str(data["content"])
    if len(data) == 1 and isinstance(inner := next(iter(data.values())), dict):
        return _summarize_fields(inner)
    return _fields(dict(sorted(data.items(), key=lambda field: isinstance(field[1], dict | list))))


def command(*words: str, store: str | None, options: tuple[str, ...] = ()) -> str:
    """A command line to paste into a shell. `words` are the command's name and its arguments."""
    name, *arguments = words
    options += ("--store", without_password(store)) if store else ()
    if any(word.startswith("-") for word in arguments):
        arguments, options = [*options, "--", *arguments], ()
    return " ".join(["stateward", name, *map(_quoted, (*arguments, *options))])


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode(errors="surrogateescape")) + "'"


def _fields(data: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={_json(value)}" for name, value in data.items() if value not in (None, "", [], {})
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
