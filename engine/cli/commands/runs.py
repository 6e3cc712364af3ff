"""`stateward runs`."""

from stateward.engine.cli import terminal
from stateward.engine.cli.options import StoreOption
from stateward.engine.cli.stores import open_archive


def command(store: StoreOption = None) -> None:
    """List the runs in a store, newest first."""
    with open_archive(store) as archive:
        terminal.table(("ID", "STATUS"), [(run.id, run.status) for run in archive.runs()])
