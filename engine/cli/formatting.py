"""Formats records, times and command lines for the terminal."""

import json
import shlex
from collections import Counter
from datetime import datetime
from typing import Any

from stateward.diagrams.labels import count as count
from stateward.engine.cli.terminal import one_line
from stateward.engine.core import vocabulary
from stateward.engine.core.builtin import holds, is_verdict
from stateward.engine.core.errors import failure_message
from stateward.engine.core.events import Timeout
from stateward.engine.core.joins import ChildEnded, ChildrenChecked, ChildrenStarted, Joined, Spawned
from stateward.engine.core.records import Record
from stateward.engine.core.rules.events import ChildCallsCopied
from stateward.engine.core.shared_log import ChildLogsCopied
from stateward.engine.journal.postgres.address import without_password

_COLOURS = {"done": "green", "failed": "red", "cancelled": "red", "waiting": "yellow", "running": "cyan"}
_EMPTY: tuple[object, ...] = (None, "", [], {})


def status(name: str) -> tuple[str, str]:
    return name, f"bold {_COLOURS[name]}"


def local_time(seconds: float, format: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(seconds).strftime(format)


def summary(record: Record, width: int) -> str:
    """A one-line summary of a record's event."""
    data = record.data
    if holds(record, vocabulary.LLMRequestSent):
        text = f"{data['model']}, {count(sum(end - start for start, end in data['spans']), 'message')}"
    elif holds(record, vocabulary.LLMResponseReceived):
        message = data["reply"]["message"]
        calls = (f"{call['name']}({call['arguments']})" for call in message["tool_calls"])
        text = " ".join([message["content"], *calls])
    elif holds(record, vocabulary.ToolCallRequested):
        text = f"{data['name']}({_fields(data['arguments'])})"
    elif holds(record, vocabulary.ToolCallSucceeded):
        text = f"{data['name']} gave {to_json(data['result'])}"
    elif holds(record, vocabulary.EventSent):
        text = f"to run {data['to']}: {data['type']}({_fields(data['data'])})"
    elif holds(record, ChildLogsCopied):
        text = _copied([(tag, payload) for _, tag, payload, _ in data["events"]])
    elif holds(record, ChildCallsCopied):
        text = f"{count(len(data['facts']), 'event')} of its children, kept for the rules"
    elif holds(record, ChildrenStarted) and "spawn" in data:
        text = f"{count(len(data['inputs']), 'child run')} queued by {data['spawn']}"
    elif holds(record, Spawned):
        text = ", ".join(data["ids"][:20])
    elif holds(record, ChildrenChecked):
        found = {"started": data["started"], "waiting": data["resting"], "ended": data["ended"]}
        text = ", ".join(f"{len(steps):,} {how}" for how, steps in found.items() if steps)
    elif holds(record, Joined):
        endings = Counter(child["status"] for child in data["children"])
        text = ", ".join(f"{number:,} {ending}" for ending, number in endings.items()) or "no children"
    elif holds(record, ChildEnded) and "spawn" in data:
        text = f"{data['child']['id']} {data['child']['status']}, {data.get('remaining', 0):,} to come"
    elif is_verdict(record):
        text = f"attempt {data['attempt']} {'passed' if data['ok'] else 'did not pass'}"
        text += "" if data["score"] is None else f", score {float(data['score']):g}"
        text += f": {data['feedback']}" if data["feedback"] else ""
    elif holds(record, Timeout):
        text = data["timer"]
    else:
        text = _summarize_fields(data)
    return one_line(text, width)


def _copied(events: list[tuple[str, str]]) -> str:
    """How the children's calls ended, or else how many events they added."""
    endings = {vocabulary.ToolCallSucceeded.__tag__: "succeeded", vocabulary.ToolCallFailed.__tag__: "failed"}
    calls = [f"{json.loads(payload).get('name')} {endings[tag]}" for tag, payload in events if tag in endings]
    return ", ".join(calls) or f"{count(len(events), 'event')} of its children"


def _summarize_fields(data: Any) -> str:
    """A failure's kind and message, a text's content, or else the fields, simple ones first."""
    if not isinstance(data, dict):
        return to_json(data)
    if data.keys() >= {"kind", "message", "source"} or data.keys() >= {"kind", "message", "call"}:
        return f"{data['kind']}: {failure_message(data)}"
    if isinstance(data.get("content"), str):
        return str(data["content"])
    if len(data) == 1 and isinstance(inner := next(iter(data.values())), dict):
        return _summarize_fields(inner)
    return _fields(dict(sorted(data.items(), key=lambda field: isinstance(field[1], dict | list))))


def command(name: str, *arguments: str, store: str | None, options: tuple[str, ...] = ()) -> str:
    """A `stateward` command line, quoted so that it can be pasted into a shell."""
    options += ("--store", without_password(store)) if store else ()
    if any(word.startswith("-") for word in arguments):
        arguments, options = (*options, "--", *arguments), ()
    return " ".join(["stateward", name, *map(_quoted, (*arguments, *options))])


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode(errors="surrogateescape")) + "'"


def _fields(data: dict[str, Any]) -> str:
    return ", ".join(f"{key}={to_json(value)}" for key, value in data.items() if value not in _EMPTY)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
