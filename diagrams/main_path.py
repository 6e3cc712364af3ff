"""Which way a picture flows: its main path, and the vertical order and column of each box."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nlargest
from itertools import pairwise

from stateward.diagrams import labels
from stateward.diagrams.elements import Arrow, Scene

MAIN_LANE = "spine"  # the main path's column, as it is named in the DOT source
_KEPT = 4  # paths of one length to one box. To keep them all would take exponential time


def main_path(scene: Scene) -> list[str]:
    """The boxes down the middle of the picture, with the clusters that are entered on the way.

    It takes the shortest way to each of the scene's waypoints in turn, and from the last goes on by itself.
    """
    path = [scene.initial]
    anyhow = _successors(scene, scene.arrows)
    ordinary = _ordinary_successors(scene, inherit=True)
    own = [id for id in scene.waypoints if id in scene.table.states and not scene.table.states[id].within]
    for number, goal in enumerate(own):
        avoided = {*path, *own[number + 1 :]}
        path += _shortest(ordinary, path[-1], goal, avoided) or _shortest(anyhow, path[-1], goal, avoided)
    return onward(scene, path)


def onward(scene: Scene, begun: list[str]) -> list[str]:
    """Continue a path by ordinary arrows to a successful end, entering no box twice.

    Of several ways it takes the one with the fewest detours, and then the longest, since a shortcut (a cache hit,
    a refusal) is rarely the main case. Ties go to the end that most arrows lead to, then to an end that needs no
    guard, then to the row written first. In a machine that runs for ever, to end is no aim.
    """
    successors, detours = _ordinary_successors(scene, inherit=True), _detours(scene)
    incoming = Counter(arrow.target for arrow in scene.arrows)
    unguarded = {arrow.target for arrow in scene.arrows if any(not row.edge["guard"] for row in arrow.rows)}
    named = set(scene.waypoints)  # those of child machines are still to come

    def directness(path: list[str]) -> tuple[int, int]:
        return len(named.intersection(path)), -len(detours.intersection(pairwise(path)))

    def score(path: list[str]) -> tuple[object, ...]:
        end = path[-1]
        success = _success(scene, end)
        return success, directness(path) if success else (), len(path), incoming[end], end in unguarded

    best, paths = begun, [begun]
    while paths:  # each round makes the paths one box longer
        by_end = defaultdict(list)
        for path in paths:
            for to in dict.fromkeys(successors[path[-1]]):
                if to not in path:
                    by_end[to].append([*path, to])
        paths = [path for alike in by_end.values() for path in nlargest(_KEPT, alike, key=directness)]
        best = max([best, *paths], key=score)
    return best


def _success(scene: Scene, id: str) -> int:
    """2 for a final state in which the whole run is done, 1 if that is degraded, and 0 for any other box."""
    state = scene.table.states.get(id)
    if state is None or state.look != "done" or state.within or scene.table.graph["forever"]:
        return 0
    return 1 if state.node["role"] == "degraded" else 2


def _detours(scene: Scene) -> set[tuple[str, str]]:
    """The steps that are seldom the main case.

    They go round a loop a bounded number of times, or are taken once a bound is spent, or interrupt a state by a
    row of its group.
    """
    successors, inherited = _ordinary_successors(scene), _ordinary_successors(scene, inherit=True)
    interruptions = {(id, to) for id in inherited for to in inherited[id] if to not in successors[id]}
    return interruptions | {
        (arrow.source, arrow.target)
        for arrow in scene.arrows
        if all(labels.OTHERWISE in labels.terms(row.edge) for row in arrow.rows)
        or (
            all(row.edge["at_most"] or row.edge["again"] for row in arrow.rows)
            and arrow.source in _postorder(successors, [arrow.target])
        )
    }


def _shortest(successors: dict[str, list[str]], start: str, goal: str, avoided: set[str]) -> list[str]:
    """The boxes after `start` on the way to `goal`, or none if there is no way."""
    paths, seen = [[start]], set(avoided)
    for path in paths:
        if path[-1] == goal:
            return path[1:]
        further = [to for to in dict.fromkeys(successors[path[-1]]) if to not in seen]
        seen.update(further)
        paths += ([*path, to] for to in further)
    return []


def depths(scene: Scene, path: list[str]) -> dict[str, int]:
    """A topological order of the boxes: the number grows along every arrow that does not turn back.

    Arrows are added to an acyclic graph one by one, skipping any that would close a cycle: first the main
    path, then those that end a child machine, then the ordinary arrows, then recovery, and last those that try a
    state again. Within each kind, the arrows that leave a cluster go first.
    """
    roots = [scene.initial, *scene.boxes]
    downward: dict[str, list[str]] = {id: list(box.starts) for id, box in scene.boxes.items()}
    pairs = list(pairwise(path))
    pairs += [(scene.initial, arrow.source) for arrow in scene.arrows if arrow.target == scene.initial]
    last_index = {group: n for n, id in enumerate(path) for group in scene.around(id)}
    arrows = [arrow for arrow in scene.arrows if arrow.target not in path[: last_index.get(arrow.source, 0)]]
    sources = _postorder(_successors(scene, sorted(scene.arrows, key=_priority)), roots)[::-1]
    pairs += [(arrow.source, arrow.target) for arrow in arrows if _ends_a_child(scene, arrow)]
    for priority in range(3):
        allowed = [arrow for arrow in arrows if _priority(arrow) <= priority]
        for subset in ([arrow for arrow in allowed if scene.is_cluster(arrow.source)], allowed):
            successors = _successors(scene, subset)
            pairs += [(id, to) for id in sources for to in successors[id]]
    for id, to in dict.fromkeys(pairs):
        if to not in downward[id] and id not in _postorder(downward, [to]):
            downward[id].append(to)
    return {id: -n for n, id in enumerate(_postorder(downward, roots))}


def lanes(scene: Scene, path: list[str], depth: dict[str, int]) -> dict[str, str]:
    """The column of each box: the main path's, or that of a chain of ordinary arrows beside it.

    Where the main path leaves a group early, the states that it skips continue its column in that group.
    """
    successors = _ordinary_successors(scene)
    lane: dict[str, str] = {}

    def follow(id: str, name: str, within: str | None) -> None:
        while True:
            lane[id] = name
            below = (to for to in successors[id] if depth[to] > depth[id])
            free = [to for to in below if to not in lane and to not in path]
            if not free or (within and not scene.inside(free[0], within)):
                return
            id = free[0]

    for id, after in zip(path, [*path[1:], None], strict=True):
        lane[id], group = MAIN_LANE, scene.boxes[id].parent
        if group and after and not scene.inside(after, group):
            follow(id, MAIN_LANE, group)
    for id in sorted(scene.boxes, key=depth.__getitem__):
        if id not in lane:
            follow(id, f"lane_{len(lane)}", None)
    return lane


def _ends_a_child(scene: Scene, arrow: Arrow) -> bool:
    state = scene.table.states.get(arrow.target)
    return state is not None and state.node["kind"] == "final" and bool(state.within)


def _priority(arrow: Arrow) -> int:
    """0 for an ordinary arrow, 1 for recovery, and 2 for one that tries a state again."""
    return 2 if all(row.edge["again"] for row in arrow.rows) else int(arrow.look is not None)


def _ordinary_successors(scene: Scene, *, inherit: bool = False) -> dict[str, list[str]]:
    return _successors(scene, (arrow for arrow in scene.arrows if arrow.look is None), inherit=inherit)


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
