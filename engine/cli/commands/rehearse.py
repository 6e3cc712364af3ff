"""`stateward rehearse`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.targets import Target

if TYPE_CHECKING:
    from stateward.engine.testing import Scenario, Trial


def command(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="A Scenario, as module:name or path/to/file.py:name.")
    ],
    combinations: Annotated[
        int, typer.Option(min=0, help="How many random combinations of faults to try.")
    ] = 200,
    faults: Annotated[int, typer.Option(min=2, help="The most faults in one combination.")] = 3,
    seed: Annotated[int, typer.Option(help="The seed for choosing the combinations.")] = 0,
    script: Annotated[
        list[str] | None,
        typer.Option(
            "--replay",
            metavar="FAULT",
            help="Play one run with exactly these faults. Give it once for each fault.",
        ),
    ] = None,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the rows never taken: .svg, .png, .pdf, .dot or .mmd."),
    ] = None,
    as_json: options.Json = False,
    assignments: options.Assignments = None,
) -> None:
    """Run a machine against fakes, with every failure and crash.

    For each invariant that is broken, it finds a short list of faults that breaks it, and exits with 1.
    """
    from stateward.engine.testing import rehearse, replay

    if script and draw:
        raise UsageError("--draw shows what a whole rehearsal missed. Leave out --replay.")
    with terminal.json_lines_if(as_json) as emit:
        scenario = _scenario(Target(target, options.Settings(assignments=assignments).parse()))
        if script:
            trial = replay(scenario, script)
            if emit:
                emit({"ok": not trial.broken, "broken": trial.broken, "outcome": trial.outcome.to_dict()})
            else:
                _show_trial(trial)
            raise typer.Exit(1 if trial.broken else 0)
        result = rehearse(scenario, combinations=combinations, faults=faults, seed=seed)
        if emit:
            emit(result.to_dict())
        else:
            terminal.verdict(str(result), good=result.ok and not result.unaccepted)
            if first := next((breach.script for breach in result.breaches if breach.script), None):
                flags = [("--set", each) for each in assignments or ()] + [
                    ("--replay", each) for each in first
                ]
                again = formatting.command("rehearse", target, store=None, options=sum(flags, ()))
                terminal.say(f"To replay the first: {again}")
    if draw:
        result.picture().save(draw)
    raise typer.Exit(0 if result else 1)


def _scenario(target: Target) -> "Scenario":
    from stateward.engine.testing import Scenario

    found = target.load()
    if not isinstance(found, Scenario):
        raise UsageError(
            f"{target.name} gives a {type(found).__name__}, and a rehearsal repeats every effect hundreds of times, "
            "so it must be told which fakes to use. Name a stateward.engine.testing.Scenario(machine, first_event, "
            "deps=Fakes), or a function that returns one."
        )
    return found


def _show_trial(trial: "Trial") -> None:
    outcome = trial.outcome
    rows = []
    for record in outcome.records:
        seconds, kind = f"{record.time - outcome.created:,.1f}", str(record.data.get("kind") or "")
        rows.append([str(record.seq), seconds, record.source or "", record.type, kind, record.target or ""])
    terminal.table(["record", "seconds", "in", "event", "kind", "to"], rows)
    terminal.say(f"{outcome.status} in {outcome.state!r}")
    for name, why in trial.broken.items():
        terminal.say(("breach", "red"), f", {name}: {why}")
