"""What holds each tool, and whether any order of calls reaches it. These rules are enforced, so nothing is proved."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stateward.diagrams.rules import CHAT, in_full, run_of
from stateward.engine.core import approvals
from stateward.engine.core.export import of_rule
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.walks import Path, Problem
from stateward.engine.core.rules.kinds import CalledAtMostOnce, CalledOnlyAfter, ToolRule, either
from stateward.engine.core.rules.rulebook import is_approval, is_in_a_turn, shares_chat
from stateward.engine.core.table import Node, Table


@dataclass
class _Use:
    """A tool where one machine can call it."""

    tool: Any
    name: str
    machine: str
    rules: tuple[ToolRule, ...]
    path: Path
    is_listed: bool
    """Whether a state lists it. Otherwise only a rule names it."""
    is_for_a_model: bool
    """Whether a turn calls it, which asks a person when the tool or a rule wants that."""

    scopes: dict[ToolRule, str]
    """What each rule is judged on, in words."""

    @property
    def approval(self) -> object:
        approval = getattr(self.tool, "approval", False)
        return (self.is_for_a_model or approvals.is_enforced(approval)) and approval

    @property
    def conditions(self) -> tuple[str, ...]:
        held = [in_full(of_rule(rule), self.scopes[rule], ", ".join(rule.names)) for rule in self.rules]
        return tuple(
            dict.fromkeys(
                [*held, *([approvals.in_words(self.approval, stored=False)] if self.approval else [])]
            )
        )


class ToolSurvey:
    """The tools of a machine and its descendants."""

    def __init__(self, moves: Moves) -> None:
        self._uses: list[_Use] = []
        self._surveyed: set[object] = set()
        self._above: list[Table] = []
        """A machine's rules are judged on its outermost run, so the survey does not follow a cycle round."""
        self._nodes: list[Node] = []
        self.enforced: dict[str, None] = {}
        self._survey(moves, [], {}, CHAT)

    @property
    def conditions(self) -> dict[str, tuple[str, ...]]:
        """By tool. One that is held differently in two machines is also given as "machine/tool"."""
        return {name: use.conditions for name, use in self._named()}

    @property
    def unguarded(self) -> tuple[str, ...]:
        named = self._named()
        return tuple(n for n, use in named if not (use.conditions or getattr(use.tool, "repeatable", False)))

    @property
    def asks_anyone(self) -> bool:
        """Whether a turn has a tool that needs approval."""
        return any(
            use.approval or any(isinstance(rule, CalledOnlyAfter) and rule.approvals for rule in use.rules)
            for use in self._uses
            if use.is_for_a_model
        )

    def unreachable(self) -> Iterator[Problem]:
        has_unknown_tools = any(node.state._tools_from for node in self._nodes)
        listed = {use.name for use in self._uses if use.is_listed}
        waiting = (rule for use in self._uses for rule in use.rules if isinstance(rule, CalledOnlyAfter))
        named = {name for rule in waiting for name in rule.after_names}
        for use in (use for use in self._uses if use.rules):
            if rule := self._blocking(use, named - listed):
                why = "and that can never come first. Break the circle, or remove the rule"
                if not rule.after:
                    why = "and no state takes that. Add a row for it"
                yield Problem("unreachable tool", f"{use.name} is called {rule.condition}, {why}.", use.path)
            elif use.is_for_a_model and not has_unknown_tools and (rule := self._blocking(use, set())):
                missing = either(tuple(sorted(named - listed)))
                message = (
                    f"{use.name} is called {rule.condition}, and no state has {missing}. Add it to tools=."
                )
                yield Problem("unreachable tool", message, use.path, "warning")

    def _blocking(self, wanted: _Use, unlisted: set[str]) -> CalledOnlyAfter | None:
        """A rule that no order of calls satisfies, if code may call the `unlisted` tools too."""
        # A tool that shares its only call with this one cannot come before it.
        rivals = {
            name for r in wanted.rules if isinstance(r, CalledAtMostOnce) and not r.per for name in r.names
        }
        reached = unlisted - {use.name for use in self._uses} - rivals
        usable = [u for u in self._uses if u.name not in rivals and (u.is_listed or u.name in unlisted)]
        while more := {u.name for u in usable if u.name not in reached and not self._unmet(u, reached)}:
            reached |= more
        return self._unmet(wanted, reached)

    def _unmet(self, use: _Use, reached: set[str]) -> CalledOnlyAfter | None:
        for rule in use.rules:
            if not isinstance(rule, CalledOnlyAfter) or not reached.isdisjoint(rule.after_names):
                continue
            # Any code may emit an event. Only an approval must be taken by a row.
            if not any(kind not in rule.approvals or self._is_taken(kind) for kind in rule.events):
                return rule
        return None

    def _is_taken(self, approval: type) -> bool:
        kinds = [kind for node in self._nodes for kind in (*(e.row.event for e in node.edges), *node.accepts)]
        return any(
            isinstance(k, type) and (issubclass(approval, k) or issubclass(k, approval)) for k in kinds
        )

    def _named(self) -> Iterator[tuple[str, _Use]]:
        seen: dict[str, list[tuple[str, ...]]] = {}
        for use in self._uses:
            if use.conditions not in (earlier := seen.setdefault(use.name, [])):
                yield f"{use.machine}/{use.name}" if earlier else use.name, use
                earlier.append(use.conditions)

    def _survey(self, moves: Moves, prefix: Path, inherited: dict[ToolRule, str], scope: str) -> None:
        table = moves.table
        if (key := (table, frozenset(inherited.items()), scope)) in self._surveyed or table in self._above:
            return
        self._surveyed.add(key)
        self._nodes += moves.nodes
        own = table.rulebook.own if table.rulebook else ()
        rules, first = inherited | dict.fromkeys(own, scope), len(self._uses)
        self.enforced |= dict.fromkeys(f"in {table.name!r}, {rule}" if prefix else str(rule) for rule in own)

        def add(tool: Any, name: str, node: Node, is_listed: bool) -> None:
            holding = tuple(rule for rule in rules if name in rule.names)
            for_a_model = is_listed and (is_in_a_turn(node) or is_approval(table))
            path = prefix + moves.search.to(node)
            self._uses.append(_Use(tool, name, table.name, holding, path, is_listed, for_a_model, rules))

        for node in moves.nodes:
            for tool in node.state._tools:
                add(tool, tool.schema.name, node, True)
        self._above.append(table)
        for node in moves.nodes:
            for child in node.children:
                below = scope if shares_chat(table, child) else run_of(child.name)
                self._survey(moves.of_child(child), prefix + moves.search.to(node), rules, below)
        self._above.pop()
        listed = {use.name for use in self._uses[first:]}
        for name, named in {tool.name: tool for rule in own for tool in rule.tools}.items():
            if name not in listed:
                add(named, name, table.first, False)
