"""`stateward run`."""

import dataclasses
import secrets
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from stateward.engine.cli import options, terminal
from stateward.engine.cli.agents import open_agent
from stateward.engine.cli.batch import Batch
from stateward.engine.cli.errors import UsageError, summarize
from stateward.engine.cli.events import starts_with
from stateward.engine.cli.inputs import InputReader
from stateward.engine.cli.reporting import interruptible, show_transitions
from stateward.engine.cli.targets import Target, as_app
from stateward.engine.core.app import App, BadInput, Input
from stateward.engine.core.arguments import check_id
from stateward.engine.core.events import Started

_WORST_FIRST = (2, 1, 3, 0)
_NOTHING = "The input holds nothing to run."


def command(
    target: options.Target,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT",
            help="JSON for the first event, a JSON or JSONL file, - for standard input, or a query. "
            "A target may read other kinds.",
        ),
    ] = None,
    *,
    settings: options.Settings,
    store: options.Store = None,
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="The id for the run. If it exists, it is not started again."),
    ] = None,
    actor: options.Actor = None,
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="How many runs work at once.")] = 4,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show outcomes, but not transitions.")] = False,
    as_json: options.Json = False,
) -> None:
    """Run a machine on each input.

    The exit status is the first that applies: 2 if an input was bad, 1 if a run failed, 3 if a run waits, or 0.
    """
    chosen = Target(target, settings.parse())
    built = chosen.build()
    if actor is not None:
        check_id(actor, "--actor")
    has_bar = not (as_json and sys.stdout.isatty())
    with terminal.json_lines_if(as_json) as emit:
        source = _read(as_app(built), inputs or [])
        # A pipe may never end, so if the target has its own reader, process its inputs as they arrive.
        is_live = "-" in (inputs or ()) and as_app(built).read is not None and not sys.stdin.seekable()
        items = [] if is_live else list(source)
        inputs_by_run = _inputs_by_run([item for item in items if isinstance(item, Input)], id)
        bad = [item for item in items if isinstance(item, BadInput)]
        for item in bad:
            terminal.error(item.message)
        if not inputs_by_run and not is_live:
            if not bad:
                terminal.warn(_NOTHING)
            raise typer.Exit(2 if bad else 0)
        with open_agent(chosen, store, built) as opened:
            batch = Batch(opened, inputs_by_run, actor, emit, len(bad))
            if emit is None and not quiet:
                show_transitions(opened.agent, batch.prefix)
            total = sum(map(len, inputs_by_run.values())) if has_bar else 0
            try:
                with interruptible(opened, batch.active), terminal.progress(total) as advance:
                    opened.block(
                        lambda: batch.follow(source, id, jobs) if is_live else batch.work(jobs, advance)
                    )
            finally:
                batch.report_unfinished()
            if not batch.exit_statuses:
                terminal.warn(_NOTHING)
            if emit is None and batch.finished + batch.bad > 1:
                batch.print_summary()
    raise typer.Exit(next((status for status in _WORST_FIRST if status in batch.exit_statuses), 0))


def _read(app: App, arguments: Sequence[str]) -> Iterator[Input | BadInput]:
    reader = InputReader(app.machine)
    if not arguments:
        if app.read is not None or not starts_with(app.machine._table.first, Started):
            advice = "Name the files that it is to read." if app.read else reader.advice
            raise UsageError(f"machine {app.machine.name!r} needs an INPUT. {advice}")
        yield Input(Started())
    for argument in arguments:
        try:
            yield from (app.read or reader)(argument)
        except UsageError as error:
            yield BadInput(str(error))
        except Exception as error:
            yield BadInput(f"{terminal.one_line(argument)}: {summarize(error)}")


def _inputs_by_run(inputs: Sequence[Input], id: str | None) -> dict[str, list[Input]]:
    """Each run's inputs, in order, by its id."""
    if id is not None:
        if len(inputs) > 1 and not all(item.send for item in inputs):
            raise UsageError(
                f"--id names one run, and there are {len(inputs):,} inputs. Give one, or leave it out."
            )
        inputs = [dataclasses.replace(item, id=check_id(id, "--id")) for item in inputs]
    inputs_by_run: dict[str, list[Input]] = {}
    for item in inputs:
        inputs_by_run.setdefault(secrets.token_hex(8) if item.id is None else item.id, []).append(item)
    return inputs_by_run
