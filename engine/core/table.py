"""A definition, flattened: every state that can be active, with every row that applies to it in order.

Running, checking and drawing all read this one table. Groups leave only two traces in it: their rows
are copied to each state within them, and each edge lists the groups that it exits and enters.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from stateward.engine.core import code_digests
from stateward.engine.core.codec import EventRegistry
from stateward.engine.core.events import Event, Failed, is_event
from stateward.engine.core.hints import members
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.log import Fold
from stateward.engine.core.optional_results import optional_results
from stateward.engine.core.proof.requirements import Requirement, StateRule
from stateward.engine.core.routing import anywhere
from stateward.engine.core.rows import Delay, History, Role, Row
from stateward.engine.core.rules.kinds import ToolRule
from stateward.engine.core.rules.rulebook import Rulebook
from stateward.engine.core.states import Final, Group, State, StateHook

if TYPE_CHECKING:
    from stateward.engine.core.declarations import Declarations
    from stateward.engine.core.machine import Machine


@dataclass(eq=False, repr=False)
class Node:
    """A state in one table. A `State` can be shared by machines, so what depends on the machine is kept here."""

    state: State[Any]
    name: str
    kind: Literal["working", "waiting", "final", "group", "each", "spawn", "choice", "anywhere"]
    role: Role | None
    on_enter: tuple[StateHook, ...]
    on_exit: tuple[StateHook, ...]
    is_async: bool = False
    accepts: tuple[Any, ...] = ()
    """The declared types of its input; empty for any."""
    returns: tuple[Any, ...] = ()
    optional: tuple[type[Event], ...] = ()
    """Those of `returns` that come from its tools. It returns one only if a row takes it."""
    parent: "Node | None" = None
    machines: tuple["Machine", ...] = ()
    """For an `Each` or a `Spawn`, once its table is linked: its child machines."""
    children: tuple["Table", ...] = ()
    """Their tables."""
    recovers: "Node | None" = None
    """For a retry or verify state: the state that it recovers."""
    written: list[Row] = field(default_factory=list)
    """Its own rows, as they were written."""
    rows: dict[str, Row] = field(default_factory=dict)
    """The same rows, by labels made unique."""
    keys: dict[str, str] = field(default_factory=dict)
    """For each of those labels, the row's `key`, made unique in the same way."""
    timers: dict[str, Delay] = field(default_factory=dict)
    edges: list["Edge"] = field(default_factory=list)
    """For a state that is not a group: its own rows, then its groups', then those of `anywhere`."""
    takes: tuple[type[Event], ...] = ()
    """The outside events that it has a row for."""
    takes_ends: bool = False
    """Whether a run can wait here, and a row takes `ChildEnded`."""

    def __post_init__(self) -> None:
        self.key = f"s:{self.name}"  # its name for `transitions`, to which "", "*" and "=" are not names

    @property
    def declared_inputs(self) -> tuple[Any, ...]:
        """`accepts`, or else the type in `Each[Batch](...)` or `State[Order](...)`, which no run enforces."""
        return self.accepts or members(next(iter(get_args(getattr(self.state, "__orig_class__", None))), Any))

    @property
    def self_and_ancestors(self) -> list["Node"]:
        """Itself, then the groups around it from the inside out."""
        return [self, *self.parent.self_and_ancestors] if self.parent else [self]

    @property
    def reserved(self) -> tuple[Any, ...]:
        """The results that nobody outside may send while it works."""
        return self.returns[: len(self.returns) - len(self.optional)]

    def __repr__(self) -> str:
        return f"Node({self.name!r})"


@dataclass(eq=False, slots=True)
class TransitionEffects:
    """What leaving some states and entering others entails. It is worked out once, and not at each step."""

    detail: dict[str, Any]
    """Copied into the record, so that a replay never depends on the table."""
    timers: tuple[tuple[Node, str], ...]
    has_hooks: bool
    """Whether the visit begins with state hooks, or with children to cancel."""


@dataclass(eq=False, slots=True)
class Edge:
    """A row as it applies in one state. A row into a history is one edge for each place it may lead."""

    row: Row
    label: str
    owner: Node
    source: Node
    effects: TransitionEffects
    target: Node | None = None
    exits: tuple[Node, ...] = ()
    enters: tuple[Node, ...] = ()


