"""Whether a final state stays within reach, whatever a run has already used up.

Events and guards are free to choose, but counts and timers are not: a bounded row may be spent, or may stand in
the way of the row behind it, and a timer may have fired or may lose to another. So each option in a state comes
with the set of states that it may lead to, and a state can finish if all of one such set can.
"""

from collections.abc import Iterator
from itertools import groupby

from stateward.engine.core.events import Failed, Timeout
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.proof.bounds import never_reset
from stateward.engine.core.proof.moves import Moves, Timer, timers_of
from stateward.engine.core.proof.walks import Exits, Problem, components, grouped, loops
from stateward.engine.core.table import Edge, Node

Option = tuple[set[Node], list[Node]]
"""The states that it may lead to, and the states in which it can be made."""


def traps(moves: Moves) -> Iterator[Problem]:
    """States that may be unable to finish: the nearest one in each component that leads to no other."""
    trapped = dict.fromkeys(() if moves.table.keep else _trapped(moves))
    inner: Exits = {node: [m for m in moves.exits[node] if m.target in trapped] for node in trapped}
    number = components(inner)
    for component, nodes in grouped((number[node], node) for node in trapped).items():
        if all(number[move.target] == component for node in nodes for move in inner[node]):
            message = (
                f"a run in {moves.names[nodes[0]]!r} may be left with no way to a final state. Add a row towards "
                "one that no count or timer can use up, or pass forever=True if runs should never end."
            )
            yield Problem("no way to finish", message, moves.search.to(nodes[0]))


def _trapped(moves: Moves) -> list[Node]:
    """The states from which no final state may be within reach, nearest first."""
    options = list(_Options(moves).all())
    waiting = grouped((need, (needs, nodes)) for needs, nodes in options for need in needs)
    can_finish = [node for node in moves.nodes if node.kind == "final"]
    can_finish += [node for needs, nodes in options if not needs for node in nodes]
    for node in can_finish:
        for needs, nodes in waiting.pop(node, ()):
            needs.remove(node)
            if not needs:
                can_finish += nodes
    finishing = set(can_finish)
    # Unless it is in a circle of choices, a choice is trapped by a later state or a missing row. Those are reported.
    circles = loops(move for move in moves.all if move.source in moves.inputs and move.target in moves.inputs)
    passing = moves.inputs.keys() - {move.target for circle in circles for move in circle}
    return [node for node in moves.nodes if node not in finishing and node not in passing]


class _Options:
    """The options that a run can rely on in each state, however its counts and timers stand."""

    def __init__(self, moves: Moves) -> None:
        self.moves = moves
        self.component = components(moves.exits)
        self.renewed: set[tuple[Node, str]] = set()
        """The bounded rows that a run may go on taking for ever."""
        for loop in loops(moves.all):
            budgets = {move.budget for move in loop if move.budget} - never_reset(loop)
            self.renewed |= {(budget.sender or budget.owner, budget.label) for budget in budgets}
        leads_to = grouped(
            ((m.edge.owner, m.edge.label), self.component[m.target]) for m in moves.all if m.edge
        )
        self.highest = {row: max(numbers) for row, numbers in leads_to.items()}
        """For each row, the highest number of a component that it leads to, which is the earliest in a run."""

    def all(self) -> Iterator[Option]:
        moves = self.moves
        for node in (node for node in moves.nodes if node.kind == "choice"):
            yield from _in_every_case(
                [list(self._outcomes(moves.chain(node, k))) for k in moves.inputs[node]], set(), [node]
            )
        working = [node for node in moves.nodes if node.kind not in ("final", "choice")]
        for node in working:
            results = () if moves.waits(node) else (Failed, *node.returns)
            taken = (moves.carried.get(edge, edge.row.event) for edge in moves.edges[node])
            for kind in dict.fromkeys((*taken, *results)):
                is_result = results and (issubclass(kind, results) or not node.returns)
                is_sent = not kind.__internal__ and (node.kind != "spawn" or not results)
                is_end = kind is ChildEnded and moves.hears_ends(node)
                if kind is not Timeout and (is_result or is_sent or is_end):
                    yield from ((needs, [node]) for needs in self._outcomes(moves.chain(node, kind)))
        for timer in dict.fromkeys(timer for node in working for timer in timers_of(node)):
            if moves.is_deadline(timer):
                yield from self._timing_out(timer)

    def _outcomes(self, chain: list[Edge]) -> Iterator[set[Node]]:
        """For each row that can be relied on to move: its targets, and those of the rows in its way."""
        forced: set[Node] = set()
        for key, same_row in groupby(chain, lambda edge: (edge.owner, edge.label)):
            edges = list(same_row)
            row, targets = edges[0].row, {edge.target for edge in edges if edge.target}
            may_be_spent = row.bound and self.highest.get(key, 0) >= self.component[edges[0].source]
            if targets and not may_be_spent:
                yield forced | targets
            # A bounded row that is never reset only delays the next row, if its own targets can finish.
            if not row.guard and key in self.renewed:
                forced |= targets

    def _timing_out(self, timer: Timer) -> Iterator[Option]:
        moves, (owner, label) = self.moves, timer
        leaves = [
            leaf
            for leaf in moves.within[owner]
            if leaf in self.component and leaf.kind not in ("final", "choice")
        ]
        rivals = {
            edge.target
            for leaf in leaves
            for rival in timers_of(leaf)
            if rival != timer and not (rival[0] is owner and _is_longer(owner, rival[1], label))
            for edge in moves.chain(leaf, Timeout, rival)
            if edge.target and owner in edge.exits and not edge.row.guard
        }
        outcomes = [list(self._outcomes(moves.chain(leaf, Timeout, timer))) for leaf in leaves]
        yield from _in_every_case(outcomes, rivals, leaves)


def _in_every_case(cases: list[list[set[Node]]], also: set[Node], nodes: list[Node]) -> Iterator[Option]:
    """Options that take one outcome from each case, since the run cannot pick which case it is in."""
    for index in range(min(map(len, cases))):
        yield also.union(*(outcomes[-1 - index] for outcomes in cases)), nodes


def _is_longer(owner: Node, one: str, other: str) -> bool:
    first, second = owner.timers[one], owner.timers[other]
    return isinstance(first, float) and isinstance(second, float) and first > second
