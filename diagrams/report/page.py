"""A report as HTML. It has no script and loads nothing, so one text serves a notebook's cell and a file."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from stateward.diagrams import labels
from stateward.diagrams.both_themes import in_both_themes
from stateward.diagrams.graph import Step
from stateward.diagrams.path import mark_paths, path_steps, steps_together
from stateward.diagrams.report import steps
from stateward.diagrams.report.data import MAX_EDITS, Group, Parting, Report, alikeness, by_reason
from stateward.diagrams.report.edits import Edit
from stateward.diagrams.report.partings import marked, options_for
from stateward.diagrams.scene import compose
from stateward.diagrams.svg import escape
from stateward.diagrams.table import Table, tabulate
from stateward.diagrams.themes import theme_named

MAX_GROUPS, MAX_PAIRS, MAX_IDS, MAX_PATHS = 30, 3, 300, 5
"""The most groups; pairs and ids of one group; and diagrams of a pair's paths, each of which takes a layout."""

_SIDES = (("first", "Stored"), ("second", "Now"))
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
</head>
<body class="stateward-page">
{report}
</body>
</html>
"""


def write_page(report: Report) -> str:
    """A whole file, which follows its reader's theme."""
    return _PAGE.format(title=escape(f"{report.graph['name']}: {report.summary}"), report=write_html(report))


def write_html(report: Report) -> str:
    """One element. Its styles reach nothing outside it."""
    parts = [*_heading(report), *_figures(report.figures)]
    if report.partings:
        parts.append("<h2>What differs first</h2>")
        drawn: list[Table] = []
        for number, group in enumerate(report.groups[:MAX_GROUPS], 1):
            parts += _group(report, group, number, drawn)
        if rest := report.groups[MAX_GROUPS:]:
            runs = labels.count(sum(len(group.partings) for group in rest), "run")
            parts.append(_hint(f"Not shown: {runs} with {labels.count(len(rest), 'rarer difference')}."))
        table, options = marked(report)
        parts += ["<h2>Where runs part</h2>", '<div class="sw-where">', _index(report)]
        parts += [_diagram(table, in_both_themes(compose(table, **options))), "</div>"]
    for title, listed in report.problems:
        parts += _problems(title, listed)
    # Jupyter would otherwise typeset what stands between two dollar signs.
    classes = "stateward-report tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_style()}</style>{"".join(parts)}</div>'


@functools.cache
def _style() -> str:
    light, dark = theme_named("light"), theme_named("dark")
    pairs = {name: (getattr(light, name), getattr(dark, name)) for name in ("paper", "ink", "muted", "rule")}
    tones = ("first", "second", "done", "failed", "plain", "retry")
    pairs |= {name: (light.paints[name].line, dark.paints[name].line) for name in tones}
    colours = "".join(f"--{name}:light-dark({one},{other});" for name, (one, other) in pairs.items())
    by_tone = "".join(f".stateward-report .sw-{name}{{--tone:var(--{name})}}" for name in tones)
    sheet = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return f".stateward-report,.stateward-page{{{colours}}}{by_tone}{sheet}"


def _heading(report: Report) -> Iterator[str]:
    yield f'<p class="sw-over">Evaluation of {escape(report.graph["name"])}</p>'
    yield f"<h1>{escape(report.summary)}</h1>{_hint(report.how)}"
    counts = [(label, count, tone) for label, count, tone in report.counts if count]
    yield '<div class="sw-bar">'
    yield from (f'<span class="sw-{tone}" style="flex-grow:{count}"></span>' for _, count, tone in counts)
    yield '</div><p class="sw-counts">'
    yield from (f'<span class="sw-{tone}"><b>{n:,}</b> {escape(label)}</span> ' for label, n, tone in counts)
    yield "</p>"


