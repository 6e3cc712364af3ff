"""A diagram for a web page that follows its reader's theme."""

import re
from dataclasses import replace

from stateward.diagrams.dot import write_dot
from stateward.diagrams.elements import Scene
from stateward.diagrams.layout_search import best_order
from stateward.diagrams.svg import frame, lay_out
from stateward.diagrams.themes import theme_named

_COLOUR = re.compile(r'(?:color|fill|stroke)="(#[0-9a-f]{6})"')


def in_both_themes(scene: Scene) -> str:
    """SVG with no heading. One layout serves both themes, as each colour is written as a `light-dark()` pair."""
    light, dark = (replace(scene, titled=False, theme=theme_named(name)) for name in ("light", "dark"))
    order = best_order(light)
    dots = write_dot(light, order=order), write_dot(dark, order=order)
    darker = dict(zip(*map(_COLOUR.findall, dots), strict=True))
    svg = frame(lay_out(light, dots[0]), f"State machine {light.table.graph['name']}", light.theme)
    return _COLOUR.sub(lambda c: c[0].replace(c[1], f"light-dark({c[1]},{darker.get(c[1], c[1])})"), svg)
