"""How often each state can be visited, and the loops that nothing bounds.

A run that stays in a knot of states for ever takes no row whose budget is never restarted there. So those rows
are cut, and what is left is untied in the same way. A knot with nothing to cut is an endless loop. The same
cuts count visits: each use of a cut row begins one more pass through the rest, and a pass that meets no
cycle visits a state at most once.
"""

import math
from collections.abc import Collection, Iterable

from stateward.engine.core.proof.walks import Budget, Move, Path, Search, by_source, knots
from stateward.engine.core.table import Node

_ROUNDS = 4  # each round gives a true bound; more seldom give a lower one


class Bounds:
    """For a walk that begins with one of `first` and goes on by `moves`, whose sources those all enter."""

    def __init__(self, first: Collection[Move], moves: Collection[Move]) -> None:
        self.endless: list[list[Move]] = []
        self.visits: dict[Node, float] = {move.target: 1 for move in (*first, *moves)}
        self.uses: dict[Move, float] = dict.fromkeys(moves, 1)
        pending = [(knot, 1) for knot in knots(moves)]
        while pending:
            knot, passes = pending.pop()
            spent = lasting(knot)
            shares = {b: b.times * (1 if b.per == "run" else passes) for b in spent}
            cut = {
                move: min(move.budgets, key=lambda b: shares.get(b, math.inf))
                for move in knot
                if move.budgets
            }
            cut = {move: budget for move, budget in cut.items() if budget in spent}
            passes += sum(shares[budget] for budget in set(cut.values()))
            for move in knot:
                self.visits[move.target] = passes if cut else math.inf
                self.uses[move] = shares[cut[move]] if move in cut else self.visits[move.target]
            if cut:
                pending += [(inner, passes) for inner in knots(move for move in knot if move not in cut)]
            else:
                self.endless.append(knot)
        self._tighten({move.target for move in first}, moves)

    def _tighten(self, starts: set[Node], moves: Iterable[Move]) -> None:
        """A state is visited no more often than it is entered, nor left more often than it is visited."""
        into: dict[Node, dict[Node, list[Move]]] = {}
        for move in moves:
            assert move.source is not None
            into.setdefault(move.target, {}).setdefault(move.source, []).append(move)
        for _ in range(_ROUNDS):
            for node, sources in into.items():
                entries = sum(
                    min(sum(self.uses[move] for move in ways), self.visits[source])
                    for source, ways in sources.items()
                )
                self.visits[node] = min(self.visits[node], entries + (node in starts))


def lasting(knot: Collection[Move]) -> set[Budget]:
    """The budgets in a knot that none of its moves restarts."""
    into: dict[Node | None, list[Move]] = {None: [move for move in knot if move.cause == "outside"][:1]}
    for move in knot:
        for node in move.enters:
            into.setdefault(node, []).append(move)
    budgets = {budget for move in knot for budget in move.budgets}
    return {b for b in budgets if not any(m.restarts(b) for m in (*into[None], *into.get(b.owner, ())))}


def lasso(knot: list[Move], search: Search) -> Path:
    """A shortest way into an endless knot, and a lap that can be repeated for ever."""
    free = [move for part in knots(move for move in knot if not move.budgets) for move in part]
    exits = by_source(free or knot)
    entry = next(node for node in search.reached if node in exits)
    around = Search(exits, exits[entry])
    lap = around.to(entry)
    while budget := next((b for m in lap for b in m.budgets if not any(r.restarts(b) for r in lap)), None):
        restart = next(move for move in knot if move.restarts(budget))
        back = Search(exits, [restart]).to(entry)
        lap += around.by(restart) + back[1:]
    return search.to(entry) + lap
