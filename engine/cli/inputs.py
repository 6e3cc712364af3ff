"""Reads the INPUTs of `stateward run`: JSON, files of it, standard input, or plain text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.events import event_class, example, parse, read_text, source_name, takes_query
from stateward.engine.cli.terminal import one_line
from stateward.engine.core.app import BadInput, Input
from stateward.engine.core.events import Event, is_event
from stateward.engine.core.machine import Machine
from stateward.engine.core.vocabulary import UserQueryReceived

_JSON_FILES = (".json", ".jsonl", ".ndjson")


class InputReader:
    """Reads the INPUTs of a target that has no `read` of its own."""

    def __init__(self, machine: Machine) -> None:
        first = machine._table.first
        self._machine = machine
        self._sends = first.kind == "waiting" and bool(first.takes)
        declared = first.takes if self._sends else first.declared_inputs
        self._kinds = [kind for kind in declared if is_event(kind) and kind is not Event]
        self._takes_text = takes_query(first, by_send=self._sends)

    @property
    def advice(self) -> str:
        if self._takes_text:
            return "Give it a query as plain text."
        if self._kinds:
            return f"Give it {self._kinds[0].__name__} as JSON, like '{example(self._kinds[0])}', or a file of that."
        return """Give it JSON, like '{"type": "EventName", "data": {}}'."""

    def __call__(self, argument: str) -> Iterator[Input | BadInput]:
        if self._looks_like_json(argument):
            yield from self._documents(argument, "INPUT")
        elif argument == "-" or self._names_a_file(argument):
            text = read_text(argument)
            if not text.strip():
                yield BadInput(f"{source_name(argument)} is empty. {self.advice}")
            elif argument == "-" and self._takes_text and not self._looks_like_json(text):
                yield Input(UserQueryReceived(content=text.strip()), send=self._sends)
            else:
                yield from self._documents(text, source_name(argument))
        elif self._takes_text and argument.strip():
            yield Input(UserQueryReceived(content=argument), send=self._sends)
        else:
            yield BadInput(f"{one_line(argument, 100)!r} is neither JSON nor a file. {self.advice}")

    def _looks_like_json(self, text: str) -> bool:
        start = "".join(text[:200].split())
        return start.startswith(("{", "[{") if self._takes_text else ("{", "["))

    def _names_a_file(self, argument: str) -> bool:
        try:
            exists = bool(argument) and Path(argument).exists()
        except OSError:
            return False
        if argument.lower().endswith(_JSON_FILES):
            return exists or not (self._takes_text and " " in argument)
        return exists and not self._takes_text

    def _documents(self, text: str, source: str) -> Iterator[Input | BadInput]:
        """Read JSON that holds one object, an array of them, or one on each line."""
        whole = _decoded(text)
        lines = {f"{source} line {n}": line for n, line in enumerate(text.split("\n"), 1) if line.strip()}
        if isinstance(whole, list):
            lines = {f"{source} item {n}": json.dumps(item) for n, item in enumerate(whole, 1)}
        elif whole is not None or not any(x[0] == "{" and _decoded(x) is not None for x in lines.values()):
            lines = {source: text}
        if not lines:
            yield BadInput(f"{source} is an empty array. {self.advice}")
        for label, line in lines.items():
            try:
                yield Input(self._event(line), label="" if label == "INPUT" else label, send=self._sends)
            except UsageError as error:
                yield BadInput(f"{label}: {error}")

    def _event(self, text: str) -> Event:
        data = _decoded(text)
        tagged = isinstance(data, dict) and data.keys() == {"type", "data"} and isinstance(data["type"], str)
        if tagged and not any(data.keys() <= kind.model_fields.keys() for kind in self._kinds):
            return parse([event_class(self._machine, data["type"])], json.dumps(data["data"]))
        if not self._kinds and not (isinstance(data, dict) and "content" in data and self._takes_text):
            raise UsageError(
                """the first state names no event. Write {"type": "EventName", "data": {...}}."""
            )
        return parse(self._kinds or [UserQueryReceived], text)


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
