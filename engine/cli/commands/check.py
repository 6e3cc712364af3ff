"""`stateward check`."""

from typing import Annotated

import typer

from stateward.engine.cli import options, terminal
from stateward.engine.cli.targets import Target

_MAX_STATES = 15
"""A longer table would push the verdict off the screen."""


def command(
    target: options.Target,
    strict: Annotated[bool, typer.Option("--strict", help="Count warnings as faults.")] = False,
    visits: Annotated[
        bool, typer.Option("--visits", help="List the most visits of each state, however many there are.")
    ] = False,
    as_json: options.Json = False,
    *,
    settings: options.Settings,
) -> None:
    """Prove a machine safe without running it.

    Gives a shortest path to each fault, and the most visits that each state can get. Lists what is proved of the
    states, and what is enforced on each tool. Exits with 1 on a fault.
    """
    source = Target(target, settings.parse())
    with terminal.json_lines_if(as_json) as emit:
        report = source.app().machine.check(strict=strict)
        if emit:
            emit(report.to_dict())
        else:
            terminal.verdict(str(report), good=bool(report))
            terminal.say()
            if visits or len(report.visits) <= _MAX_STATES:
                rows = [[s, _bound(report.visits_per_turn[s]), _bound(n)] for s, n in report.visits.items()]
                terminal.table(["state", "most visits a turn", "a run"], rows)
            else:
                terminal.say(
                    f"--visits lists the most visits that each of the {len(report.visits)} states can get."
                )
    raise typer.Exit(0 if report else 1)


def _bound(visits: int | None) -> str:
    return "no bound" if visits is None else f"{visits:,}"
