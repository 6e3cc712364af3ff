"""A scene in Graphviz's language.

No text of the user's is ever an identifier or a quoted string here: it goes only into HTML-like labels,
which have one way of escaping.
"""

import html
from itertools import pairwise
from typing import Any

import graphviz

from stateward.diagrams.scene import Arrow, Box, Line, Scene
from stateward.diagrams.spine import spine
from stateward.diagrams.styles import Style, arrow_style, box_style
from stateward.diagrams.themes import FONT, Theme

_SHAPES = {
    "retry": {"shape": "ellipse", "margin": "0.02,0.03"},
    "degraded": {"shape": "polygon", "sides": "4", "skew": "0.12", "margin": "0,0.03"},
    "escalate": {"shape": "octagon", "margin": "0.02,0.03"},
    "done": {"peripheries": "2"},
    "failed": {"shape": "box", "peripheries": "2"},
    "group": {"shape": "tab"},
    "each": {"shape": "box3d"},
}
_SIZES = {"name": 13, "label": 11, "detail": 10, "note": 10}
_DOT = {"shape": "circle", "label": "", "width": "0.13", "height": "0.13", "style": "filled", "margin": "0"}


def write_dot(scene: Scene, theme: Theme, *, legend: bool) -> str:
    return _Writer(scene, theme).write(legend)


