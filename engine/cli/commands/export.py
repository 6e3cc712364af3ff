"""`stateward export`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.stores import open_archive


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="The runs. Else all.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Else standard output.")
    ] = None,
    store: options.Store = None,
) -> None:
    """Write runs and their children as JSON Lines."""
    with open_archive(store) as archive:
        if output is not None:
            exported = archive.export(output, ids or None)
            terminal.say(f"Wrote {formatting.count(len(exported), 'run')} to {output}.")
            return
        with tempfile.TemporaryDirectory() as folder:
            archive.export(file := Path(folder, "runs.jsonl"), ids or None)
            with file.open("rb") as lines:
                while block := lines.read(1 << 20):
                    terminal.write(block)
