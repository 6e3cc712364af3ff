"""Checking `Machine(main_path=)`, which only pictures read."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from stateward.engine.core.states import State
from stateward.engine.core.table import Node, Table
from stateward.engine.core.validation import next_states, reachable

MainPath = Iterable[State[Any] | str]


def read_main_path(table: Table, given: MainPath) -> tuple[list[str], list[str]]:
    """The names of its states, and what is wrong with it."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [], [
            f"main_path={given!r} is not a list. List the states in order: main_path=[first, second]."
        ]
    nodes: list[Node] = []
    faults = []
    for entry in given:
        node = table.nodes.get(entry) if isinstance(entry, str) else _node_of(table, entry)
        if node is None or node.kind == "anywhere":
            name = entry.name if isinstance(entry, State) else entry
            known = ", ".join(name for name, node in table.nodes.items() if node.kind != "anywhere")
            faults.append(f"main_path has {name!r}, which is not a state of this machine. It has: {known}.")
        elif node in nodes:
            faults.append(
                f"main_path has {node.name!r} twice. It is drawn as one line, so name each state once."
            )
        else:
            nodes.append(node)
    return [node.name for node in nodes], faults or list(_out_of_order(table, nodes))


def _node_of(table: Table, entry: object) -> Node | None:
    return table.node_of.get(entry) if isinstance(entry, State) else None


def _out_of_order(table: Table, nodes: list[Node]) -> Iterator[str]:
    for earlier, later in pairwise(nodes):
        starts = (leaf for leaf in table.leaves if earlier in leaf.self_and_ancestors)
        reached = (leaf for start in starts for leaf in reachable(start, next_states, None))
        if not any(later in leaf.self_and_ancestors for leaf in reached):
            yield (
                f"main_path has {later.name!r} after {earlier.name!r}, but no rows lead that way. "
                "List the states in the order that a run enters them."
            )
