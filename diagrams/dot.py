"""A scene in Graphviz's language.

No text of the user's is ever an identifier or a quoted string here: it goes only into HTML-like labels,
which have one way of escaping.
"""

import hashlib
import html
from itertools import pairwise
from typing import Any

import graphviz

from stateward.diagrams.happy_path import depths, lanes, spine
from stateward.diagrams.scene import Arrow, Box, Line, Scene
from stateward.diagrams.styles import Style, arrow_style, box_style
from stateward.diagrams.table import Table
from stateward.diagrams.themes import FONT

_SHAPES = {
    "retry": {"shape": "ellipse", "margin": "0.02,0.03"},
    "degraded": {"shape": "polygon", "sides": "4", "fixedsize": "shape", "margin": "0"},
    "escalate": {"shape": "octagon", "margin": "0.02,0.03"},
    "done": {"peripheries": "2"},
    "failed": {"shape": "box", "peripheries": "2"},
    "group": {"shape": "tab"},
    "each": {"shape": "box3d"},
}
_PULL = "20"  # the weight of an edge on the happy path
_SWAPPED = {"ltail": "lhead", "lhead": "ltail"}
_SIZES = {"name": 13, "label": 11, "detail": 10, "note": 10}
_DOT = {"shape": "circle", "label": "", "width": "0.13", "height": "0.13", "style": "filled", "margin": "0"}


def write_dot(scene: Scene, *, dpi: int | None = None, order: int = 0) -> str:
    """Each `order` but 0 writes the same graph in another way, which moves things only sideways."""
    return _Writer(scene, order).write(dpi)


def _parallelogram(lines: list[Line]) -> dict[str, str]:
    """A generous guess at its size, as Graphviz would make it twice that of its text."""
    width = 40 + max(_SIZES[line.style] * sum(map(_ems, line.text)) for line in lines)
    height = 14 + sum(_SIZES[line.style] * 1.2 + 2 for line in lines)
    return {"width": f"{width / 72:.2f}", "height": f"{height / 72:.2f}", "skew": f"{20 / width:.2f}"}


def _ems(letter: str) -> float:
    if letter in "mwMW@%" or not letter.isascii():
        return 1.1
    return 0.8 if letter.isupper() else 0.6


