"""The happy path: the line of states that a picture keeps straight."""

from collections import defaultdict, deque

from stateward.diagrams.scene import Scene


def spine(scene: Scene, start: str) -> list[str]:
    """The states from `start` to a good end by ordinary rows, with the clusters entered on the way.

    Of several ways it takes the longest that never turns back, since shortcuts (a cache hit, a refusal)
    are rarely the story. Among equals the row written first wins.
    """
    onward = defaultdict(list)
    for arrow in scene.arrows:
        if arrow.look is None:
            onward[arrow.source].append(arrow.target)

    def following(id: str) -> list[str]:
        box = scene.boxes[id]
        if box.starts:
            return box.starts[:1]
        found = list(onward[id])
        while box.parent is not None:
            box = scene.boxes[box.parent]
            found += [target for target in onward[box.id] if not scene.inside(target, box.id)]
        return found

    # Depth first and without recursion, as a chain may be longer than Python's stack.
    best: dict[str, tuple[bool, int, str | None]] = {}
    stack, seen = deque([start]), {start}
    while stack:
        id = stack[-1]
        fresh = next((target for target in following(id) if target not in seen), None)
        if fresh is not None:
            seen.add(fresh)
            stack.append(fresh)
            continue
        box = scene.boxes[stack.pop()]
        ways = [
            (best[to][0], best[to][1] + 1 + (box.look == "done"), to) for to in following(id) if to in best
        ]
        best[id] = max(ways, key=lambda way: way[:2]) if ways else (box.look == "done", 0, None)

    path = [start]
    while (after := best[path[-1]][2]) is not None:
        path.append(after)
    return path
