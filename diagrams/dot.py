"""A scene in Graphviz's language.

User text is never written as an identifier or a quoted string. It goes only into HTML-like labels, so there
is one path of escaping it.
"""

import hashlib
import html
from itertools import pairwise
from typing import Any

import graphviz

from stateward.diagrams.elements import ANY_STATE, Arrow, Box, Line, Scene, start_marker
from stateward.diagrams.main_path import MAIN_LANE, depths, lanes, main_path, onward
from stateward.diagrams.styles import Style, arrow_style, box_style, legend_entries
from stateward.diagrams.themes import FONT

_SHAPES = {
    "retry": {"shape": "ellipse", "margin": "0.02,0.03"},
    "escalate": {"shape": "octagon", "margin": "0.02,0.03"},
    "choice": {"shape": "diamond", "margin": "0.02,0.02"},
    "anywhere": {"shape": "box", "margin": "0.06,0.02", "width": "0", "height": "0"},
    "done": {"peripheries": "2"},
    "failed": {"shape": "box", "peripheries": "2"},
    "group": {"shape": "tab"},
    "each": {"shape": "box3d"},
    "machine": {"shape": "tab"},
    "spawn": {"shape": "cds", "margin": "0.22,0.17"},
}
_PAGE = {"labelloc": "t", "labeljust": "l", "pad": "0.25", "nodesep": "0.35", "ranksep": "0.4"}
HEAVY = "20"  # dot keeps heavy edges short and straight
_COPIES = 5  # of an invisible edge, to make dot count a crossing of it as worse than several others
_SWAPPED = {"ltail": "lhead", "lhead": "ltail"}
_SIZES = {"title": 17, "name": 13, "label": 11, "condition": 11, "detail": 10, "folded": 10, "note": 10}
_INVISIBLE = {"shape": "point", "style": "invis", "width": "0", "height": "0"}
_START = {"shape": "circle", "label": "", "width": "0.13", "height": "0.13", "style": "filled", "margin": "0"}


def write_dot(scene: Scene, *, dpi: str | None = None, order: int = 0) -> str:
    """Each `order` above 0 shuffles the same graph's statements, which only moves things sideways."""
    return _Writer(scene, order).write(dpi)


def _css_class(*names: str) -> dict[str, str]:
    return {"class": " ".join(names)}


def _paint(style: Style) -> dict[str, str]:
    return {"color": style.line, "fillcolor": style.fill, "penwidth": f"{style.width:g}"}


def _parallelogram(lines: list[Line]) -> dict[str, str]:
    """A generous estimate of the shape's size. Left alone, Graphviz would make it twice as large as its text."""
    width = 40 + max(_SIZES[line.style] * sum(map(_ems, line.text)) for line in lines)
    height = 14 + sum(_SIZES[line.style] * 1.2 + 2 for line in lines)
    size = {"width": f"{width / 72:.2f}", "height": f"{height / 72:.2f}", "skew": f"{20 / width:.2f}"}
    return {"shape": "polygon", "sides": "4", "fixedsize": "shape", "margin": "0", **size}


def _ems(letter: str) -> float:
    if letter in "mwMW@%" or not letter.isascii():
        return 1.1
    return 0.8 if letter.isupper() else 0.6


