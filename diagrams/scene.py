"""What a picture shows, whatever its format: boxes, the clusters round them, and arrows.

Rows with the same two ends share an arrow. A row that stays or defers is a line in its state's box, since
an arrow would suggest that the state is left. The id of a hidden state or row becomes a CSS class of the box
that is drawn in its place.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from stateward.diagrams import labels, rules
from stateward.diagrams.table import EDITS, Mark, Row, State, Table, Tone
from stateward.diagrams.themes import Theme, ThemeName, theme_named

TextStyle = Literal["title", "name", "label", "condition", "detail", "note"]

RULES = "Rules on tools, for each chat, and approvals"
ANY_STATE = "any state here"  # the marker from which a cluster's arrows to its own members start
_SIGNPOST_FAN_IN = 4  # this many failure arrows into one state, from all over, would hide the picture
_STRENGTH = get_args(Tone).index
_PER = re.compile(" (?=per (?:run|turn|input)$)")  # a bound wraps here, as wide labels spread a picture


class Line(NamedTuple):
    """One line of text in a box or on an arrow."""

    text: str
    style: TextStyle
    tone: Tone | None = None


@dataclass
class Box:
    """A state as drawn. An expanded group or `Each` is a cluster: a box around other boxes."""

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
    look: str | None  # the kind of recovery that it is part of, or None for an ordinary arrow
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
    titled: bool = True

    @property
    def has_clusters(self) -> bool:
        return any(map(self.is_cluster, self.boxes))

    def is_cluster(self, id: str) -> bool:
        return bool(self.boxes[id].starts)

    def heading(self) -> list[Line]:
        graph = self.table.graph
        under = [*labels.machine_facts(graph), *self.table.caption]
        return _lines([graph["name"]], "title", 60) + _lines(under, "detail", 80)

    def rules(self) -> list[tuple[list[Line], list[Line]]]:
        """The rows of the panel of rules: each rule's tools and its condition, then what a diff says of any."""
        rows = [
            (_lines([tools], "label", 90), _lines([condition], "condition", 64))
            for tools, condition in dict.fromkeys(rules.listed(self.table.graph))
        ]
        for edit, subject, words in self.table.rule_edits:
            said = words if edit == "changed" else f"{edit}: {words}"
            tone: Tone = "removed" if said.startswith(("weakened", "may be weakened")) else edit
            rows.append((_lines([subject], "label", 90, tone), _lines([said], "condition", 64, tone)))
        return rows

    def members(self, cluster: str | None, order: list[str]) -> list[Box]:
        """The boxes directly in a cluster, or at the top level, in the order of their ids in `order`."""
        return [self.boxes[id] for id in order if self.boxes[id].parent == cluster]

    def inside(self, id: str, cluster: str) -> bool:
        """Whether `id` is the cluster or lies anywhere in it."""
        parent = self.boxes[id].parent
        return id == cluster or (parent is not None and self.inside(parent, cluster))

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


def compose(
    table: Table,
    theme: ThemeName = "light",
    fold_recovery: bool = False,
    collapse: Iterable[str] = (),
    legend: bool = True,
) -> Scene:
    """The arguments after `table` are the `Options` of a diagram."""
    collapsed = _collapsed(table, collapse)
    hosts = _recovery_hosts(table)
    folded = hosts if fold_recovery else {}

    def shown(id: str) -> str:
        id = folded.get(id, id)
        return next((outer for outer in reversed(list(table.ancestors(id))) if outer in collapsed), id)

    boxes = {id: _box(state) for id, state in table.states.items() if shown(id) == id}
    for id, state in table.states.items():
        if id not in boxes:
            _hide_state(boxes[shown(id)], state)
        elif id in collapsed:
            boxes[id].lines.append(
                Line(f"{labels.count(len(table.descendants(id)), 'state')} inside", "detail")
            )
        else:
            boxes[id].starts = list(map(shown, state.starts))

    bundles: dict[tuple[str, str, str | None], list[Row]] = defaultdict(list)
    hidden_rows: dict[str, list[Row]] = defaultdict(list)
    for row in table.rows:
        source = shown(row.source)
        if row.target is None and source == row.source:
            _list_in_box(boxes[source], row)
        elif row.target is None or (shown(row.target) == source and {row.source, row.target} != {source}):
            hidden_rows[source].append(row)
        else:
            edit = row.mark.tone if row.mark and row.mark.tone in EDITS else None
            bundles[source, shown(row.target), edit].append(row)
    for id, rows in hidden_rows.items():
        _hide_rows(boxes[id], rows)
    arrows = [_arrow(table, tail, head, rows, fold_recovery) for (tail, head, _), rows in bundles.items()]

    scene = Scene(table, theme_named(theme), legend, shown(table.initial), boxes, arrows)
    if fold_recovery:
        _summarise_folds(scene, folded)
    _add_signposts(scene, hosts, fold_recovery)
    for box in boxes.values():
        box.lines += _notes(box.mark)
        if box.starts and box.mark is None and table.fade:
            box.mark = Mark("plain") if any(state.mark for state in table.descendants(box.id)) else None
    return scene


