"""What a picture shows, whatever its format: boxes, the clusters round them, and arrows.

Rows with the same two ends share an arrow. A row that stays or defers is a line in its state's box, since
an arrow would say that the state is left. Whatever is hidden hands its id to the box that stands for it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from stateward.diagrams import labels
from stateward.diagrams.table import EDITS, Mark, Row, State, Table, Tone, state_id
from stateward.diagrams.themes import Theme

LOOKS = ("working", "waiting", "retry", "degraded", "escalate", "done", "failed", "group", "each")


# This many failure arrows into one state, from all over the machine, would hide the rest of the picture.
_CROWD = 4

_PER = re.compile(" (?=per (?:run|turn|input)$)")  # where a bound breaks, as wide labels spread a picture out


class Line(NamedTuple):
    text: str
    style: Literal["name", "label", "detail", "note"]
    tone: Tone | None = None


@dataclass
class Box:
    id: str
    look: str
    lines: list[Line]
    parent: str | None
    classes: list[str]
    doc: str = ""
    mark: Mark | None = None
    starts: list[str] = field(default_factory=list)  # only an open cluster has any
    serves: bool = False  # written by `recover` for one other state
    signpost: bool = False  # a small copy of a far state, for an arrow to end at


@dataclass
class Arrow:
    source: str
    target: str
    rows: list[Row]
    lines: list[Line]
    look: str | None  # of the recovery that it belongs to; None on the ordinary paths
    mark: Mark | None

    @property
    def recovery(self) -> bool:
        return all(row.edge["recovery"] for row in self.rows)


@dataclass
class Scene:
    table: Table
    theme: Theme
    legend: bool
    initial: str
    boxes: dict[str, Box]
    arrows: list[Arrow]
    titled: bool = True

    def heading(self) -> list[Line]:
        graph = self.table.graph
        under = [*labels.machine_facts(graph), *self.table.caption]
        return _lines([graph["name"]], "name", 60) + _lines(under, "detail", 80)

    def members(self, cluster: str | None) -> list[Box]:
        return [box for box in self.boxes.values() if box.parent == cluster]

    def inside(self, id: str, cluster: str) -> bool:
        """Whether `id` is the cluster or lies anywhere in it."""
        parent = self.boxes[id].parent
        return id == cluster or (parent is not None and self.inside(parent, cluster))

    def is_entered(self, cluster: str) -> bool:
        """Whether anything leads to the cluster as a whole. If not, where it starts does not matter."""
        starts = [self.initial, *(id for box in self.boxes.values() for id in box.starts)]
        return cluster in starts or any(arrow.target == cluster for arrow in self.arrows)

    def leads_inward(self, cluster: str) -> bool:
        return any(arrow.source == cluster and self.inside(arrow.target, cluster) for arrow in self.arrows)

    def ends(self, arrow: Arrow) -> tuple[str, str]:
        """No layout joins a cluster to what is in it, so such an arrow uses a marker inside the cluster."""
        source, target = arrow.source, arrow.target
        inward = self.boxes[source].starts and self.inside(target, source)
        outward = self.boxes[target].starts and self.inside(source, target)
        return f"any_{source}" if inward else source, f"start_{target}" if outward else target

    def samples(self) -> list[Box]:
        """The legend: a small box for each kind of state in the picture, and each tone of an overlay."""
        used = {box.look for box in self.boxes.values() if not box.starts}
        looks = [
            Box(f"legend_{look}", look, [Line(look, "detail")], None, []) for look in LOOKS if look in used
        ]
        return looks + [
            Box(f"legend_{tone}", "working", [Line(text, "detail")], None, [], mark=Mark(tone))
            for tone, text in self.table.legend.items()
        ]


def compose(
    table: Table, *, theme: Theme, fold_recovery: bool, collapse: Iterable[str], legend: bool
) -> Scene:
    closed = _closed(table, collapse)
    folded = _folded(table) if fold_recovery else {}

    def shown(id: str) -> str:
        id = folded.get(id, id)
        return next((outer for outer in reversed(list(table.holders(id))) if outer in closed), id)

    boxes = {id: _box(state, id in closed) for id, state in table.states.items() if shown(id) == id}
    for state in table.states.values():
        if state.id not in boxes:
            _absorb(boxes[shown(state.id)], state)
    for box in boxes.values():
        box.starts = [shown(id) for id in box.starts]
        if box.id in closed:
            held = sum(box.id in table.holders(id) for id in table.states)
            box.lines.append(Line(f"{labels.count(held, 'state')} inside", "detail"))

    bundles: dict[tuple[str, str, str | None], list[Row]] = defaultdict(list)
    buried: dict[str, list[Row]] = defaultdict(list)
    for row in table.rows:
        source = shown(row.source)
        if row.target is None and source == row.source:
            _list_in_box(boxes[source], row)
        elif row.target is None or (shown(row.target) == source and {row.source, row.target} != {source}):
            buried[source].append(row)
        else:
            edit = row.mark.tone if row.mark and row.mark.tone in EDITS else None
            bundles[source, shown(row.target), edit].append(row)
    for id, rows in buried.items():
        _bury(boxes[id], rows)
    arrows = [_arrow(table, ends[0], ends[1], rows, fold_recovery) for ends, rows in bundles.items()]

    scene = Scene(table, theme, legend, shown(table.initial), boxes, arrows)
    if fold_recovery:
        _summarise(scene, folded)
    _thin_crowds(scene, fold_recovery)
    for box in boxes.values():
        box.lines += _notes(box.mark)
        if box.starts and box.mark is None and table.fade:
            held_marks = (state.mark for id, state in table.states.items() if box.id in table.holders(id))
            box.mark = Mark("plain") if any(held_marks) else None
    return scene


def _closed(table: Table, names: Iterable[str]) -> set[str]:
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


def _served(state: State) -> str | None:
    name = state.node["recovers"]
    return None if name is None else state_id(name, state.within)


def _folded(table: Table) -> dict[str, str]:
    """The states that serve the recovery of one other state alone, each with that state."""
    hosts = {id: host for id, state in table.states.items() if (host := _served(state)) in table.states}
    entries = defaultdict(list)
    for row in table.rows:
        entries[row.target].append(row)
    starts = {table.initial, *(id for state in table.states.values() for id in state.starts)}
    for id, state in table.states.items():
        sources = {hosts.get(row.source, row.source) for row in entries[id]} - {id}
        private = len(sources) == 1 and all(row.edge["recovery"] for row in entries[id])
        if state.node["role"] == "degraded" and private and not state.starts and id not in starts:
            hosts[id] = sources.pop()
    for id in hosts:
        for _ in hosts:  # a degraded state may have recovery of its own
            if hosts[id] not in hosts:
                break
            hosts[id] = hosts[hosts[id]]
    return hosts


def look(state: State) -> str:
    node = state.node
    return (node["status"] or "done") if node["kind"] == "final" else node["role"] or node["kind"]


def _lines(
    texts: Iterable[str],
    style: Literal["name", "label", "detail", "note"],
    width: int,
    tone: Tone | None = None,
) -> list[Line]:
    return [Line(line, style, tone) for text in texts for line in labels.wrap(text, width)]


def _notes(mark: Mark | None) -> list[Line]:
    return _lines(mark.notes, "note", 36, mark.tone) if mark else []


def _box(state: State, closed: bool) -> Box:
    lines = _lines([state.name], "name", 32) + _lines(labels.facts(state.node, 6), "detail", 40)
    starts = [] if closed else state.starts
    return Box(
        state.id, look(state), lines, state.parent, [state.id], state.node["doc"], state.mark, starts,
        state.node["recovers"] is not None,
    )  # fmt: skip


def _strongest(marks: Iterable[Mark | None]) -> Mark | None:
    ranked = get_args(Tone)
    return max(filter(None, marks), key=lambda mark: (ranked.index(mark.tone), mark.weight), default=None)


def _absorb(box: Box, state: State) -> None:
    box.classes.append(state.id)
    if state.mark is None:
        return
    own = box.mark or Mark("plain")
    tone, notes = state.mark.tone, own.notes
    if tone in EDITS:
        tone, notes = "changed", (*notes, f"{state.mark.tone}: {state.name}")
    elif state.mark.notes and tone != "plain":
        notes = (*notes, f"{state.name}: {', '.join(state.mark.notes)}")
    strongest = _strongest([own, Mark(tone)]) or own
    box.mark = Mark(strongest.tone, notes, max(own.weight, state.mark.weight))


def _bury(box: Box, rows: list[Row]) -> None:
    """Rows with both ends in one box are not drawn, but a reviewer must see that some were edited."""
    box.classes += [row.id for row in rows]
    if edited := {row.id for row in rows if row.mark and row.mark.tone in EDITS}:
        own = box.mark or Mark("changed")
        box.mark = Mark(own.tone, (*own.notes, f"{labels.count(len(edited), 'row')} changed"))


def _list_in_box(box: Box, row: Row) -> None:
    verb = "stays on" if row.edge["action"] == "stay" else "defers"
    text = ", ".join([f"{verb} {labels.label(row.edge)}", *labels.terms(row.edge)])
    comes_with_it = box.mark is not None and box.mark.tone in ("added", "removed")
    box.lines += _lines([text], "detail", 44) + ([] if comes_with_it else _notes(row.mark))
    box.classes.append(row.id)
    box.mark = box.mark or (row.mark and Mark("plain"))


def _arrow(table: Table, source: str, target: str, rows: list[Row], fold: bool) -> Arrow:
    mark = _strongest(row.mark for row in rows)
    ends = [look(table.states[id]) for id in (target, source)]
    recovery = all(row.edge["recovery"] for row in rows)
    kind = next((end for end in ends if end in ("retry", "degraded", "escalate", "failed")), None)
    if (kind is None and recovery) or _served(table.states[source]) == target:
        kind = "retry"
    if fold and recovery:
        notes = [line for row in rows for line in _notes(row.mark)]
        return Arrow(source, target, rows, [Line("on failure", "label"), *notes], kind, mark)
    lines: list[Line] = []
    plain = {row.edge["label"] for row in rows if row.source == source}
    for row in rows:
        extras = labels.terms(row.edge)
        if row.source != source:
            if row.edge["label"] in plain and row.mark is None:
                continue
            extras.insert(0, f"from {table.states[row.source].name}")
        if row.target is not None and row.target != target:
            extras.insert(0, f"to {table.states[row.target].name}")
        lines += (
            _label("or " * bool(lines) + labels.label(row.edge))
            + _lines((_PER.sub("\n", extra) for extra in extras), "detail", 26)
            + _notes(row.mark)
        )
    return Arrow(source, target, rows, lines, kind, mark)


def _label(label: str) -> list[Line]:
    """A long label breaks before its guard, where a reader would pause."""
    head, bracket, guard = label.partition(" [")
    if not bracket:
        return _lines([label], "label", 17)
    return _lines([head, "[" + guard] if len(label) > 19 else [label], "label", 28)


def _summarise(scene: Scene, folded: dict[str, str]) -> None:
    """Say in each box what folding took away from it."""
    table = scene.table
    steps: dict[str, list[str]] = defaultdict(list)
    for row in table.rows:
        if row.edge["recovery"] and row.target is not None:
            host, target = folded.get(row.source, row.source), table.states[row.target]
            if target.id != host and row.source == host:
                own = _served(target) == host
                steps[host].append(target.name.rpartition(".")[2] if own else target.name)
    for host, names in steps.items():
        if host in scene.boxes:
            scene.boxes[host].lines += _lines(
                [f"on failure: {', '.join(dict.fromkeys(names))}"], "detail", 52
            )


def _by_distance(scene: Scene) -> dict[str, int]:
    """The boxes that ordinary arrows lead to, numbered from the start outwards."""
    found = [scene.initial]
    for id in found:
        targets = [arrow.target for arrow in scene.arrows if arrow.source == id and arrow.look is None]
        found += [to for to in dict.fromkeys([*scene.boxes[id].starts, *targets]) if to not in found]
    return {id: n for n, id in enumerate(found)}


def _thin_crowds(scene: Scene, fold: bool) -> None:
    """End a crowd of failure arrows at signposts near their sources. Folded recovery needs no arrow.

    The last state keeps its arrows, which give the far state a place on the page.
    """
    hosts, order = _folded(scene.table), _by_distance(scene)
    crowds = defaultdict(list)
    for arrow in scene.arrows:
        if arrow.recovery or scene.boxes[arrow.target].look in ("escalate", "failed"):
            crowds[arrow.target].append(arrow)
    for id, arrows in crowds.items():
        homes = {hosts.get(arrow.source, arrow.source) for arrow in arrows}
        if len(arrows) < _CROWD or len(homes) < _CROWD - 1:
            continue
        far = scene.boxes[id]
        last = max(homes, key=lambda home: order.get(home, -1))
        name = [Line(line.text, "label") for line in far.lines if line.style == "name"]
        far.lines.append(Line(f"reached from {len({arrow.source for arrow in arrows})} states", "detail"))
        for arrow in arrows:
            source = scene.boxes[arrow.source]
            if hosts.get(source.id, source.id) == last:
                continue
            if fold and arrow.recovery and arrow.mark is None:
                scene.arrows.remove(arrow)
                source.classes += [row.id for row in arrow.rows]
                continue
            home = source if source.serves else scene.boxes.get(hosts.get(source.id, source.id), source)
            arrow.target = f"to_{id}_from_{home.id}"
            post = Box(arrow.target, far.look, list(name), home.parent, [], far.doc, signpost=True)
            post = scene.boxes.setdefault(post.id, post)
            post.mark = post.mark or (arrow.mark and Mark("plain"))