class _Writer:
    """Writes one scene, with the weights and invisible nodes that make dot keep the main path straight."""

    def __init__(self, scene: Scene, order: int) -> None:
        self.scene, self.theme = scene, scene.theme
        self.path = main_path(scene)
        self.depths = depths(scene, self.path)
        self.lanes = lanes(scene, self.path, self.depths)
        self.column = [id for id, lane in self.lanes.items() if lane == MAIN_LANE]
        self.downward = [arrow for arrow in scene.arrows if self.lower_end(arrow) != arrow.source]
        # dot fills a rank from the left, so retry states are written first to put them on that side.
        retries = [box.id for box in scene.boxes.values() if box.is_recovery]
        self.order = list(dict.fromkeys([*retries, *self.path, *scene.boxes]))
        if order:
            self.order.sort(key=lambda id: self.shuffled(id, order))
        self.keeps_lanes = order % 4 != 1  # some orders drop the lanes, as dot accepts any tangle to keep one
        self.keeps_lanes |= any(map(scene.is_parallel, scene.boxes))  # frames need them to keep their order
        self.loops_left = order % 2 == 1  # and some move self-loops, as dot runs arrows through their labels
        self.paths_from: dict[str, list[str]] = {}  # each cluster's own main path, once it is needed
        self.floors: set[str] = set()  # the clusters that need an invisible node at the bottom

    def shuffled(self, id: str, order: int) -> bytes:
        """A key to sort by. Machines that run side by side keep their order, and so look alike."""
        if any(map(self.scene.is_parallel, self.scene.around(id))):
            return b""
        return hashlib.sha256(f"{order} {id}".encode()).digest()

    def write(self, dpi: str | None) -> str:
        scene, theme = self.scene, self.theme
        lines = scene.heading()
        heading = self.label(lines, Style(theme.ink, theme.muted), left=True) if lines else ""
        dot = graphviz.Digraph("machine", graph_attr=_PAGE)
        dot.graph_attr.update(label=self.with_rules(heading), bgcolor=theme.paper, fontname=FONT)
        dot.graph_attr.update(compound="true", dpi=dpi)  # `compound` lets an edge end at a cluster
        dot.node_attr.update(fontname=FONT, shape="box", margin="0.18,0.08", height="0.45", width="1.1")
        dot.edge_attr.update(fontname=FONT, arrowsize="0.7", color=theme.paints["plain"].line)
        if scene.has_clusters:  # dot's older ranking puts the ends of an edge across a border side by side
            dot.attr(newrank="true")
        edges = graphviz.Digraph()  # before the nodes, since the edges decide which clusters need a floor
        for arrow in sorted(scene.arrows, key=lambda arrow: self.order.index(self.lower_end(arrow))):
            self.arrow(edges, arrow)
        self.contents(dot, None)
        dot.body += edges.body
        if scene.legend:
            self.legend(dot)
        return str(dot.source)

    def with_rules(self, heading: str) -> str:
        """The panels of rules go under the heading, where they move no state."""
        theme, panels = self.theme, self.scene.panels()
        if not panels:
            return heading
        style = Style(theme.ink, theme.muted)

        def cell(lines: list[Line], more: str = "") -> str:
            text = "".join(f'{self.text(line, style)}<br align="left"/>' for line in lines)
            return f'<td align="left" valign="top"{more}>{text}</td>'

        rows = ""
        for title, rules in panels.items():
            head = cell([Line(title, "name")], f' colspan="2" bgcolor="{theme.paints["plain"].fill}"')
            rows += f"<tr>{head}</tr>"
            rows += "".join(f"<tr>{cell(subject)}{cell(condition)}</tr>" for subject, condition in rules)
        grid = f'border="0" cellborder="1" cellspacing="0" cellpadding="4" color="{theme.rule}"'
        parts = [heading[1:-1]] * bool(heading) + [f"<table {grid}>{rows}</table>"]
        stacked = "".join(f'<tr><td align="left">{part}</td></tr>' for part in parts)
        layout = 'border="0" cellborder="0" cellspacing="0" cellpadding="0"'
        return f'<<table {layout}>{stacked}<tr><td height="14"></td></tr></table>>'

    def lower_end(self, arrow: Arrow) -> str:
        return max(arrow.source, arrow.target, key=self.depths.__getitem__)

    def contents(self, dot: Any, cluster: str | None) -> None:
        """Write what is in a cluster, or at the top level."""
        scene, ink = self.scene, self.theme.paints["plain"].line
        start, starts = start_marker(cluster), scene.start_targets(cluster)
        lane = self.lane(cluster or scene.initial)
        is_parallel = scene.is_parallel(
            cluster
        )  # each machine has its own marker: arrows from one would be a choice
        if starts and is_parallel:
            self.side_by_side(dot, start, starts, lane)
        elif starts:
            dot.node(start, **_START, color=ink, fillcolor=ink, **lane, **_css_class("start"))
        for box in scene.members(cluster, self.order):
            style = box_style(box, scene)
            classes = _css_class("signpost" if box.signpost else "state", box.look, *box.classes)
            if box.starts:
                label, side = self.label(box.lines, style, left=True), self.name_side(box.id)
                with dot.subgraph(name=f"cluster_{box.id}") as inner:
                    extra = _paint(style) | classes
                    border = "rounded,filled" + ",dashed" * (box.look == "spawn")
                    inner.attr(label=label, labelloc=side, style=border, margin="14", **extra)
                    self.contents(inner, box.id)
            else:
                extra = {"height": "0.3", "width": "0.6"} if box.signpost else self.lane(box.id)
                self.node(dot, box, style, pad=0, **extra, **classes)
        if cluster and scene.has_inward_arrow(cluster):
            label = self.label([Line(ANY_STATE, "detail")], Style(ink, ink))
            dot.node(f"any_{cluster}", label, shape="plain", width="0", height="0", **_css_class("any"))
        if cluster in self.floors:
            dot.node(f"floor_{cluster}", "", **_INVISIBLE, **lane)
            weights = dict.fromkeys(self.lowest(cluster), "0") | {self.last(cluster): HEAVY}
            for id, weight in weights.items():
                dot.edge(id, f"floor_{cluster}", style="invis", weight=weight)
        for id in [] if is_parallel else starts:
            clip = f"cluster_{id}" if scene.is_cluster(id) else None
            dot.edge(start, self.top(id), weight=HEAVY, penwidth="1.4", lhead=clip, **_css_class("start"))

    def side_by_side(self, dot: Any, start: str, frames: list[str], lane: dict[str, str]) -> None:
        """Hang each frame from its own port of one invisible node, so that any other order has a crossing.

        dot ignores an order that is given to the clusters themselves.
        """
        ports = "".join(f'<td port="p{number}" width="4" height="1"></td>' for number in range(len(frames)))
        label = f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{ports}</tr></table>>'
        dot.node(start, label, shape="plain", style="invis", width="0", height="0", **lane)
        for number, id in enumerate(frames):
            for weight in (HEAVY if id in self.path else "1", *["0"] * _COPIES):
                dot.edge(f"{start}:p{number}", self.top(id), style="invis", weight=weight)

    def name_side(self, cluster: str) -> str:
        """A cluster's name goes at its top, unless arrows come down through there and would cross it."""
        inside, down = self.scene.inside, self.downward
        crossed = any(inside(arrow.target, cluster) and not inside(arrow.source, cluster) for arrow in down)
        return "b" if crossed and not self.scene.start_targets(cluster) else "t"

    def lane(self, id: str) -> dict[str, str]:
        return {"group": self.lanes[id]} if id in self.lanes and self.keeps_lanes else {}

    def node(self, dot: Any, box: Box, style: Style, pad: int, **extra: str) -> None:
        shape = _parallelogram(box.lines) if box.look == "degraded" else _SHAPES.get(box.look, {})
        styles = ["filled", *["rounded"] * ("shape" not in shape), *["dashed"] * style.dashed]
        attributes = shape | _paint(style) | extra
        dot.node(box.id, self.label(box.lines, style, pad=pad), style=",".join(styles), **attributes)

    def ends(self, arrow: Arrow) -> tuple[str, str, dict[str, str]]:
        """An edge can only join nodes, so an edge to a cluster aims at a node in it and is clipped at the border.

        It aims at the nearer of the top and bottom nodes, or its label would lie beside the clipped part.
        """
        scene, source, target = self.scene, arrow.source, arrow.target
        # An arrow back to the first cluster goes round the outside, where it reads as the machine's main loop.
        starts_over = target == scene.initial and scene.is_cluster(target)
        back = self.depths[target] < self.depths[source] and not starts_over
        (tail, head), clips = scene.ends(arrow), {}
        if tail == source and scene.is_cluster(source):
            tail = self.top(source) if back and head == target else self.bottom(source)
            clips["ltail"] = f"cluster_{source}"
        if head == target and scene.is_cluster(target):
            head = self.bottom(target) if back and not scene.inside(target, source) else self.top(target)
            clips["lhead"] = f"cluster_{target}"
        return tail, head, clips

    def top(self, id: str) -> str:
        if not self.scene.is_cluster(id):
            return id
        return start_marker(id) if self.scene.start_targets(id) else self.top(self.scene.boxes[id].starts[0])

    def bottom(self, cluster: str) -> str:
        """The end of the cluster's main path or, if other states hang lower, an invisible node under them all."""
        if self.lowest(cluster) == [self.last(cluster)]:
            return self.last(cluster)
        self.floors.add(cluster)
        return f"floor_{cluster}"

    def last(self, cluster: str, along: list[str] | None = None) -> str:
        """The cluster's last state on the path `along`, or on the main lane, or else on its own main path."""
        scene = self.scene
        if not scene.is_cluster(cluster):
            return cluster
        if cluster not in self.paths_from:
            self.paths_from[cluster] = onward(scene, [cluster])
        for path in (along or self.column, self.paths_from[cluster]):
            if members := [id for id in path if scene.inside(id, cluster) and not scene.is_cluster(id)]:
                return members[-1]
        return self.top(cluster)

    def lowest(self, cluster: str | None) -> list[str]:
        """The states in a cluster, or in the whole picture, from which no arrow leads further down in it."""
        scene = self.scene
        members = [id for id in scene.boxes if cluster is None or scene.inside(id, cluster)]
        down = [(arrow.source, arrow.target) for arrow in self.downward if arrow.target in members]
        tails = {source for source, _ in down if source != cluster}
        above = tails | set(map(self.last, tails))
        # A retry or a signpost is no lower than the other states that its source leads to, if there are any.
        minor = {id for id in members if scene.boxes[id].is_recovery or scene.boxes[id].signpost}
        continuing = {source for source, target in down if target not in minor}
        above |= minor - {target for source, target in down if source not in continuing}
        return [id for id in members if not scene.is_cluster(id) and id not in above]

    def arrow(self, dot: Any, arrow: Arrow) -> None:
        style = arrow_style(arrow, self.scene)
        tail, head, clips = self.ends(arrow)
        extra = clips | _css_class("row", *(row.id for row in arrow.rows))
        leaving = self.last(arrow.source, self.path)
        if (leaving, arrow.target) in pairwise(self.path) and not self.has_ordinary_twin(arrow):
            if self.column[self.column.index(leaving) + 1] == arrow.target:
                extra["weight"] = HEAVY
            self.make_room(dot, leaving, head, extra)
        elif self.depths[arrow.target] < self.depths[arrow.source]:
            # Every edge is written downwards, since dot would break a cycle at an arbitrary edge.
            tail, head = head, tail
            extra = {_SWAPPED.get(key, key): value for key, value in extra.items()} | {"dir": "back"}
        elif arrow.look is None and self.is_next_in_lane(leaving, arrow.target):
            extra["weight"] = HEAVY if self.lanes[leaving] == MAIN_LANE else "6"
        if "ltail" not in clips and self.scene.boxes[arrow.target].look in ("done", "failed"):
            self.keep_below(dot, arrow.source, arrow.target, head)
        if tail == head and self.loops_left:
            extra |= {"tailport": "w", "headport": "w"}
        if style.dashed:
            extra["style"] = "dashed"
        label = self.label(arrow.lines, style, left=True, pad=5)
        dot.edge(tail, head, label, color=style.line, penwidth=f"{style.width:g}", **extra)

    def is_next_in_lane(self, upper: str, lower: str) -> bool:
        """An arrow that skips part of a lane must be light, or it would push the skipped states aside."""
        lane = [id for id in self.lanes if self.lanes[id] == self.lanes.get(upper)]
        return (upper, lower) in pairwise(lane)

    def make_room(self, dot: Any, source: str, head: str, extra: dict[str, str]) -> None:
        """Put the next state of the main path below a retry, and below any cluster that is left."""
        scene = self.scene
        if any(arrow.source == source and scene.boxes[arrow.target].is_recovery for arrow in scene.arrows):
            extra["minlen"] = "2"
        if "ltail" not in extra:
            self.keep_below(dot, source, self.path[self.path.index(source) + 1], head)

    def keep_below(self, dot: Any, source: str, target: str, head: str) -> None:
        """Put a state below any cluster that is left on the way to it. dot would put it beside the cluster."""
        left = [id for id in self.scene.around(source) if not self.scene.inside(target, id)]
        if left:
            # From the cluster's last state the arrow is short, and its label would lie on the border.
            length = "2" if self.last(left[-1]) == source else "1"
            dot.edge(self.bottom(left[-1]), head, style="invis", weight="0", minlen=length)

    def has_ordinary_twin(self, arrow: Arrow) -> bool:
        """Of a solid and a dashed arrow with the same ends, only the solid one can be the straight one."""
        twins = (o for o in self.scene.arrows if (o.source, o.target) == (arrow.source, arrow.target))
        return arrow.look is not None and any(twin.look is None for twin in twins)

    def legend(self, dot: Any) -> None:
        scene, muted, classes = self.scene, self.theme.muted, _css_class("legend")
        entries = legend_entries(scene)
        with dot.subgraph(name="key") as key:
            key.attr(rank="same" if scene.has_clusters else "sink")
            title = self.label([Line("Legend", "note")], Style(muted, muted))
            key.node("legend", title, shape="none", width="0", height="0.9", margin="0", **classes)
            for box, style in entries:
                size = {"height": "0.26", "width": f"{0.25 + 0.07 * len(box.lines[0].text):.2f}"}
                self.node(key, box, style, pad=18, fixedsize="shape", margin="0", **size, **classes)
        if scene.has_clusters:  # dot's newer ranking ignores "sink"
            for id in self.lowest(None):
                dot.edge(id, "legend", style="invis", weight="0")
        elif all(
            box.look != "anywhere" for box in scene.boxes.values()
        ):  # whose part this would put out of line
            # Centre the row under the main path. Left alone, it would start there, and widen the picture.
            row = ["legend", *(box.id for box, _ in entries)]
            for left, right in pairwise(row):
                dot.edge(left, right, style="invis", weight="2", minlen="0")
            dot.edge(self.path[-1], row[len(row) // 2], style="invis")

    def label(self, lines: list[Line], style: Style, *, left: bool = False, pad: int = 0) -> str:
        cells = []
        side = ' align="left"' if left else ""
        for line in lines:
            cells.append(f"<tr><td{side}>{self.text(line, style)}</td></tr>")
        if lines and lines[0].style == "title":
            cells.append('<tr><td height="10"></td></tr>')  # a gap between the heading and the picture
        layout = f'border="{pad}" color="transparent" cellborder="0" cellspacing="0" cellpadding="1"'
        return f"<<table {layout}>{''.join(cells)}</table>>"

    def text(self, line: Line, style: Style) -> str:
        # Graphviz expands escapes such as \N even in an HTML-like label, and refuses an empty element.
        text = html.escape(line.text, quote=False).replace("\\", "\\\\") or " "
        # Under an overlay, colour is kept for what the overlay says.
        paint = None if line.style == "folded" and self.scene.table.fade else line.paint
        if line.style in ("title", "name", "condition", "note") or paint == "retry":
            text = f"<b>{text}</b>"
        colour = style.muted if line.style in ("detail", "folded") else style.ink
        if paint and paint != "plain" and not style.one_ink:
            colour = self.theme.paints[paint].line
        return f'<font point-size="{_SIZES[line.style]}" color="{colour}">{text}</font>'
