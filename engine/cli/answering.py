"""Putting a call's approval, or a tool's question, to the person at a terminal."""

import contextlib
import json
import sys
from typing import Any

from pydantic import JsonValue

from stateward.engine.cli import formatting, terminal
from stateward.engine.cli.errors import UsageError
from stateward.engine.core.approvers import Approver
from stateward.engine.core.events import Event
from stateward.engine.core.questions import typed_in
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.runtime.outcome import Outcome

_SKIP = "/skip"
_CHOICES = 'Answer y, or n with a reason if you like, or e with other arguments: e {"name": "value"}'


def show_approval(asking: Outcome) -> None:
    data = asking._last_taken().data
    # Never shortened: the user must see all of what they approve.
    what = call_line(data) if {"name", "arguments"} <= data.keys() else formatting.to_json(data)
    terminal.say(("Needs approval: ", "bold yellow"), what, f" {data.get('reason') or ''}".rstrip())
    if step := approver_of(asking):
        changed = " An approver has changed its arguments." if data.get("edited") else ""
        terminal.say(f"  It waits for {step}.{changed}")


def approver_of(waiting: Outcome) -> Approver | None:
    """The step that a call waits for. It is read from the record, so the machine's code is not needed."""
    return approver_in(waiting._last_taken())


def approver_in(record: Record) -> Approver | None:
    step = record.data.get("approver") if record.type == "ApprovalRequested" else None
    with contextlib.suppress(ValueError):
        return None if step is None else Approver.model_validate(step)
    return None


def edited_arguments(waiting: Outcome) -> dict[str, JsonValue] | None:
    """If an approver has changed a call's arguments: those that the next `Approve` must repeat."""
    data = waiting._last_taken().data
    return data["arguments"] if approver_of(waiting) and data.get("edited") else None


def read_approval(asking: Outcome) -> Event:
    call = asking.id
    while True:
        word, _, rest = read_line("[y]es, [n]o, [e]dit? ").partition(" ")
        word = word.lower().rstrip(",")
        if word in ("y", "yes") and not rest:
            return Approve(call=call, arguments=edited_arguments(asking))
        if word in ("n", "no"):
            return Reject(call=call, reason=rest.strip())
        if word in ("e", "edit"):
            with contextlib.suppress(ValueError, RecursionError):
                arguments = json.loads(rest or read_line("All the arguments, as JSON: "))
                if isinstance(arguments, dict):
                    return Approve(call=call, arguments=arguments)
        terminal.say(_CHOICES)


def ask_question(asking: Outcome) -> Event:
    """Read one answer, or for an object one for each of its fields."""
    data = asking._last_taken().data
    schema: dict[str, Any] = data.get("answer_schema", {})
    terminal.say(("Question: ", "bold yellow"), str(data.get("text", formatting.to_json(data))))
    fields = {} if "enum" in schema else schema.get("properties", {})
    answers: dict[str, JsonValue] = {}
    for name, part in (fields or {"": schema}).items():
        part = schema.get("$defs", {}).get(part.get("$ref", "").rpartition("/")[2], part)
        is_optional = bool(fields) and name not in schema.get("required", ())
        hint = f"{_wanted(part)}{', or nothing' * is_optional}; {_SKIP} declines"
        terminal.say((f"  {name}: {hint}" if name else f"  {hint}", "dim"))
        while not (line := read_line("? ")) and not is_optional:
            pass
        if line.partition(" ")[0] == _SKIP:
            return Reject(call=asking.id, reason=line.removeprefix(_SKIP).strip())
        if line:
            answers[name] = typed_in(line, part)
    return Respond(call=asking.id, answer=answers if fields else answers[""])


def _wanted(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return " | ".join(
            each if isinstance(each, str) else formatting.to_json(each) for each in schema["enum"]
        )
    words = {"string": "text", "boolean": "y or n", "integer": "a whole number", "number": "a number"}
    return str(
        schema.get("format") or words.get(str(schema.get("type"))) or f"JSON, {formatting.to_json(schema)}"
    )


def call_line(data: dict[str, object]) -> str:
    return f"{data['name']} {formatting.to_json(data['arguments'])}"


def read_line(prompt: str) -> str:
    try:
        return input(prompt if sys.stdin.isatty() else "").strip()
    except UnicodeError:
        raise UsageError(
            "the input is not UTF-8 text. Set the terminal, or save the file, as UTF-8."
        ) from None
    except (EOFError, KeyboardInterrupt):
        if sys.stdin.isatty():
            terminal.say()
        raise
