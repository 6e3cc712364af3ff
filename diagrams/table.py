"""A graph and its child machines as one flat table, which an overlay (a run, a diff, a heat map) marks.

Every picture is made the same way: graph -> `Table` -> marks -> `Scene` -> DOT or Mermaid.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from stateward.diagrams import labels
from stateward.diagrams.dead_timers import dead_timers
from stateward.diagrams.graph import FAILURE, MAIN_PATH, Edge, Graph, Node, Step, ToolRule

# Weakest first: a shape that stands for several things takes the strongest of their tones.
Tone = Literal[
    "plain", "taken", "shared", "first", "second", "failing", "changed", "added", "removed", "now", "halted"
]
strength = get_args(Tone).index
Edit = Literal["added", "removed", "changed"]
EDITS: tuple[Edit, ...] = get_args(Edit)


@dataclass(frozen=True)
class Mark:
    """What an overlay says about a state or a row."""

    tone: Tone
    notes: tuple[str, ...] = ()
    weight: float = 0  # from 0 to 1: a row's thickness, a state's heat


@dataclass
class State:
    """A node of the graph or of a child machine, with an id that is unique in the table."""

    id: str
    node: Node
    parent: str | None  # the id of the group or `Each` that holds it
    within: tuple[str, ...]  # the names of each `Each` and child machine above it
    starts: list[str]  # of a group or an `Each`: the ids of the states that it starts in
    mark: Mark | None = None
    # Each tool that it can run, and whether that is repeatable. None if the graph does not say.
    tools: dict[str, bool | None] = field(default_factory=dict)
    tools_in_doubt: dict[str, bool | None] = field(default_factory=dict)  # see `_add_approved_tools`

    @property
    def name(self) -> str:
        return self.node["name"]

    def facts(self, limit: int = 1000) -> list[str]:
        """What `labels.facts` says of its node, with all of its tools, and without "repeatable"."""
        doubted = list(self.tools_in_doubt)
        found = labels.facts({**self.node, "tools": list(self.tools), "repeatable": False}, limit)
        return found + [f"if in doubt: {labels.abridge(doubted, limit)}"] * bool(doubted)

    @property
    def look(self) -> str:
        """What chooses its shape and colour: its final status, or else its role, or else its kind."""
        node = self.node
        if node["kind"] == "choice":  # a diamond, whatever role `recover` gives it
            return "choice"
        return (node["status"] or "done") if node["kind"] == "final" else node["role"] or node["kind"]

    @property
    def recovers(self) -> str | None:
        """The id of the state that `recover` generated this one for."""
        return None if self.node["recovers"] is None else state_id(self.node["recovers"], self.within)


@dataclass(eq=False)
class Row:
    """An edge of the graph or of a child machine. `source` and `target` are states' ids."""

    id: str
    edge: Edge
    source: str
    target: str | None
    mark: Mark | None = None
    never_fires: bool = False  # a shorter timer always leaves its state first

    @property
    def edit(self) -> str | None:
        """What a diff says became of it."""
        return self.mark.tone if self.mark and self.mark.tone in EDITS else None

    @property
    def sends_back(self) -> bool:
        """Whether it is the row by which `refine` has work done again."""
        return self.edge["event"] == "Verdict" and self.edge["again"]

    @property
    def is_failure(self) -> bool:
        return self.edge["event"] in ("Failed", "NotDone") or FAILURE in self.edge.get("settings", ())


