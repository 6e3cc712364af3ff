"""`stateward draw`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast

import typer

from stateward import diagrams
from stateward.diagrams.formats import FORMATS
from stateward.diagrams.heat import heat_map
from stateward.engine.cli import drawing, options, terminal
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.stores import open_archive
from stateward.engine.cli.targets import Target

_FORMATS = (*FORMATS, "json")
_STABLE = ("dot", "mermaid", "markdown", "json")


class Heat(StrEnum):
    """The values of --heat."""

    traffic = "traffic"
    failures = "failures"
    time = "time"


def command(
    target: Annotated[
        str | None,
        typer.Argument(metavar="TARGET", help=f"The machine: {options.TARGET_FORMS}. Or a saved graph.json."),
    ] = None,
    output: drawing.Output = None,
    format: Annotated[
        str | None,
        typer.Option(
            "--format", "-f", metavar="FORMAT", help=f"One of {', '.join(_FORMATS)}. Default: mermaid."
        ),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="ID", help="Show this run's path on the diagram. Needs no TARGET."),
    ] = None,
    heat: Annotated[
        Heat | None, typer.Option(help="Show all the machine's stored runs as a heat map.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit with 1 if FILE is out of date.")
    ] = False,
    *,
    style: drawing.Style,
    settings: options.Settings,
    store: options.Store = None,
) -> None:
    """Draw a machine, or a run's path through it."""
    chosen = drawing.choose_format(format, output, _FORMATS, "mermaid")
    if check and (output is None or chosen not in _STABLE):
        raise UsageError(
            "--check needs -o FILE in a format that is the same everywhere: .dot, .mmd, .md or .json."
        )
    if run is not None and heat is not None:
        raise UsageError("--run draws one run, and --heat all of them. Pass one of the two.")
    if (run is not None or heat is not None) and chosen in ("markdown", "json"):
        raise UsageError(f"{chosen} holds the table alone, and no run. Use svg, png, pdf, dot or mermaid.")
    graph = trace = None
    if target is not None:
        named = Target(target, settings.parse())
        graph = drawing.saved_graph(target) if target.endswith(".json") else named.app().machine.to_graph()
    if run is not None:
        with open_archive(store) as archive:
            outcome = archive.get(run)
            if graph is None or outcome.parent is not None:
                graph = outcome.to_graph()
            elif graph["name"] != outcome.machine:
                raise UsageError(
                    f"run {run!r} is of machine {outcome.machine!r}, not {graph['name']!r}. Leave TARGET out."
                )
            trace = outcome._trace()
    if graph is None:
        raise UsageError("there is nothing to draw. Name a TARGET, such as inbox, or pass --run ID.")

    kind = cast(diagrams.Format, chosen)
    if chosen == "json":
        data = (json.dumps(graph, indent=2) + "\n").encode()
    elif heat is not None:
        with open_archive(store) as archive:
            traces = [one._trace() for one in archive.runs(children=True) if one.machine == graph["name"]]
        data = heat_map(graph, traces, by=heat.value, **style.options()).render(kind)
    else:
        data = diagrams.render(graph, kind, trace=trace, **style.options())
    if check and output is not None:
        _check(data, output)
    else:
        drawing.write_output(data, output)


def _check(data: bytes, file: Path) -> None:
    # Git may have given the file Windows line ends.
    if not file.exists() or file.read_bytes().replace(b"\r\n", b"\n") != data.replace(b"\r\n", b"\n"):
        problem = f"{file} is {'stale' if file.exists() else 'missing'}."
        terminal.warn((problem, "red"), " Run this command without --check, and commit the file.")
        raise typer.Exit(1)
    terminal.say(f"{file} is up to date.")
