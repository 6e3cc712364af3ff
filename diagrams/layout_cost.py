"""How untidy a layout is, judged from Graphviz's JSON output."""

import math
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

from stateward.diagrams.dot import HEAVY

_FAULT_COST = 400  # a crossing or an unclear label costs as much as this many points of line
_BEND_FAULTS = 5  # a step sideways on the main path is as bad as this many crossings
_LEVEL_HEIGHT = 6  # lines are compared at horizontal levels this many points apart

Point = tuple[float, float]
Scan = dict[int, float]  # a line's x at each level that it passes


def cost(layout: dict[str, Any]) -> float:
    """Lower is cleaner. Faults count most, then sideways movement, the length of the lines, and size."""
    edges = [edge for edge in layout["edges"] if "pos" in edge and edge.get("style") != "invis"]
    lines = [list(_spline_points(edge["pos"])) for edge in edges]
    length = sum(math.dist(*step) for line in lines for step in pairwise(line))
    sideways = sum(
        float(edge.get("weight", 1)) ** 0.8 * abs(one[0] - other[0])
        for edge, line in zip(edges, lines, strict=True)
        for one, other in pairwise(line)
    )
    scans = list(map(_scan, lines))
    clusters = [item["bb"] for item in layout["objects"] if "bb" in item]
    nodes = [item for item in layout["objects"] if "pos" in item and item.get("style") != "invis"]
    sides = [side for box in clusters for side in _cluster_sides(box)]
    faults = (
        sum(_crossings(*pair) for pair in combinations(scans, 2))
        + sum(_lines_through(item, scans) for item in (*edges, *layout["objects"]) if "lp" in item)
        + 2 * sum(_lines_through(edge, sides) for edge in edges if "lp" in edge)
        + 2 * sum(_lies_on_floor(edge, box) for edge in edges if "lp" in edge for box in clusters)
        + 2
        * sum(_grazes(edge, line, node) for edge, line in zip(edges, lines, strict=True) for node in nodes)
        + sum(_overlap(scan, side) for scan in scans for side in sides) / 100
        + sum(_label_drift(edge, own) for edge, own in zip(edges, scans, strict=True) if "lp" in edge)
        + 3 * sum(map(_kinks, lines))
        + _BEND_FAULTS * sum(_is_bent(edge, line) for edge, line in zip(edges, lines, strict=True))
    )
    _, _, width, height = map(float, layout["bb"].split(","))
    return _FAULT_COST * faults + length / 2 + sideways + 2 * width + height


def _is_bent(edge: dict[str, Any], line: list[Point]) -> bool:
    """Whether an arrow of the main path, which should run straight down, does not."""
    return edge.get("weight") == HEAVY and bool(line) and abs(line[0][0] - line[-1][0]) > 3


def _kinks(line: list[Point]) -> int:
    """How often a line doubles back on itself, as dot makes it do beside some clusters."""
    steps = [complex(*to) - complex(*at) for at, to in pairwise(line) if math.dist(at, to) > 1]
    return sum((one * other.conjugate()).real < 0 for one, other in pairwise(steps))


def _grazes(edge: dict[str, Any], line: list[Point], node: dict[str, Any]) -> bool:
    """Whether an arrow passes so close above or below a state that it seems to touch it."""
    if node["_gvid"] in (edge["tail"], edge["head"]):
        return False
    x, y = map(float, node["pos"].split(","))
    across, down = (36 * float(node[side]) for side in ("width", "height"))  # half of it, from inches
    return any(abs(at[0] - x) < across / 2 and abs(at[1] - y) < down + 5 for at in line)


def _lies_on_floor(edge: dict[str, Any], cluster: str) -> bool:
    """Whether the bottom of a cluster runs through an arrow's label."""
    left, bottom, right, _ = map(float, cluster.split(","))
    x, level, _ = _label_extent(edge)
    return left < x < right and abs(level - bottom / _LEVEL_HEIGHT) <= _line_count(edge)


def _line_count(item: dict[str, Any]) -> int:
    """A line of text is two levels high, so this is also how many levels a label reaches from its centre."""
    return sum(step["op"] == "T" for step in item.get("_ldraw_", ()))


def _cluster_sides(box: str) -> list[Scan]:
    left, bottom, right, top = map(float, box.split(","))
    return [_scan([(x, bottom), (x, top)]) for x in (left, right)]


def _overlap(line: Scan, side: Scan) -> int:
    """For how many points a line runs so close to a side that they look like one."""
    return _LEVEL_HEIGHT * sum(abs(line[level] - side[level]) < 8 for level in line.keys() & side.keys())


def _label_extent(item: dict[str, Any]) -> tuple[float, int, float]:
    """A label's centre x, its level, and half its width."""
    x, y = map(float, item["lp"].split(","))
    widths = (step["width"] for step in item.get("_ldraw_", ()) if step["op"] == "T")
    return x, round(y / _LEVEL_HEIGHT), max(widths, default=0) / 2


def _lines_through(item: dict[str, Any], scans: list[Scan]) -> int:
    """How many lines run through a label."""
    x, level, half = _label_extent(item)
    reach = _line_count(item)
    levels = range(level - reach, level + reach + 1)
    return sum(any(abs(scan.get(n, math.inf) - x) < half for n in levels) for scan in scans)


def _label_drift(edge: dict[str, Any], own: Scan) -> float:
    """From 0 to 10 faults. dot may move a line away from its label, which then seems to be another line's."""
    x, level, half = _label_extent(edge)
    gaps = (math.hypot(max(abs(at - x) - half, 0), _LEVEL_HEIGHT * (n - level)) for n, at in own.items())
    return min(max(min(gaps, default=0) - 12, 0) / 12, 10)


def _spline_points(spline: str) -> Iterator[Point]:
    """Points on a spline: https://graphviz.org/docs/attr-types/splineType/"""
    pairs = (point.split(",") for point in spline.split(";")[0].split())
    points = [complex(float(pair[0]), float(pair[1])) for pair in pairs if len(pair) == 2]
    for start in range(0, len(points) - 3, 3):
        a, b, c, d = points[start : start + 4]
        for t in (0, 0.25, 0.5, 0.75, 1):
            point = (1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d
            yield point.real, point.imag


def _scan(line: list[Point]) -> Scan:
    found = {}
    for (x, y), (to_x, to_y) in pairwise(line):
        for level in range(math.ceil(min(y, to_y) / _LEVEL_HEIGHT), math.ceil(max(y, to_y) / _LEVEL_HEIGHT)):
            found[level] = x + (to_x - x) * (level * _LEVEL_HEIGHT - y) / (to_y - y)
    return found


def _crossings(one: Scan, other: Scan) -> int:
    is_left = (one[level] < other[level] for level in sorted(one.keys() & other.keys()))
    return sum(before != after for before, after in pairwise(is_left))
