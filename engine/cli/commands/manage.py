"""The commands that remove runs or move them between stores: `delete`, `prune`, `export` and `import`."""

import contextlib
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stateward.engine.cli import formatting, options, stores, terminal
from stateward.engine.cli.events import read_text
from stateward.engine.journal import open_store, transfer


def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="The runs to remove.")],
    store: options.Store = None,
) -> None:
    """Remove runs and their children permanently."""
    with stores.open_archive(store) as archive:
        for run in [archive.get(id) for id in dict.fromkeys(ids)]:  # a mistyped id stops it before it begins
            archive.delete(run.id)
            terminal.say(f"Deleted {run.id}.")


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="How long ago a run must have ended, such as 12h or 30d.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and remove nothing.")] = False,
    store: options.Store = None,
) -> None:
    """Remove the runs that ended long ago.

    Runs that still work or wait are kept, however old.
    """
    age = options.duration(older_than, needs_unit=True)
    with stores.open_archive(store) as archive:
        if not dry_run:
            terminal.say(f"Deleted {formatting.count(len(archive.prune(age)), 'run')}.")
            return
        old = archive.runs(status=("done", "failed", "cancelled"), before=age)
        for run in old:
            terminal.say(run.id)
        terminal.warn(f"Would delete {formatting.count(len(old), 'run')}.")


def export(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="The runs to export. Default: all.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The file to write. Default: standard output."),
    ] = None,
    store: options.Store = None,
) -> None:
    """Write runs and their children as JSON Lines."""
    with stores.open_archive(store) as archive:
        if output is not None:
            exported = archive.export(output, ids or None)
            terminal.say(f"Wrote {formatting.count(len(exported), 'run')} to {output}.")
            return
        with tempfile.TemporaryDirectory() as folder:
            archive.export(file := Path(folder, "runs.jsonl"), ids or None)
            with file.open("rb") as lines:
                while block := lines.read(1 << 20):
                    terminal.write(block)


def import_(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="What `export` wrote, or - for standard input.")
    ],
    store: options.Store = None,
) -> None:
    """Add the runs of an export to a store.

    A bad file adds nothing, and runs that the store has already are skipped.
    """
    where = stores.location(store)
    # Read first, so that a bad file leaves no empty store behind.
    export = transfer.read(read_text(file), "standard input" if file == "-" else repr(file))
    with contextlib.closing(open_store(where)) as opened:
        added = transfer.add(opened, export)
    terminal.say(f"Imported {formatting.count(len(added), 'new run')}.")
