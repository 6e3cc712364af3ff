"""The colour and weight of each box and arrow, shared by the formats that draw them."""

from dataclasses import replace
from typing import NamedTuple

from stateward.diagrams.elements import Arrow, Box, Line, Scene
from stateward.diagrams.labels import is_degraded_exit
from stateward.diagrams.table import EDITS, Mark, Table
from stateward.diagrams.themes import mix

_LOOKS = (
    "working", "waiting", "choice", "retry", "degraded", "escalate", "done", "failed", "group", "each", "spawn",
    "machine",
)  # fmt: skip


class Style(NamedTuple):
    """How one shape is painted. `ink` is the colour of its text, and `muted` that of its details."""

    ink: str
    muted: str
    line: str = "none"
    fill: str = "none"
    width: float = 1
    dashed: bool = False
    one_ink: bool = False  # its fill is strong, so coloured text takes `ink` too


def legend_entries(scene: Scene) -> list[tuple[Box, Style]]:
    """A small box for each kind of state in the picture, and for each tone of its overlay."""
    used = {box.look for box in scene.boxes.values() if not box.starts}
    boxes = [Box(f"legend_{look}", look, [Line(look, "detail")]) for look in _LOOKS if look in used]
    for tone, text in scene.table.legend.items():
        boxes.append(Box(f"legend_{tone}", "working", [Line(text, "detail")], mark=Mark(tone)))
    bare = replace(scene, table=Table(scene.table.graph))  # with no overlay, nothing fades
    return [(box, box_style(box, bare)) for box in boxes]


def box_style(box: Box, scene: Scene) -> Style:
    theme, mark = scene.theme, box.mark
    line, fill = theme.paints[box.look]
    dashed = box.look == "waiting"
    if box.starts:
        line, fill = theme.faded(line, 0.45), theme.faded(fill, 0.55)
        fill = theme.paper if box.look == "machine" else fill
        dashed = dashed or box.look == "spawn"
    elif dashed or box.signpost:
        fill = theme.paper
    style = Style(theme.ink, theme.muted, line, fill, 0.8 if box.signpost else 1.2, dashed)
    if box.look == "anywhere" and mark is None:
        style = style._replace(line=theme.paper, fill=theme.paper)
    if mark is None:
        return _unmarked(style, scene, box.id)
    if scene.table.heat and not box.starts:
        fill = mix(theme.paper, theme.paints["heat"].line, 0.42 * mark.weight)
        return style._replace(fill=fill, muted=theme.ink, one_ink=True)
    if mark.tone == "plain":
        return style
    colour, tint = theme.paints[mark.tone]
    if mark.tone in ("now", "halted") and not box.starts:
        line = colour if mark.tone == "halted" else line
        return Style(theme.paper, theme.paper, line, line, 2, one_ink=True)
    if mark.tone in (*EDITS, "first", "second", "shared"):
        line, fill = colour, fill if box.starts else tint
    return style._replace(line=line, fill=fill, width=2)


def arrow_style(arrow: Arrow, scene: Scene) -> Style:
    theme, mark = scene.theme, arrow.mark
    if mark:
        line, width = theme.paints[mark.tone].line, round(1.2 + 3 * mark.weight, 1)
        is_dashed = mark.tone == "removed" or any(
            row.is_failure or is_degraded_exit(row.edge) for row in arrow.rows
        )
        return Style(theme.ink, theme.muted, line, line, width, is_dashed)
    line = theme.paints[arrow.look or "plain"].line
    ink, width = (line, 1) if arrow.look else (theme.ink, 1.4)
    return _unmarked(Style(ink, theme.muted, line, line, width, arrow.look is not None), scene, arrow.source)


def _unmarked(style: Style, scene: Scene, id: str) -> Style:
    """An overlay may fade all that it does not mark. Words fade less than lines, so that they can be read."""
    if not scene.fades(id):
        return style
    faded, muted = scene.theme.faded, scene.theme.muted
    return Style(muted, muted, faded(style.line, 0.55), faded(style.fill, 0.55), dashed=style.dashed)
