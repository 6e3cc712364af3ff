"""`stateward cancel`."""

from typing import Annotated

import typer

from stateward.engine.cli import options
from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.reporting import run_and_report


def command(
    id: options.RunId,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why, for the journal.", show_default=False)
    ] = "",
    actor: options.Actor = None,
    store: options.Store = None,
    target: options.RunTarget = None,
    as_json: options.Json = False,
) -> None:
    """End a run and its children.

    Their work stops, in whichever process it is. A run that has ended is left as it is.
    """
    with reopen_agent(id, store, target) as opened:
        cancel = opened.agent.cancel
        run_and_report(opened, id, as_json, lambda: cancel(id, reason=reason, actor=actor), lambda _: 0)
