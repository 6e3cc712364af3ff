"""Choosing among layouts. dot's result depends on the order in which a graph is written, so a tangled machine
is laid out in several orders and the cleanest is kept. The orders are fixed, and so is the choice.
"""

import functools
import json
import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any

from stateward.diagrams.dot import write_dot
from stateward.diagrams.layout import DrawingError, run_graphviz
from stateward.diagrams.scene import Scene

_SIMPLE = 10  # arrows, which any order lays out well
_EFFORT = 500  # arrows laid out in all
_FAULT = 400  # a crossing or an unclear label is as bad as this many points of line
_SCAN = 6  # points between the heights at which lines are compared

Point = tuple[float, float]
Scan = dict[int, float]


def best_order(scene: Scene) -> int:
    """The `order` to give `write_dot`."""
    loops = sum(arrow.source == arrow.target for arrow in scene.arrows)  # each is as much trouble as five
    orders = _EFFORT // len(scene.arrows) if len(scene.arrows) + 4 * loops > _SIMPLE else 0
    if orders < 4:
        return 0
    # Only clusters are tied to the legend. Without it and the title, more pictures share one search.
    clustered = any(box.starts for box in scene.boxes.values())
    scene = replace(scene, titled=False, legend=scene.legend and clustered)
    sources = "".join(write_dot(scene, order=order) for order in range(min(orders, 14)))
    with _turn(sources):
        return _best(sources)


@functools.lru_cache(maxsize=32)
def _turn(sources: str) -> threading.Lock:
    """Threads that draw the same machine wait for one search, where each would miss the cache and make its own."""
    return threading.Lock()


@functools.lru_cache(maxsize=32)
def _best(sources: str) -> int:
    costs, decoder = [], json.JSONDecoder(strict=False)
    try:
        text = run_graphviz(sources, "json").decode()
        while text := text.lstrip():
            layout, end = decoder.raw_decode(text)
            costs.append(_cost(layout))
            text = text[end:]
    except (DrawingError, ValueError):  # the first order may still draw, and if not will say why
        return 0
    return costs.index(min(costs))


def _cost(layout: dict[str, Any]) -> float:
    edges = [edge for edge in layout["edges"] if "pos" in edge and edge.get("style") != "invis"]
    lines = [list(_along(edge["pos"])) for edge in edges]
    length = sum(math.dist(*step) for line in lines for step in pairwise(line))
    sway = sum(
        float(edge.get("weight", 1)) ** 0.8 * abs(one[0] - other[0])
        for edge, line in zip(edges, lines, strict=True)
        for one, other in pairwise(line)
    )
    scans = list(map(_scanned, lines))
    walls = [wall for item in layout["objects"] if "bb" in item for wall in _walls(item["bb"])]
    faults = (
        sum(_crossings(*pair) for pair in combinations(scans, 2))
        + sum(_struck(item, scans) for item in (*edges, *layout["objects"]) if "lp" in item)
        + sum(_struck(edge, walls) for edge in edges if "lp" in edge)
        + sum(_hugged(scan, wall) for scan in scans for wall in walls) / 100
        + sum(_adrift(edge, own) for edge, own in zip(edges, scans, strict=True) if "lp" in edge)
    )
    _, _, width, height = map(float, layout["bb"].split(","))
    return _FAULT * faults + length / 2 + sway + 2 * width + height


def _walls(box: str) -> list[Scan]:
    """The sides of a cluster."""
    left, bottom, right, top = map(float, box.split(","))
    return [_scanned([(x, bottom), (x, top)]) for x in (left, right)]


def _hugged(line: Scan, wall: Scan) -> int:
    """For how many points a line runs so close to a wall that they look like one."""
    return _SCAN * sum(abs(line[level] - wall[level]) < 8 for level in line.keys() & wall.keys())


def _label(item: dict[str, Any]) -> tuple[float, int, float]:
    """Its middle across, its level, and half its width."""
    x, y = map(float, item["lp"].split(","))
    widths = (step["width"] for step in item.get("_ldraw_", ()) if step["op"] == "T")
    return x, round(y / _SCAN), max(widths, default=0) / 2


def _struck(item: dict[str, Any], scans: list[Scan]) -> int:
    """How many lines run through a label."""
    x, level, half = _label(item)
    reach = sum(step["op"] == "T" for step in item.get("_ldraw_", ()))  # a line of text is two levels high
    levels = range(level - reach, level + reach + 1)
    return sum(any(abs(scan.get(n, math.inf) - x) < half for n in levels) for scan in scans)


def _adrift(edge: dict[str, Any], own: Scan) -> float:
    """dot straightens a line away from its label, which is then easily taken for another's."""
    x, level, half = _label(edge)
    gaps = (math.hypot(max(abs(at - x) - half, 0), _SCAN * (n - level)) for n, at in own.items())
    return min(max(min(gaps, default=0) - 12, 0) / 12, 3)


def _along(spline: str) -> Iterator[Point]:
    """Points on a spline: https://graphviz.org/docs/attr-types/splineType/"""
    pairs = (point.split(",") for point in spline.split(";")[0].split())
    points = [complex(float(pair[0]), float(pair[1])) for pair in pairs if len(pair) == 2]
    for start in range(0, len(points) - 3, 3):
        a, b, c, d = points[start : start + 4]
        for t in (0, 0.25, 0.5, 0.75, 1):
            point = (1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d
            yield point.real, point.imag


def _scanned(line: list[Point]) -> Scan:
    """Where a line is across, at each of the heights that it passes."""
    found = {}
    for (x, y), (to_x, to_y) in pairwise(line):
        for level in range(math.ceil(min(y, to_y) / _SCAN), math.ceil(max(y, to_y) / _SCAN)):
            found[level] = x + (to_x - x) * (level * _SCAN - y) / (to_y - y)
    return found


def _crossings(one: Scan, other: Scan) -> int:
    sides = (one[level] < other[level] for level in sorted(one.keys() & other.keys()))
    return sum(before != after for before, after in pairwise(sides))
