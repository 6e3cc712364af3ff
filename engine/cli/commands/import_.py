"""`stateward import`."""

import contextlib
from typing import Annotated

import typer

from stateward.engine.cli import formatting, options, stores, terminal
from stateward.engine.cli.events import read_text
from stateward.engine.journal import open_store, transfer


def command(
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
