"""A table's rules on tools, with those of its descendants."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from stateward.engine.core.introspect import without_partials
from stateward.engine.core.rules.kinds import CalledAtMostOnce, CalledOnlyAfter, RuledTool, ToolRule
from stateward.engine.core.states import Each

if TYPE_CHECKING:
    from stateward.engine.core.table import Node, Table


class Rulebook:
    """Only a table that has a rule on a tool, or a descendant with one, has a rulebook."""

    def __init__(self, table: "Table") -> None:
        self.machine = table.name
        offered = list(tools_in(table.family))
        self.own = tuple(_with_offered_names(rule, offered) for rule in table.tool_rules)

    def add_descendants(self, table: "Table") -> None:
        """A second step, since in a cycle each table needs the others' own rules."""
        joined = _rules_of([table, *table.below(_joins_chat)])
        self.judged: tuple[ToolRule, ...] = tuple({rule.id: rule for rule in joined}.values())
        """The rules that a run of this table keeps a ledger for."""
        every = _rules_of(table.family)
        self.held = frozenset(name for rule in every for name in rule.names)
        """The names of the tools that a rule holds, here or in a descendant."""
        asking = (rule for rule in every if isinstance(rule, CalledOnlyAfter) and rule.approvals)
        self.awaiting_approval = frozenset(name for rule in asking for name in rule.names)
        """Those of them that a rule wants approved."""
        self.tools = tuple(tool for rule in every for tool in (*rule.tools, *_after(rule)))
        """Every tool that a rule names, here or in a descendant."""
        self.by_tool: dict[str, list[ToolRule]] = {}
        """The rules in `judged` that name each tool, in either place."""
        for rule in self.judged:
            for name in dict.fromkeys((*rule.names, *(tool.name for tool in _after(rule)))):
                self.by_tool.setdefault(name, []).append(rule)
        self.on_events = [r for r in self.judged if isinstance(r, CalledOnlyAfter) and r.events]
        self.concerns: dict[type, bool] = {}
        """A cache that its ledgers share: whether an event of each class can change one."""

    def faults(self) -> Iterator[str]:
        for rule in self.own:
            for tool in rule.tools if isinstance(rule, CalledAtMostOnce) else ():
                for name in cast(CalledAtMostOnce, rule).per:
                    if name not in (known := tool._parameters.names):
                        fix = f"It has: {', '.join(known)}." if known else "It has none."
                        yield f"at_most_once(per={name!r}) names no argument of {tool.name}. {fix}"


def tools_in(tables: Iterable["Table"]) -> Iterator[Any]:
    """The tools that the states of these tables list."""
    return (tool for table in tables for node in table.leaves for tool in node.state._tools)


def made_of(function: object, tools: Iterable[RuledTool]) -> list[RuledTool]:
    """The tools that run this function: those made of exactly it, or else those that fix some of its arguments."""
    tools = [tool for tool in tools if hasattr(tool, "function")]
    return [tool for tool in tools if tool.function == function] or [
        tool for tool in tools if _innermost(tool.function) is _innermost(function)
    ]


def is_approval(table: "Table") -> bool:
    """Whether a run of this table asks a person about one call, so that its `Approve` is for that call alone."""
    return any(node.state._approves_one_call for node in table.leaves)


def is_in_a_turn(node: "Node") -> bool:
    return any(outer.state._asks_for_approval for outer in node.self_and_ancestors)


def shares_chat(parent: "Table", child: "Table") -> bool:
    """Whether the child's rules are judged on its parent's chat."""
    return any(child in node.children and _joins_chat(parent, node) for node in parent.leaves)


def _rules_of(tables: Iterable["Table"]) -> list[ToolRule]:
    return [rule for table in tables if table.rulebook for rule in table.rulebook.own]


def _joins_chat(table: "Table", node: "Node") -> bool:
    shares_log = isinstance(node.state, Each) and node.state._share_log
    return shares_log or is_in_a_turn(node) or is_approval(table)


def _innermost(function: object) -> object:
    plain = without_partials(function)
    return getattr(plain, "__func__", plain)


def _after(rule: ToolRule) -> tuple[RuledTool, ...]:
    return rule.after if isinstance(rule, CalledOnlyAfter) else ()


def _with_offered_names(rule: ToolRule, offered: list[RuledTool]) -> ToolRule:
    """A function, a machine or a LangChain tool stands for the tools made of it, whatever they are called."""

    def offered_as(tool: RuledTool) -> list[RuledTool]:
        if tool._adapts is None:
            return made_of(tool.function, offered)
        return [other for other in offered if getattr(other, "_adapts", None) is tool._adapts]

    def resolved(tools: tuple[RuledTool, ...]) -> tuple[RuledTool, ...]:
        return tuple(found for tool in tools for found in (tool in rule.bare and offered_as(tool)) or [tool])

    if isinstance(rule, CalledOnlyAfter):
        return replace(rule, tools=resolved(rule.tools), after=resolved(rule.after))
    return replace(rule, tools=resolved(rule.tools))
