"""The arguments and options that commands share, and parsers for durations and times."""

import contextlib
import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from stateward.engine.cli.errors import UsageError

TARGET_FORMS = "module:name, path/to/file.py:name, or a ready-made one such as inbox"
STORE_DEFAULT = "Default: $STATEWARD_STORE, or else stateward.db."

Target = Annotated[str, typer.Argument(metavar="TARGET", help=f"The machine: {TARGET_FORMS}.")]
RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, as `stateward runs` lists it.")]
RunTarget = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="TARGET",
        help="Where the run's machine is defined. Default: the TARGET that started it.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="An argument for the function that TARGET names. May be repeated."
    ),
]
Store = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH", help=f"A SQLite file or a database URL. {STORE_DEFAULT}"),
]
Actor = Annotated[
    str | None,
    typer.Option("--actor", metavar="NAME", help="Who is doing this. It is recorded in the journal."),
]
Metadata = Annotated[
    str | None,
    typer.Option("--metadata", metavar="JSON", help="A JSON object about the actor, such as their role."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines, and nothing else.")]
Grace = Annotated[
    str, typer.Option(metavar="TIME", help="How long activities have to finish after SIGTERM or Ctrl-C.")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Do not show transitions.")]

_UNITS = {
    **dict.fromkeys(("", "s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hour"), 3_600),
    **dict.fromkeys(("d", "day"), 86_400),
    **dict.fromkeys(("w", "week"), 604_800),
}
_DURATION = re.compile(r"(\d{1,7}(?:\.\d+)?) ?([a-z]*)")


@dataclasses.dataclass
class Settings:
    """The group of options that give a target its settings."""

    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:MODEL", help="The model, such as ollama:qwen3.")
    ] = None
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The address of the model's server.")
    ] = None
    assignments: Assignments = None

    def parse(self) -> dict[str, str]:
        settings = {}
        for assignment in self.assignments or ():
            key, equals, value = assignment.partition("=")
            if not (key and equals):
                raise UsageError(f"--set {assignment!r} is not a setting. Write --set NAME=VALUE.")
            settings[key.replace("-", "_")] = value
        return settings | {
            k: v for k, v in (("model", self.model), ("base_url", self.base_url)) if v is not None
        }


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let commands share a group of options, which typer has no way to do.

    A group is a keyword-only parameter whose type is a dataclass. Typer sees the dataclass's fields in its place.
    """
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def expanded(**values: object) -> None:
        for name, group in groups.items():
            values[name] = group(*(values.pop(field.name) for field in dataclasses.fields(group)))
        command(**values)

    expanded.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    return expanded


def metadata(text: str | None, option: str = "--metadata") -> dict[str, Any] | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(text), dict):
            return data
    raise UsageError(f"""{option} takes a JSON object, such as '{{"role": "supervisor"}}'.""")


def duration(text: str, *, needs_unit: bool = False) -> timedelta:
    """A length of time, such as 90s, 15min, 2h or 30d. A bare number is seconds, where that is harmless."""
    found = _DURATION.fullmatch(text.strip().lower())
    unit = found and _UNITS.get(found[2].removesuffix("s") if len(found[2]) > 2 else found[2])
    if not found or not unit or (needs_unit and not found[2]):
        raise UsageError(f"{text!r} is not a length of time. Write one as 90s, 15min, 2h, 30d or 4w.")
    return timedelta(seconds=float(found[1]) * unit)


def moment(text: str) -> datetime | timedelta:
    """A date, a time (local, unless it names a zone), or a length of time ago."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        if text.strip()[-1:].isalpha() and _DURATION.fullmatch(text.strip().lower()):
            return duration(text)
    raise UsageError(f"{text!r} is not a time. Write 2026-03-01, 2026-03-01T09:30, or how long ago: 2h, 30d.")
