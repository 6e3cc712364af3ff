"""How often each state can be visited, and the loops that nothing bounds.

A run that stays for ever in one strongly connected component takes no row whose budget is never reset there. So
those rows are cut, and the components that remain are examined in the same way. A component with nothing to cut is
an endless loop. The same cuts count visits: each use of a cut row begins one more pass through the rest, and a pass
that meets no cycle visits a state at most once.

Any of those rows may be cut first, and each order gives a true bound. Cutting them all at once is best where loops lie
side by side. But it counts each use of a large budget as a new pass through a small loop, even if nothing there resets
the small one. So the smallest budgets are also cut first, and the lower of the two bounds is kept.

In a component with no `Spawn`, the moves that take a child's end are cut too. They run out, though after how many is
not known.
"""

import math
from collections.abc import Callable, Collection, Iterable

from stateward.engine.core.proof.walks import Budget, Move, Path, Search, by_source, grouped, loops
from stateward.engine.core.table import Node

_ROUNDS = 4  # each round gives a true bound; more seldom give a lower one


class Bounds:
    """The most visits to each state, on a walk that begins with one of `first` and continues by `moves`.

    The source of every move must be the target of some move in either.
    """

    def __init__(self, first: Collection[Move], moves: Collection[Move]) -> None:
        self.visits: dict[Node, float] = {move.target: math.inf for move in (*first, *moves)}
        self.uses: dict[Move, float] = dict.fromkeys(moves, math.inf)
        components = loops(moves)
        self.endless = self._cut(components, never_reset)
        self._cut(components, _smallest_never_reset)
        self._tighten({move.target for move in first}, moves)

    def _cut(
        self, components: list[list[Move]], to_cut: Callable[[list[Move]], set[Budget]]
    ) -> list[list[Move]]:
        """Lower the bounds to those that one order of cutting gives. Returns the endless loops."""
        visits: dict[Node, float] = {}
        uses: dict[Move, float] = {}
        endless = []
        pending: list[tuple[list[Move], float]] = [(loop, 1) for loop in components]
        while pending:
            loop, passes = pending.pop()
            allowed = {b: b.times * (1 if b.per == "run" else passes) for b in to_cut(loop)}
            cut = {move: move.budget for move in loop if move.budget and move.budget in allowed}
            ends = set() if _spawns(loop) else {move for move in loop if move.is_end}
            passes += math.inf if ends - cut.keys() else sum(allowed.values())
            for move in loop:
                visits[move.target] = passes if cut else math.inf
                uses[move] = allowed[cut[move]] if move in cut else visits[move.target]
            if cut or ends:
                rest = (move for move in loop if move not in cut and move not in ends)
                pending += [(inner, passes) for inner in loops(rest)]
            else:
                endless.append(loop)
        self.visits = {node: min(most, visits.get(node, 1)) for node, most in self.visits.items()}
        self.uses = {move: min(most, uses.get(move, 1)) for move, most in self.uses.items()}
        return endless

    def _tighten(self, starts: set[Node], moves: Iterable[Move]) -> None:
        """A state is visited no more often than it is entered, nor left more often than it is visited."""
        into = {node: by_source(ways) for node, ways in grouped((m.target, m) for m in moves).items()}
        for _ in range(_ROUNDS):
            for node, sources in into.items():
                entries = sum(
                    min(sum(self.uses[move] for move in ways), self.visits[source])
                    for source, ways in sources.items()
                    if source
                )
                self.visits[node] = min(self.visits[node], entries + (node in starts))


def _spawns(moves: Iterable[Move]) -> bool:
    return any(move.target.kind == "spawn" for move in moves)


def never_reset(loop: Collection[Move]) -> set[Budget]:
    """The budgets in a component that none of its moves restarts."""
    # Wherever they are, all the moves with one of these causes restart the same budgets.
    outside = {move.cause: move for move in loop if move.cause != "own"}.values()
    near = grouped((node, move) for move in loop for node in (move.source, *move.enters))
    budgets = {move.budget for move in loop if move.budget}
    return {
        b
        for b in budgets
        if not any(m.restarts(b) for m in (*outside, *near.get(b.owner, ()), *near.get(b.sender, ())))
    }


def _smallest_never_reset(loop: Collection[Move]) -> set[Budget]:
    budgets = never_reset(loop)
    least = min((budget.times for budget in budgets), default=0)
    return {budget for budget in budgets if budget.times == least}


def lasso(loop: list[Move], search: Search) -> Path:
    """A shortest way into an endless component, and a lap that can be repeated for ever."""
    free = [move for part in loops(move for move in loop if not move.budget) for move in part]
    if any(move.is_end for move in loop):  # a lap that takes an end must also start a child
        free = [move for part in loops(move for move in free if not move.is_end) for move in part]
    exits = by_source(free or loop)
    entry = next(node for node in search.reached if node in exits)
    around = Search(exits, exits[entry])
    lap = around.to(entry)
    while restart := _lacking(lap, loop):
        back = Search(exits, [restart]).to(entry)
        lap += around.through(restart) + back[1:]
    return search.to(entry) + lap


def _lacking(lap: Path, loop: list[Move]) -> Move | None:
    """A move of the loop without which the lap would use something up."""
    if spent := [m.budget for m in lap if m.budget and not any(r.restarts(m.budget) for r in lap)]:
        return next(move for move in loop if move.restarts(spent[0]))
    if any(move.is_end for move in lap) and not _spawns(lap):
        return next(move for move in loop if _spawns([move]))
    return None
