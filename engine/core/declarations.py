"""Sorting the rows that a machine was given by their states. It is the first step in making a `Table`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stateward.engine.core.events import Event, Failed
from stateward.engine.core.hints import members
from stateward.engine.core.introspect import is_async
from stateward.engine.core.joins import Joined, Spawned
from stateward.engine.core.routing import Choice, anywhere
from stateward.engine.core.row_labels import numbered, with_distinct_guards
from stateward.engine.core.rows import Recovery, Row, covers
from stateward.engine.core.states import Each, Final, Group, Spawn, State
from stateward.engine.core.table import Node

Part = Row | Recovery | Group


class Declarations:
    """A node for each state that a machine names, with its own rows and timers, its group, and its part in recovery."""

    def __init__(self, parts: Sequence[Part], initial: State[Any]) -> None:
        self.node_of: dict[State[Any], Node] = {}
        self.regrouped: list[tuple[Node, Node]] = []
        """Each state that a second group also lists, with that group. It is a fault."""
        self.verified: dict[str, str] = {}
        """The name of each verify state, mapped to that of the state whose work it checks."""
        self.checked: dict[str, str] = {}
        """The name of each check state of a `refine`, mapped to that of its work."""
        self.sent_back: dict[str, bool] = {}
        """The work that is checked, by name: whether its prompts are given the feedback."""
        self.initial = self._add_state(initial)
        self._add_parts(parts)
        for node in self.node_of.values():
            node.rows = numbered((row.label, row) for row in with_distinct_guards(node.written))
            node.keys = dict(zip(node.rows, numbered((row.key, row) for row in node.written), strict=True))

    def _add_state(self, state: State[Any]) -> Node:
        if state not in self.node_of:
            node = self.node_of[state] = _make_node(state)
            if isinstance(state, Group):
                for member in map(self._add_state, state._members):
                    if member.parent is not None:
                        self.regrouped.append((member, node))
                    member.parent = member.parent or node
                self._add_state(state._initial)
        return self.node_of[state]

    def _add_parts(self, parts: Sequence[Part]) -> None:
        for part in parts:
            for row in rows_of(part):
                self._add_row(row)
        for group in (part for part in parts if isinstance(part, Group)):
            self._add_state(group)
        for recovery in self._add_checks([part for part in parts if isinstance(part, Recovery)]):
            for state, hook in recovery.on_exit.items():
                self._add_state(state).on_exit += (hook,)
            for row in recovery.last_resorts:
                if not any(covers(earlier, row) for earlier in self._add_state(row.source).written):
                    self._add_row(row)
            for state, role in recovery.roles.items():
                node = self._add_state(state)
                # A check marks the run itself, so its `degraded` may also be a state that other runs pass through.
                if not (recovery.checks and role == "degraded" and self._is_entered_ordinarily(node)):
                    node.role = node.role or role
            for state, work in recovery.recovers.items():
                node = self._add_state(state)
                node.recovers = self._add_state(work)
                node.parent = node.parent or node.recovers.parent  # a group's rows and timers outlast a retry
            for verifier, work in recovery.verifiers.items():
                checked = self._add_state(work)
                self.verified[verifier.name] = work.name
                self._add_state(verifier).returns = checked.returns
                for row in checked.written:
                    if not issubclass(row.event, Failed) and not row.timer:
                        self._add_row(replace(row, source=verifier, recovery=True))

    def _add_checks(self, recoveries: list[Recovery]) -> list[Recovery]:
        """Put each check beside its work. Returns all the recoveries, in the order of their last resorts."""
        refinements = [each for each in recoveries if each.checks]
        others = [each for each in recoveries if not each.checks]
        for refinement in refinements:
            for check, work in refinement.checks.items():
                node = self._add_state(check)
                node.parent = node.parent or self._add_state(work).parent
                self.checked[check.name], self.sent_back[work.name] = work.name, work not in refinement.untold
                others += [each.if_checked[work](check) for each in recoveries if work in each.if_checked]
        return [*others, *refinements]

    def _is_entered_ordinarily(self, node: Node) -> bool:
        rows = (row for each in self.node_of.values() for row in each.written)
        return node is self.initial or any(row.target is node.state and not row.recovery for row in rows)

    def _add_row(self, row: Row) -> None:
        node = self._add_state(row.source)
        node.written.append(row)
        if row.timer is not None and row.delay is not None:
            node.timers.setdefault(row.timer, row.delay)
        if row.target is not None:
            self._add_state(row.target)
        if row.history and row.history.default:
            self._add_state(row.history.default)


def rows_of(part: Part) -> list[Row]:
    rows = part.rows if isinstance(part, Recovery) else [part] if isinstance(part, Row) else []
    return [plain for row in rows for plain in row.spelled_out()]


def _make_node(state: State[Any]) -> Node:
    node = Node(state, state.name, "waiting", state.role, tuple(state._on_enter), tuple(state._on_exit))
    if isinstance(state, Final):
        node.kind = "final"
    elif isinstance(state, Group):
        node.kind = "group"
    elif isinstance(state, Choice):
        node.kind = "choice"
    elif state is anywhere:
        node.kind = "anywhere"
    elif isinstance(state, Each):
        node.kind, node.returns = "each", (Joined,)
    elif isinstance(state, Spawn):
        node.kind, node.returns = "spawn", (Spawned,)
    elif state._hints is not None:
        node.kind, node.is_async = "working", is_async(state._activity)
        node.accepts = members(state._hints.at(1))
        declared = members(state._hints.returns)
        node.returns = () if Event in declared else declared
    return node
