"""Which way a picture flows: the order of its states, and the happy path that it keeps straight."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from stateward.diagrams.scene import Arrow, Scene


def spine(scene: Scene, start: str) -> list[str]:
    """The states from `start` to a good end by ordinary rows, with the clusters entered on the way.

    Of several ways it takes the longest that never turns back, since shortcuts (a cache hit, a refusal)
    are rarely the story. Among equals the row written first wins.
    """
    onward = _onward(scene, (arrow for arrow in scene.arrows if arrow.look is None))
    best: dict[str, tuple[bool, int, str | None]] = {}
    for id in _finishing_order(onward, [start]):
        box = scene.boxes[id]
        ways = [(best[to][0], best[to][1] + 1, to) for to in onward[id] if to in best]
        best[id] = max(ways, key=lambda way: way[:2]) if ways else (box.look == "done", 0, None)
    path = [start]
    while (after := best[path[-1]][2]) is not None:
        path.append(after)
    return path


def depths(scene: Scene, happy: list[str]) -> dict[str, int]:
    """A number for each box, which falls along an arrow only where the arrow turns back."""
    onward = _onward(scene, scene.arrows)
    for id, after in pairwise(happy):
        onward[id].insert(0, after)
    return {id: -n for n, id in enumerate(_finishing_order(onward, [scene.initial, *scene.boxes]))}


def _onward(scene: Scene, arrows: Iterable[Arrow]) -> dict[str, list[str]]:
    """A cluster leads to where it starts, and its own arrows lead on from each state in it."""
    own = defaultdict(list)
    for arrow in arrows:
        own[arrow.source].append(arrow.target)
    onward = {}
    for id, box in scene.boxes.items():
        onward[id] = list(box.starts or own[id])
        while not scene.boxes[id].starts and box.parent is not None:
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
