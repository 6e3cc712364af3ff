"""Which way a picture flows: the order of its states, and the happy path that it keeps straight."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from stateward.diagrams.scene import Arrow, Scene


def spine(scene: Scene, start: str) -> list[str]:
    """The states from `start` to a good end by ordinary rows, with the clusters entered on the way.

    Of several ways it takes the longest that never turns back, since shortcuts (a cache hit, a refusal)
    are rarely the story. Among equals it takes the end that most arrows lead to, then one that needs no
    guard, then the row written first.
    """
    onward = _onward(scene, (arrow for arrow in scene.arrows if arrow.look is None), inherit=False)
    entries = Counter(arrow.target for arrow in scene.arrows)
    unguarded = {arrow.target for arrow in scene.arrows if any(not row.edge["guard"] for row in arrow.rows)}
    best: dict[str, tuple[bool, int, tuple[int, bool], str | None]] = {}
    for id in _finishing_order(onward, [start]):
        is_good = scene.boxes[id].look == "done" and not scene.table.states[id].within
        ways = [(best[to][0], best[to][1] + 1, best[to][2], to) for to in onward[id] if to in best]
        best[id] = max(
            ways, key=lambda way: way[:3], default=(is_good, 0, (entries[id], id in unguarded), None)
        )
    path = [start]
    while (after := best[path[-1]][3]) is not None:
        path.append(after)
    return path


def depths(scene: Scene, happy: list[str]) -> dict[str, int]:
    """A number for each box, which falls along an arrow only where the arrow turns back.

    Arrows are let point down in turn, unless that would close a loop: first the happy path, then the
    ordinary ones, then recovery, and last those that try a state again. Of each kind, a cluster's go first.
    """
    down: dict[str, list[str]] = {id: list(box.starts) for id, box in scene.boxes.items()}
    pairs = list(pairwise(happy))
    pairs += [(scene.initial, arrow.source) for arrow in scene.arrows if arrow.target == scene.initial]
    place = {outer: n for n, id in enumerate(happy) for outer in scene.table.holders(id)}
    arrows = [arrow for arrow in scene.arrows if arrow.target not in happy[: place.get(arrow.source, 0)]]
    found = _finishing_order(_onward(scene, scene.arrows), [scene.initial, *scene.boxes])[::-1]
    for kinds in ({"ordinary"}, {"ordinary", "recovery"}, {"ordinary", "recovery", "again"}):
        allowed = [arrow for arrow in arrows if _kind(arrow) in kinds]
        for some in ([arrow for arrow in allowed if scene.boxes[arrow.source].starts], allowed):
            onward = _onward(scene, some)
            pairs += [(id, to) for id in found for to in onward[id]]
    for id, to in dict.fromkeys(pairs):
        if to not in down[id] and id not in _finishing_order(down, [to]):
            down[id].append(to)
    return {id: -n for n, id in enumerate(_finishing_order(down, [scene.initial, *scene.boxes]))}


def lanes(scene: Scene, happy: list[str], depth: dict[str, int]) -> dict[str, str]:
    """The column that each box keeps to: the happy path's, or that of a chain of ordinary arrows beside it.

    Where the happy path leaves a group at once, the work that it passes over takes its column in there.
    """
    onward = _onward(scene, (arrow for arrow in scene.arrows if arrow.look is None), inherit=False)
    lane: dict[str, str] = {}

    def follow(id: str, name: str, within: str | None) -> None:
        while True:
            lane[id] = name
            free = [to for to in onward[id] if to not in lane and to not in happy and depth[to] > depth[id]]
            if not free or (within and not scene.inside(free[0], within)):
                return
            id = free[0]

    for id, after in zip(happy, [*happy[1:], None], strict=True):
        lane[id], group = "spine", scene.boxes[id].parent
        if group and after and not scene.inside(after, group):
            follow(id, "spine", group)
    for id in sorted(scene.boxes, key=depth.__getitem__):
        if id not in lane:
            follow(id, f"lane_{len(lane)}", None)
    return lane


def _kind(arrow: Arrow) -> str:
    if all(row.edge["again"] for row in arrow.rows):
        return "again"
    return "ordinary" if arrow.look is None else "recovery"


def _onward(scene: Scene, arrows: Iterable[Arrow], *, inherit: bool = True) -> dict[str, list[str]]:
    """A cluster leads to where it starts, and its own arrows lead on from each state in it.

    Without `inherit` they lead on only from states with none of their own, as they are then the way out and
    no interruption.
    """
    own = defaultdict(list)
    for arrow in arrows:
        own[arrow.source].append(arrow.target)
    onward = {}
    for id, box in scene.boxes.items():
        onward[id] = list(box.starts or own[id])
        while not scene.boxes[id].starts and box.parent is not None and (inherit or not onward[id]):
            box = scene.boxes[box.parent]
            onward[id] += [target for target in own[box.id] if not scene.inside(target, box.id)]
    return onward


def _finishing_order(onward: dict[str, list[str]], starts: list[str]) -> list[str]:
    """Depth first, without recursion, as a chain may be longer than Python's stack."""
    finished: list[str] = []
    seen = set()
    stack = [("", iter(starts))]
    while stack:
        fresh = next((id for id in stack[-1][1] if id not in seen), None)
        if fresh is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(fresh)
            stack.append((fresh, iter(onward[fresh])))
    return finished[:-1]
