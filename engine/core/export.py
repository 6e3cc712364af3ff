"""A table as plain data, for pictures, comparison and storage."""

import hashlib
import json
from typing import Any

from stateward.diagrams import graph
from stateward.engine.core import approvals
from stateward.engine.core.introspect import label_of
from stateward.engine.core.rows import Row
from stateward.engine.core.rules.kinds import CalledAtMostOnce, CalledOnlyAfter, CalledOnlyIf, ToolRule
from stateward.engine.core.rules.rulebook import is_in_a_turn, shares_chat
from stateward.engine.core.states import Each, Fanout, Final, Group
from stateward.engine.core.table import Node, Table

FORMAT = 1


def to_graph(table: Table) -> graph.Graph:
    """All that a diagram shows, and all that the fingerprint covers."""
    return _graph(table, {table})


def _graph(table: Table, drawn: set[Table]) -> graph.Graph:
    """A machine that recurses is in the graph once. `drawn` has those that are in it so far."""
    nodes = table.nodes.values()
    data: graph.Graph = {
        "format": FORMAT,
        "name": table.name,
        "fingerprint": table.fingerprint,
        "initial": table.initial.name,
        "forever": table.keep is not None,
        "on_enter": [label_of(hook) for hook in table.on_enter],
        "on_exit": [label_of(hook) for hook in table.on_exit],
        "states": [_state(node, drawn) for node in nodes],
        "rows": [_row(label, row) for node in nodes for label, row in node.rows.items()],
    }
    if table.rulebook and table.rulebook.own:
        data["rules"] = list(map(of_rule, table.rulebook.own))
    if asked := _approvals(table):
        data["approvals"] = asked
    ruled = (child for node in table.leaves for child in node.children if child.rulebook)
    if apart := [child.name for child in ruled if not shares_chat(table, child)]:
        data["own_chats"] = apart
    return data


def _approvals(table: Table) -> dict[str, list[str]]:
    """Empty for any machine that the first release could define, since its fingerprint must not change."""
    tools: list[Any] = [tool for node in table.leaves if is_in_a_turn(node) for tool in node.state._tools]
    asking = [tool for tool in tools if getattr(tool, "approval", False)]
    found: dict[str, dict[str, None]] = {}
    if table.rulebook or any(approvals.names_approvers(tool.approval) for tool in asking):
        for tool in asking:
            found.setdefault(approvals.in_words(tool.approval), {})[tool.schema.name] = None
    return {words: list(names) for words, names in found.items()}


def fingerprint(table: Table) -> str:
    """A digest of all that the diagram shows. The code of activities and guards is not in it."""
    data = json.dumps({**to_graph(table), "fingerprint": ""}, sort_keys=True)
    return hashlib.blake2b(data.encode(), digest_size=6).hexdigest()


def _state(node: Node, drawn: set[Table]) -> graph.Node:
    state = node.state
    join = None
    if isinstance(state, Each):
        join = {None: "all", 1: "first"}.get(state._quorum, f"{state._quorum} of them")
    data: graph.Node = {
        "name": node.name,
        "kind": node.kind,
        "role": node.role,
        "status": state.status if isinstance(state, Final) else None,
        "parent": node.parent.name if node.parent else None,
        "initial": state._initial.name if isinstance(state, Group) else None,
        "doc": state._doc,
        "repeatable": state._repeatable,
        "dependency": state._dependency,
        "on_enter": [label_of(hook) for hook in node.on_enter],
        "on_exit": [label_of(hook) for hook in node.on_exit],
        "hooks": [hook.id for hook in state._call_hooks],
        "tools": [tool.schema.name for tool in state._tools]
        + ([f"{label_of(state._tools_from)}(run)"] if state._tools_from else []),
        "recovers": node.recovers.name if node.recovers else None,
        "children": [],
        "join": join,
    }
    if isinstance(state, Fanout) and state._depth:
        data["depth"] = state._depth
    for child in node.children:
        if not child.recurses:
            data["children"].append(_graph(child, drawn))
        elif child in drawn:
            data.setdefault("recurses", []).append(child.name)
        else:
            drawn.add(child)
            # Its own fingerprint may cover this graph, and so cannot be in it.
            data["children"].append({**_graph(child, drawn), "fingerprint": ""})
    return data


def _row(label: str, row: Row) -> graph.Edge:
    return {
        "source": row.source.name,
        "target": row.target.name if row.target else None,
        "action": row.action,
        "label": label,
        "event": row.event.__tag__,
        "guard": row.guard_name,
        "timer": row.timer_name,
        "at_most": row.bound,
        "per": row.per if row.bound else None,
        "again": row.again,
        "history": None if row.history is None else "deep" if row.history.deep else "shallow",
        "recovery": row.recovery,
    }


def of_rule(rule: ToolRule) -> graph.ToolRule:
    data: graph.ToolRule = {
        "kind": "once", "tools": list(rule.names), "condition": rule.condition, "terms": [], "each": False,
    }  # fmt: skip
    if isinstance(rule, CalledOnlyAfter):
        terms = [*rule.after_names, *(kind.__tag__ for kind in rule.events)]
        data.update({"kind": "after", "terms": terms, "each": rule.each})
    elif isinstance(rule, CalledOnlyIf):
        data.update({"kind": "if", "terms": [label_of(rule.guard)]})
    elif isinstance(rule, CalledAtMostOnce):
        data["terms"] = list(rule.per)
    return data
