"""The arguments and options that commands share, and parsers for durations and times."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from stateward.engine.cli.errors import UsageError

Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="A shipped name, module:name or path/to/file.py:name.")
]
RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, as `stateward runs` lists it.")]
RunTarget = Annotated[
    str | None,
    typer.Option("--target", metavar="TARGET", help="The run's machine, if not the one that started it."),
]
Model = Annotated[
    str | None, typer.Option("--model", metavar="PROVIDER:MODEL", help="The model, such as ollama:qwen3.")
]
BaseUrl = Annotated[str | None, typer.Option("--base-url", metavar="URL", help="Where the model is served.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Another of the target's settings. May be repeated."),
]
Store = Annotated[
    str | None,
    typer.Option(
        "--store", metavar="PATH", help="A SQLite file or a URL. Else $STATEWARD_STORE, else stateward.db."
    ),
]
Actor = Annotated[
    str | None, typer.Option("--actor", metavar="NAME", help="Who is doing this, for the journal.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines, and nothing else.")]
Grace = Annotated[str, typer.Option(metavar="TIME", help="How long work may go on after a signal.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Do not show transitions.")]

_UNITS = {
    **dict.fromkeys(("", "s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hour"), 3_600),
    **dict.fromkeys(("d", "day"), 86_400),
    **dict.fromkeys(("w", "week"), 604_800),
}
_DURATION = re.compile(r"(\d{1,7}(?:\.\d+)?) ?([a-z]*)")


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
