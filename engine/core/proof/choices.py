"""Following events through a `Choice`.

Where a choice leads depends on what entered it. So the checks see a copy of it for each type of input, which has
only the rows that such an event can take. The choice itself stands for the start of a run that begins in it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from stateward.engine.core.events import Event, Failed, Timeout, subclasses
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.proof.requirements import OnlyAfter
from stateward.engine.core.table import Edge, Node, Table
from stateward.engine.core.validation import reachable

Kind = type[Event]


class SplitChoices:
    """A table's edges, with each choice split into its copies. `edges` are those that are not shadowed."""

    def __init__(self, table: Table, edges: dict[Node, list[Edge]]) -> None:
        self._table, self._whole = table, edges
        self.edges = edges
        self.inputs: dict[Node, tuple[Kind, ...]] = {}
        """What each copy may be given."""
        self.carried: dict[Edge, Kind] = {}
        """The type of event on each edge that leads into or out of a copy."""
        self._copies: dict[Node, dict[Kind, Node]] = {node: {} for node in edges if node.kind == "choice"}
        if not self._copies:
            return
        required = (r.event for t in table.family for r in t.requirements if isinstance(r, OnlyAfter))
        self._named: tuple[Kind, ...] = (*table.events, *required, Failed, Timeout)
        self._kinds: dict[tuple[bool, ...], Kind] = {}
        self._signatures: dict[Kind, tuple[bool, ...]] = {}
        for kind in (*self._named, *subclasses(Event)):
            self._signatures[kind] = (kind.__internal__, *(issubclass(kind, named) for named in self._named))
            self._kinds.setdefault(self._signatures[kind], kind)
        if table.first.kind == "choice":
            self.inputs[table.first] = tuple(self._kinds_of(table.first.accepts or (Event,)))
        self._sources = [*(node for node in edges if node.kind != "choice"), *self.inputs]
        """The states whose edges are to be split. It grows as copies are made."""
        self.edges = {node: [] for node in edges}
        count = None
        while count != (count := len(self.inputs)):  # a row with again=True also leads to copies made later
            self.carried = {}
            for node in self._sources:
                self.edges[node] = list(self._split_edges(node))

    def may_carry(self, edge: Edge, kind: Kind) -> bool:
        """Whether an event of exactly this type, which the edge's row takes, goes by this edge."""
        return edge not in self.carried or self.carried[edge] is self._kinds[self._signatures[kind]]

    def _kinds_of(self, bases: Iterable[Kind]) -> Iterator[Kind]:
        """Their subclasses, with one standing for all that no row or annotation tells apart."""
        wanted = tuple(bases)
        return (kind for kind in self._kinds.values() if issubclass(kind, wanted))

    def _split_edges(self, node: Node) -> Iterator[Edge]:
        is_choice = node.kind == "choice"
        taken: dict[Kind, Edge] = {}
        for edge in self._whole[self._table.node_of[node.state]]:
            into_choice = edge.target is not None and edge.target.kind == "choice"
            if not (is_choice or into_choice):
                yield edge
                continue
            for kind in self._arriving(node, edge):
                if kind in taken and taken[kind].row is not edge.row:
                    continue
                if edge.row.is_certain and not edge.row.timer:
                    taken[kind] = edge
                for target in self._targets(edge, kind) if into_choice else [edge.target]:
                    split = replace(edge, source=node, target=target)
                    self.carried[split] = kind
                    yield split

    def _arriving(self, node: Node, edge: Edge) -> list[Kind]:
        """The types of event that can occur in the state, and that the edge's row takes."""
        if edge.row.timer:
            return [Timeout]
        if node.kind == "choice":
            given: tuple[Kind, ...] = (*self.inputs[node], Failed)
            return [k for k in dict.fromkeys(given) if issubclass(k, edge.row.event)]
        results = () if node.kind == "waiting" else (Failed, *(node.returns or (Event,)))
        has_timer = any(owner.timers for owner in node.self_and_ancestors)
        earlier = self._whole[node][: self._whole[node].index(edge)]
        certain = tuple(
            e.row.event for e in earlier if e.row.is_certain and not e.row.timer and e.row is not edge.row
        )
        return [
            kind
            for kind in self._kinds_of([edge.row.event])
            if not issubclass(kind, certain)
            and (
                not kind.__internal__
                or kind is Failed
                or issubclass(kind, results)
                or (kind is Timeout and has_timer)
                or (kind is ChildEnded and node.takes_ends)
            )
        ]

    def _targets(self, edge: Edge, kind: Kind) -> list[Node]:
        """The copies that an edge into a choice may lead to. With `again=True`, that is any earlier one."""
        choice = edge.target
        assert choice is not None
        copies = self._copies[choice]
        if edge.row.again and not self._may_be_first_visit(edge.source, choice):
            return [*copies.values(), *[choice] * (choice in self.inputs)]
        if kind not in copies:
            copies[kind] = replace(choice, accepts=())
            self.inputs[copies[kind]] = (kind,)
            self._sources.append(copies[kind])
        return list(copies.values()) if edge.row.again else [copies[kind]]

    def _may_be_first_visit(self, source: Node, choice: Node) -> bool:
        def targets(node: Node) -> Iterator[Node]:
            return (edge.target for edge in self._whole[node] if edge.target)

        return source in reachable(self._table.first, targets, choice)
