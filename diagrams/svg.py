"""SVG from Graphviz's layout.

Graphviz's own SVG positions text by this machine's fonts, so text overflows in a browser with other fonts. It
also numbers its ids from 1, so two pictures on a page collide. Its JSON output has the same drawing with the
width of each text, so the SVG is written from that, with no id, style sheet or script.
"""

import html
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from stateward.diagrams import labels
from stateward.diagrams.elements import Scene
from stateward.diagrams.layout import run_graphviz
from stateward.diagrams.themes import FONT, Theme

_PAD = 18
_SCALE = 1.15

# Stands in for a backslash, which some versions of Graphviz double in JSON. It is as wide as a backslash, and
# cannot occur in a name because `labels.visible` replaces U+206F.
_BACKSLASH = "/\u206f"


class Drawing(NamedTuple):
    """SVG elements and their size, without the enclosing `<svg>`."""

    body: str
    width: float
    height: float


def escape(text: str) -> str:
    return html.escape(labels.visible(text))


def text(
    x: float, y: float, content: str, colour: str, size: float, *, bold: bool = False, anchor: str = "start",
    length: float = 0,
) -> str:  # fmt: skip
    """With a `length`, the text is fitted to it in whatever font the viewer has."""
    extra = ' font-weight="bold"' * bold + f' text-anchor="{anchor}"' * (anchor != "start")
    if length:
        extra += f' textLength="{length:g}" lengthAdjust="spacingAndGlyphs" xml:space="preserve"'
    return f'<text x="{x:g}" y="{y:g}" font-size="{size:g}" fill="{colour}"{extra}>{escape(content)}</text>'


def frame(drawing: Drawing, title: str, theme: Theme) -> str:
    """A picture that stands alone as a file, and shrinks to fit when inline."""
    body, width, height = drawing
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="stateward" role="img" aria-label="{escape(title)}" '
        f'width="{width * _SCALE:.0f}" height="{height * _SCALE:.0f}" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'font-family="{FONT}" text-rendering="geometricPrecision" stroke-linejoin="round" '
        f'style="max-width:100%;height:auto">\n'
        f'<rect width="{width:.0f}" height="{height:.0f}" rx="8" fill="{theme.paper}"/>\n{body}\n</svg>\n'
    )


def lay_out(scene: Scene, dot: str) -> Drawing:
    layout = json.loads(run_graphviz(dot.replace("\\\\", _BACKSLASH), "json"), strict=False)
    _, _, width, height = map(float, layout["bb"].split(","))
    parts = list(_shapes(layout.get("_ldraw_", []), height))
    objects = layout.get("objects", [])
    clusters = [item for item in objects if item["name"].startswith("cluster_")]
    nodes = [item for item in objects if "pos" in item]
    for item in [*clusters, *layout.get("edges", []), *nodes]:
        keys = ("_draw_", "_hdraw_", "_tdraw_", "_ldraw_")  # its body, arrowheads and label
        shapes = "".join(shape for key in keys for shape in _shapes(item.get(key, []), height))
        box = scene.boxes.get(item.get("name", "").removeprefix("cluster_"))
        title = f"<title>{escape(box.doc)}</title>" if box and box.doc else ""
        if shapes:
            parts.append(f'<g class="{item.get("class", "")}">{title}{shapes}</g>')
    return Drawing("\n".join(parts), width + 2 * _PAD, height + 2 * _PAD)


def _shapes(operations: list[dict[str, Any]], height: float) -> Iterator[str]:
    """Follow xdot's operations: https://graphviz.org/docs/outputs/canon/#xdot"""

    def place(x: float, y: float) -> tuple[float, float]:
        return round(x + _PAD, 1), round(height - y + _PAD, 1)

    pen, fill, width, dash, size, bold = "none", "none", "1", "", 10, False
    for step in operations:
        op = step["op"]
        paint = f'fill="{fill if op in "EPB" else "none"}" stroke="{pen}" stroke-width="{width}"{dash}'
        if op in "cC":
            colour = "none" if step["color"][7:] == "00" else step["color"][:7]
            pen, fill = (colour, fill) if op == "c" else (pen, colour)
        elif op == "S" and step["style"].startswith("setlinewidth"):
            width = step["style"].removeprefix("setlinewidth(").removesuffix(")")
        elif op == "S":
            dash = ' stroke-dasharray="4 3"' if step["style"] == "dashed" else ""
        elif op == "F":
            size = step["size"]
        elif op == "t":
            bold = bool(step["fontchar"] & 1)
        elif op == "T":
            x, y = place(*step["pt"])
            x -= step["width"] * {"l": 0, "c": 0.5, "r": 1}[step["align"]]
            content = step["text"].replace(_BACKSLASH, "\\")
            yield text(x, y, content, pen, size, bold=bold, length=step["width"])
        elif pen == "none" and (op not in "EPB" or fill == "none"):
            continue
        elif op in "eE":
            x, y = place(*step["rect"][:2])
            across, down = step["rect"][2:]
            yield f'<ellipse cx="{x:g}" cy="{y:g}" rx="{across:g}" ry="{down:g}" {paint}/>'
        elif op in "pPLbB":
            first, *rest = ("{:g},{:g}".format(*place(*point)) for point in step["points"])
            path = f"M{first}{'C' if op in 'bB' else 'L'}{' '.join(rest)}{'Z' * (op in 'pPB')}"
            yield f'<path d="{path}" {paint}/>'
