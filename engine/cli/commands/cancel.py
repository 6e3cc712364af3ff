"""`stateward cancel`."""

from typing import Annotated

import typer

from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.options import ActorOption, IdArgument, JsonOption, StoreOption, TargetOption
from stateward.engine.cli.outcomes import drive


def command(
    id: IdArgument,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why, for the journal.", show_default=False)
    ] = "",
    actor: ActorOption = None,
    store: StoreOption = None,
    target: TargetOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a run and its children.

    Their work stops, in whichever process it is. A run that has ended is left as it is.
    """
    with reopen_agent(id, store, target) as opened:
        drive(opened, id, as_json, lambda: opened.agent.cancel(id, reason=reason, actor=actor), lambda _: 0)
