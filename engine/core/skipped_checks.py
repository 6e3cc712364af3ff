"""The ways in which a result of refined work could miss its check. Each is a fault of the definition.

`refine` writes ordinary rows, so an earlier row of the work, or a row of a state within a refined group, wins over
them. The run would then carry on as if the result had passed.
"""

from collections.abc import Iterator

from stateward.engine.core.events import Event, Failed, Timeout, is_event
from stateward.engine.core.table import Edge, Node, Table

Kind = type[Event]


def unchecked_results(table: Table) -> Iterator[str]:
    for check, work in table.checked.items():
        yield from _faults(table, table.nodes[work], table.nodes[check])


def _faults(table: Table, work: Node, check: Node) -> Iterator[str]:
    checked = [row.event for row in work.written if row.target is check.state]
    states = [leaf for leaf in table.leaves if work in leaf.self_and_ancestors]
    # Only the check's annotation can say that some results need no check.
    selects = any(is_event(kind) and kind is not Event for kind in check.accepts)
    is_reached, found = False, []
    for leaf in states:
        for kind in _results(leaf, checked, selects):
            for edge in _tried(leaf, kind, check):
                if edge.target is check:
                    is_reached = True
                elif edge.target and (edge.target.kind == "final" or edge.target not in states):
                    found.append(_skips(edge, edge.target, work, check))
    yield from found
    if not is_reached and not found and work.kind == "group":
        yield (
            f"{check.name!r} would never run: no state in {work.name!r} leaves the group with "
            f"{' or '.join(kind.__name__ for kind in checked)}. Remove the row that takes it within the group, "
            "or annotate the check's second parameter with the result that the group ends with."
        )


def _results(leaf: Node, checked: list[Kind], selects: bool) -> list[Kind]:
    """The types of result that may arise in this state, and that the check is meant to see."""
    if leaf.kind == "waiting":  # a person may give a result, but not to the wait of a retry
        return [] if leaf.recovers else [kind for kind in checked if kind is not Event]
    declared = [kind for kind in leaf.returns or (Event,) if is_event(kind) and not issubclass(kind, Failed)]
    if not selects:
        return declared
    pairs = ((one, other) for one in declared for other in checked if _overlap(one, other))
    return [one if issubclass(one, other) else other for one, other in pairs]


def _tried(leaf: Node, kind: Kind, check: Node) -> Iterator[Edge]:
    """The edges that may take a result of this type, in order."""
    for edge in leaf.edges:
        row = edge.row
        if row.action == "defer" or issubclass(row.event, Failed | Timeout) or not _overlap(kind, row.event):
            continue
        yield edge
        # The guard that `refine` may put on its own row is true of every result.
        is_refines = edge.target is check and row.guard_name == "result"
        if issubclass(kind, row.event) and (row.is_certain or is_refines):
            return


def _overlap(one: Kind, other: Kind) -> bool:
    return issubclass(one, other) or issubclass(other, one)


def _skips(edge: Edge, target: Node, work: Node, check: Node) -> str:
    return (
        f"Unchecked result: the row {edge.label!r} from {edge.owner.name!r} to {target.name!r} takes a result of "
        f"{work.name!r} past {check.name!r}. Remove the row, and let refine's passed= say where results go. If this "
        "event needs no check, give it a type that the annotation of the check's second parameter leaves out."
    )