class Table:
    """A machine's nodes and edges. A faulty definition also gets one, so that all its faults can be listed."""

    def __init__(
        self,
        name: str,
        written: "Declarations",
        *,
        on_enter: Sequence[StateHook],
        on_exit: Sequence[StateHook],
        renamed: Mapping[str, str],
        keep: int | None,
        folds: Sequence[Fold[Any]],
        requirements: Iterable[Requirement],
    ) -> None:
        self.name = name
        self.on_enter, self.on_exit = tuple(on_enter), tuple(on_exit)
        self.renamed = dict(renamed)
        self.keep = keep
        """How many events of each type the log keeps. None unless the machine has `forever=True`."""
        self.folds = tuple(folds)
        required = tuple(requirements)
        self.requirements: tuple[StateRule, ...] = tuple(r for r in required if not isinstance(r, ToolRule))
        self.tool_rules = [rule for rule in required if isinstance(rule, ToolRule)]
        self._fold_digest: code_digests.FoldDigest | None = None
        self.fingerprint = ""
        self.node_of, self.initial, self.regrouped = written.node_of, written.initial, written.regrouped
        self.verified, self.checked = written.verified, written.checked
        self.sent_back = dict(written.sent_back)
        """The work that is checked, or that a row sends back: whether its prompts are given the feedback."""
        self.sends_back: set[str] = set()
        """The states that have such a row."""
        self.nodes = {node.name: node for node in self.node_of.values()}
        self.leaves = [node for node in self.node_of.values() if node.kind not in ("group", "anywhere")]
        for leaf in self.leaves:
            leaf.edges = [
                edge
                for owner in (self.owners_of(leaf) if leaf.kind != "final" else ())
                for label, row in owner.rows.items()
                if self._applies(row, leaf)
                for edge in self._edges(row, label, owner, leaf)
            ]
            taken = (e.row.event for e in leaf.edges if e.row.action != "defer" and leaf.kind != "choice")
            leaf.takes = tuple(dict.fromkeys(t for t in taken if not t.__internal__))
            leaf.takes_ends = _takes_ends(leaf)
            if leaf.state._tools_return:
                leaf.optional = optional_results(
                    leaf.state, (e.row for e in leaf.edges if e.owner is not leaf)
                )
                leaf.returns += leaf.optional
        self.first = self.start_of(self.initial)
        if self.first.kind == "choice":
            self.first.accepts = tuple(dict.fromkeys(row.event for row in self.first.written))
        self.first_enters = tuple(reversed(self.first.self_and_ancestors))
        self.start_effects = self.effects_of((), self.first_enters)
        self.events = list(dict.fromkeys(self._event_types()))
        self.registry = EventRegistry(self.events)
        self.is_linked = False
        """Whether linking.py has given it its children, and has filled in the fields below."""
        self.descendants: list[Table] = []
        """The tables of its children, of theirs, and so on. They include this one if it recurses."""
        self.family: list[Table] = [self]
        """This table, then the other descendants."""
        self.recurses = False
        self.sharers: set[str] = set()
        """The names of the child machines, at any depth, that share their parent's log."""
        self.withdraws = False
        """Whether a deferred event can withdraw approvals, here or in a descendant."""
        self.has_subagents = False
        self.spawns = False
        """Whether it or a descendant has a `Spawn`."""
        self.rulebook: Rulebook | None = None

    def below(self, follows: Callable[["Table", Node], bool]) -> list["Table"]:
        """The descendants that it reaches through the states that `follows` allows, depth first."""

        def children(table: Table) -> list[Table]:
            eaches = (node for node in table.leaves if node.children and follows(table, node))
            return [child for node in eaches for child in node.children][::-1]

        found: dict[Table, None] = {}
        stack = children(self)
        while stack:
            if (table := stack.pop()) not in found:
                found[table] = None
                stack += children(table)
        return list(found)

    @functools.cached_property
    def retries_groups(self) -> bool:
        retries = (edge for leaf in self.leaves for edge in leaf.edges if edge.row.again)
        return any(node.kind == "group" for edge in retries for node in edge.enters)

    def hears_ends_from(self, spawn: str) -> set[Node]:
        """The states from which one that takes ends can be reached, without leaving the group of this `Spawn`."""
        return self._within_reach_of_takers[spawn]

    @functools.cached_property
    def _within_reach_of_takers(self) -> dict[str, set[Node]]:
        found = {}
        for spawn in (leaf for leaf in self.leaves if leaf.kind == "spawn"):
            sources: dict[Node | None, list[Node]] = {}
            for edge in (e for leaf in self.leaves for e in leaf.edges if spawn.parent not in e.exits):
                sources.setdefault(edge.target, []).append(edge.source)
            nodes = [leaf for leaf in self.leaves if leaf.takes_ends]
            for node in nodes:
                nodes += sources.pop(node, ())
            found[spawn.name] = set(nodes)
        return found

    def fold_digest(self, *, refresh: bool = False) -> code_digests.FoldDigest:
        """What snapshots of folds depend on. It is lazy, since a fold may use names defined after the table."""
        if self._fold_digest is None or refresh:
            self._fold_digest = code_digests.digest(self.folds if self.keep else (), self.events)
        return self._fold_digest

    def name_now(self, recorded: str) -> str:
        """What a state or group that a record names is called today."""
        return self.renamed.get(recorded, recorded)

    def owners_of(self, leaf: Node) -> list[Node]:
        """Those whose rows may apply in a state, in the order tried: itself, its groups, and `anywhere`."""
        last = self.node_of.get(anywhere)
        return [*leaf.self_and_ancestors, last] if last else leaf.self_and_ancestors

    def start_of(self, node: Node) -> Node:
        """The state that is active after entering this one."""
        while isinstance(node.state, Group):
            node = self.node_of[node.state._initial]
        return node

    def resolve_history(self, history: History, last: Node | None) -> Node:
        """Where a history leads, given the state that was active when its group was last left."""
        group = self.node_of[history.group]
        path = last.self_and_ancestors if last and last.kind != "choice" else []
        if group not in path[1:]:
            return self.start_of(self.node_of[history.default] if history.default else group)
        return path[0] if history.deep else self.start_of(path[path.index(group) - 1])

    def effects_of(
        self, exits: tuple[Node, ...], enters: tuple[Node, ...], **detail: Any
    ) -> TransitionEffects:
        if len(exits) > 1 or len(enters) > 1:
            detail["exits"], detail["enters"] = [n.name for n in exits], [n.name for n in enters]
        if any(node.role == "degraded" for node in enters):
            detail["degraded"] = True
        if enters and isinstance(final := enters[-1].state, Final):
            detail["status"] = final.status
        leaving = any(node.on_exit or node.kind == "each" for node in exits)
        has_hooks = bool(self.on_enter or self.on_exit or leaving or any(node.on_enter for node in enters))
        timers = tuple((node, label) for node in enters for label in node.timers)
        return TransitionEffects(detail, timers, has_hooks)

    def _applies(self, row: Row, leaf: Node) -> bool:
        if leaf.kind == "choice" and (row.action != "move" or row.timer):
            return False
        if row.source is not anywhere:
            return True
        # A retry or verify state is part of the state that it recovers.
        around = [*leaf.self_and_ancestors, *(leaf.recovers.self_and_ancestors if leaf.recovers else ())]
        return exempt_from(row).isdisjoint(node.state for node in around)

    def _edges(self, row: Row, label: str, owner: Node, source: Node) -> Iterator[Edge]:
        detail: dict[str, Any] = {} if owner is source else {"owner": owner.name}
        if row.bound:
            detail["per"] = row.per
            if owner.keys[label] != label:
                detail["counter"] = owner.keys[label]
        if row.target is None:
            yield Edge(row, label, owner, source, self.effects_of((), (), **detail))
            return
        if row.again:
            detail["again"] = True
        named = self.node_of[row.target]
        if row.per == "target":
            detail["revises"] = named.name
            self.sent_back.setdefault(named.name, True)
            self.sends_back.add(source.name)
        if row.history:
            ancestors = named.self_and_ancestors
            within = (leaf for leaf in self.leaves if named in leaf.self_and_ancestors)
            targets = list(dict.fromkeys(self.resolve_history(row.history, last) for last in (None, *within)))
        else:
            ancestors, targets = named.self_and_ancestors[1:], [self.start_of(named)]
            retries_group = row.again and (row.recovery or row.per == "target") and named.kind == "group"
            if retries_group and targets[0].state._restarts_with_group:
                detail["restart"] = True
        # As in SCXML, a row leaves and enters everything below the innermost group around both its ends.
        # A row of `anywhere` acts as if each state had it for its own.
        start = source if owner.kind == "anywhere" else owner
        kept = {group for group in start.self_and_ancestors[1:] if group in ancestors}
        exits = tuple(node for node in source.self_and_ancestors if node not in kept)
        for target in targets:
            enters = tuple(node for node in reversed(target.self_and_ancestors) if node not in kept)
            effects = self.effects_of(exits, enters, **detail)
            yield Edge(row, label, owner, source, effects, target, exits, enters)

    def _event_types(self) -> Iterator[type[Event]]:
        for node in self.node_of.values():
            yield from (row.event for row in node.written)
            yield from (t for t in (*node.accepts, *node.returns) if is_event(t))
        for fold in self.folds:
            yield from fold._events


def exempt_from(row: Row) -> set[State[Any]]:
    """The states and groups in which a row of `anywhere` does not apply."""
    return {state for state in (row.target, row.in_place_of) if state and row.source is anywhere}


def _takes_ends(leaf: Node) -> bool:
    if not any(edge.row.event is ChildEnded and edge.row.action != "defer" for edge in leaf.edges):
        return False
    if leaf.kind == "waiting":
        return leaf.role != "retry"
    # A state with work waits once a row has taken its result and stayed.
    stays = (e.row.event for e in leaf.edges if e.row.action == "stay" and not e.row.timer)
    results = [kind for kind in (Failed, *(leaf.returns or (Event,))) if is_event(kind)]
    return any(
        issubclass(kind, result) or issubclass(result, kind)
        for kind in stays
        for result in results
        if kind is not ChildEnded
    )
