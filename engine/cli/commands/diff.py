"""`stateward diff`."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Annotated, cast

import typer

from stateward import diagrams
from stateward.diagrams import markdown
from stateward.diagrams.formats import FORMATS
from stateward.engine.cli import drawing, formatting, options, terminal
from stateward.engine.cli.diff_sources import Finding, load_source

_FORMATS = ("text", *FORMATS, "json")
_STYLES = {"added": "green", "removed": "red", "changed": "yellow"}
_MAX_MARKDOWN_ROWS = 50


def command(
    old: Annotated[
        str,
        typer.Argument(metavar="OLD", help="A TARGET or a saved graph. Add @REVISION to take it from git."),
    ],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new version, named in the same way.")],
    output: drawing.Output = None,
    format: Annotated[
        str | None,
        typer.Option(
            "--format", "-f", metavar="FORMAT", help=f"One of {', '.join(_FORMATS)}. Default: text."
        ),
    ] = None,
    store: Annotated[
        str | None, typer.Option("--store", metavar="PATH", help="Replay this store's runs against NEW.")
    ] = None,
    *,
    style: drawing.Style,
    settings: options.Settings,
) -> None:
    """Compare two versions of a machine.

    For example: stateward diff shop:machine@main shop:machine --store runs.db

    A replay runs no activity and writes nothing. The exit status is 1 if a stored run could not continue on NEW.
    """
    chosen = drawing.choose_format(format, output, _FORMATS, "text")
    values = settings.parse()
    before, _ = load_source(old, values, None, "")
    after, findings = load_source(new, values, store, before["name"])
    change = diagrams.diff(before, after, **style.options())
    notable = [found for found in findings if found["stranded"] or _differences(found)]
    notable.sort(key=lambda found: not found["stranded"])
    tally = _tally(before["name"], findings)
    replay = [] if store is None else [(tally, "bold"), *(line for each in notable for line in _lines(each))]

    if chosen == "text":
        lines = [(f"{after['name']}: {change.summary}", "bold")]
        lines += [(f"  {each}", _STYLES[each.edit]) for each in change.changes]
        lines += [("", ""), *replay] if replay else []
        if output is None:
            for line in lines:
                terminal.say(line)
        else:
            drawing.write_output("".join(f"{terminal.plain(text)}\n" for text, _ in lines).encode(), output)
    elif chosen == "json":
        changes = [dataclasses.asdict(each) for each in change.changes]
        data = {"changes": changes, "replayed": None if store is None else len(findings), "runs": notable}
        drawing.write_output((json.dumps(data) + "\n").encode(), output)
    elif chosen == "markdown":
        runs = "" if store is None else _markdown(tally, notable)
        drawing.write_output(change.render("markdown") + runs.encode(), output)
    else:
        drawing.write_output(change.render(cast(diagrams.Format, chosen)), output)
        for line in replay:
            (terminal.warn if output is None else terminal.say)(line)
    raise typer.Exit(1 if any(found["stranded"] for found in findings) else 0)


def _tally(machine: str, findings: list[Finding]) -> str:
    if not findings:
        return f"The store has no runs of machine {machine} to replay."
    parting, stranded, restarted = (
        sum(bool(found[what]) for found in findings) for what in ("parting", "stranded", "restarted")
    )
    counts = f", {restarted:,} would restart an at_most count" if restarted else ""
    if approvers := sum(bool(found.get("approvers")) for found in findings):
        counts += f", {approvers:,} would need more approvers"
    runs = formatting.count(len(findings), "run")
    return f"{runs} replayed: {parting:,} would go another way, {stranded:,} would be stranded{counts}."


def _divergence(found: Finding) -> str:
    at = found["parting"]
    where = f", in {at['state']}" if at["state"] else ""
    return f"at record {at['seq']}{where}, {at['event']} {at['was']}; it would {at['would']}"


def _differences(found: Finding) -> list[str]:
    """How the new version would treat a run differently, in its past or from now on."""
    return [
        *([_divergence(found)] if found["parting"] else []),
        *found["restarted"],
        *found.get("approvers", ()),
    ]


def _lines(found: Finding) -> Iterator[tuple[str, str]]:
    yield f"  {found['run']} ({found['status']} in {found['state']})", ""
    if found["stranded"]:
        yield f"    stranded: {found['stranded']}", "red"
    for line in _differences(found):
        yield f"    {line}", "yellow"


def _markdown(tally: str, notable: list[Finding]) -> str:
    rows = [
        [
            markdown.code(found["run"]),
            f"{found['status']} in {markdown.code(found['state'])}",
            markdown.prose(found["stranded"] or ""),
            "<br>".join(map(markdown.prose, _differences(found))),
        ]
        for found in notable[:_MAX_MARKDOWN_ROWS]
    ]
    parts = ["\n### Stored runs", markdown.prose(tally)]
    if rows:
        parts.append(markdown.grid(["Run", "Now", "Stranded", "Goes another way"], rows))
    if len(notable) > len(rows):
        parts.append(f"And {len(notable) - len(rows):,} more, which `--format text` lists.")
    return "\n\n".join(parts) + "\n"
