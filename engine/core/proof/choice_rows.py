"""Whether the rows of each `Choice` fit the events that can reach it."""

from collections.abc import Iterator

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.walks import Move, Problem, Search, by_source, grouped


def unrouted_inputs(moves: Moves) -> Iterator[Problem]:
    """Inputs of a choice that no row is sure to take. If no row could, that is a fault."""
    if not moves.inputs:
        return
    search = Search(by_source(move for move in moves.all if not _is_stray(moves, move)), [moves.start])
    for node in search.reached:
        kinds = moves.inputs.get(node, ())
        unrouted = [kind for kind in kinds if not moves.surely_routes(node, kind)]
        for kind in unrouted:
            if any(kind is not base and issubclass(kind, base) for base in unrouted):
                continue
            rows = (edge.row for edge in moves.table.node_of[node.state].edges)
            may_take = any(moves.overlap(row.event, kind) for row in rows)
            message = (
                f"{moves.names[node]!r} can be given {kind.__name__}, which "
                f"{'no row is sure to take' if may_take else 'no row takes'}. "
                f"Add {node.name}.on({kind.__name__}).to(...), with no guard or bound."
            )
            yield Problem("unrouted input", message, search.to(node), "warning" if may_take else "fault")


def dead_choice_rows(moves: Moves) -> Iterator[Problem]:
    """Rows of a choice for events that never enter it. A row for `Failed` also takes its own failures."""
    reached = grouped((node.state, node) for node in moves.nodes if node.kind == "choice")
    for copies in reached.values():
        choice = copies[0]
        kinds: list[type[Event]] = [Failed, *(kind for copy in copies for kind in moves.inputs[copy])]
        for label, row in choice.rows.items():
            if not any(issubclass(kind, row.event) for kind in kinds):
                message = (
                    f"the row {label!r} of {moves.names[choice]!r} can never be taken: a choice only passes on "
                    f"its input, and no row gives it {row.event.__name__}."
                )
                yield Problem("dead row", message, moves.search.to(choice), "warning")


def _is_stray(moves: Moves, move: Move) -> bool:
    """Whether a row for a base class of a state's results is taken by some other event, sent from outside.

    Such a row is judged by the results alone, as it is when it leads to a state with an annotation.
    """
    edge, source = move.edge, move.source
    if edge is None or source is None or move.cause != "outside" or edge not in moves.carried:
        return False
    kind: type[Event] = moves.carried[edge]
    is_for_results = any(issubclass(result, edge.row.event) for result in source.returns)
    return is_for_results and not issubclass(kind, source.returns)
