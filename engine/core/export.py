"""A table as plain data, for pictures, comparison and storage."""

import hashlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stateward.diagrams import graph
from stateward.engine.core import settings
from stateward.engine.core.introspect import label_of, name_of
from stateward.engine.core.rows import History, Row
from stateward.engine.core.states import Each, Final, Group, StateHook
from stateward.engine.core.table import Node, Table

if TYPE_CHECKING:
    from stateward.engine.core.machine import Machine

FORMAT = 1


def to_graph(table: Table) -> graph.Graph:
    """All that a diagram shows, and all that the fingerprint covers."""
    nodes = table.nodes.values()
    return {
        "format": FORMAT,
        "name": table.name,
        "fingerprint": table.fingerprint,
        "initial": table.initial.name,
        "forever": table.keep is not None,
        "on_enter": [label_of(hook) for hook in table.on_enter],
        "on_exit": [label_of(hook) for hook in table.on_exit],
        "states": [_state(node) for node in nodes],
        "rows": [_row(label, row) for node in nodes for label, row in node.rows.items()],
    }


def with_settings(machine: "Machine") -> graph.Graph:
    """The graph, and what only `diff` reads. Snapshots go by the fingerprint, so none of that is in it."""
    table = machine._table
    drawn, nodes = to_graph(table), table.nodes.values()
    drawn["settings"] = settings.of_machine(table, machine._require)
    _add_former(drawn, _former_hooks(table.on_enter, table.on_exit))
    for state, node in zip(drawn["states"], nodes, strict=True):
        state["settings"] = settings.of_state(node)
        _add_former(state, _former_hooks(node.on_enter, node.on_exit))
        if isinstance(node.state, Each):
            state["children"] = [with_settings(child) for child in node.state._machines]
    rows = ((node.keys[label], row) for node in nodes for label, row in node.rows.items())
    for edge, (key, row) in zip(drawn["rows"], rows, strict=True):
        edge["settings"] = settings.of_row(row)
        _add_former(edge, {"label": key, "guard": row.guard_key, "timer": row.timer})
    return drawn


def _former_hooks(on_enter: Sequence[StateHook], on_exit: Sequence[StateHook]) -> dict[str, Any]:
    return {"on_enter": list(map(name_of, on_enter)), "on_exit": list(map(name_of, on_exit))}


def _add_former(part: Any, spellings: dict[str, Any]) -> None:
    """Say how a graph from before there were settings spells these fields, where that differs."""
    if former := {field: value for field, value in spellings.items() if value != part[field]}:
        part["former"] = former


def fingerprint(table: Table) -> str:
    """A digest of all that the diagram shows. The code of activities and guards is not in it."""
    drawn = json.dumps({**to_graph(table), "fingerprint": ""}, sort_keys=True)
    return hashlib.blake2b(drawn.encode(), digest_size=6).hexdigest()


def _state(node: Node) -> graph.Node:
    state = node.state
    join = None
    if isinstance(state, Each):
        join = {None: "all", 1: "first"}.get(state._quorum, f"{state._quorum} of them")
    return {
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
        "tools": [tool.schema.name for tool in state._tools],
        "recovers": node.recovers.name if node.recovers else None,
        "children": [to_graph(child._table) for child in state._machines] if isinstance(state, Each) else [],
        "join": join,
    }


def _row(label: str, row: Row) -> graph.Edge:
    history = row.target if isinstance(row.target, History) else None
    target = row.target.group if isinstance(row.target, History) else row.target
    return {
        "source": row.source.name,
        "target": target.name if target else None,
        "action": row.action,
        "label": label,
        "event": row.event.__tag__,
        "guard": row.guard_name,
        "timer": row.timer_name,
        "at_most": row.bound,
        "per": row.per if row.bound else None,
        "again": row.again,
        "history": None if history is None else "deep" if history.deep else "shallow",
        "recovery": row.recovery,
    }
