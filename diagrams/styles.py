"""The colour and weight of each box and arrow, shared by the formats that draw them."""

from collections.abc import Iterator
from typing import NamedTuple

from stateward.diagrams.scene import Arrow, Box, Line, Scene
from stateward.diagrams.table import EDITS, Mark, Table
from stateward.diagrams.themes import Theme, mix

_LOOKS = ("working", "waiting", "retry", "degraded", "escalate", "done", "failed", "group", "each")


class Style(NamedTuple):
    """How one shape is painted. `ink` is the colour of its text, and `muted` that of its details."""

    line: str
    fill: str
    ink: str
    muted: str
    width: float
    dashed: bool
    solid: bool = False  # filled with the line's colour, so that all text takes `ink`


def legend_entries(scene: Scene) -> Iterator[tuple[Box, Style]]:
    """A small box for each kind of state in the picture, and for each tone of its overlay."""
    used = {box.look for box in scene.boxes.values() if not box.starts}
    boxes = [Box(f"legend_{look}", look, [Line(look, "detail")]) for look in _LOOKS if look in used]
    for tone, text in scene.table.legend.items():
        boxes.append(Box(f"legend_{tone}", "working", [Line(text, "detail")], mark=Mark(tone)))
    for box in boxes:
        yield box, box_style(box, Table(scene.table.graph), scene.theme)  # a bare table fades nothing


def box_style(box: Box, table: Table, theme: Theme) -> Style:
    line, fill = theme.paints[box.look]
    dashed = box.look == "waiting"
    if box.starts:
        line, fill = theme.faded(line, 0.45), theme.faded(fill, 0.55)
    elif dashed or box.signpost:
        fill = theme.paper
    style = Style(line, fill, theme.ink, theme.muted, 0.8 if box.signpost else 1.2, dashed)
    if box.mark is None:
        return _faded(style, theme) if table.fade else style
    if table.heat and not box.starts:
        fill = mix(theme.paper, theme.paints["heat"].line, 0.42 * box.mark.weight)
        return style._replace(fill=fill, muted=theme.ink)
    tone = box.mark.tone
    if tone == "plain":
        return style
    if tone in ("now", "halted") and not box.starts:
        line = theme.paints[tone].line if tone == "halted" else line
        return Style(line, line, theme.paper, theme.paper, 2, False, solid=True)
    if tone in (*EDITS, "first", "second", "shared"):
        line, tint = theme.paints[tone]
        style = style._replace(line=line, fill=fill if box.starts else tint)
    return style._replace(width=2)


def arrow_style(arrow: Arrow, table: Table, theme: Theme) -> Style:
    line = theme.paints[arrow.look or "plain"].line
    ink = line if arrow.look else theme.ink
    style = Style(line, line, ink, theme.muted, 1 if arrow.look else 1.4, arrow.look is not None)
    if arrow.mark is None:
        return _faded(style, theme) if table.fade else style
    line = theme.paints[arrow.mark.tone].line
    width = round(1.2 + 3 * arrow.mark.weight, 1)
    return Style(line, line, theme.ink, theme.muted, width, arrow.mark.tone == "removed")


def _faded(style: Style, theme: Theme) -> Style:
    quiet = theme.faded(theme.muted, 0.2)
    line, fill = theme.faded(style.line, 0.55), theme.faded(style.fill, 0.55)
    return style._replace(line=line, fill=fill, ink=quiet, muted=quiet, width=1)
