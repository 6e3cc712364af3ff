"""A machine drawn with only its states' names, so that the whole of it can be read beside a list."""

import functools
import json
from typing import Any

from stateward.diagrams.both_themes import in_both_themes
from stateward.diagrams.graph import Graph
from stateward.diagrams.scene import compose
from stateward.diagrams.table import tabulate

_FOLD_ABOVE = 16
"""With more states than this, retries and phases are folded, as in the explorer."""


def outline(graph: Graph) -> dict[str, Any]:
    """Its "svg", and its "states", each with the class of the shape that it is drawn as or folded into."""
    return _outline(json.dumps(graph))


@functools.lru_cache(maxsize=32)
def _outline(source: str) -> dict[str, Any]:
    table = tabulate(json.loads(source))
    fold = None if len(table.graph["states"]) > _FOLD_ABOVE else False
    scene = compose(table, fold_recovery=fold, legend=False, children=False)
    scene.is_outline = True
    for box in scene.boxes.values():
        box.lines = [line for line in box.lines if line.style == "name"] or box.lines
    for arrow in scene.arrows:
        arrow.lines = []
    states = [
        {"id": id, "name": state.node["name"], "look": state.look}
        for id, state in table.states.items()
        if not state.within and state.node["kind"] not in ("group", "anywhere")
    ]
    return {"svg": in_both_themes(scene), "states": states}
