"""`stateward worker`."""

from typing import Annotated

import typer

from stateward.engine.cli import options
from stateward.engine.cli.agents import open_agent
from stateward.engine.cli.serving import serve_until_stopped
from stateward.engine.cli.targets import Target


def command(
    target: options.Target,
    temporal: Annotated[
        str, typer.Option(metavar="ADDRESS", envvar="STATEWARD_TEMPORAL", help="The server, as HOST:PORT.")
    ],
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    settings: options.Settings = None,
    store: options.Store = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's namespace.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The task queue, if not stateward.MACHINE.")
    ] = None,
    lease: Annotated[
        str, typer.Option(metavar="TIME", help="How long a worker may be silent before it counts as lost.")
    ] = "30s",
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="How many activities at once.")] = 1_000,
    grace: options.Grace = "30s",
    quiet: options.Quiet = False,
) -> None:
    """Do the work of runs that Temporal drives.

    Start as many as you need, all with the same store. SIGTERM or Ctrl-C lets the activities under way finish.
    """
    from stateward.engine.temporal.agent import attach

    lease_time, grace_period = options.duration(lease), options.duration(grace)
    with open_agent(Target.of(target, model, base_url, settings), store) as opened:
        attach(opened.agent, temporal, namespace=namespace, queue=queue, lease=lease_time)
        serve_until_stopped(opened, None, jobs, grace_period, quiet)
