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
        bool,
        typer.Option("--visits", help="List how often each state can be entered, even for a large machine."),
    ] = False,
    as_json: options.Json = False,
    *,
    settings: options.Settings,
) -> None:
    """Check a machine for faults without running it.

    Gives a shortest path to each fault, and how often each state can be entered. Lists the rules that are proved
    for states, and those that are enforced on tools. Exits with 1 if there is a fault.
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
