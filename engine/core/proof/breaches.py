"""Searching for a run that breaks a requirement. A state that it names may be in a child."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from stateward.engine.core.events import Event
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.proof.bounds import Bounds, lasso
from stateward.engine.core.proof.moves import Moves, children_of, timers_of
from stateward.engine.core.proof.requirements import AtMostOnce, FollowedBy, OnlyAfter, Requirement
from stateward.engine.core.proof.walks import Move, Path, Search, by_source
from stateward.engine.core.states import Each, State
from stateward.engine.core.table import Node, Table, is_event
from stateward.engine.core.validation import descendants


@dataclass
class Breach:
    path: Path
    how: str


class Breaches:
    def __init__(self, moves_of: Callable[[Table], Moves]) -> None:
        self.moves_of = moves_of

    def shortest(self, table: Table, requirement: Requirement) -> Breach | None:
        moves = self.moves_of(table)
        if isinstance(requirement, OnlyAfter):
            return _shortest(self._unprepared(moves, requirement))
        if isinstance(requirement, AtMostOnce):
            return _shortest(self._repeated(moves, requirement))
        return _shortest(self._unfollowed(moves, requirement))

    def _unprepared(self, moves: Moves, wanted: OnlyAfter) -> Iterator[Breach]:
        without = by_source(move for move in moves.all if not _brings(move, wanted.event))
        before = Search(without, without.get(None, ()))
        taken = (edge.row.event for node in moves.nodes for edge in node.edges)
        namesakes = (explain_namesake(kind, [wanted.event]) for kind in taken)
        why = next((f".{text}".removesuffix(".") for text in namesakes if text), "")
        for node in before.reached:
            if any(outer.state is wanted.state for outer in node.self_and_ancestors):
                yield Breach(before.to(node), f"it can be reached with no {wanted.event.__name__}{why}")
            for child in holders(node, wanted.state):
                if inner := self.shortest(child, wanted):
                    yield Breach(before.to(node) + inner.path, inner.how)

    def _repeated(self, moves: Moves, wanted: AtMostOnce) -> Iterator[Breach]:
        for node in moves.nodes:
            children = holders(node, wanted.state)
            if children and isinstance(each := node.state, Each):
                if len(children) > 1 or (each._over and not each._side_by_side):
                    yield Breach(moves.search.to(node), f"several children of {node.name!r} can enter it")
                elif inner := self.shortest(children[0], wanted):
                    yield Breach(moves.search.to(node) + inner.path, inner.how)
        marks = [m for m in moves.all if _enters(m, [wanted.state]) or holders(m.target, wanted.state)]
        visits = Bounds([moves.start], moves.all[1:]).visits
        if sum(visits[node] for node in {move.target for move in marks}) <= 1:
            return
        for first in _nearest(marks):
            after = Search(moves.exits, moves.exits.get(first.target, ()))
            for second in marks:
                if second.source is first.target or second.source in after.reached:
                    yield Breach(moves.search.by(first) + after.by(second), "it can be entered again")

    def _unfollowed(self, moves: Moves, wanted: FollowedBy) -> Iterator[Breach]:
        unmet = by_source(move for move in moves.all if not _enters(move, wanted.others))

        def opens(move: Move) -> bool:
            order = [node.state for node in move.enters]
            if wanted.state in order:
                return not any(state in wanted.others for state in order[order.index(wanted.state) + 1 :])
            return any(self._leaves_open(move.target, c, wanted) for c in holders(move.target, wanted.state))

        for first in _nearest(filter(opens, moves.all)):
            stem = moves.search.by(first)[:-1]
            after = Search(unmet, [first])
            for node in after.reached:
                if how := self._stops(moves, node):
                    yield Breach(stem + after.to(node), how)
                    break
            between = [move for node in after.reached for move in unmet.get(node, ())]
            for knot in Bounds([first], between).endless:
                yield Breach(stem + lasso(knot, after), "the run can go round this loop for ever")

    def _leaves_open(self, node: Node, child: Table, wanted: FollowedBy) -> bool:
        """Whether a child may be cancelled, or end, before it has met the requirement."""
        assert isinstance(node.state, Each)
        return bool(node.state._quorum or node.takes or timers_of(node) or self.shortest(child, wanted))

    def _stops(self, moves: Moves, node: Node) -> str | None:
        if node.kind == "final":
            return f"the run can end in {node.name!r} first"
        if moves.may_halt(node):
            return f"a failure in {node.name!r} can end the run first"
        return f"the run can wait in {node.name!r} for ever" if self._stalls(moves, node) else None

    def _stalls(self, moves: Moves, node: Node) -> bool:
        if node.kind == "final" or moves.has_deadline(node):
            return False
        return moves.waits(node) or any(
            Bounds([inner.start], inner.all[1:]).endless or any(self._stalls(inner, n) for n in inner.nodes)
            for inner in (self.moves_of(child._table) for child in children_of(node))
        )


def holders(node: Node, state: State[Any]) -> list[Table]:
    """The children of a state that have this one, or whose descendants do."""
    children = (child._table for child in children_of(node))
    return [child for child in children if any(state in t.node_of for t in (child, *descendants(child)))]


def _brings(move: Move, event: type[Event]) -> bool:
    kinds = [move.edge.row.event] if move.edge else move.target.accepts
    return bool(kinds) and all(is_event(kind) and issubclass(kind, event) for kind in kinds)


def _enters(move: Move, states: Iterable[State[Any]]) -> bool:
    return any(node.state in states for node in move.enters)


def _nearest(candidates: Iterable[Move]) -> list[Move]:
    """The nearest move into each state. They come in order of distance."""
    found: dict[Node, Move] = {}
    for move in candidates:
        found.setdefault(move.target, move)
    return list(found.values())


def _shortest(breaches: Iterable[Breach]) -> Breach | None:
    return min(breaches, key=lambda breach: len(breach.path), default=None)
