"""What a picture is made of, whatever its format: boxes, the clusters round them, arrows and lines of text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stateward.diagrams import labels, repeatable, rules
from stateward.diagrams.table import Mark, Row, Table, Tone
from stateward.diagrams.themes import Theme

TextStyle = Literal["title", "name", "label", "condition", "detail", "folded", "note"]
"""A "folded" line stands for states or arrows that are not drawn. A "note" is an overlay's."""

RULES = "Rules on tools, for each chat, and approvals"
ANY_STATE = "any state here"  # the marker from which a cluster's arrows to its own members start


class Line(NamedTuple):
    """One line of text in a box or on an arrow."""

    text: str
    style: TextStyle
    paint: str | None = None  # a mark's tone or a state's look, whose colour it takes


@dataclass
class Box:
    """A state as drawn. A group, or a state with child machines, is a cluster: a box around other boxes."""

    id: str
    look: str  # chooses its shape and colour
    lines: list[Line]
    parent: str | None = None
    classes: list[str] = field(default_factory=list)
    doc: str = ""
    mark: Mark | None = None
    is_recovery: bool = False  # a retry or verify state that `recover` generated for one other state
    starts: list[str] = field(default_factory=list)  # a cluster's first states; empty for any other box
    signpost: bool = False  # a small copy of a distant state, at which an arrow ends instead


@dataclass
class Arrow:
    """The rows that lead from one box to another."""

    source: str
    target: str
    rows: list[Row]
    lines: list[Line]
    phrases: list[str]  # the same words, with one line for each row
    look: str | None  # the kind of recovery or failure that it is part of, or None for an ordinary arrow
    mark: Mark | None
    recovery: bool  # whether `recover` wrote all its rows


@dataclass
class Scene:
    """Everything that a writer of DOT or Mermaid needs."""

    table: Table
    theme: Theme
    legend: bool
    initial: str
    boxes: dict[str, Box]
    arrows: list[Arrow]
    waypoints: list[str]  # the boxes that the machine, or a child machine, names as its main path
    titled: bool = True
    is_outline: bool = False  # its boxes have only names, so it has no panels and no heading to explain them

    @property
    def has_clusters(self) -> bool:
        return any(map(self.is_cluster, self.boxes))

    def is_cluster(self, id: str) -> bool:
        return bool(self.boxes[id].starts)

    def is_parallel(self, cluster: str | None) -> bool:
        """Whether it holds the frames of several machines, which run side by side."""
        return cluster is not None and any(
            self.boxes[id].look == "machine" for id in self.boxes[cluster].starts
        )

    def heading(self) -> list[Line]:
        graph = self.table.graph
        under = [*labels.machine_facts(graph), *self.table.caption]
        named = wrapped([graph["name"]], "title", 60) + wrapped(under, "detail", 80)
        convention = wrapped(repeatable.convention(self.table), "detail", 80)
        return [] if self.is_outline else named * self.titled + convention

    def panels(self) -> dict[str, list[tuple[list[Line], list[Line]]]]:
        """The tables under the heading, by title. A row is a rule's subject and condition, or what a diff says."""
        graph = self.table.graph
        panels = {
            title: [
                (wrapped([subject], "label", 90), wrapped([condition], "condition", 64))
                for subject, condition in dict.fromkeys(listed)
            ]
            for title, listed in ((RULES, rules.listed(graph)), (rules.REQUIREMENTS, rules.required(graph)))
        }
        for edit, subject, words in self.table.rule_edits:
            said = words if edit == "changed" else f"{edit}: {words}"
            tone: Tone = "removed" if said.startswith(("weakened", "may be weakened")) else edit
            is_on_state = words.partition(": ")[2].startswith(("entered ", "always followed "))
            rows = panels[rules.REQUIREMENTS if is_on_state else RULES]
            rows.append((wrapped([subject], "label", 90, tone), wrapped([said], "condition", 64, tone)))
        return {title: rows for title, rows in panels.items() if rows and not self.is_outline}

    def fades(self, id: str) -> bool:
        """Whether a box, or an arrow from it, is drawn faintly if it has no mark."""
        table = self.table
        if not table.fade or not table.omits_children:
            return table.fade
        reached = (table.states[at] for at in self.around(id) if at in table.states and self.boxes[at].mark)
        return not any(state.node["children"] for state in reached)

    def members(self, cluster: str | None, order: list[str]) -> list[Box]:
        """The boxes directly in a cluster, or at the top level, in the order of their ids in `order`."""
        return [self.boxes[id] for id in order if self.boxes[id].parent == cluster]

    def around(self, id: str) -> Iterator[str]:
        """The clusters that hold a box, innermost first."""
        while parent := self.boxes[id].parent:
            yield (id := parent)

    def inside(self, id: str, cluster: str) -> bool:
        """Whether `id` is the cluster or lies anywhere in it."""
        return id == cluster or cluster in self.around(id)

    def start_targets(self, cluster: str | None) -> list[str]:
        """Where its start marker leads. A cluster has no marker unless something leads to it as a whole."""
        if cluster is None:
            return [self.initial]
        starts = [self.initial, *(id for box in self.boxes.values() for id in box.starts)]
        is_entered = cluster in starts or any(arrow.target == cluster for arrow in self.arrows)
        return self.boxes[cluster].starts if is_entered else []

    def has_inward_arrow(self, cluster: str) -> bool:
        return any(arrow.source == cluster and self.inside(arrow.target, cluster) for arrow in self.arrows)

    def ends(self, arrow: Arrow) -> tuple[str, str]:
        """No layout joins a cluster to what is in it, so such an arrow uses a marker inside the cluster."""
        source, target = arrow.source, arrow.target
        inward = self.is_cluster(source) and self.inside(target, source)
        outward = self.is_cluster(target) and self.inside(source, target)
        return f"any_{source}" if inward else source, start_marker(target) if outward else target


def start_marker(cluster: str | None) -> str:
    return f"start_{cluster}" if cluster else "start"


def wrapped(texts: Iterable[str], style: TextStyle, width: int, paint: str | None = None) -> list[Line]:
    return [Line(line, style, paint) for text in texts for line in labels.wrap(text, width)]


def notes_of(mark: Mark | None) -> list[Line]:
    return wrapped(mark.notes, "note", 36, mark.tone) if mark else []
