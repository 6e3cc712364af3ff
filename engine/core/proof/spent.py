"""Results that are left with no row once the `at_most` of their rows is used up."""

from collections.abc import Iterator

from stateward.engine.core.events import Failed
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.walks import Problem, Search, by_source
from stateward.engine.core.table import Edge, Node


def spent_bounds(moves: Moves) -> Iterator[Problem]:
    """It is only a note, since the run then routes a failure, and the activity may never return the result so often."""
    for node in moves.nodes:
        for kind in (kind for kind in node.returns if not issubclass(kind, Failed)):
            chain = moves.chain(node, kind)
            bounded = {(edge.owner, edge.label): edge for edge in chain if not edge.row.guard}.values()
            if not bounded or not all(edge.row.bound and _can_return(moves, edge, node) for edge in bounded):
                continue
            most = sum(edge.row.bound or 0 for edge in bounded)
            spenders = {leaf for edge in bounded for leaf in moves.within[edge.owner]}
            if sum(moves.bounds.visits.get(leaf, 0) for leaf in spenders) > most:
                message = (
                    f"{moves.names[node]!r} may return {kind.__name__} after its at_most is used up, and then fails "
                    f"as a bug. Add otherwise= to at_most, or a last row for {kind.__name__} with no guard or bound."
                )
                yield Problem("spent bound", message, moves.search.to(node), "note")


def _can_return(moves: Moves, edge: Edge, node: Node) -> bool:
    """Whether a run that has taken this row can come to the state with the row's count still standing."""
    taken = [m for m in moves.all if m.edge and (m.edge.owner, m.edge.label) == (edge.owner, edge.label)]
    budgets = {move.budget for move in taken if move.budget}
    keeping = [move for move in moves.all if not any(map(move.restarts, budgets))]
    return node in Search(by_source(keeping), [move for move in taken if move in keeping]).reached
