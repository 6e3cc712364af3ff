"""Keeping the many arrows of failure that share a target from crossing the whole picture."""

from collections import defaultdict

from stateward.diagrams.elements import Arrow, Box, Line, Scene, wrapped
from stateward.diagrams.folding import Folds, recovery_hosts
from stateward.diagrams.table import Mark

_FAN_IN = 4  # this many arrows of failure into one state, from all over, would hide the picture


def add_signposts(scene: Scene, folds: Folds) -> None:
    """End each such arrow at a signpost, a small copy of its target. Where recovery is folded, fold the arrow too.

    The source that is furthest from the start keeps its arrows, so that the target has a place in the layout.
    """
    hosts, distance = recovery_hosts(scene.table), _by_distance(scene)
    incoming = defaultdict(list)
    for arrow in scene.arrows:
        if arrow.recovery or scene.boxes[arrow.target].look in ("escalate", "failed"):
            incoming[arrow.target].append(arrow)
    for id, arrows in incoming.items():
        origins = dict.fromkeys(hosts.get(arrow.source, arrow.source) for arrow in arrows)
        if len(arrows) < _FAN_IN or len(origins) < _FAN_IN - 1:
            continue
        target = scene.boxes[id]
        last = max(origins, key=lambda origin: distance.get(origin, -1))  # ties go to the first row
        target.lines.append(Line(f"reached from {len({arrow.source for arrow in arrows})} states", "detail"))
        for arrow in arrows:
            source, origin = scene.boxes[arrow.source], hosts.get(arrow.source, arrow.source)
            if origin == last:
                continue
            if arrow.mark is None and folds.level == "recovery" and arrow.recovery:
                _remove(scene, arrow)  # its source already names the target, after "on failure"
            elif arrow.mark is None and folds.level == "retries" and source.look != "anywhere":
                _remove(scene, arrow)
                texts = (f"{phrase} → {scene.table.states[id].name}" for phrase in arrow.phrases)
                source.lines += wrapped(texts, "folded", 48, arrow.look)
            else:
                _end_at_signpost(
                    scene, arrow, source if source.is_recovery else scene.boxes.get(origin, source)
                )


def _remove(scene: Scene, arrow: Arrow) -> None:
    scene.arrows.remove(arrow)
    scene.boxes[arrow.source].classes += [row.id for row in arrow.rows]


def _end_at_signpost(scene: Scene, arrow: Arrow, near: Box) -> None:
    target = scene.boxes[arrow.target]
    name = [Line(line.text, "label") for line in target.lines if line.style == "name"]
    arrow.target = f"to_{target.id}_from_{near.id}"
    post = Box(arrow.target, target.look, name, near.parent, doc=target.doc, signpost=True)
    post = scene.boxes.setdefault(post.id, post)
    post.mark = post.mark or (arrow.mark and Mark("plain"))


def _by_distance(scene: Scene) -> dict[str, int]:
    """The boxes that ordinary arrows lead to, numbered from the start outwards."""
    found = [scene.initial]
    for id in found:
        targets = [arrow.target for arrow in scene.arrows if arrow.source == id and arrow.look is None]
        found += [to for to in dict.fromkeys([*scene.boxes[id].starts, *targets]) if to not in found]
    return {id: n for n, id in enumerate(found)}
