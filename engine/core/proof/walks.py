"""Graph searches. None recurses, since a table may be a chain of thousands of states."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from stateward.engine.core.events import Failed, Timeout
from stateward.engine.core.proof.report import Rule
from stateward.engine.core.rows import Per
from stateward.engine.core.table import Edge, Node

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Budget:
    """How often a row can be taken before its count restarts. The states of a group share its rows' budgets."""

    owner: Node
    label: str
    times: int
    per: Per
    counts_tries: bool = False
    """Whether it is that of `Retry.allows`, which starts afresh whenever its state's work finishes."""
    sender: Node | None = None
    """For a row that counts `per="target"`: its state. `owner` is then the work that it sends back."""


@dataclass(frozen=True, slots=True, eq=False)
class Move:
    """One way to begin a visit. The run's start is a move with no edge."""

    edge: Edge | None
    source: Node | None
    target: Node
    enters: tuple[Node, ...]
    cause: Literal["own", "outside", "pause"]
    """What causes it: the run's "own" work or timer; an "outside" event; or a "pause", which takes no outside
    event but cannot spin: the timer of a machine with `forever=True`, or the failure of a limit."""
    budget: Budget | None = None
    is_end: bool = False
    """Whether it takes the end of a spawned child. There are only so many of those, unless a `Spawn` is entered."""

    @property
    def _may_be_a_result(self) -> bool:
        return self.edge is not None and not issubclass(self.edge.row.event, Failed | Timeout)

    def restarts(self, budget: Budget) -> bool:
        """Whether taking this move resets that budget's count."""
        if self.cause == "outside":
            return budget.per != "run"
        if budget.counts_tries and self.source is budget.owner and self._may_be_a_result:
            return True
        edge = self.edge
        sends_back = edge is not None and edge.row.per == "target"
        if budget.per == "target" and edge is not None:
            if self.cause == "pause":
                return True
            if sends_back and edge.row.target is budget.owner.state:
                return False
            if self.source is budget.sender and self._may_be_a_result and not sends_back:
                return True
        if budget.per not in ("input", "target") or budget.owner not in self.enters:
            return False
        if edge is None or not edge.row.again or sends_back:
            return True
        return budget.per == "input" and "restart" in edge.effects.detail and budget.owner is edge.target


Path = list[Move]
Exits = dict[Node | None, list[Move]]


@dataclass
class Problem:
    """What one check found in one table. The report gives it as a `Finding`, with the path from the root machine."""

    rule: Rule
    message: str
    path: Path
    severity: Literal["fault", "warning", "note"] = "fault"


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The values of each key, in the order given."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def by_source(moves: Iterable[Move]) -> Exits:
    return grouped((move.source, move) for move in moves)


class Search:
    """Shortest paths that begin with one of the `first` moves."""

    def __init__(self, exits: Exits, first: Iterable[Move]) -> None:
        self.reached: dict[Node, Move] = {}
        """Nearest first, each with the move that reached it."""
        self._first = dict.fromkeys(first)
        queue = deque(self._first)
        while queue:
            move = queue.popleft()
            if move.target not in self.reached:
                self.reached[move.target] = move
                queue.extend(exits.get(move.target, ()))

    def to(self, node: Node) -> Path:
        return self.through(self.reached[node])

    def through(self, move: Move) -> Path:
        """The shortest path that ends with this move."""
        path = [move]
        while path[-1] not in self._first and path[-1].source is not None:
            path.append(self.reached[path[-1].source])
        return path[::-1]


def components(exits: Exits) -> dict[Node, int]:
    """Number the strongly connected components, so that no move leads to a higher number (Tarjan)."""
    number: dict[Node, int] = {}
    low: dict[Node, int] = {}
    unassigned: list[Node] = []
    stack: list[tuple[Node, int, Iterator[Move]]] = []

    def enter(node: Node) -> None:
        low[node] = len(low)
        unassigned.append(node)
        stack.append((node, low[node], iter(exits.get(node, ()))))

    for root in exits:
        if root is not None and root not in low:
            enter(root)
        while stack:
            node, index, rest = stack[-1]
            if (move := next(rest, None)) is None:
                stack.pop()
                if low[node] == index:
                    count = len(number)
                    while node not in number:
                        number[unassigned.pop()] = count
                else:
                    low[stack[-1][0]] = min(low[stack[-1][0]], low[node])
            elif move.target not in low:
                enter(move.target)
            elif move.target not in number:
                low[node] = min(low[node], low[move.target])
    return number


def loops(moves: Iterable[Move]) -> list[list[Move]]:
    """The moves that lie on a cycle, grouped by strongly connected component."""
    exits = by_source(moves)
    number = components(exits)
    on_cycles = grouped(
        (number[source], move)
        for source, leaving in exits.items()
        for move in leaving
        if source and number[source] == number[move.target]
    )
    return list(on_cycles.values())
