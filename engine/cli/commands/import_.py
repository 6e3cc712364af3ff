"""`stateward import`."""

import contextlib
from typing import Annotated

import typer

from stateward.engine.cli import stores, terminal, words
from stateward.engine.cli.events import text_of
from stateward.engine.cli.options import StoreOption
from stateward.engine.journal import open_store, transfer


def command(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="What `export` wrote, or - for standard input.")
    ],
    store: StoreOption = None,
) -> None:
    """Add the runs of an export to a store.

    A bad file adds nothing, and runs that the store has already are skipped.
    """
    where = stores.location(store)
    # Read first, so that a bad file leaves no empty store behind.
    export = transfer.read(text_of(file), "standard input" if file == "-" else repr(file))
    with contextlib.closing(open_store(where)) as opened:
        added = transfer.add(opened, export)
    terminal.say(f"Imported {words.count(len(added), 'new run')}.")
