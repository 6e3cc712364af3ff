"""Rows that hand a state, or the child of an `Each`, an event that it does not accept.

A row with `again=True` hands on its own event if it is taken before its target has had an input.
"""

from collections.abc import Iterator

from stateward.engine.core.events import subclasses
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.walks import Move, Path, Problem, Search, by_source, grouped
from stateward.engine.core.rows import History
from stateward.engine.core.states import Fanout
from stateward.engine.core.table import Edge, Node
from stateward.engine.core.validation import accepted, accepts, always_accepts, reachable


def missing_inputs(moves: Moves) -> Iterator[Problem]:
    """Rows with `again=True` that can be taken before their target has had an input."""
    candidates = {m.edge: m for m in moves.all if m.edge and m.edge.row.again and not always_accepts(m.edge)}
    if not candidates:
        return
    paths = _Paths(moves)
    for edge, move in candidates.items():
        target = move.target
        if path := paths.avoiding_target(edge, target):
            always = not paths.can_precede(target, edge.source)
            fix = f"Let it take {edge.row.event.__name__} too, or go through a state that returns {accepted(target)}."
            if edge.row.guard and not always:
                fix = f"Make sure that the guard is false until {target.name!r} has been entered."
            message = (
                f"the row {edge.label!r} of {moves.names[edge.source]!r} has again=True, but {moves.names[target]!r} "
                f"{'cannot' if always else 'may not'} have been entered before, and then it has no "
                f"{accepted(target)} to take and the row fails. {fix}"
            )
            yield Problem(
                "no input",
                message,
                [*path, move],
                "fault" if always else "note" if edge.row.guard else "warning",
            )


def refused_by_children(moves: Moves) -> Iterator[Problem]:
    """Moves into an `Each` or a `Spawn` with no `over=`, with an event that a child surely cannot start with."""
    for move in moves.all:
        each = move.target.state
        if isinstance(each, Fanout) and not each._over and move.edge and not move.edge.row.again:
            event = move.edge.row.event
            for child in move.target.children:
                if not any(accepts(child.first, kind) for kind in subclasses(event)):
                    message = (
                        f"{moves.names[move.target]!r} hands {event.__name__} to {child.name!r}, which cannot start: "
                        f"{child.first.name!r} takes {accepted(child.first)}. "
                        f"Give the {move.target.kind.capitalize()} over= to make that event."
                    )
                    yield Problem("no input", message, moves.search.through(move), "warning")


class _Paths:
    """Searches for ways through the table on which a state has not been entered yet."""

    def __init__(self, moves: Moves) -> None:
        self._moves = moves
        # A move that needs an earlier visit to its target opens no new way through the table.
        self._first_visits = [move for move in moves.all if not self._needs_earlier_visit(move)]
        self._sources = grouped((move.target, move.source) for move in self._first_visits if move.source)

    def avoiding_target(self, edge: Edge, target: Node) -> Path | None:
        """A shortest path to the edge's source that never enters `target`, and after which the edge applies."""
        if not self._is_reached_without(edge.source, target):
            return None
        allowed = [move for move in self._first_visits if move.target is not target]
        if (history := edge.row.history) and not self._is_restored_from_another(history, target):
            # Only a history whose group has never been left leads to a state that was not active.
            group = self._moves.table.node_of[history.group]
            if group in edge.exits or self._moves.table.resolve_history(history, None) is not target:
                return None
            allowed = [move for move in allowed if not (move.edge and group in move.edge.exits)]
        exits = by_source(allowed)
        search = Search(exits, exits.get(None, ()))
        return search.to(edge.source) if edge.source in search.reached else None

    def can_precede(self, earlier: Node, later: Node) -> bool:
        exits = self._moves.exits
        return self._is_reached_without(earlier, None) and later in Search(exits, exits[earlier]).reached

    def _is_reached_without(self, node: Node, avoided: Node | None) -> bool:
        """Whether the start leads to `node` without `avoided`. For a retry, a backward search ends at once."""
        return self._moves.table.first in reachable(node, lambda n: self._sources.get(n, ()), avoided)

    def _needs_earlier_visit(self, move: Move) -> bool:
        if move.edge is None:
            return False
        row, target = move.edge.row, self._moves.table.node_of[move.target.state]  # not a choice's copy
        if row.again and target.kind != "choice" and not accepts(target, row.event):
            return not any(self._moves.overlap(kind, row.event) for kind in target.accepts)
        return (
            row.history is not None
            and self._moves.table.resolve_history(row.history, None) is not target
            and not self._is_restored_from_another(row.history, target)
        )

    def _is_restored_from_another(self, history: History, target: Node) -> bool:
        """A shallow history enters a nested group at its start, whichever of its states was active."""
        table = self._moves.table
        members = self._moves.within[table.node_of[history.group]]
        return any(last is not target and table.resolve_history(history, last) is target for last in members)
