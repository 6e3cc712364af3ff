"""Which way a picture flows: its happy path, and the vertical order and column of each box."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from stateward.diagrams.scene import Arrow, Scene

MAIN_LANE = "spine"  # the happy path's column, as it is named in the DOT source


def happy_path(scene: Scene, start: str) -> list[str]:
    """The states from `start` to a successful end by ordinary arrows, with the clusters entered on the way.

    Of several paths it takes the longest that never turns back, since a shortcut (a cache hit, a refusal) is
    rarely the main case. Ties go to the end that most arrows lead to, then to an end that needs no guard,
    then to the row written first.
    """
    successors = _ordinary_successors(scene)
    incoming = Counter(arrow.target for arrow in scene.arrows)
    unguarded = {arrow.target for arrow in scene.arrows if any(not row.edge["guard"] for row in arrow.rows)}

    def score(path: list[str]) -> tuple[bool, int, int, bool]:
        end = path[-1]
        succeeds = scene.boxes[end].look == "done" and not scene.table.states[end].within
        return succeeds, len(path), incoming[end], end in unguarded

    best: dict[str, list[str]] = {}  # the best path from each box
    for id in _postorder(successors, [start]):
        best[id] = [id, *max((best[to] for to in successors[id] if to in best), key=score, default=[])]
    return best[start]


def depths(scene: Scene, happy: list[str]) -> dict[str, int]:
    """A topological order of the boxes: the number grows along every arrow that does not turn back.

    Arrows are added to an acyclic graph one by one, skipping any that would close a cycle: first the happy
    path, then the ordinary arrows, then recovery, and last those that try a state again. Within each kind,
    the arrows that leave a cluster go first.
    """
    roots = [scene.initial, *scene.boxes]
    downward: dict[str, list[str]] = {id: list(box.starts) for id, box in scene.boxes.items()}
    pairs = list(pairwise(happy))
    pairs += [(scene.initial, arrow.source) for arrow in scene.arrows if arrow.target == scene.initial]
    last_index = {group: n for n, id in enumerate(happy) for group in scene.table.ancestors(id)}
    arrows = [arrow for arrow in scene.arrows if arrow.target not in happy[: last_index.get(arrow.source, 0)]]
    sources = _postorder(_successors(scene, scene.arrows), roots)[::-1]
    for priority in range(3):
        allowed = [arrow for arrow in arrows if _priority(arrow) <= priority]
        for subset in ([arrow for arrow in allowed if scene.is_cluster(arrow.source)], allowed):
            successors = _successors(scene, subset)
            pairs += [(id, to) for id in sources for to in successors[id]]
    for id, to in dict.fromkeys(pairs):
        if to not in downward[id] and id not in _postorder(downward, [to]):
            downward[id].append(to)
    return {id: -n for n, id in enumerate(_postorder(downward, roots))}


def lanes(scene: Scene, happy: list[str], depth: dict[str, int]) -> dict[str, str]:
    """The column of each box: the happy path's, or that of a chain of ordinary arrows beside it.

    Where the happy path leaves a group early, the states that it skips continue its column in that group.
    """
    successors = _ordinary_successors(scene)
    lane: dict[str, str] = {}

    def follow(id: str, name: str, within: str | None) -> None:
        while True:
            lane[id] = name
            below = (to for to in successors[id] if depth[to] > depth[id])
            free = [to for to in below if to not in lane and to not in happy]
            if not free or (within and not scene.inside(free[0], within)):
                return
            id = free[0]

    for id, after in zip(happy, [*happy[1:], None], strict=True):
        lane[id], group = MAIN_LANE, scene.boxes[id].parent
        if group and after and not scene.inside(after, group):
            follow(id, MAIN_LANE, group)
    for id in sorted(scene.boxes, key=depth.__getitem__):
        if id not in lane:
            follow(id, f"lane_{len(lane)}", None)
    return lane


def _priority(arrow: Arrow) -> int:
    """0 for an ordinary arrow, 1 for recovery, and 2 for one that tries a state again."""
    return 2 if all(row.edge["again"] for row in arrow.rows) else int(arrow.look is not None)


def _ordinary_successors(scene: Scene) -> dict[str, list[str]]:
    return _successors(scene, (arrow for arrow in scene.arrows if arrow.look is None), inherit=False)


def _successors(scene: Scene, arrows: Iterable[Arrow], *, inherit: bool = True) -> dict[str, list[str]]:
    """Where each box leads. A cluster leads to its first state, and the states in it inherit its arrows.

    With `inherit=False`, only a state with no arrows of its own inherits them. For that state they are the
    normal way out of the cluster; for the others they are an interruption.
    """
    targets = defaultdict(list)
    for arrow in arrows:
        targets[arrow.source].append(arrow.target)
    successors = {}
    for id, box in scene.boxes.items():
        successors[id] = list(box.starts or targets[id])
        while not scene.is_cluster(id) and box.parent is not None and (inherit or not successors[id]):
            box = scene.boxes[box.parent]
            successors[id] += [target for target in targets[box.id] if not scene.inside(target, box.id)]
    return successors


def _postorder(successors: dict[str, list[str]], roots: list[str]) -> list[str]:
    """A depth-first search without recursion, since a chain may be longer than Python's stack."""
    finished: list[str] = []
    seen = set()
    stack = [("", iter(roots))]
    while stack:
        child = next((id for id in stack[-1][1] if id not in seen), None)
        if child is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(child)
            stack.append((child, iter(successors[child])))
    return finished[:-1]
