"""What changed between two versions of a machine."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import product
from typing import Any, Literal, Unpack

from stateward.diagrams import access, labels, markdown, rules
from stateward.diagrams.formats import FORMATS, Format, Options, draw
from stateward.diagrams.graph import MAIN_PATH, Graph, Node
from stateward.diagrams.picture import Picture
from stateward.diagrams.table import EDITS, Edit, Mark, Row, State, Table, tabulate

_FIELD_NAMES = {"parent": "group", "initial": "first state", "again": "same input"}


@dataclass(frozen=True, kw_only=True)
class Change:
    """One difference between two versions of a machine. `str(change)` says it in a line.

    Attributes:
        edit: "added", "removed" or "changed".
        what: "machine", "state", "row" or "rule".
        state: The state's name, or that of a row's source. For the machine itself it is the machine's name, and for
            a rule it is the tools or the state that the rule is on.
        row: The row's label, if `what` is "row".
        within: For a change in a child machine, the names of the `Each` or `Spawn` and of that machine, and so on
            downwards.
        details: What differs, in words, such as "at most: 2 → 4".
    """

    edit: Edit
    what: Literal["machine", "state", "row", "rule"]
    state: str
    row: str | None = None
    within: tuple[str, ...] = ()
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        subject = " / ".join([*self.within, self.state]) + ("" if self.row is None else f" on {self.row}")
        return f"{self.edit} {self.what} {subject}" + (": " + "; ".join(self.details)) * bool(self.details)


class Diff(Picture):
    """What `diff` found: both versions of a machine in one picture, and the changes as data.

    It is false when nothing changed, and `str` lists the changes. Its "markdown" format is a table and a Mermaid
    diagram, for a comment on a pull request.

    Attributes:
        changes: Each `Change`.
    """

    def __init__(self, table: Table, changes: Sequence[Change], options: Options) -> None:
        self.changes = tuple(changes)
        self._table = table
        counts = Counter[tuple[str, str]]((change.what, change.edit) for change in changes)
        kinds = product(("machine", "rule", "state", "row"), EDITS)
        totals = [f"{labels.count(counts[kind], kind[0])} {kind[1]}" for kind in kinds if counts[kind]]
        table.caption.append(", ".join(totals) or "no change")
        table.caption += [", ".join(change.details) for change in changes if change.what == "machine"]
        table.rule_edits = [(c.edit, c.state, c.details[0]) for c in changes if c.what == "rule"]
        super().__init__(table.caption[0], self._contents, FORMATS, options)

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.changes)) or self.summary

    def _contents(self, format: Format, options: Options) -> bytes:
        if format != "markdown":
            return draw(self._table, format, options)
        parts = [f"## {markdown.code(self._table.graph['name'])}: {self.summary}"]
        if self:
            rows = []
            for change in self.changes:
                state = " / ".join(map(markdown.code, [*change.within, change.state]))
                details = "<br>".join(map(markdown.prose, change.details))
                rows.append([f"{change.edit} {change.what}", state, markdown.code(change.row or ""), details])
            parts.append(markdown.grid(["Change", "State", "On", "Details"], rows))
            parts.append(f"```mermaid\n{draw(self._table, 'mermaid', options).decode()}```")
        return ("\n\n".join(parts) + "\n").encode()


def diff(old: Graph, new: Graph, **options: Unpack[Options]) -> Diff:
    """Compare two versions of a machine, child machines included, to review a change.

    States are matched by name. The order of a state's rows counts, since the first match wins. Settings
    that are not drawn, such as a tool's schema, are compared if both graphs have them.

    Args:
        old: The earlier version, from `machine.to_graph()`.
        new: The later version.
        **options: How to draw the picture. See `Options`.

    Raises:
        ValueError: If a graph is malformed.
        TypeError: If a graph is not a dict, or an option is unknown.

    Example:
        ::

            from stateward import diagrams
            from stateward.engine import Approve, Final, Machine, Reject, State

            review = State("review")
            pay, refuse = review.on(Approve).to(Final("paid")), review.on(Reject).to(Final("refused"))
            old = Machine("expenses", pay, initial=review)
            new = Machine("expenses", pay, refuse, initial=review)
            assert diagrams.diff(old.to_graph(), new.to_graph()).summary == "1 state added, 1 row added"
    """
    tabulate(old), tabulate(new)  # refuses what is not a graph
    old, new = _respelled(old, new), _respelled(new, old)
    before, after = tabulate(old), tabulate(new)
    changes = [*_machine_changes(old, new, ()), *_access_changes(old, new)]
    changes += [*_state_changes(before, after), *_row_changes(before, after)]
    edits = {part.mark.tone for parts in (after.states.values(), after.rows) for part in parts if part.mark}
    after.legend = {edit: edit for edit in EDITS if edit in edits}
    after.fade = bool(edits)
    return Diff(after, changes, options)


def _respelled(graph: Graph, other: Graph) -> Graph:
    """Give a graph from the first release the label spellings of `other`, so that they do not count as changes."""
    if "settings" in graph or "settings" not in other:
        return graph

    def respell(part: Any, model: Any) -> Any:
        former = model.get("former", {})
        if all(part[field] == value for field, value in former.items()):
            return part | {field: model[field] for field in former}
        return part

    def state(node: Node) -> Any:
        model = states.get(node["name"], node)
        machines = {child["name"]: child for child in model["children"]}
        children = [_respelled(child, machines.get(child["name"], child)) for child in node["children"]]
        return respell(node, model) | {"children": children}

    states = {node["name"]: node for node in other["states"]}
    rows = {(row["source"], row.get("former", {}).get("label", row["label"])): row for row in other["rows"]}
    result: Graph = respell(graph, other) | {
        "states": [state(node) for node in graph["states"]],
        "rows": [respell(row, rows.get((row["source"], row["label"]), row)) for row in graph["rows"]],
    }
    return result


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], skip: Sequence[str] = ()) -> tuple[str, ...]:
    keys = sorted(old.keys() & new.keys() - {"settings", "former", *skip})
    drawn = (_field_change(key, old[key], new[key]) for key in keys if old[key] != new[key])
    # A setting on one side only belongs to an added or removed tool, hook or guard, which is already reported.
    was, now = old.get("settings", {}), new.get("settings", {})
    names = (name for name in now if name in was and name not in (*access.SETTINGS, MAIN_PATH))
    hidden = (text for name in names for text in _setting_changes(name, was[name], now[name]))
    return (*drawn, *hidden)


def _setting_changes(name: str, old: object, new: object) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key in old and key in new:
                yield from _setting_changes(f"{name}, {key}", old[key], new[key])
            else:
                yield f"{name}: {'added' if key in new else 'removed'} {key}"
    else:
        sides = (side.get("name", "set") if isinstance(side, dict) else side for side in (old, new))
        yield f"{name}: {' → '.join(map(str, sides))}"


def _field_change(key: str, old: object, new: object) -> str:
    if key == "doc":
        return "its description"
    if isinstance(old, list) and isinstance(new, list):
        edits = {"added": Counter(new) - Counter(old), "removed": Counter(old) - Counter(new)}
        text = "; ".join(f"{edit} {', '.join(names)}" for edit, names in edits.items() if names)
        text = text or f"now in the order {', '.join(new)}"
    elif isinstance(new, bool):
        text = "no → yes" if new else "yes → no"
    else:
        text = " → ".join("none" if value is None else str(value) for value in (old, new))
    return f"{_FIELD_NAMES.get(key, key.replace('_', ' '))}: {text}"


def _machine_changes(old: Graph, new: Graph, within: tuple[str, ...]) -> Iterator[Change]:
    required = [list(graph.get("settings", {}).get("require", ())) for graph in (old, new)]
    edited = list(rules.state_changes(*required))
    old, new = _without(old, [was for was, _, _ in edited]), _without(new, [now for _, now, _ in edited])
    if details := _differences(
        old, new, skip=["fingerprint", "states", "rows", "rules", "approvals", "own_chats"]
    ):
        yield Change(edit="changed", what="machine", state=new["name"], within=within, details=details)
    for edit, subject, detail in (*(change for _, _, change in edited), *rules.tool_changes(old, new)):
        yield Change(edit=edit, what="rule", state=subject, within=within, details=(detail,))


def _access_changes(old: Graph, new: Graph) -> Iterator[Change]:
    found = (*access.approval_changes(old, new, _setting_changes), *access.event_changes(old, new))
    return (Change(edit=edit, what="rule", state=subject, details=(words,)) for edit, subject, words in found)


def _without(graph: Graph, required: list[str]) -> Graph:
    """The graph, less these rules on states."""
    if not required:
        return graph
    kept = {text: "" for text in graph["settings"]["require"] if text not in required}
    return {**graph, "settings": graph["settings"] | {"require": kept}}


def _state_changes(before: Table, after: Table) -> Iterator[Change]:
    def change(state: State, edit: Edit, details: tuple[str, ...]) -> Change:
        state.mark = Mark(edit, details if edit == "changed" else (edit,))
        return Change(edit=edit, what="state", state=state.name, within=state.within, details=details)

    def fields(state: State) -> dict[str, Any]:
        names = [*(child["name"] for child in state.node["children"]), *state.node.get("recurses", ())]
        return {"depth": None, **state.node, "children": names, "recurses": None}

    for id, state in after.states.items():
        if id not in before.states:
            yield change(state, "added", (labels.kind(state.node), *labels.facts(state.node)))
            continue
        if details := _differences(fields(before.states[id]), fields(state)):
            yield change(state, "changed", details)
        for old, new in zip(before.states[id].node["children"], state.node["children"], strict=False):
            if old["name"] == new["name"]:
                yield from _machine_changes(old, new, (*state.within, state.name))

    gone = [state for id, state in before.states.items() if id not in after.states]
    for state in gone:
        after.states[state.id] = state
        yield change(state, "removed", ())
    for state in gone:  # its parent may no longer be a group
        if state.parent is not None and not after.states[state.parent].starts:
            state.parent = None
    for state in gone:  # its members may have moved elsewhere
        members = [id for id, other in after.states.items() if other.parent == state.id]
        state.starts = [id for id in state.starts if id in members] or members[:1]


def _row_changes(before: Table, after: Table) -> Iterator[Change]:
    by_source: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, table in ((1, after), (0, before)):
        for row in table.rows:
            by_source[row.source][side].append(row)

    def change(row: Row, edit: Edit, details: tuple[str, ...] = ()) -> Change:
        row.mark = Mark(edit, details or (edit,), 0.3)
        if edit != "changed":
            place = f"to {row.edge['target']}" if row.target else row.edge["action"]
            details = (place, *labels.terms(row.edge))
        source, label = after.states[row.source], row.edge["label"]
        return Change(
            edit=edit, what="row", state=source.name, row=label, within=source.within, details=details
        )

    for olds, news in by_source.values():
        earlier = _match_rows(olds, news)
        kept = list(earlier.values())
        blocks = SequenceMatcher(None, kept, sorted(kept), autojunk=False).get_matching_blocks()
        in_order = {index for start, _, size in blocks for index in kept[start : start + size]}
        for place, row in enumerate(news):
            if place not in earlier:
                yield change(row, "added")
                continue
            old = olds[earlier[place]]
            details = _differences(old.edge, row.edge, skip=["label"])
            if not details and old.id != row.id:
                details = (f"label: {old.edge['label']} → {row.edge['label']}",)
            if earlier[place] not in in_order:
                details += (_order_change(news, earlier, place),)
            if details:
                yield change(row, "changed", details)
            if old.target is not None and old.target != row.target:
                old.mark = Mark("removed", ("removed",), 0.3)
                after.rows.append(old)
        for index, old in enumerate(olds):
            if index not in kept:
                after.rows.append(old)
                yield change(old, "removed")


def _match_rows(olds: list[Row], news: list[Row]) -> dict[int, int]:
    """Map each new row's index to its old index, if it had one: by label, or else by event and target."""
    earlier: dict[int, int] = {}
    for keys in (("label", "target"), ("label",), ("event", "action", "target")):
        for place, row in enumerate(news):
            for index, old in enumerate(olds):
                same = all(old.edge.get(key) == row.edge.get(key) for key in keys)
                if same and place not in earlier and index not in earlier.values():
                    earlier[place] = index
    return dict(sorted(earlier.items()))


def _order_change(news: list[Row], earlier: dict[int, int], place: int) -> str:
    """Name the nearest row that a moved row has passed."""
    crossed = [other for other in earlier if (other < place) != (earlier[other] < earlier[place])]
    other = min(crossed, key=lambda other: abs(other - place))
    return f"now tried {'after' if other < place else 'before'} {news[other].edge['label']}"
