"""`stateward import`."""

import contextlib
import io
from pathlib import Path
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
    text, where = text_of(file), stores.location(store)
    name = "standard input" if file == "-" else repr(file)
    if stores.is_file(where) and not Path(where).exists():  # so that a bad file leaves no empty store behind
        transfer.load(open_store(None), io.StringIO(text, newline=None), name)
    with contextlib.closing(open_store(where)) as opened:
        added = transfer.load(opened, io.StringIO(text, newline=None), name)
    terminal.say(f"Imported {words.count(len(added), 'new run')}.")
