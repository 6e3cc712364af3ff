"""`stateward check`."""

from typing import Annotated

import typer

from stateward.engine.cli import options, terminal
from stateward.engine.cli.targets import Target


def command(
    target: options.Target,
    strict: Annotated[bool, typer.Option("--strict", help="Count warnings as faults.")] = False,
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
            rows = [
                [name, _bound(report.visits_per_turn[name]), _bound(n)] for name, n in report.visits.items()
            ]
            terminal.table(["state", "most visits a turn", "a run"], rows)
            terminal.say()
            terminal.verdict(str(report), good=bool(report))
    raise typer.Exit(0 if report else 1)


def _bound(visits: int | None) -> str:
    return "no bound" if visits is None else f"{visits:,}"
