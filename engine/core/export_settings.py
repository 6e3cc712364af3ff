"""A table's graph with its settings, as a store keeps it and `diff` reads it."""

from collections.abc import Sequence
from typing import Any

from stateward.diagrams import graph
from stateward.engine.core import access_settings, settings
from stateward.engine.core.events import Failed
from stateward.engine.core.export import to_graph
from stateward.engine.core.introspect import name_of
from stateward.engine.core.table import Node, Table


def with_settings(table: Table, main_path: Sequence[str] = ()) -> graph.Graph:
    """The graph, plus what only `diff` and pictures read. That is not in the fingerprint, so snapshots stay valid."""
    return _add_settings(to_graph(table), table, main_path)


def _add_settings(data: graph.Graph, table: Table, main_path: Sequence[str]) -> graph.Graph:
    nodes = table.nodes.values()
    data["settings"] = settings.of_machine(table) | {
        "internal events": access_settings.internal_events(table)
    }
    if main_path:
        data["settings"][graph.MAIN_PATH] = list(main_path)
    _add_former(data, _former_hooks(table))
    for state, node in zip(data["states"], nodes, strict=True):
        state["settings"] = _state_settings(node)
        _add_former(state, _former_hooks(node))
        for child in state["children"]:
            machine = next(found for found in node.machines if found.name == child["name"])
            _add_settings(child, machine._own_table, machine._main_path)
    rows = ((node.keys[label], row) for node in nodes for label, row in node.rows.items())
    for edge, (key, row) in zip(data["rows"], rows, strict=True):
        edge["settings"] = settings.of_row(row)
        if issubclass(row.event, Failed) and row.event is not Failed:
            edge["settings"][graph.FAILURE] = "yes"
        _add_former(edge, {"label": key, "guard": row.guard_key, "timer": row.timer})
    return data


def _state_settings(node: Node) -> graph.Settings:
    """Approvals stand apart from the tools' other options, since `diff` judges a change to one."""
    found = settings.of_state(node)
    for tool in node.state._tools:
        found[f"tool {tool.schema.name}"].pop("approval", None)
        found.setdefault("approvals", {})[tool.schema.name] = access_settings.of_approval(tool)
    return found


def _former_hooks(owner: Table | Node) -> dict[str, Any]:
    return {"on_enter": list(map(name_of, owner.on_enter)), "on_exit": list(map(name_of, owner.on_exit))}


def _add_former(part: Any, spellings: dict[str, Any]) -> None:
    """Add how the first release spelled these fields, where that differs, so `diff` can match its graphs."""
    if former := {field: value for field, value in spellings.items() if value != part[field]}:
        part["former"] = former