class _Writer:
    def __init__(self, scene: Scene, theme: Theme) -> None:
        self.scene, self.theme = scene, theme
        self.spine = spine(scene, scene.initial)
        self.straight = set(pairwise(id for id in self.spine if not scene.boxes[id].starts))
        self.straight |= set(pairwise(self.spine))
        # dot breaks cycles by walking the nodes in the order written, so the happy path goes first.
        self.order = {id: index for index, id in enumerate(dict.fromkeys([*self.spine, *scene.boxes]))}

    def write(self, legend: bool) -> str:
        scene, theme = self.scene, self.theme
        plain = Style(theme.ink, theme.ink, theme.ink, theme.muted, 1, False)
        dot = graphviz.Digraph("machine")
        dot.graph_attr.update(
            label=self.label(scene.heading(), plain, align="left", name_size=17, gap=10), labelloc="t",
            labeljust="l", bgcolor=theme.paper, fontname=FONT, pad="0.25", nodesep="0.35", ranksep="0.3",
            compound="true", newrank="true",
        )  # fmt: skip
        dot.node_attr.update(fontname=FONT, shape="box", margin="0.18,0.08", height="0.45", width="1.1")
        dot.edge_attr.update(fontname=FONT, arrowsize="0.7", color=theme.paints["plain"].line)
        self.fill(dot, None, [scene.initial])
        for arrow in scene.arrows:
            self.arrow(dot, arrow)
        if legend:
            self.legend(dot)
        return str(dot.source)

    def fill(self, dot: Any, cluster: str | None, starts: list[str]) -> None:
        scene, ink = self.scene, self.theme.paints["plain"].line
        start = f"start_{cluster}" if cluster else "start"
        lane = {"group": "spine"} if cluster is None or cluster in self.spine else {}
        dot.node(start, **_DOT, color=ink, fillcolor=ink, **lane, **{"class": "start"})
        for box in sorted(scene.members(cluster), key=lambda box: self.order[box.id]):
            style = box_style(box, scene.table, self.theme)
            if box.starts:
                with dot.subgraph(name=f"cluster_{box.id}") as inner:
                    inner.attr(
                        label=self.label(box.lines, style, align="left"), style="rounded,filled", margin="14",
                        color=style.line, fillcolor=style.fill, penwidth=f"{style.width:g}",
                        **{"class": " ".join(["state", box.look, *box.classes])},
                    )  # fmt: skip
                    self.fill(inner, box.id, box.starts)
            else:
                classes = ["signpost" if box.copies else "state", box.look, *box.classes]
                extra = {"group": "spine"} if box.id in self.spine else {}
                if box.copies:
                    extra = {"height": "0.3", "width": "0.6"}
                self.node(dot, box, style, **extra, **{"class": " ".join(classes)})
        for box in scene.members(cluster):
            served = scene.boxes.get(box.beside or "")
            if served and box.look == "retry" and served.parent == cluster and not served.starts:
                dot.body.append(f"\t{{rank=same; {served.id}; {box.id}}}\n")
        if cluster and any(a.source == cluster and scene.inside(a.target, cluster) for a in scene.arrows):
            style = Style(ink, self.theme.paper, ink, ink, 1, False)
            label = self.label([Line("any state here", "detail")], style)
            dot.node(f"any_{cluster}", label, shape="plain", width="0", height="0", **{"class": "any"})
        for id in starts:
            head, clip = self.head(start, id)
            dot.edge(start, head, weight="20", penwidth="1.4", **clip, **{"class": "start"})

    def node(self, dot: Any, box: Box, style: Style, **extra: str) -> None:
        shape = _SHAPES.get(box.look, {})
        styles = ["filled", *["rounded"] * ("shape" not in shape), *["dashed"] * style.dashed]
        dot.node(
            box.id, self.label(box.lines, style), color=style.line, fillcolor=style.fill,
            penwidth=f"{style.width:g}", style=",".join(styles), **{**shape, **extra},
        )  # fmt: skip

    def head(self, source: str, target: str) -> tuple[str, dict[str, str]]:
        """An arrow can only join nodes, so one to a cluster aims at its start and is cut at its border."""
        if not self.scene.boxes[target].starts:
            return target, {}
        within = source in self.scene.boxes and self.scene.inside(source, target)
        return f"start_{target}", {} if within else {"lhead": f"cluster_{target}"}

    def tail(self, source: str, target: str) -> tuple[str, dict[str, str]]:
        scene = self.scene
        if not scene.boxes[source].starts:
            return source, {}
        if scene.inside(target, source):
            return f"any_{source}", {}
        way = self.spine if source in self.spine else spine(scene, source)
        last = [id for id in way if scene.inside(id, source) and not scene.boxes[id].starts][-1]
        return last, {"ltail": f"cluster_{source}"}

    def arrow(self, dot: Any, arrow: Arrow) -> None:
        style = arrow_style(arrow, self.scene.table, self.theme)
        tail, leaving = self.tail(arrow.source, arrow.target)
        head, entering = self.head(arrow.source, arrow.target)
        extra = {**leaving, **entering, "class": " ".join(["row", *(row.id for row in arrow.rows)])}
        if (tail, arrow.target) in self.straight:
            extra["weight"] = "20"
        if style.dashed:
            extra["style"] = "dashed"
        label = self.label(arrow.lines, style, pad=4)
        dot.edge(tail, head, label, color=style.line, penwidth=f"{style.width:g}", **extra)

    def legend(self, dot: Any) -> None:
        scene, theme = self.scene, self.theme
        with dot.subgraph(name="legend") as key:
            key.attr(rank="sink")
            for look in scene.looks():
                box = Box(f"legend_{look}", look, [Line(look, "detail")], None, [])
                line, fill = theme.paints[look]
                style = Style(
                    line,
                    theme.paper if look == "waiting" else fill,
                    theme.ink,
                    theme.ink,
                    1,
                    look == "waiting",
                )
                self.node(
                    key, box, style, height="0.25", width="0.6", margin="0.05,0.01", **{"class": "legend"}
                )

    def label(
        self, lines: list[Line], style: Style, *, align: str = "center", name_size: int = 13, pad: int = 0,
        gap: int = 0,
    ) -> str:  # fmt: skip
        cells = []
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
            cells.append(f'<tr><td align="{align}">{font}</td></tr>')
        if gap:
            cells.append(f'<tr><td height="{gap}"></td></tr>')
        return f'<<table border="{pad}" color="transparent" cellborder="0" cellspacing="0" cellpadding="1">{"".join(cells)}</table>>'
