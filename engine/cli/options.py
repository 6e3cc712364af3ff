"""The arguments and options that commands share, and the readers of times that people type."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from stateward.engine.cli.mistakes import Mistake

TargetArgument = Annotated[
    str, typer.Argument(metavar="TARGET", help="A shipped name, module:name or path/to/file.py:name.")
]
IdArgument = Annotated[str, typer.Argument(metavar="ID", help="A run's id, as `stateward runs` lists it.")]
TargetOption = Annotated[
    str | None,
    typer.Option("--target", metavar="TARGET", help="The run's machine, if not the one that started it."),
]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="PROVIDER:MODEL", help="The model, such as ollama:qwen3.")
]
BaseUrlOption = Annotated[
    str | None, typer.Option("--base-url", metavar="URL", help="Where the model is served.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Another of the target's settings. May be repeated."),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store", metavar="PATH", help="A SQLite file or a URL. Else $STATEWARD_STORE, else stateward.db."
    ),
]
ActorOption = Annotated[
    str | None, typer.Option("--actor", metavar="NAME", help="Who is doing this, for the journal.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines, and nothing else.")]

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
        raise Mistake(f"{text!r} is not a length of time. Write one as 90s, 15min, 2h, 30d or 4w.")
    return timedelta(seconds=float(found[1]) * unit)


def moment(text: str) -> datetime | timedelta:
    """A date, a time (local, unless it names a zone), or a length of time ago."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        if text.strip()[-1:].isalpha() and _DURATION.fullmatch(text.strip().lower()):
            return duration(text)
    raise Mistake(f"{text!r} is not a time. Write 2026-03-01, 2026-03-01T09:30, or how long ago: 2h, 30d.")