class _Writer:
    def __init__(self, scene: Scene, order: int) -> None:
        self.scene, self.theme = scene, scene.theme
        self.spine = spine(scene, scene.initial)
        self.clustered = any(box.starts for box in scene.boxes.values())
        self.depths = depths(scene, self.spine)
        self.lanes = lanes(scene, self.spine, self.depths)
        self.column = [id for id, lane in self.lanes.items() if lane == "spine"]
        self.straight = set(pairwise(self.spine))
        # dot fills a rank from the left, so retries go first to lie on that side.
        retries = [box.id for box in scene.boxes.values() if box.serves]
        ids = list(dict.fromkeys([*retries, *self.spine, *scene.boxes]))
        if order:
            ids.sort(key=lambda id: hashlib.sha256(f"{order} {id}".encode()).digest())
        self.order = {id: n for n, id in enumerate(ids)}
        self.keeps_lanes = order % 4 != 1  # dot will tangle anything else before it crosses a lane
        self.loops_left = order % 2 == 1  # dot runs other arrows through a loop's label
        self.floors: set[str] = set()

    def write(self, dpi: int | None) -> str:
        scene, theme = self.scene, self.theme
        plain = Style(theme.ink, theme.ink, theme.ink, theme.muted, 1, False)
        heading = self.label(scene.heading(), plain, left=True, name_size=17, gap=10)
        dot = graphviz.Digraph("machine")
        dot.graph_attr.update(
            label=heading if scene.titled else "", labelloc="t",
            labeljust="l", bgcolor=theme.paper, fontname=FONT, pad="0.25", nodesep="0.35", ranksep="0.4",
            compound="true",
        )  # fmt: skip
        dot.node_attr.update(fontname=FONT, shape="box", margin="0.18,0.08", height="0.45", width="1.1")
        dot.edge_attr.update(fontname=FONT, arrowsize="0.7", color=theme.paints["plain"].line)
        if self.clustered:  # the older ranking puts the ends of an edge across a border side by side
            dot.attr(newrank="true")
        edges = graphviz.Digraph()  # first, as they decide which clusters need a floor
        for arrow in sorted(
            scene.arrows,
            key=lambda arrow: self.order[max(arrow.source, arrow.target, key=self.depths.__getitem__)],
        ):
            self.arrow(edges, arrow)
        self.fill(dot, None, [scene.initial])
        dot.body += edges.body
        if scene.legend:
            self.legend(dot)
        if dpi:
            dot.graph_attr["dpi"] = str(dpi)
        return str(dot.source)

    def fill(self, dot: Any, cluster: str | None, starts: list[str]) -> None:
        scene, ink = self.scene, self.theme.paints["plain"].line
        start = f"start_{cluster}" if cluster else "start"
        lane = self.lane(cluster or scene.initial)
        if starts:
            dot.node(start, **_DOT, color=ink, fillcolor=ink, **lane, **{"class": "start"})
        for box in sorted(scene.members(cluster), key=lambda box: self.order[box.id]):
            style = box_style(box, scene.table, self.theme)
            if box.starts:
                with dot.subgraph(name=f"cluster_{box.id}") as inner:
                    inner.attr(
                        label=self.label(box.lines, style, left=True), style="rounded,filled", margin="14",
                        color=style.line, fillcolor=style.fill, penwidth=f"{style.width:g}",
                        labelloc="b" if self.is_pierced(box.id) else "t",
                        **{"class": " ".join(["state", box.look, *box.classes])},
                    )  # fmt: skip
                    self.fill(inner, box.id, box.starts * scene.is_entered(box.id))
            else:
                classes = ["signpost" if box.signpost else "state", box.look, *box.classes]
                extra = self.lane(box.id)
                if box.signpost:
                    extra = {"height": "0.3", "width": "0.6"}
                self.node(dot, box, style, pad=0, **extra, **{"class": " ".join(classes)})
        if cluster and scene.leads_inward(cluster):
            style = Style(ink, self.theme.paper, ink, ink, 1, False)
            label = self.label([Line("any state here", "detail")], style)
            dot.node(f"any_{cluster}", label, shape="plain", width="0", height="0", **{"class": "any"})
        if cluster in self.floors:
            dot.node(f"floor_{cluster}", "", shape="point", style="invis", width="0", height="0", **lane)
            for id, weight in {**dict.fromkeys(self.lowest(cluster), "0"), self.last(cluster): _PULL}.items():
                dot.edge(id, f"floor_{cluster}", style="invis", weight=weight)
        for id in starts:
            head, clip = (f"start_{id}", {"lhead": f"cluster_{id}"}) if scene.boxes[id].starts else (id, {})
            dot.edge(start, head, weight=_PULL, penwidth="1.4", **clip, **{"class": "start"})

    def is_pierced(self, cluster: str) -> bool:
        """Whether arrows come down through its top to states in it, where they would strike out its name."""
        inside = self.scene.inside
        return not self.scene.is_entered(cluster) and any(
            inside(arrow.target, cluster) and not inside(arrow.source, cluster)
            for arrow in self.scene.arrows
            if self.depths[arrow.source] < self.depths[arrow.target]
        )

    def lane(self, id: str) -> dict[str, str]:
        return {"group": self.lanes[id]} if id in self.lanes and self.keeps_lanes else {}

    def node(self, dot: Any, box: Box, style: Style, *, pad: int, **extra: str) -> None:
        shape = _SHAPES.get(box.look, {})
        if box.look == "degraded":
            shape = {**shape, **_parallelogram(box.lines)}
        styles = ["filled", *["rounded"] * ("shape" not in shape), *["dashed"] * style.dashed]
        dot.node(
            box.id, self.label(box.lines, style, pad=pad), color=style.line, fillcolor=style.fill,
            penwidth=f"{style.width:g}", style=",".join(styles), **{**shape, **extra},
        )  # fmt: skip

    def ends(self, arrow: Arrow) -> tuple[str, str, dict[str, str]]:
        """An edge can only join nodes, so one at a cluster aims at a node in it and is cut at its border.

        It takes the nearer of the top and bottom nodes, or its label would lie by the part cut off.
        """
        scene, source, target = self.scene, arrow.source, arrow.target
        # A way back to the very start goes round the outside, where it is seen as the machine's main loop.
        starts_over = target == scene.initial and scene.boxes[target].starts
        back = self.depths[target] < self.depths[source] and not starts_over
        (tail, head), clips = scene.ends(arrow), {}
        if tail == source and scene.boxes[source].starts:
            tail = self.top(source) if back and head == target else self.bottom(source)
            clips["ltail"] = f"cluster_{source}"
        if head == target and scene.boxes[target].starts:
            head = self.bottom(target) if back and not scene.inside(target, source) else self.top(target)
            clips["lhead"] = f"cluster_{target}"
        return tail, head, clips

    def top(self, id: str) -> str:
        if not self.scene.boxes[id].starts:
            return id
        return f"start_{id}" if self.scene.is_entered(id) else self.top(self.scene.boxes[id].starts[0])

    def bottom(self, cluster: str) -> str:
        """The end of its happy path, or an unseen node under whatever hangs lower."""
        if self.lowest(cluster) == [self.last(cluster)]:
            return self.last(cluster)
        self.floors.add(cluster)
        return f"floor_{cluster}"

    def last(self, cluster: str, along: list[str] | None = None) -> str:
        scene = self.scene
        if not scene.boxes[cluster].starts:
            return cluster
        for way in (along or self.column, spine(scene, cluster)):
            if held := [id for id in way if scene.inside(id, cluster) and not scene.boxes[id].starts]:
                return held[-1]
        return self.top(cluster)

    def lowest(self, cluster: str | None) -> list[str]:
        """The states in a cluster, or in the whole picture, from which no arrow leads further down in it."""
        scene = self.scene
        held = [id for id in scene.boxes if cluster is None or scene.inside(id, cluster)]
        down = [arrow for arrow in scene.arrows if self.depths[arrow.target] > self.depths[arrow.source]]
        tails = {arrow.source for arrow in down if arrow.target in held and arrow.source != cluster}
        leading = tails | {self.last(id) for id in tails if scene.boxes[id].starts}
        # A retry or a signpost is no lower than whatever else the state above it leads to.
        aside = {id for id in held if scene.boxes[id].serves or scene.boxes[id].signpost}
        passed = {arrow.source for arrow in down if arrow.target in held and arrow.target not in aside}
        covered = aside - {arrow.target for arrow in down if arrow.source not in passed}
        return [id for id in held if not scene.boxes[id].starts and id not in leading | covered]

    def arrow(self, dot: Any, arrow: Arrow) -> None:
        style = arrow_style(arrow, self.scene.table, self.theme)
        tail, head, clips = self.ends(arrow)
        extra = {**clips, "class": " ".join(["row", *(row.id for row in arrow.rows)])}
        leaving = self.last(arrow.source, self.spine)
        if (leaving, arrow.target) in self.straight:
            if self.column[self.column.index(leaving) + 1] == arrow.target:
                extra["weight"] = _PULL
            self.make_room(dot, leaving, head, extra)
        elif self.depths[arrow.target] < self.depths[arrow.source]:
            # Every edge is written downwards, which leaves dot no cycle to break where it likes.
            tail, head = head, tail
            extra = {_SWAPPED.get(key, key): value for key, value in extra.items()} | {"dir": "back"}
        elif arrow.look is None and self.lanes.get(leaving, "") == self.lanes.get(arrow.target):
            extra["weight"] = _PULL if self.lanes[leaving] == "spine" else "6"
        if tail == head and self.loops_left:
            extra |= {"tailport": "w", "headport": "w"}
        if style.dashed:
            extra["style"] = "dashed"
        label = self.label(arrow.lines, style, left=True, pad=5)
        dot.edge(tail, head, label, color=style.line, penwidth=f"{style.width:g}", **extra)

    def make_room(self, dot: Any, source: str, head: str, extra: dict[str, str]) -> None:
        """Put the next state of the happy path below a retry, and below any cluster that is left."""
        scene = self.scene
        if any(arrow.source == source and scene.boxes[arrow.target].serves for arrow in scene.arrows):
            extra["minlen"] = "2"
        after = self.spine[self.spine.index(source) + 1]
        left = [id for id in scene.table.holders(source) if not scene.inside(after, id)]
        if left and "ltail" not in extra and (bottom := self.bottom(left[-1])) != source:
            dot.edge(bottom, head, style="invis", weight="0")

    def legend(self, dot: Any) -> None:
        scene, theme = self.scene, self.theme
        with dot.subgraph(name="key") as key:
            key.attr(rank="same" if self.clustered else "sink")
            muted = Style(theme.muted, theme.muted, theme.muted, theme.muted, 1, False)
            title = self.label([Line("Legend", "note")], muted)
            key.node(
                "legend", title, shape="none", width="0", height="0.9", margin="0", **{"class": "legend"}
            )
            for box in scene.samples():
                style = box_style(box, Table(scene.table.graph), theme)
                size = {"height": "0.26", "width": f"{0.25 + 0.07 * len(box.lines[0].text):.2f}"}
                self.node(
                    key, box, style, pad=18, fixedsize="shape", margin="0", **size, **{"class": "legend"}
                )
        if self.clustered:  # the newer ranking ignores "sink"
            for id in self.lowest(None):
                dot.edge(id, "legend", style="invis", weight="0")

    def label(
        self, lines: list[Line], style: Style, *, left: bool = False, name_size: int = 13, pad: int = 0,
        gap: int = 0,
    ) -> str:  # fmt: skip
        cells = []
        side = ' align="left"' if left else ""
        for line in lines:
            # Graphviz reads \N and its kin even here, and refuses an empty element.
            text = html.escape(line.text, quote=False).replace("\\", "\\\\") or " "
            if line.style in ("name", "note"):
                text = f"<b>{text}</b>"
            colour = style.muted if line.style == "detail" else style.ink
            if line.tone and not style.solid and line.tone != "plain":
                colour = self.theme.paints[line.tone].line
            size = name_size if line.style == "name" else _SIZES[line.style]
            font = f'<font point-size="{size}" color="{colour}">{text}</font>'
            cells.append(f"<tr><td{side}>{font}</td></tr>")
        if gap:
            cells.append(f'<tr><td height="{gap}"></td></tr>')
        layout = f'border="{pad}" color="transparent" cellborder="0" cellspacing="0" cellpadding="1"'
        return f"<<table {layout}>{''.join(cells)}</table>>"
