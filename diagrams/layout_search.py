"""Search for the cleanest layout.

dot's result depends on the order in which a graph is written, so a tangled machine is laid out in several
orders, and the layout that costs least wins. The orders are fixed, so the choice is always the same.
"""

import functools
import json
import threading
from dataclasses import replace
from typing import TypeVar

from stateward.diagrams.dot import write_dot
from stateward.diagrams.elements import Arrow, Box, Scene
from stateward.diagrams.layout import DrawingError, run_graphviz
from stateward.diagrams.layout_cost import cost
from stateward.diagrams.table import Table
from stateward.diagrams.themes import theme_named

_FEW_ARROWS = 10  # up to this many, any order gives a good layout
_ARROW_BUDGET = 500  # arrows laid out in one search, over all its orders
Part = TypeVar("Part", Box, Arrow)


def best_order(scene: Scene) -> int:
    """The `order` to give `write_dot`."""
    loops = sum(arrow.source == arrow.target for arrow in scene.arrows)  # a self-loop counts as five arrows
    orders = _ARROW_BUDGET // len(scene.arrows) if len(scene.arrows) + 4 * loops > _FEW_ARROWS else 0
    if orders < 4:
        return 0
    scene = _bare(scene)
    sources = "".join(write_dot(scene, order=order) for order in range(min(orders, 14)))
    with _search_lock(sources):
        return _search(sources)


def _bare(scene: Scene) -> Scene:
    """The scene without its overlay, theme and title, so that a machine's pictures share a search and look alike."""

    def unmarked(part: Part) -> Part:
        return replace(part, mark=None, lines=[line for line in part.lines if line.style != "note"])

    return replace(
        scene,
        table=Table(scene.table.graph, scene.table.states),
        theme=theme_named("light"),
        boxes={id: unmarked(box) for id, box in scene.boxes.items()},
        arrows=list(map(unmarked, scene.arrows)),
        titled=False,
    )


@functools.lru_cache(maxsize=32)
def _search_lock(sources: str) -> threading.Lock:
    """Threads that draw the same machine wait for one search. Otherwise each would miss the cache and search."""
    return threading.Lock()


@functools.lru_cache(maxsize=32)
def _search(sources: str) -> int:
    costs, decoder = [], json.JSONDecoder(strict=False)
    try:
        text = run_graphviz(sources, "json").decode()
        while text := text.lstrip():  # one JSON document follows another
            layout, end = decoder.raw_decode(text)
            costs.append(cost(layout))
            text = text[end:]
    except (DrawingError, ValueError):  # order 0 may still work; if not, drawing it reports the error
        return 0
    return costs.index(min(costs))
