"""What can go wrong between a `Spawn` and the states that wait for its children."""

from collections.abc import Iterator

from stateward.engine.core.joins import ChildEnded, Spawned
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.walks import Problem
from stateward.engine.core.table import Node
from stateward.engine.core.validation import reachable


def spawn_problems(moves: Moves, has_deadline: bool) -> Iterator[Problem]:
    """With `has_deadline`, an ancestor's timer will cancel the run."""
    for spawn in (spawn for spawn in moves.alive_in if spawn in moves.exits):
        yield from _cancelled_at_once(moves, spawn)
        yield from _ends_passed_over(moves, spawn)
    for node in moves.nodes:
        if node.takes_ends and not node.takes and not moves.has_deadline(node):
            yield from _waits_in_vain(moves, node, has_deadline)


def _cancelled_at_once(moves: Moves, spawn: Node) -> Iterator[Problem]:
    for edge in moves.chain(spawn, Spawned):
        if edge.target is None or not (edge.target.kind == "final" or spawn.parent in edge.exits):
            continue
        why, fix = "ends the run", "Lead it to a state that waits for ChildEnded, or use an Each."
        if edge.target.kind != "final" and spawn.parent:
            why = f"leaves {spawn.parent.name!r}, which they belong to"
            fix = f"Put {edge.target.name!r} in that group, or take {spawn.name!r} out of it."
        message = (
            f"the children of {moves.names[spawn]!r} are cancelled before they start, since the row "
            f"{edge.label!r} {why}. {fix}"
        )
        yield Problem("lost child", message, moves.search.to(spawn), "warning")


def _ends_passed_over(moves: Moves, spawn: Node) -> Iterator[Problem]:
    """A state's guards may refuse an end that a later state is to wait for, and then it is not offered again."""

    def onwards(node: Node) -> Iterator[Node]:
        inside = (move for move in moves.exits[node] if move.edge and spawn.parent not in move.edge.exits)
        return (move.target for move in inside if move.target.kind != "spawn")

    for node in (node for node in moves.nodes if node.takes_ends and node in moves.alive_in[spawn]):
        chain = moves.chain(node, ChildEnded)
        if not chain or chain[-1].row.is_certain:
            continue
        tried, within_reach = (
            {(edge.owner, edge.label) for edge in chain},
            set(reachable(node, onwards, None)),
        )
        for later in (later for later in moves.nodes if later.takes_ends and later in within_reach):
            if any(e.target and (e.owner, e.label) not in tried for e in moves.chain(later, ChildEnded)):
                message = (
                    f"an end that no row takes in {moves.names[node]!r} is not offered again, and "
                    f"{moves.names[later]!r} may then wait for it. Add {node.name}.defer(ChildEnded) to keep it, "
                    f"or {node.name}.on(ChildEnded).stay() to be done with it."
                )
                yield Problem("lost child", message, moves.search.to(node), "warning")
                break


def _waits_in_vain(moves: Moves, node: Node, has_deadline: bool) -> Iterator[Problem]:
    """The state waits for nothing but children."""
    name, way = moves.names[node], moves.search.to(node)
    if node.kind == "waiting" and not moves.routes_failure(node):
        message = (
            f"if no spawned child is left in {name!r}, that is a deadlock, which can end the run with no row taken. "
            "Add an on(Failed) row with no guard or bound, or a timer."
        )
        yield Problem("unrouted failure", message, way, "warning")
    alive = (child for spawn, nodes in moves.alive_in.items() if node in nodes for child in spawn.children)
    if not (has_deadline or moves.table.keep) and (endless := next((c for c in alive if c.keep), None)):
        message = (
            f"{name!r} can wait for ever for the end of {endless.name!r}, which has forever=True. "
            f"Add {node.name}.after(...).to(...), with no guard or bound."
        )
        yield Problem("no deadline", message, way, "warning")