def _collapsed(table: Table, names: Iterable[str]) -> set[str]:
    clusters = [state for state in table.states.values() if state.starts]
    known = sorted({state.name for state in clusters})
    wanted = [names] if isinstance(names, str) else list(names)
    for name in wanted:
        if name not in known:
            choice = f"Choose from: {', '.join(map(repr, known))}." if known else "It has none."
            raise ValueError(
                f"Cannot collapse {name!r}: it is not a group or an Each of {table.graph['name']!r}. {choice}"
            )
    return {state.id for state in clusters if state.name in wanted}


def _recovery_hosts(table: Table) -> dict[str, str]:
    """Map each state that exists only to recover one other state to that state, its host."""
    hosts = {id: host for id, state in table.states.items() if (host := state.recovers) in table.states}
    entries = defaultdict(list)
    for row in table.rows:
        entries[row.target].append(row)
    starts = {table.initial, *(id for state in table.states.values() for id in state.starts)}
    for id, state in table.states.items():
        sources = {hosts.get(row.source, row.source) for row in entries[id]} - {id}
        is_private = len(sources) == 1 and all(row.edge["recovery"] for row in entries[id])
        if state.node["role"] == "degraded" and is_private and not state.starts and id not in starts:
            hosts[id] = sources.pop()
    for id in hosts:
        for _ in hosts:  # a degraded state may have recovery of its own
            if hosts[id] not in hosts:
                break
            hosts[id] = hosts[hosts[id]]
    return hosts


def _lines(texts: Iterable[str], style: TextStyle, width: int, tone: Tone | None = None) -> list[Line]:
    return [Line(line, style, tone) for text in texts for line in labels.wrap(text, width)]


def _notes(mark: Mark | None) -> list[Line]:
    return _lines(mark.notes, "note", 36, mark.tone) if mark else []


def _box(state: State) -> Box:
    lines = _lines([state.name], "name", 32) + _lines(labels.facts(state.node, 6), "detail", 40)
    doc, is_recovery = state.node["doc"], state.recovers is not None
    return Box(state.id, state.look, lines, state.parent, [state.id], doc, state.mark, is_recovery)


def _hide_state(box: Box, state: State) -> None:
    """Move a folded or collapsed state's id and mark to the box that is drawn in its place."""
    box.classes.append(state.id)
    if state.mark is None:
        return
    own = box.mark or Mark("plain")
    tone, notes = state.mark.tone, own.notes
    if tone in EDITS:
        tone, notes = "changed", (*notes, f"{state.mark.tone}: {state.name}")
    elif state.mark.notes and tone != "plain":
        notes = (*notes, f"{state.name}: {', '.join(state.mark.notes)}")
    box.mark = Mark(max(own.tone, tone, key=_STRENGTH), notes, max(own.weight, state.mark.weight))


def _hide_rows(box: Box, rows: list[Row]) -> None:
    """Rows with both ends in one box are not drawn, but a reviewer must see that some were edited."""
    box.classes += [row.id for row in rows]
    if edited := {row.id for row in rows if row.mark and row.mark.tone in EDITS}:
        own = box.mark or Mark("changed")
        box.mark = Mark(own.tone, (*own.notes, f"{labels.count(len(edited), 'row')} changed"))


def _list_in_box(box: Box, row: Row) -> None:
    verb = "stays on" if row.edge["action"] == "stay" else "defers"
    text = ", ".join([f"{verb} {labels.label(row.edge)}", *labels.terms(row.edge)])
    box_says_so = box.mark is not None and box.mark.tone in ("added", "removed")
    box.lines += _lines([text], "detail", 44) + ([] if box_says_so else _notes(row.mark))
    box.classes.append(row.id)
    box.mark = box.mark or (row.mark and Mark("plain"))


def _arrow(table: Table, source: str, target: str, rows: list[Row], fold: bool) -> Arrow:
    marks = [row.mark for row in rows if row.mark]
    strongest = max(marks, key=lambda mark: (_STRENGTH(mark.tone), mark.weight), default=None)
    ends = [table.states[id].look for id in (target, source)]
    recovery = all(row.edge["recovery"] for row in rows)
    kind = next((end for end in ends if end in ("retry", "degraded", "escalate", "failed")), None)
    if kind is None and table.states[target].node["role"] == "degraded" and _hands_on_a_result(rows):
        kind = "degraded"  # a final state is drawn as final, whatever its role
    if (kind is None and recovery) or table.states[source].recovers == target:
        kind = "retry"
    if fold and recovery:
        lines = [Line("on failure", "label"), *(line for mark in marks for line in _notes(mark))]
    else:
        lines = _arrow_label(table, source, target, rows)
    return Arrow(source, target, rows, lines, kind, strongest, recovery)


