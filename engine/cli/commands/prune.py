"""`stateward prune`."""

from typing import Annotated

import typer

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.stores import open_archive


def command(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 12h or 30d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and remove nothing.")] = False,
    store: options.Store = None,
) -> None:
    """Remove the runs that ended long ago.

    Runs that still work or wait are kept, however old.
    """
    age = options.duration(older_than, needs_unit=True)
    with open_archive(store) as archive:
        if not dry_run:
            terminal.say(f"Deleted {formatting.count(len(archive.prune(age)), 'run')}.")
            return
        old = archive.runs(status=("done", "failed", "cancelled"), before=age)
        for run in old:
            terminal.say(run.id)
        terminal.warn(f"Would delete {formatting.count(len(old), 'run')}.")
