"""`stateward delete`."""

from typing import Annotated

import typer

from stateward.engine.cli import options, terminal
from stateward.engine.cli.stores import open_archive


def command(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The runs to remove.")],
    store: options.Store = None,
) -> None:
    """Remove runs and their children for good."""
    with open_archive(store) as archive:
        for run in [archive.get(id) for id in dict.fromkeys(ids)]:  # a mistyped id stops it before it begins
            archive.delete(run.id)
            terminal.say(f"Deleted {run.id}.")
