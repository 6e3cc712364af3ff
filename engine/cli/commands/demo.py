"""`stateward demo`."""

import inspect
import itertools
import os
import re
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from stateward.engine.cli import formatting, terminal
from stateward.engine.cli.errors import UsageError, did_you_mean, summarize
from stateward.engine.runtime.outcome import Outcome

_FIRST = ("inbox", "outage")


def command(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="The demos to run. Default: all.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path("stateward-demo"),
) -> None:
    """Run the demos, with no API key, network or set-up.

    These are real runs. Nothing in DIR is overwritten: a second time, the files go into DIR/2.
    """
    demos = metadata.entry_points(group="stateward.demos")
    known = [*(name for name in _FIRST if name in demos.names), *sorted(demos.names - set(_FIRST))]
    for name in names or ():
        if name not in known:
            raise UsageError(
                f"there is no demo {name!r}.{did_you_mean(name, known)} There are: {', '.join(known)}."
            )
    chosen = list(dict.fromkeys(names or known))
    if out.exists() and not out.is_dir():
        raise UsageError(f"{str(out)!r} is a file. Give --out a folder.")
    places = itertools.chain([out], (out / str(number) for number in itertools.count(2)))
    root = next(
        p for p in places if not p.is_file() and not any(os.path.lexists(p / name) for name in chosen)
    )
    for name in chosen:
        (root / name).mkdir(parents=True)

    jobs: list[tuple[Path, Outcome, Future[None]]] = []
    failures: list[str] = []
    with ThreadPoolExecutor(2) as pool:
        for name in chosen:
            try:
                for file, outcome in _run_demo(name, demos[name], root / name).items():
                    jobs.append((file, outcome, pool.submit(_draw, outcome, file)))
            except Exception as error:
                failures.append(f"the demo {name} stopped: {summarize(error)}")
    failures += [f"cannot draw {file}: {summarize(why)}" for file, _, job in jobs if (why := job.exception())]
    if drawn := {file: outcome for file, outcome, job in jobs if job.exception() is None}:
        _list_files(drawn)
    for failure in failures:
        terminal.error(failure)
    raise typer.Exit(1 if failures else 0)


def _run_demo(name: str, entry: metadata.EntryPoint, folder: Path) -> dict[Path, Outcome]:
    demo, outcomes = entry.load(), dict[Path, Outcome]()
    heading = (inspect.getdoc(demo) or "").partition("\n")[0]
    terminal.say((name, "bold cyan"), (f"  {heading}".rstrip(), "dim"))
    for item in demo(folder):
        if isinstance(item, Outcome):
            stem = re.sub(r"[^\w-]+", "-", item.id)[:80]
            files = (folder / f"{stem}{f'-{n}' * (n > 1)}.svg" for n in itertools.count(1))
            outcomes[next(file for file in files if file not in outcomes and not file.exists())] = item
        else:
            terminal.say(f"  {item}")
    terminal.say()
    return outcomes


def _draw(outcome: Outcome, file: Path) -> None:
    file.write_text(outcome.to_svg(), encoding="utf-8")
    file.with_suffix(".html").write_text(outcome.to_html(), encoding="utf-8")


def _list_files(drawn: dict[Path, Outcome]) -> None:
    heading = "The diagrams, with the paths taken. Open the .html beside each to step through its run."
    terminal.say((heading, "bold"))
    for file in drawn:
        terminal.say(f"  {file}")
    for file, outcome in drawn.items():
        if (store := file.with_name("runs.db")).exists():
            terminal.say(("Every step is in a journal:", "bold"))
            terminal.say("  ", (formatting.command("show", outcome.id, store=str(store)), "cyan"))
            terminal.say(("Open the console on a demo's runs, with the web extra installed:", "bold"))
            console = formatting.command("serve", store=str(store), options=("--http", "0"))
            terminal.say("  ", (console, "cyan"))
            return