def _figures(figures: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    if figures:
        yield '<div class="sw-figures" role="table">'
        for row in [("", "Stored", "Now"), *figures]:
            cells = "".join(f'<span role="cell">{escape(cell)}</span>' for cell in row)
            yield f'<div role="row">{cells}</div>'
        yield "</div>"


def _index(report: Report) -> str:
    """How many part in each state, for a reader who cannot see the diagram or has no room for it."""
    counts: dict[str, int] = {}
    for group in report.groups:
        counts[report.place(group)] = counts.get(report.place(group), 0) + len(group.partings)
    rows = [
        f"<div><code>{escape(place)}</code><b>{count:,}</b>"
        f'<span style="width:{100 * count / max(counts.values()):.1f}%"></span></div>'
        for place, count in sorted(counts.items(), key=lambda item: -item[1])[:MAX_GROUPS]
    ]
    return f'<div class="sw-index">{"".join(rows)}</div>'


def _diagram(table: Table, svg: str) -> str:
    """It shrinks to fit only while it can be read, and then scrolls."""
    found = re.search(r'width="(\d+)"', svg)
    least = int(found[1]) * 0.6 if found else 0
    picture = f'<div class="sw-diagram" tabindex="0"><div style="min-width:{least:.0f}px">{svg}</div></div>'
    return f"<div>{picture}{''.join(map(_hint, table.caption))}</div>"


def _group(report: Report, group: Group, number: int, drawn: list[Table]) -> Iterator[str]:
    place = f"<code>{escape(report.place(group))}</code>"
    count = labels.count(len(group.partings), "run")
    yield f'<details class="sw-group"{" open" * (number == 1)}><summary><b class="sw-count">{count}</b>'
    yield f"<span>{_clipped(group.headline, 400)}</span>{place}</summary>{_hint(alikeness(group))}"
    examples = group.examples(MAX_PAIRS)
    for parting in examples:
        is_first = parting is examples[0]
        yield f'<details class="sw-pair"{" open" * is_first}><summary>Run {_id(parting.run)}</summary>'
        yield _hint(labels.clip(parting.headline, 600)) if parting.headline != group.headline else ""
        yield from _pair(report, parting, drawn if is_first else None)
        yield "</details>"
    if rest := [parting.run for parting in group.partings if parting not in examples]:
        yield _ids(labels.count(len(rest), "more run"), rest)
    yield "</details>"


def _pair(report: Report, parting: Parting, drawn: list[Table] | None) -> Iterator[str]:
    """With `drawn`, the pair gets a diagram of its paths if they differ, and is added to that list."""
    yield '<div class="sw-sides sw-names">'
    yield from (f'<div class="sw-{tone}">{name}</div>' for tone, name in _SIDES)
    yield "</div>"
    for edit in parting.edits[:MAX_EDITS]:
        yield f'<p class="sw-path"><code>{_clipped(edit.path)}</code></p>' * bool(edit.path)
        yield f'<div class="sw-sides sw-edit">{_side(edit, 0)}{_side(edit, 1)}</div>'
    if len(parting.edits) > MAX_EDITS:
        yield _hint(f"More fields differ than these {MAX_EDITS}.")
    if (traces := parting.traces()) is None:
        return
    tops = [path_steps(step for step in trace if step["run"] == trace[0]["run"]) for trace in traces]
    together = steps_together(*tops)
    yield '<div class="sw-sides sw-steps">'
    places = list(_places(parting, traces, tops, together))
    listed = steps.side_by_side(traces, places, are_exact=[bool(record) for record in parting.records])
    for side, (run, _) in enumerate(places):
        tone, name = _SIDES[side]
        child = _hint(f"in its child {labels.clip(run, 80)}") if run != traces[side][0]["run"] else ""
        lines = "".join(map(_line, listed[side]))
        yield f'<div class="sw-{tone}" data-side="{name}">{child}{lines}</div>'
    yield "</div>"
    if drawn is not None and len(drawn) < MAX_PATHS and together < min(map(len, tops)):
        drawn.append(table := tabulate(report.graph))
        mark_paths(table, *tops, names=("stored", "now"))
        yield "<details><summary>Both paths on the diagram</summary>"
        yield _diagram(table, in_both_themes(compose(table, **options_for(table)))) + "</details>"


def _places(
    parting: Parting, traces: tuple[list[Step], list[Step]], tops: list[list[Step]], together: int
) -> Iterator[tuple[str, int | None]]:
    """Each side's run and record. A side that lacks the record is shown at the same place as the other."""
    records = parting.records
    for side, (trace, top) in enumerate(zip(traces, tops, strict=True)):
        if record := records[side]:
            yield record
        elif other := records[1 - side]:
            run = trace[0]["run"] + other[0].removeprefix(traces[1 - side][0]["run"])
            yield (run, other[1]) if any(step["run"] == run for step in trace) else (trace[0]["run"], None)
        else:
            yield trace[0]["run"], top[together]["seq"] if together < len(top) else None


def _side(edit: Edit, side: int) -> str:
    tone, name = _SIDES[side]
    if not (edit.has_old, edit.has_new)[side]:
        return f'<div class="sw-{tone} sw-none" data-side="{name}">nothing</div>'
    tag, parts = ("del", "ins")[side], []
    for piece in edit.pieces:
        text = "\t".join(map(escape, piece[side].split("\t")))
        if piece.old != piece.new:
            text = f"<{tag}>{text.replace(chr(10), '↵' + chr(10)) if text.isspace() else text}</{tag}>"
        parts.append(text)
    return f'<div class="sw-{tone}" data-side="{name}">{"".join(parts)}</div>'


def _line(line: steps.Line) -> str:
    if line.seq is None:
        return f'<p class="sw-step sw-hint"><i>⋮</i><span>{line.what}</span></p>'
    text = f"<i>{line.seq}</i><span>{escape(line.what)}<small>{escape(line.detail)}</small></span>"
    return f'<p class="sw-step{" sw-here" * line.is_difference}">{text}</p>'


def _problems(title: str, runs: Sequence[tuple[str, str]]) -> Iterator[str]:
    reasons = by_reason(runs)
    yield f"<h2>{escape(title)}</h2>" * bool(runs)
    for reason, ids in reasons[:MAX_GROUPS]:
        summary = (
            f'<b class="sw-count">{labels.count(len(ids), "run")}</b><span>{_clipped(reason, 400)}</span>'
        )
        yield f'<details class="sw-group sw-plain"><summary>{summary}</summary>{_listed(ids)}</details>'
    if rest := reasons[MAX_GROUPS:]:
        yield _hint(f"Not shown: {labels.count(sum(len(ids) for _, ids in rest), 'run')} with rarer reasons.")


def _ids(title: str, ids: list[str]) -> str:
    return f'<details class="sw-pair"><summary>{title}</summary>{_listed(ids)}</details>'


def _listed(ids: list[str]) -> str:
    more = f" and {len(ids) - MAX_IDS:,} more" * (len(ids) > MAX_IDS)
    return f'<p class="sw-ids">{" ".join(map(_id, ids[:MAX_IDS]))}{more}</p>'


def _id(run: str) -> str:
    return f"<code>{_clipped(run)}</code>"


def _clipped(text: str, length: int = 100) -> str:
    return escape(labels.clip(text[: 2 * length], length))


def _hint(text: str) -> str:
    return f'<p class="sw-hint">{escape(text)}</p>' if text else ""
