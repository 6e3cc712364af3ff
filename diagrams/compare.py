"""Two runs side by side: the first thing that differs, their steps from where they part, and both paths."""

from collections.abc import Callable, Iterable, Iterator
from typing import Unpack

from stateward.diagrams import labels, svg
from stateward.diagrams.differences import Difference, excerpts, first_difference, headline
from stateward.diagrams.formats import Format, Options, drawing, theme_of
from stateward.diagrams.graph import Graph, Step
from stateward.diagrams.path import failure, mark_paths, path_steps, steps_together
from stateward.diagrams.picture import Picture
from stateward.diagrams.table import tabulate
from stateward.diagrams.themes import Theme

_MAX_LISTED = 12
_COLUMN = 380
"""Two columns fit a notebook's cell, which does not shrink a picture. A wider diagram is scaled to them."""
_TONES = ("first", "second")
SAME_PATH = "The runs took the same path"


class Comparison(Picture):
    """Two runs side by side, from `outcome.compare(other)`.

    Its only format is SVG.

    Args:
        summary: One line that says where the two paths part.
        difference: The first prompt, call or answer that differs, or None if there is none.
        draw: The function that makes the picture. `compare` supplies it.
        options: How to draw the diagram. See `Options`.
    """

    def __init__(
        self,
        summary: str,
        difference: Difference | None,
        draw: Callable[[Format, Options], bytes],
        options: Options,
    ) -> None:
        super().__init__(summary, draw, ["svg"], options)
        self.difference = difference

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary}{f'. {self.difference}' if self.difference else ''}>"


def compare(
    graph: Graph, first: Iterable[Step], second: Iterable[Step], **options: Unpack[Options]
) -> Comparison:
    """See why two runs ended differently: each one's path, and its steps from the first that differs.

    Paths part where they take different rows. A trace may go on with the records of the run's descendants, which
    count for the first difference.
    """
    traces = list(first), list(second)
    runs = [[step for step in path_steps(trace) if step["run"] == trace[0]["run"]] for trace in traces]
    difference = first_difference(*traces)
    shared = steps_together(*runs)
    if shared == len(runs[0]) == len(runs[1]):
        summary = SAME_PATH
    elif shared == 0:
        summary = "The runs differ from the start"
    else:
        last = runs[0][shared - 1]
        place = last["source"] if last["target"] is None else last["target"]
        when = f"after {labels.count(shared - 1, 'step')} together" if shared > 1 else "at their first step"
        summary = f"The runs part in {place}, {when}"

    table = tabulate(graph)
    mark_paths(table, *runs, names=("first", "second"))

    def draw(format: Format, options: Options) -> bytes:
        theme = theme_of(options)
        picture = drawing(table, options)
        colours = [theme.paints[tone].line for tone in _TONES]
        parts = [svg.text(18, 30, labels.clip(summary, int(_COLUMN / 4.6)), theme.ink, 15, bold=True)]
        if difference:
            parts += _quoted(difference, _COLUMN, colours, theme)
        bottom = header = 104 if difference else 44
        for side, (steps, tone, colour) in enumerate(zip(runs, _TONES, colours, strict=True)):
            listing = list(_listing(steps, shared, _COLUMN, colour, theme))
            bottom = max(bottom, header + 34 * len(listing) + 38)
            name = labels.clip(f"{tone}: {steps[0]['run']}" if steps else tone, 50)
            parts.append(f'<g class="{tone}" transform="translate({side * _COLUMN} {header})">')
            parts.append(svg.text(18, 22, name, colour, 12, bold=True))
            for number, item in enumerate(listing):
                parts.append(f'<g transform="translate(18 {44 + 34 * number})">{item}</g>')
            parts.append("</g>")
        rules = "".join(f"M18,{y}H{2 * _COLUMN - 18}" for y in (header, bottom))
        parts.append(f'<path d="{rules}M{_COLUMN},{header}V{bottom}" stroke="{theme.rule}"/>')
        scale = min(1, 2 * _COLUMN / picture.width)
        left = _COLUMN - scale * picture.width / 2
        parts.append(f'<g transform="translate({left:.0f} {bottom}) scale({scale:.4f})">{picture.body}</g>')
        whole = svg.Drawing("\n".join(parts), 2 * _COLUMN, bottom + scale * picture.height)
        return svg.frame(whole, summary, theme).encode()

    return Comparison(summary, difference, draw, options)


def _quoted(difference: Difference, column: float, colours: list[str], theme: Theme) -> Iterator[str]:
    """What differs first, and above each run its side of that."""
    yield svg.text(18, 52, labels.clip(headline(difference), int(column / 4)), theme.ink, 13)
    room = int((column - 36) / 6)
    for side, (text, record) in enumerate(zip(excerpts(difference, room), difference.records, strict=True)):
        yield svg.text(18 + side * column, 75, text, colours[side], 11, bold=True)
        if record is not None:
            place = labels.clip(f"record {record[1]} of {record[0]}", room)
            yield svg.text(18 + side * column, 90, place, theme.muted, 10)


def _listing(steps: list[Step], shared: int, width: float, colour: str, theme: Theme) -> Iterator[str]:
    room = int((width - 70) / 6)
    for number, step in list(enumerate(steps))[shared : shared + _MAX_LISTED]:
        ends = [name for name in (step["source"], step["target"]) if name is not None]
        what = " → ".join(ends) if step["kind"] == "move" else f"{step['kind']} in {ends[-1]}"
        elapsed = labels.duration(step["time"] - steps[0]["time"])
        why = [step["row"] or step["type"], failure(step), f"at {elapsed}"]
        yield (
            svg.text(18, 0, str(number), colour, 11, bold=True, anchor="end")
            + svg.text(28, 0, labels.clip(what, room - 6), theme.ink, 11, bold=True)
            + svg.text(28, 13, labels.clip(" · ".join(filter(None, why)), room + 6), theme.muted, 10)
        )
    left = len(steps) - shared
    if left == 0 or left > _MAX_LISTED:
        last_line = f"and {left - _MAX_LISTED:,} more" if left else "no further step"
        yield svg.text(28, 0, last_line, theme.muted, 11)