def _hands_on_a_result(rows: list[Row]) -> bool:
    """Whether these are rows of `refine`, which degrades with a result where `recover` does with a failure."""
    return all(row.edge["recovery"] and row.edge["event"] not in ("Failed", "NotDone") for row in rows)


def _arrow_label(table: Table, source: str, target: str, rows: list[Row]) -> list[Line]:
    lines: list[Line] = []
    own_labels = {row.edge["label"] for row in rows if row.source == source}
    for row in rows:
        extras = labels.terms(row.edge)
        if row.source != source:
            if row.edge["label"] in own_labels and row.mark is None:
                continue
            extras.insert(0, f"from {table.states[row.source].name}")
        if row.target is not None and row.target != target:
            extras.insert(0, f"to {table.states[row.target].name}")
        lines += _label("or " * bool(lines) + labels.label(row.edge))
        lines += _lines((_PER.sub("\n", extra) for extra in extras), "detail", 26) + _notes(row.mark)
    return lines


def _label(label: str) -> list[Line]:
    """A long label breaks before its guard, where a reader would pause."""
    head, bracket, guard = label.partition(" [")
    if not bracket:
        return _lines([label], "label", 17)
    return _lines([head, "[" + guard] if len(label) > 19 else [label], "label", 28)


def _summarise_folds(scene: Scene, folded: dict[str, str]) -> None:
    """List in each box the recovery steps that were folded into it."""
    table = scene.table
    steps: dict[str, list[str]] = defaultdict(list)
    for row in table.rows:
        if row.edge["recovery"] and row.target is not None:
            host, target = folded.get(row.source, row.source), table.states[row.target]
            if target.id != host and row.source == host:
                own = target.recovers == host
                steps[host].append(target.name.rpartition(".")[2] if own else target.name)
    for host, names in steps.items():
        if host in scene.boxes:
            summary = f"on failure: {', '.join(dict.fromkeys(names))}"
            scene.boxes[host].lines += _lines([summary], "detail", 52)


def _by_distance(scene: Scene) -> dict[str, int]:
    """The boxes that ordinary arrows lead to, numbered from the start outwards."""
    found = [scene.initial]
    for id in found:
        targets = [arrow.target for arrow in scene.arrows if arrow.source == id and arrow.look is None]
        found += [to for to in dict.fromkeys([*scene.boxes[id].starts, *targets]) if to not in found]
    return {id: n for n, id in enumerate(found)}


def _add_signposts(scene: Scene, hosts: dict[str, str], fold: bool) -> None:
    """Where many failure arrows share a target, end each at a signpost near its source, or drop it if folded.

    The source that is furthest from the start keeps its arrows, so that the target has a place in the layout.
    """
    distance = _by_distance(scene)
    incoming = defaultdict(list)
    for arrow in scene.arrows:
        if arrow.recovery or scene.boxes[arrow.target].look in ("escalate", "failed"):
            incoming[arrow.target].append(arrow)
    for id, arrows in incoming.items():
        origins = dict.fromkeys(hosts.get(arrow.source, arrow.source) for arrow in arrows)
        if len(arrows) < _SIGNPOST_FAN_IN or len(origins) < _SIGNPOST_FAN_IN - 1:
            continue
        target = scene.boxes[id]
        last = max(origins, key=lambda origin: distance.get(origin, -1))  # ties go to the first row
        name = [Line(line.text, "label") for line in target.lines if line.style == "name"]
        target.lines.append(Line(f"reached from {len({arrow.source for arrow in arrows})} states", "detail"))
        for arrow in arrows:
            source, origin = scene.boxes[arrow.source], hosts.get(arrow.source, arrow.source)
            if origin == last:
                continue
            if fold and arrow.recovery and arrow.mark is None:
                scene.arrows.remove(arrow)
                source.classes += [row.id for row in arrow.rows]
                continue
            near = source if source.is_recovery else scene.boxes.get(origin, source)
            arrow.target = f"to_{id}_from_{near.id}"
            post = Box(arrow.target, target.look, list(name), near.parent, doc=target.doc, signpost=True)
            post = scene.boxes.setdefault(post.id, post)
            post.mark = post.mark or (arrow.mark and Mark("plain"))