@dataclass
class Table:
    """All the states and rows to draw, and what an overlay adds to the picture as a whole."""

    graph: Graph
    states: dict[str, State] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    caption: list[str] = field(default_factory=list)
    main_path: list[str] = field(default_factory=list)  # the states that the machines name as theirs
    rule_edits: list[tuple[Edit, str, str]] = field(default_factory=list)  # each with its subject and words
    legend: dict[Tone, str] = field(default_factory=dict)  # what the overlay's tones mean
    fade: bool = False  # whether unmarked states and rows are drawn faintly
    omits_children: bool = False  # the overlay says nothing of what child runs did, so they do not fade
    heat: bool = False  # whether a state's fill shows its mark's weight

    @property
    def initial(self) -> str:
        return state_id(self.graph["initial"])

    def ancestors(self, id: str) -> Iterator[str]:
        """The groups around a state, innermost first."""
        while parent := self.states[id].parent:
            yield (id := parent)

    @cached_property
    def frames(self) -> dict[str, str]:
        """Where machines run side by side, each has a frame. This maps their top-level states to its id."""
        machines: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
        for state in self.states.values():
            if state.parent and self.states[state.parent].within != state.within:
                machines[state.parent][state.within].append(state.id)
        return {
            id: f"m_{_digest(*within)}"
            for parent, members in machines.items()
            if len(members) > 1 or self.states[parent].node.get("recurses")
            for within, ids in members.items()
            for id in ids
        }

    def enclosing(self, id: str) -> list[str]:
        """The groups and frames around a state or a frame, innermost first."""
        if id not in self.states:
            member = next(member for member, frame in self.frames.items() if frame == id)
            return self.enclosing(member)[1:]
        chain = (id, *self.ancestors(id))
        return [
            outer for inner in chain for outer in (self.frames.get(inner), self.states[inner].parent) if outer
        ]

    def descendants(self, id: str) -> list[State]:
        return [state for state in self.states.values() if id in self.ancestors(state.id)]


class Location(NamedTuple):
    """The classes of the SVG elements that show a step: the row taken, and where the run is afterwards."""

    row: str | None
    state: str | None


def locate(step: Step, *, within: Sequence[str] = ()) -> Location:
    """Find a record in any SVG of its machine, to highlight it: `svg.querySelectorAll("." + found.row)`.

    The class of a folded or collapsed state is on the shape that is drawn in its place.

    Args:
        step: The record, from `record.to_dict()`.
        within: For a record of a child run, the name of the `Each` or `Spawn` and then that of the child's machine,
            and so on downwards.

    Returns:
        A named pair of CSS classes: `row`, of the row that the record took, and `state`, of the state that it left
        the run in. Either is None if the record has none.
    """
    row = None
    if step["kind"] in ("move", "stay", "defer") and step["row"] is not None and step["source"] is not None:
        owner = step["detail"].get("owner")
        row = row_id(step["source"] if owner is None else owner, step["row"], within)
    name = step["source"] if step["target"] is None else step["target"]
    return Location(row, None if name is None or step["kind"] == "late" else state_id(name, within))


def state_id(name: str, within: Sequence[str] = ()) -> str:
    """An identifier that is legal in DOT, Mermaid and CSS, and does not depend on the other states."""
    if not within and re.fullmatch(r"\w+", name, re.ASCII):
        return f"s_{name}"
    return f"x_{'_'.join(re.findall('[A-Za-z0-9]+', name))[:24]}_{_digest(*within, name)}"


def row_id(source: str, label: str, within: Sequence[str] = ()) -> str:
    return f"r_{_digest(*within, source, label)}"


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def tabulate(graph: Graph) -> Table:
    _check(graph)
    table = Table(graph)
    _add(table, graph, None, ())
    _add_approved_tools(table)
    return table


def _add_approved_tools(table: Table) -> None:
    """The graph gives a `Turn`'s `call_tool` only the tools that declare an approval, but it runs two more kinds.

    They are the tools that a rule wants approved, and any tool that is not repeatable, when a person is asked
    because an earlier call like it may have taken effect. The graph cannot list them, or its fingerprint would change.
    """
    graphs = [table.graph, *(child for state in table.states.values() for child in state.node["children"])]
    rules = (rule for graph in graphs for rule in graph.get("rules", ()))
    ruled = {tool for rule in rules if "Approve" in rule["terms"] for tool in rule["tools"]}
    for state in table.states.values():
        if state.name != "call_tool" or not state.within:
            continue
        *above, each, _ = state.within
        if caller := table.states.get(state_id(each.removesuffix("approvals") + "use_tools", above)):
            state.tools |= {name: flag for name, flag in caller.tools.items() if name in ruled}
            others = (name for name in caller.tools if name not in state.tools)
            state.tools_in_doubt = {name: caller.tools[name] for name in others if not caller.tools[name]}


