"""Rows that hand a state, or the child of an `Each`, an event that it does not accept.

A row with `again=True` hands on its own event if it is taken before its target has had an input.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from stateward.engine.core.events import Event, subclasses
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.walks import Move, Path, Search, by_source
from stateward.engine.core.rows import History
from stateward.engine.core.states import Each
from stateward.engine.core.table import Edge, Node, Table
from stateward.engine.core.validation import accepts, always_accepts, reachable


@dataclass(frozen=True)
class MissingInput:
    """An `again=True` row that can be taken before its target has had an input."""

    edge: Edge
    path: Path
    """A shortest way to the row that does not enter its target first, and then the row."""
    always: bool
    """True if no way to the row enters the target first."""


def missing_inputs(moves: Moves) -> Iterator[MissingInput]:
    candidates = {
        move.edge: move
        for move in moves.all
        if move.edge is not None and move.edge.row.again and not always_accepts(move.edge)
    }
    if not candidates:
        return
    paths = _Paths(moves)
    for edge, move in candidates.items():
        if path := paths.avoiding_target(edge, move.target):
            yield MissingInput(edge, [*path, move], always=not paths.can_precede(move.target, edge.source))


def refused_by_children(moves: Moves) -> Iterator[tuple[Move, type[Event], Table]]:
    """Moves into an `Each` with no `over=`, with an event that a child surely cannot start with."""
    for move in moves.all:
        each = move.target.state
        if isinstance(each, Each) and not each._over and move.edge and not move.edge.row.again:
            event = move.edge.row.event
            for child in move.target.children:
                if not any(accepts(child.first, kind) for kind in subclasses(event)):
                    yield move, event, child


class _Paths:
    """Searches for ways through the table on which a state has not been entered yet."""

    def __init__(self, moves: Moves) -> None:
        self._moves = moves
        # A move that needs an earlier visit to its target opens no new way through the table.
        self._first_visits = [move for move in moves.all if not self._needs_earlier_visit(move)]
        self._sources: dict[Node, set[Node]] = {}
        for move in self._first_visits:
            if move.source is not None:
                self._sources.setdefault(move.target, set()).add(move.source)

    def avoiding_target(self, edge: Edge, target: Node) -> Path | None:
        """A shortest path to the edge's source that never enters `target`, and after which the edge applies."""
        if not self._is_reached_without(edge.source, target):
            return None
        allowed = [move for move in self._first_visits if move.target is not target]
        history = edge.row.target
        if isinstance(history, History) and not self._is_restored_from_another(history, target):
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
        row, target = move.edge.row, move.target
        if row.again and not accepts(target, row.event):
            return not any(self._moves.overlap(kind, row.event) for kind in target.accepts)
        return (
            isinstance(row.target, History)
            and self._moves.table.resolve_history(row.target, None) is not target
            and not self._is_restored_from_another(row.target, target)
        )

    def _is_restored_from_another(self, history: History, target: Node) -> bool:
        """A shallow history enters a nested group at its start, whichever of its states was active."""
        table = self._moves.table
        members = self._moves.within[table.node_of[history.group]]
        return any(last is not target and table.resolve_history(history, last) is target for last in members)
