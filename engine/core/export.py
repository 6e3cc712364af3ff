"""A table as plain data, for pictures, comparison and storage."""

import hashlib
import json

from stateward.diagrams import graph
from stateward.engine.core.labels import name_of
from stateward.engine.core.rows import History, Row
from stateward.engine.core.states import Each, Final, Group
from stateward.engine.core.table import Node, Table

FORMAT = 1


def to_graph(table: Table) -> graph.Graph:
    nodes = table.nodes.values()
    return {
        "format": FORMAT,
        "name": table.name,
        "fingerprint": table.fingerprint,
        "initial": table.initial.name,
        "forever": table.keep is not None,
        "on_enter": [name_of(hook) for hook in table.on_enter],
        "on_exit": [name_of(hook) for hook in table.on_exit],
        "states": [_state(node) for node in nodes],
        "rows": [_row(label, row) for node in nodes for label, row in node.rows.items()],
    }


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
        "on_enter": [name_of(hook) for hook in node.on_enter],
        "on_exit": [name_of(hook) for hook in node.on_exit],
        "hooks": [hook.id for hook in state._call_hooks],
        "tools": [tool.schema.name for tool in state._tools],
        "recovers": node.serves.name if node.serves else None,
        "children": [child.to_graph() for child in state._machines] if isinstance(state, Each) else [],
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
        "timer": row.timer,
        "at_most": row.bound,
        "per": row.per if row.bound else None,
        "again": row.again,
        "history": None if history is None else "deep" if history.deep else "shallow",
        "recovery": row.recovery,
    }
