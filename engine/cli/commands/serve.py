"""`stateward serve`."""

from typing import Annotated

import typer

from stateward.engine.cli import options
from stateward.engine.cli.agents import open_agent
from stateward.engine.cli.serving import serve_until_stopped
from stateward.engine.cli.targets import Target


def command(
    target: options.Target,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    settings: options.Settings = None,
    store: options.Store = None,
    jobs: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many stored runs it takes up at once.")
    ] = 1_000,
    grace: options.Grace = "30s",
    quiet: options.Quiet = False,
) -> None:
    """Fire timers, resume crashed runs and bring in new work.

    SIGTERM or Ctrl-C lets the activities under way finish, starts no more, and exits 0. A second one exits at once.
    """
    grace_period = options.duration(grace)
    with open_agent(Target.of(target, model, base_url, settings), store) as opened:
        serve_until_stopped(opened, opened.app.feed, jobs, grace_period, quiet)
