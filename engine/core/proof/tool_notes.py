"""What a reader should know of the events that tools return, and of tools that are chosen as the run goes."""

from collections.abc import Iterator

from stateward.engine.core.introspect import label_of
from stateward.engine.core.proof.moves import Moves
from stateward.engine.core.proof.walks import Problem


def sendable_tool_events(moves: Moves) -> Iterator[Problem]:
    """Rows that a tool's event takes, and that anyone who can send to the run could take in its place."""
    for move in moves.all:
        if move.edge is None or move.source is None or move.cause != "outside":
            continue
        for kind in move.source.optional:
            if issubclass(kind, move.edge.row.event) and not kind.__internal__:
                name = kind.__name__
                message = (
                    f"a tool may leave {moves.names[move.edge.owner]!r} by returning {name}, but whoever can "
                    "send to the run can do the same with no call. To refuse that, write "
                    f"class {name}(Event, internal=True)."
                )
                yield Problem("outside event", message, moves.search.through(move), "note")


def unknown_tools(moves: Moves) -> Iterator[Problem]:
    for node in moves.nodes:
        if node.state._tools_from is not None and node.parent is not None:
            message = (
                f"the tools of {moves.names[node.parent]!r} are whatever {label_of(node.state._tools_from)!r} gives, "
                "so none is checked, and any of its rows is assumed to be open to a tool's event. "
                "To have them checked, give each set of tools a Turn of its own."
            )
            yield Problem("unknown tools", message, moves.search.to(node), "note")
