"""`stateward compare`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from stateward.diagrams.compare import SAME_PATH
from stateward.engine.cli import drawing, options, terminal
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.stores import open_archive


def command(
    first: Annotated[str, typer.Argument(metavar="ID", help="A run's id.")],
    second: Annotated[
        str, typer.Argument(metavar="OTHER", help="Another run of the same machine, such as a fork.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Draw both paths, as SVG.")
    ] = None,
    store: options.Store = None,
    *,
    style: drawing.Style,
    as_json: options.Json = False,
) -> None:
    """Show where two runs diverge, and what differs first.

    Their code is not needed. The exit status is 1 if they differ.
    """
    if output is not None and output.suffix.lower() != ".svg":
        raise UsageError(f"a comparison is drawn only as SVG. End {output.name!r} in .svg.")
    with open_archive(store) as archive:
        one, other = archive.get(first), archive.get(second)
        if one.machine != other.machine:
            raise UsageError(
                f"{first!r} is a run of {one.machine!r}, and {second!r} of {other.machine!r}. "
                "Compare two of one machine."
            )
        comparison = one.compare(other, **style.options())
    difference = comparison.difference
    differ = difference is not None or comparison.summary != SAME_PATH
    if output is not None:
        drawing.write_output(comparison.render(), output)
    if as_json:
        found = None if difference is None else dataclasses.asdict(difference)
        with terminal.json_lines() as emit:
            emit({"differ": differ, "summary": comparison.summary, "difference": found})
    else:
        terminal.say((comparison.summary, "bold"))
        if difference is not None:
            terminal.say(str(difference))
            for run, seq in filter(None, difference.records):
                terminal.say((f"  record {seq} of {run}", "dim"))
    raise typer.Exit(int(differ))
