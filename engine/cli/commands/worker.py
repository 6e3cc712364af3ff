"""`stateward worker`."""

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
    temporal: Annotated[
        str, typer.Option(metavar="ADDRESS", envvar="STATEWARD_TEMPORAL", help="The server, as HOST:PORT.")
    ],
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    settings: SetOption = None,
    store: StoreOption = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Temporal's namespace.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="The task queue, if not stateward.MACHINE.")
    ] = None,
    lease: Annotated[
        str, typer.Option(metavar="TIME", help="How long a worker may be silent before it counts as lost.")
    ] = "30s",
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="How many activities at once.")] = 1_000,
    grace: GraceOption = "30s",
    quiet: QuietOption = False,
) -> None:
    """Do the work of runs that Temporal drives.

    Start as many as you need, all with the same store. SIGTERM or Ctrl-C lets the activities under way finish.
    """
    from stateward.engine.temporal.agent import attach

    silence, patience = duration(lease), duration(grace)
    with open_agent(Target.of(target, model, base_url, settings), store) as opened:
        attach(opened.agent, temporal, namespace=namespace, queue=queue, lease=silence)
        keep_serving(opened, None, jobs, patience, quiet)
