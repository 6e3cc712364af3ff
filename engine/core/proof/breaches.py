"""Searching for a run that breaks a requirement. A state that it names may be in a child.

A machine may be its own descendant. So no search calls another: it asks what has been found in a child so far, and
is run again when that changes. `depth` makes every tree of runs finite, so a breach always shows first in some run
whose children have none, and spreads upwards from there.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from stateward.engine.core.events import Event, is_event
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.proof.bounds import Bounds, lasso
from stateward.engine.core.proof.moves import Moves, timers_of
from stateward.engine.core.proof.requirements import AtMostOnce, FollowedBy, OnlyAfter, StateRule
from stateward.engine.core.proof.walks import Move, Path, Search, by_source, grouped
from stateward.engine.core.states import Each, Fanout, State
from stateward.engine.core.table import Node
from stateward.engine.core.validation import has_state

_Start = Literal["own", "fresh", "stale"]
"""How a run's first event counts: by its type, or in a child as its parent's unused event, or as none."""


@dataclass
class Breach:
    """A run that breaks a requirement, and the words for how it does."""

    path: Path
    how: str


_Question = tuple[Moves, _Start]
_InChild = Callable[[Moves, _Start], Breach | None]
"""Gives the shortest breach that has been found so far in a run of a child."""


def shortest_breach(moves: Moves, requirement: StateRule) -> Breach | None:
    root: _Question = (moves, "own")
    found: dict[_Question, Breach] = {}
    askers: dict[_Question, dict[_Question, None]] = {root: {}}
    due = {root: None}

    def in_child(asker: _Question, child: Moves, start: _Start) -> Breach | None:
        if (child, start) not in askers:
            due[child, start] = None
        askers.setdefault((child, start), {})[asker] = None
        return found.get((child, start))

    while due:
        question, _ = due.popitem()
        breaches = _breaches(*question, requirement, partial(in_child, question))
        best = min(breaches, key=lambda breach: len(breach.path), default=None)
        if best and (question not in found or len(best.path) < len(found[question].path)):
            found[question] = best
            due |= askers[question]
    return found.get(root)


def _breaches(moves: Moves, start: _Start, wanted: StateRule, in_child: _InChild) -> Iterator[Breach]:
    if isinstance(wanted, OnlyAfter) and wanted.each:
        return _only_after_each(moves, wanted, start, in_child)
    if isinstance(wanted, OnlyAfter):
        return _only_after(moves, wanted, in_child)
    if isinstance(wanted, AtMostOnce):
        return _at_most_once(moves, wanted, in_child)
    return _followed_by(moves, wanted, in_child)


def _only_after(moves: Moves, wanted: OnlyAfter, in_child: _InChild) -> Iterator[Breach]:
    without = by_source(move for move in moves.all if not _carries(moves, move, wanted.event))
    before = Search(without, without.get(None, ()))
    taken = (edge.row.event for node in moves.nodes for edge in node.edges)
    namesakes = (explain_namesake(kind, [wanted.event]) for kind in taken)
    why = next((f".{text}".removesuffix(".") for text in namesakes if text), "")
    for node in before.reached:
        if any(outer.state is wanted.state for outer in node.self_and_ancestors):
            yield Breach(before.to(node), f"it can be reached with no {wanted.event.__name__}{why}")
        for child in _children_with(moves, node, wanted.state):
            if inner := in_child(child, "own"):
                yield Breach(before.to(node) + inner.path, inner.how)


def _only_after_each(moves: Moves, wanted: OnlyAfter, start: _Start, in_child: _InChild) -> Iterator[Breach]:
    """A child's first event is not fresh, since every child may be given the same one.

    So a child either takes an event of its own before each entry, or uses up its parent's, which only one may.
    """
    state, name = wanted.state, wanted.event.__name__
    borrowers = set()
    for node in moves.nodes:
        way, children = moves.search.to(node), _children_with(moves, node, state)
        needy = [child for child in children if in_child(child, "stale")]
        if not needy:
            continue
        borrowers.add(node)
        each = node.state
        assert isinstance(each, Fanout)
        if len(needy) > 1 or (each._over and not each._side_by_side):
            yield Breach(way, f"several children of {node.name!r} can enter it after one {name}")
        if inner := in_child(needy[0], "fresh"):
            yield Breach(way + inner.path, inner.how)
    stale = by_source(
        move
        for move in moves.all
        if (
            start == "stale"
            if move.edge is None and start != "own"
            else not _is_fresh(moves, move, wanted.event)
        )
    )
    entries = [move for move in moves.all if _enters(move, [state]) or move.target in borrowers]
    unpaid = [move for move in entries if move in stale.get(move.source, ())]
    before = Search(stale, stale.get(None, ()))
    for move in unpaid:
        if move.source is None or move.source in before.reached:
            yield Breach(before.through(move), f"it can be reached with no {name}")
    for first in _nearest(entries):
        after = Search(stale, stale.get(first.target, ()))
        for second in unpaid:
            if second.source is first.target or second.source in after.reached:
                path = moves.search.through(first) + after.through(second)
                yield Breach(path, f"it can be entered again with no fresh {name}")


def _at_most_once(moves: Moves, wanted: AtMostOnce, in_child: _InChild) -> Iterator[Breach]:
    for node in moves.nodes:
        children = _children_with(moves, node, wanted.state)
        if children and isinstance(each := node.state, Fanout):
            if len(children) > 1 or (each._over and not each._side_by_side):
                yield Breach(moves.search.to(node), f"several children of {node.name!r} can enter it")
            elif inner := in_child(children[0], "own"):
                yield Breach(moves.search.to(node) + inner.path, inner.how)
    state = wanted.state
    entries = [
        move for move in moves.all if _enters(move, [state]) or _children_with(moves, move.target, state)
    ]
    if sum(moves.bounds.visits[node] for node in {move.target for move in entries}) <= 1:
        return
    for first in _nearest(entries):
        after = Search(moves.exits, moves.exits.get(first.target, ()))
        for second in entries:
            if second.source is first.target or second.source in after.reached:
                path = moves.search.through(first) + after.through(second)
                yield Breach(path, "it can be entered again")


def _followed_by(moves: Moves, wanted: FollowedBy, in_child: _InChild) -> Iterator[Breach]:
    unmet = by_source(move for move in moves.all if not _enters(move, wanted.others))

    # A spawned child may enter the state at any time while it is alive, and be cancelled straight after.
    spawns = (spawn for spawn in moves.alive_in if _children_with(moves, spawn, wanted.state))
    beside_a_child = {node for spawn in spawns if spawn in moves.exits for node in moves.alive_in[spawn]}

    def leaves_unmet(move: Move) -> bool:
        if move.target in beside_a_child:
            return True
        order = [node.state for node in move.enters]
        if wanted.state in order:
            return not any(state in wanted.others for state in order[order.index(wanted.state) + 1 :])
        children = _children_with(moves, move.target, wanted.state)
        return any(_may_leave_unmet(move.target, child, in_child) for child in children)

    for first in _nearest(filter(leaves_unmet, moves.all)):
        prefix = moves.search.through(first)[:-1]
        after = Search(unmet, [first])
        for node in after.reached:
            if how := _how_it_stops(moves, node):
                yield Breach(prefix + after.to(node), how)
                break
        between = [move for node in after.reached for move in unmet.get(node, ())]
        for loop in Bounds([first], between).endless:
            yield Breach(prefix + lasso(loop, after), "the run can go round this loop for ever")


def _may_leave_unmet(node: Node, child: Moves, in_child: _InChild) -> bool:
    """Whether a child may be cancelled, or end, before it has met the requirement."""
    assert isinstance(node.state, Each)
    return bool(node.state._quorum or node.takes or timers_of(node) or in_child(child, "own"))


def _how_it_stops(moves: Moves, node: Node) -> str | None:
    if node.kind == "final":
        return f"the run can end in {node.name!r} first"
    if moves.may_abort(node):
        return f"a failure in {node.name!r} can end the run first"
    return f"the run can wait in {node.name!r} for ever" if _may_wait_for_ever(moves, node, set()) else None


def _may_wait_for_ever(moves: Moves, node: Node, seen: set[Node]) -> bool:
    if node in seen or node.kind == "final" or moves.has_deadline(node):
        return False
    seen.add(node)
    return moves.waits(node) or any(
        inner.bounds.endless or any(_may_wait_for_ever(inner, n, seen) for n in inner.nodes)
        for inner in map(moves.of_child, node.children if node.kind == "each" else ())
    )


def _children_with(moves: Moves, node: Node, state: State[Any]) -> list[Moves]:
    """The moves of each of a state's children in which `state` is, at any depth."""
    return [moves.of_child(child) for child in node.children if has_state(child, state)]


def _carries(moves: Moves, move: Move, event: type[Event]) -> bool:
    """Whether only an event of this type can cause the move."""
    kinds = [moves.carried.get(move.edge, move.edge.row.event)] if move.edge else move.target.accepts
    return bool(kinds) and all(is_event(kind) and issubclass(kind, event) for kind in kinds)


def _is_fresh(moves: Moves, move: Move, event: type[Event]) -> bool:
    """As `_carries`, but what a choice passes on is not a new event."""
    return move.source not in moves.inputs and _carries(moves, move, event)


def _enters(move: Move, states: Iterable[State[Any]]) -> bool:
    return any(node.state in states for node in move.enters)


def _nearest(candidates: Iterable[Move]) -> list[Move]:
    """The nearest move into each state. They come in order of distance."""
    return [ways[0] for ways in grouped((move.target, move) for move in candidates).values()]
