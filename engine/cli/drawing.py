"""What `draw` and `diff` share: formats, drawing options, saved graphs, and writing the output."""

import json
import sys
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stateward.diagrams import Graph, Options, to_mermaid
from stateward.diagrams.picture import SUFFIXES
from stateward.engine.cli import terminal
from stateward.engine.cli.errors import UsageError, did_you_mean
from stateward.engine.cli.events import read_text


class Theme(StrEnum):
    """The values of --theme."""

    light = "light"
    dark = "dark"


Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write to this file. Its suffix gives the format."),
]

_FORMAT_OF: dict[str, str] = {**SUFFIXES, ".json": "json", ".txt": "text"}


@dataclass
class Style:
    """The group of options that say how a diagram is drawn."""

    theme: Annotated[Theme, typer.Option(help="The colours.")] = Theme.light
    fold: Annotated[
        bool | None,
        typer.Option(
            "--fold-recovery/--no-fold-recovery",
            help="Show all recovery as text, or draw everything. By default a large machine folds its retries.",
        ),
    ] = None
    collapse: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Draw a group, an Each or a Spawn as one box. May be repeated."),
    ] = None
    no_legend: Annotated[bool, typer.Option("--no-legend", help="Leave the legend out.")] = False

    def options(self) -> Options:
        return {
            "theme": self.theme.value,
            "fold_recovery": self.fold,
            "collapse": self.collapse or None,
            "legend": not self.no_legend,
        }


def choose_format(named: str | None, output: Path | None, formats: Collection[str], default: str) -> str:
    """The format that --format names, else that of the file's suffix, else the default."""
    if named is not None:
        format = _FORMAT_OF.get(f".{named.lower()}", named.lower())
        if format not in formats:
            raise UsageError(
                f"{named!r} is not a format here.{did_you_mean(named, formats)} Use {', '.join(formats)}."
            )
    elif output is not None:
        usable = {suffix: format for suffix, format in _FORMAT_OF.items() if format in formats}
        if output.suffix.lower() not in usable:
            raise UsageError(
                f"{output.name!r} does not name a format. End it in {', '.join(usable)}, or pass --format."
            )
        format = usable[output.suffix.lower()]
    else:
        format = default
    if output is None and format in ("png", "pdf") and sys.stdout.isatty():
        raise UsageError(f"a {format.upper()} cannot be shown in a terminal. Pass -o FILE.{format}.")
    return format


def saved_graph(path: str) -> Graph:
    try:
        graph: Graph = json.loads(read_text(path))
        to_mermaid(graph)  # a check, since it reads every field
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        why = str(error).partition(" Pass what")[0].rstrip(".")
        raise UsageError(
            f"{path} is not a saved graph ({why}). Make one with: stateward draw TARGET -o FILE.json"
        ) from None
    return graph


def write_output(data: bytes, output: Path | None) -> None:
    """Write to the file, creating its folder if need be, or else to standard output."""
    if output is None:
        terminal.write(data)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(data)
    terminal.warn(f"Wrote {output}")
