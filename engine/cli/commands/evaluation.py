"""`stateward eval`."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stateward.engine.cli import options, stores, targets, terminal
from stateward.engine.cli.errors import UsageError, summarize
from stateward.engine.cli.filters import Filters
from stateward.engine.journal.store import Store
from stateward.engine.runtime.archive import Archive

if TYPE_CHECKING:
    from stateward.engine.testing import RunResult


def command(
    target: options.Target,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="The runs to play. Default: all.")
    ] = None,
    *,
    store: Annotated[
        str | None,
        typer.Option(
            "--store",
            metavar="PATH",
            help=f"A SQLite file, a database URL or an export. {options.STORE_DEFAULT}",
        ),
    ] = None,
    filters: Filters,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=1, max=10**9, metavar="N", help="Play only the newest N."),
    ] = None,
    assume: Annotated[
        list[str] | None,
        typer.Option(metavar="STATE", help="Do not run this state: use its stored result. May be repeated."),
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Really ask the model. This costs money.")] = False,
    repeat: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="With --live: play each run N times.")
    ] = 1,
    fakes: Annotated[
        list[str] | None,
        typer.Option(
            "--fake",
            metavar="TOOL=MODULE:NAME",
            help="With --live: a function for the tool's unrecorded calls. May be repeated.",
        ),
    ] = None,
    passes: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="With --live: your test, a function of (stored, replayed)."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as a page that works offline.")
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a short report, for a pull request.")
    ] = None,
    as_json: options.Json = False,
    settings: options.Settings,
) -> None:
    """Play stored runs against today's code, and report what differs.

    Every call is answered from the recording, and the store is not changed. Activities do run, so an effect outside
    run.call really happens: name such a state with --assume. Exits with 1 unless every run passes.
    """
    from stateward.engine.testing import evaluate
    from stateward.engine.testing.evaluation.archive import open_source

    if not live and (option := "--repeat" if repeat > 1 else "--fake" if fakes else passes and "--passes"):
        raise UsageError(
            f"{option} is for a live evaluation: a recorded one comes out the same each time. Add --live."
        )
    _check_reports({"--html": html, "--markdown": markdown}, store)
    chosen = filters.parse()
    with terminal.json_lines_if(as_json) as emit, contextlib.ExitStack() as stack:
        built = targets.Target(target, settings.parse()).build()
        app = targets.as_app(built)
        source, _ = open_source(built if targets.has_own_store(built, store) else stores.location(store))
        stack.callback(source.close)
        runs = _runs(source, app.machine.name, ids, chosen, limit)
        with terminal.progress(len(runs)) as advance:

            def on_result(result: "RunResult") -> None:
                advance()
                if emit:
                    emit(result.to_dict())

            try:
                evaluation = evaluate(
                    built,
                    source,
                    runs,
                    assume=assume or (),
                    live=live,
                    repeat=repeat,
                    fakes=dict(map(_fake, fakes or ())),
                    passes=_function(passes) if passes else None,
                    on_result=on_result,
                )
            except ValueError as error:  # a state that is not there
                raise UsageError(str(error)) from None
        if emit:
            emit({name: value for name, value in evaluation.to_dict().items() if name != "runs"})
        else:
            terminal.verdict(str(evaluation), good=bool(evaluation))
        for file, write in ((markdown, evaluation.to_markdown), (html, evaluation.to_html)):
            if file is not None:
                file.write_text(write(), encoding="utf-8", newline="\n")
                terminal.warn(f"Wrote {file}.")
    raise typer.Exit(0 if evaluation else 1)


def _check_reports(files: dict[str, Path | None], store: str | None) -> None:
    """Before any run is played, since a live evaluation costs money."""
    taken = {os.path.realpath(stores.location(store)): "the store"}
    for option, file in files.items():
        if file is None:
            continue
        if file.is_dir() or not file.parent.is_dir():
            raise UsageError(
                f"{option} {str(file)!r} cannot be written. Name a file in a folder that exists."
            )
        if (other := taken.setdefault(os.path.realpath(file), option)) != option:
            raise UsageError(f"{option} names the same file as {other}. Name another.")


def _runs(
    store: Store, machine: str, ids: list[str] | None, filters: dict[str, Any], limit: int | None
) -> list[str]:
    """The ids to evaluate, oldest first. Those that were given are narrowed by any filter."""
    from stateward.engine.testing.evaluation.selection import runs_of

    if ids and limit is None and not any(value is not None for value in filters.values()):
        return list(dict.fromkeys(ids))
    playable = set(runs_of(store, machine))
    listed = [run.id for run in Archive(store).runs(**filters, children=True) if run.id in playable]
    if not ids:
        return listed[:limit][::-1]
    given = set(ids)
    missing = [id for id in dict.fromkeys(ids) if store.head(id) is None]  # these are reported
    return [id for id in listed if id in given][:limit][::-1] + missing


def _fake(text: str) -> tuple[str, Callable[..., Any]]:
    tool, equals, name = text.partition("=")
    if not (tool and equals):
        raise UsageError(f"--fake {text!r} names no tool. Write --fake get_order=fakes.py:get_order.")
    return tool, _function(name)


def _function(name: str) -> Callable[..., Any]:
    try:
        found = targets.find(name)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot load {name}: {summarize(error)}") from error
    if not callable(found):
        raise UsageError(f"{name} is a {type(found).__name__}. Name a function.")
    return found
