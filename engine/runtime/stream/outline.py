"""What the stream needs to know of a machine's states. It is read from the stored graph, so the code is not needed."""

from collections import defaultdict
from collections.abc import Iterator

from stateward.diagrams.graph import Edge, Graph, Node, Role

_NOT_FROM_OUTSIDE = ("Failed", "NotDone", "Timeout", "ChildEnded", "Joined", "Spawned", "Verdict", "Event")
_OF_A_MODEL = ("FinalResponseReady", "ToolsRequested", "AnswerDrafted")


class Outline:
    """One table's states, sorted by what they mean to a user."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = nodes = {node["name"]: node for node in graph["states"]}
        rows: dict[str, list[Edge]] = defaultdict(list)
        for row in graph["rows"]:
            rows[row["source"]].append(row)
        anywhere = [name for name, node in nodes.items() if node["kind"] == "anywhere"]
        self.roles: dict[str, Role | None] = {name: node["role"] for name, node in nodes.items()}
        self.choices = {name for name, node in nodes.items() if node["kind"] == "choice"}
        self.takes: dict[str, tuple[str, ...]] = {}
        """The states in which a run rests, each with the outside events that move it on."""
        for name, node in nodes.items():
            if node["kind"] == "waiting" and node["role"] != "retry":
                own = [row for source in (*self._lineage(name), *anywhere) for row in rows[source]]
                tags = [row["event"] for row in own if row["action"] != "defer" and not row["timer"]]
                if takes := tuple(tag for tag in dict.fromkeys(tags) if tag not in _NOT_FROM_OUTSIDE):
                    self.takes[name] = takes
        self.speaking = {
            name
            for name, node in nodes.items()
            if node["kind"] == "working" and any(row["event"] in _OF_A_MODEL for row in rows[name])
        }
        """The states whose work is a message to the user."""
        self.checks = {
            name
            for name in nodes
            if name.endswith(".check") and any(row["guard"] == "passed" for row in rows[name])
        }
        checked = {name.removesuffix(".check") for name in self.checks}
        self.unchecked = self.checks | {name for name in nodes if checked.intersection(self._lineage(name))}
        """An answer that enters one of these states has yet to pass the check of a `refine`."""
        self.spawns = any(node["kind"] == "spawn" for node in nodes.values())
        self.followed = {name for name, node in nodes.items() if _has_children_that_wait(node)}

    def _lineage(self, name: str | None) -> Iterator[str]:
        while name is not None:
            yield name
            name = self._nodes[name]["parent"]


def _has_children_that_wait(node: Node) -> bool:
    states = (state for child in node["children"] for state in child["states"])
    return bool(node.get("recurses")) or any(
        (state["kind"] == "waiting" and state["role"] != "retry") or _has_children_that_wait(state)
        for state in states
    )