def _tools_of(node: Node) -> dict[str, bool | None]:
    settings, flags = node.get("settings", {}), {"yes": True, "no": False}
    return {name: flags.get(settings.get(f"tool {name}", {}).get("repeatable")) for name in node["tools"]}


def _add(table: Table, graph: Graph, container: str | None, within: tuple[str, ...]) -> None:
    named = graph.get("settings", {}).get(MAIN_PATH, ())
    table.main_path += [state_id(name, within) for name in named]
    for node in graph["states"]:
        parent = container if node["parent"] is None else state_id(node["parent"], within)
        starts = [] if node["initial"] is None else [state_id(node["initial"], within)]
        state = State(state_id(node["name"], within), node, parent, within, starts, tools=_tools_of(node))
        table.states[state.id] = state
        for child in node["children"]:
            _check(child)
            scope = (*within, node["name"], child["name"])
            while any(other.within == scope for other in table.states.values()):  # two machines of one name
                scope = (*scope[:-1], scope[-1] + "'")
            starts.append(state_id(child["initial"], scope))
            _add(table, child, state.id, scope)
    dead = {(edge["source"], edge["label"]) for edge, _ in dead_timers(graph)}
    for edge in graph["rows"]:
        target = None if edge["target"] is None else state_id(edge["target"], within)
        source = state_id(edge["source"], within)
        key = edge["source"], edge["label"]
        table.rows.append(Row(row_id(*key, within), edge, source, target, never_fires=key in dead))


def _check(graph: Graph) -> None:
    """A graph may come from a file, so report what is wrong with it instead of raising a KeyError later."""
    fix = "Pass what machine.to_graph() returns."
    if not isinstance(graph, Mapping):
        raise TypeError(f"A graph is a dict, and this is a {type(graph).__name__}. {fix}")

    def require(what: str, value: object, keys: frozenset[str]) -> None:
        if missing := sorted(keys - value.keys() if isinstance(value, Mapping) else keys):
            raise ValueError(f"{what} has no {', '.join(missing)}. {fix}")

    require("The graph", graph, Graph.__required_keys__)
    if graph["format"] != 1:
        raise ValueError(f"The graph is in format {graph['format']!r}, and this version reads 1. Upgrade it.")
    parents, starts = {}, {}
    for node in graph["states"]:
        require(f"A state of {graph['name']!r}", node, Node.__required_keys__)
        parents[node["name"]], starts[node["name"]] = node["parent"], node["initial"]
    used = [
        graph["initial"],
        *graph.get("settings", {}).get(MAIN_PATH, ()),
        *parents.values(),
        *starts.values(),
    ]
    for edge in graph["rows"]:
        require(f"A row of {graph['name']!r}", edge, Edge.__required_keys__)
        used += edge["source"], edge["target"]
    for rule in graph.get("rules", ()):
        require(f"A rule of {graph['name']!r}", rule, ToolRule.__required_keys__)
    for name in used:
        if name is not None and name not in parents:
            raise ValueError(f"The graph {graph['name']!r} refers to {name!r}, which is not its state. {fix}")
    above: dict[str, list[str]] = {name: [] for name in parents}
    for name, groups in above.items():
        while (parent := parents[groups[-1] if groups else name]) is not None:
            if parent in groups or starts[parent] is None:
                raise ValueError(f"In the graph {graph['name']!r}, {parent!r} cannot hold {name!r}. {fix}")
            groups.append(parent)
    for group, first in starts.items():
        if first is not None and group not in above[first]:
            raise ValueError(f"In the graph {graph['name']!r}, {group!r} starts outside itself. {fix}")
