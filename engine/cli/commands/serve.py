"""`stateward serve`."""

from typing import Annotated

import typer

from stateward.engine.cli.agents import open_agent
from stateward.engine.cli.options import (
    BaseUrlOption,
    ModelOption,
    SetOption,
    StoreOption,
    TargetArgument,
    duration,
)
from stateward.engine.cli.serving import GraceOption, QuietOption, keep_serving
from stateward.engine.cli.targets import Target


def command(
    target: TargetArgument,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    settings: SetOption = None,
    store: StoreOption = None,
    jobs: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many stored runs it takes up at once.")
    ] = 1_000,
    grace: GraceOption = "30s",
    quiet: QuietOption = False,
) -> None:
    """Fire timers, resume crashed runs and bring in new work.

    SIGTERM or Ctrl-C lets the activities under way finish, starts no more, and exits 0. A second one exits at once.
    """
    patience = duration(grace)
    with open_agent(Target.of(target, model, base_url, settings), store) as opened:
        keep_serving(opened, opened.app.feed, jobs, patience, quiet)
