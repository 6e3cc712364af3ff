"""A table as the graph of all that a run might do, under the rules of the interpreter and the scheduler."""

from collections.abc import Iterator
from functools import cache, cached_property

from stateward.engine.core.events import Event, Failed, Timeout, subclasses
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.proof.bounds import Bounds
from stateward.engine.core.proof.choices import SplitChoices
from stateward.engine.core.proof.walks import Budget, Exits, Move, Search, by_source, grouped
from stateward.engine.core.recover import Retry, another_way_may_work, outcome_unknown
from stateward.engine.core.rows import Row, covers
from stateward.engine.core.table import Edge, Node, Table
from stateward.engine.core.timers import function_of
from stateward.engine.core.validation import accepts, reachable

Timer = tuple[Node, str]
"""The state or group that owns it, and its label."""


class Moves:
    """The moves of one table, and the questions that the checks ask about its states."""

    def __init__(self, table: Table, family: "dict[Table, Moves] | None" = None) -> None:
        self.table, self.is_root = table, family is None
        self._family = {table: self} if family is None else family
        prefix = "" if self.is_root else f"{table.name}/"
        self.names = {node: prefix + name for name, node in table.nodes.items()}
        """What a report calls each state and group."""
        self._subclasses = cache(subclasses)
        self._split = SplitChoices(table, {leaf: list(_unshadowed(leaf)) for leaf in table.leaves})
        self.edges, self.inputs, self.carried = self._split.edges, self._split.inputs, self._split.carried
        self.names |= {copy: prefix + copy.name for copy in self.inputs}
        self.within = grouped((node, leaf) for leaf in self.edges for node in table.owners_of(leaf))
        """The leaf states inside each group. A leaf is within itself."""
        self.start = Move(None, None, table.first, table.first_enters, "outside")
        edges = [edge for leaving in self.edges.values() for edge in leaving]
        self._into = grouped((edge.target, edge) for edge in edges)
        self._entries = {node: {table.first} for node in table.first_enters}
        """The states through which each state or group can be entered."""
        for edge in edges:
            for node in edge.enters:
                self._entries.setdefault(node, set()).add(edge.enters[-1])
        self._defers = any(edge.row.action == "defer" for edge in edges)
        self.alive_in = {node: self._alive_in(node) for node in self.edges if node.kind == "spawn"}
        """For each `Spawn`: the states in which the run may have children from it."""
        self.is_deadline = cache(self._is_deadline)
        every = by_source(move for leaf in self.edges for move in self._moves(leaf))
        self.search = Search(every, [self.start])
        self.nodes = list(self.search.reached)
        """The states that can be reached, nearest first."""
        self.exits: Exits = {node: every.get(node, []) for node in self.nodes}
        self.all = [self.start, *(move for leaving in self.exits.values() for move in leaving)]

    @cached_property
    def bounds(self) -> Bounds:
        """The bounds on a whole run."""
        return Bounds([self.start], self.all[1:])

    def of_child(self, child: Table) -> "Moves":
        """The moves of a child's table. A family has one object for each table, so a walk can tell a cycle."""
        if child not in self._family:
            self._family[child] = Moves(child, self._family)
        return self._family[child]

    def _alive_in(self, spawn: Node) -> set[Node]:
        def onwards(node: Node) -> Iterator[Node]:
            edges = (edge for edge in self.edges[node] if spawn.parent not in edge.exits)
            return (edge.target for edge in edges if edge.target and edge.target.kind != "final")

        return set(reachable(spawn, onwards, None))

    def hears_ends(self, node: Node) -> bool:
        """Whether the end of a spawned child can be offered to this state's rows."""
        return node.takes_ends and any(node in nodes for nodes in self.alive_in.values())

    def chain(self, node: Node, kind: type[Event], timer: Timer | None = None) -> list[Edge]:
        """The edges that might take an event of exactly this type, in the order tried."""
        found: list[Edge] = []
        for edge in self.edges[node]:
            row = edge.row
            if found and found[-1].row.is_certain and row is not found[-1].row:
                break
            if issubclass(kind, row.event) and (not row.timer or (edge.owner, row.timer) == timer):
                found += [edge] * self._split.may_carry(edge, kind)
        return found

    def surely_routes(self, choice: Node, kind: type[Event]) -> bool:
        return any(edge.row.is_certain for edge in self.chain(choice, kind))

    def routes_failure(self, node: Node) -> bool:
        chain = self.chain(node, Failed)
        return bool(chain) and chain[-1].row.is_certain and chain[-1].row.action != "defer"

    def may_abort(self, node: Node) -> bool:
        """Whether a failure of the machine's own code can end the run here."""
        if node.kind in ("waiting", "choice") and not self._may_fail(node, alone=False):
            return False
        failing = (edge for edge in self.edges[node] if self.overlap(edge.row.event, Failed))
        return not self.routes_failure(node) or any(map(self._may_fail_to_enter, failing))

    def waits(self, node: Node) -> bool:
        """Whether a run can be here with no work that will end."""
        if node.kind == "each" and any(child.keep for child in node.children):
            return True
        stays = (edge.row for edge in self.edges[node] if edge.row.action == "stay" and not edge.row.timer)
        return node.kind == "waiting" or any(self.produces(node, row.event) for row in stays)

    def produces(self, node: Node, kind: type[Event]) -> bool:
        """Whether the state's work can end in something that a row for this type takes."""
        if node.kind in ("waiting", "choice"):
            return any(issubclass(given, kind) for given in self.inputs.get(node, ()))
        return not node.returns or any(self.overlap(kind, result) for result in (Failed, *node.returns))

    def can_occur(self, node: Node, kind: type[Event]) -> bool:
        """Whether anything can bring this state an event that a row for this type takes."""
        return (
            any(not member.__internal__ for member in self._subclasses(kind))
            or issubclass(Failed, kind)
            or (issubclass(Timeout, kind) and bool(timers_of(node)))
            or (issubclass(ChildEnded, kind) and self.hears_ends(node))
            or self.produces(node, kind)
        )

    def has_deadline(self, node: Node) -> bool:
        return any(map(self.is_deadline, timers_of(node)))

    def _is_deadline(self, timer: Timer) -> bool:
        """Whether firing the timer always leaves its owner. Only then is it a deadline."""
        owner = timer[0]
        for leaf in self.within[owner]:
            if leaf.kind in ("final", "choice"):
                continue
            chain = self.chain(leaf, Timeout, timer)
            if not chain or not chain[-1].row.is_certain:
                return False
            if any(map(self._may_raise, chain)):
                chain = chain + self.chain(leaf, Failed)
            if not all(owner in edge.exits for edge in chain):
                return False
        return True

    def _moves(self, node: Node) -> Iterator[Move]:
        reserved = () if self.waits(node) else node.reserved
        for edge in self.edges[node]:
            if edge.target is None:
                continue
            row, causes = edge.row, []
            if node.kind == "choice":
                is_own = self.carried[edge] in self.inputs[node] or self._may_fail(node, alone=True)
                yield Move(
                    edge, node, edge.target, edge.enters, "own" if is_own else "pause", self._budget(edge)
                )
                continue
            event = self.carried.get(edge, row.event)
            if not row.timer:
                kinds = [event] if edge in self.carried else self._subclasses(event)
                if not all(kind.__internal__ or issubclass(kind, reserved) for kind in kinds):
                    causes.append("outside")
                if edge in self.carried and node.returns:  # exactly that type, and no subclass of it
                    causes += ["own"] * issubclass(event, (Failed, *node.returns))
                elif self.produces(node, event):
                    causes.append("own")
                elif any(issubclass(kind, Failed) for kind in kinds):
                    causes.append("own" if self._may_fail(node, alone=True) else "pause")
            if event is Timeout if edge in self.carried else issubclass(Timeout, event):
                for owner, label in [(edge.owner, row.timer)] if row.timer else timers_of(node):
                    is_pause = self.table.keep and node.kind == "waiting" and node.role != "retry"
                    causes.append("pause" if is_pause and owner.timers[label] != 0 else "own")
            for cause in ("own", "outside", "pause"):
                if cause in causes:
                    yield Move(edge, node, edge.target, edge.enters, cause, self._budget(edge))
            is_for_ends = event is ChildEnded if edge in self.carried else issubclass(ChildEnded, event)
            if is_for_ends and "own" not in causes and self.hears_ends(node):
                yield Move(edge, node, edge.target, edge.enters, "own", self._budget(edge), is_end=True)

    def _budget(self, edge: Edge) -> Budget | None:
        row, node = edge.row, edge.source
        if row.bound and row.per == "target" and row.target:
            return Budget(self.table.node_of[row.target], edge.label, row.bound, row.per, sender=node)
        if row.bound:
            # again=True restarts a group's counts if it enters a state for the first time.
            ways_in = len(self._entries.get(edge.owner, ())) if row.per == "input" else 1
            return Budget(edge.owner, edge.label, row.bound * max(ways_in, 1), row.per)
        if (retry := _retry_of(row)) and _counts_its_attempts(node):
            return Budget(node, edge.label, retry.attempts - 1, "input", counts_tries=True)
        return None

    def _may_fail(self, node: Node, *, alone: bool) -> bool:
        """Whether the machine's own code can fail in a state with no work; if `alone`, with no event sent."""
        table = self.table
        around = {n for edge in self._into.get(node, ()) for n in (*edge.exits, *edge.enters)}
        around.update(node.self_and_ancestors)
        if table.on_enter or table.on_exit or any(n.on_exit or n.on_enter for n in around):
            return True
        if node.kind == "choice":
            chains = (self.chain(node, kind) for kind in self.inputs.get(node, ()))
            return any(not c or not c[-1].row.is_certain or any(map(self._may_raise, c)) for c in chains)
        if not node.takes and not self.has_deadline(node):
            return True
        tried = (edge for edge in self.edges[node] if not issubclass(edge.row.event, Failed))
        if alone and not self._defers:
            unsent = (Timeout, ChildEnded) if self.hears_ends(node) else (Timeout,)
            tried = (edge for edge in tried if any(issubclass(kind, edge.row.event) for kind in unsent))
        return any(map(self._may_raise, tried))

    def _may_raise(self, edge: Edge) -> bool:
        guard = edge.row.guard
        is_safe = guard in (None, another_way_may_work, outcome_unknown) or _retry_of(edge.row)
        return not is_safe or self._may_fail_to_enter(edge)

    def _may_fail_to_enter(self, edge: Edge) -> bool:
        row, target = edge.row, edge.target
        for delay in (delay for node in edge.enters for delay in node.timers.values()):
            if function_of(delay) is not None and type(delay) is not Retry:
                return True
        if target is None or target.kind == "choice" or not row.again or accepts(target, row.event):
            return False
        earlier = reachable(
            edge.source, lambda node: (into.source for into in self._into.get(node, ())), target
        )
        return self.table.first in earlier

    def overlap(self, one: type[Event], other: type[Event]) -> bool:
        """Whether some event is of both types."""
        return issubclass(one, other) or any(issubclass(kind, one) for kind in self._subclasses(other))


def timers_of(node: Node) -> list[Timer]:
    return [(owner, label) for owner in node.self_and_ancestors for label in owner.timers]


def _unshadowed(node: Node) -> Iterator[Edge]:
    certain: list[Edge] = []
    for edge in node.edges:
        # Timers of one name are the same timer only if they have the same owner.
        rivals = (first.row for first in certain if not first.row.timer or first.owner is edge.owner)
        if not any(row is not edge.row and covers(row, edge.row) for row in rivals):
            yield edge
            if edge.row.is_certain:
                certain.append(edge)


def _retry_of(row: Row) -> Retry | None:
    is_allows = getattr(row.guard, "__func__", None) is Retry.allows
    return getattr(row.guard, "__self__", None) if is_allows else None


def _counts_its_attempts(node: Node) -> bool:
    """An activity that may return a `Failed` may return an old one, whose `attempt` never grows."""
    return bool(node.returns) and not node.recovers and not any(issubclass(t, Failed) for t in node.returns)
