"""The box of each state that is drawn, with lines that stand for what is hidden in it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from stateward.diagrams import labels, repeatable
from stateward.diagrams.elements import Box, Line, notes_of, wrapped
from stateward.diagrams.folding import Folds
from stateward.diagrams.row_order import Wording
from stateward.diagrams.table import EDITS, Mark, Row, State, Table, strength

_MOST_LISTED = 6  # tools or hooks in one box


def make_boxes(folds: Folds, words: Mapping[Row, Wording]) -> dict[str, Box]:
    """The id of a hidden state becomes a CSS class of the box that is drawn in its place."""
    table = folds.table
    is_implied = repeatable.is_implied(table)
    boxes = {id: _state_box(state, marks_repeatable=not is_implied) for id, state in table.states.items()}
    _add_frames(table, boxes)
    boxes = {id: box for id, box in boxes.items() if folds.shown(id) == id}
    hidden = defaultdict(list)
    for id, state in table.states.items():
        if id not in boxes:
            _hide_state(boxes[folds.shown(id)], state)
            hidden[folds.shown(id)].append(state)
    for id in folds.collapsed & boxes.keys():
        boxes[id].starts = []
        boxes[id].lines += [Line("a phase of the chat", "detail")] * (id in folds.phases.values())
        boxes[id].lines += _contents(table, hidden[id])
    for id, box in boxes.items():
        if is_implied or (id in table.states and table.states[id].node["repeatable"]):
            box.lines += _exceptions(table.states.get(id), hidden[id])
    for host, line in (_recovery_lines if folds.level == "recovery" else _retry_lines)(folds, words):
        if host in boxes:
            boxes[host].lines += line
    return boxes


def list_in_box(box: Box, row: Row, wording: Wording) -> None:
    """A row that stays or defers is a line in its state's box, since an arrow would suggest that it is left."""
    verb = "stays on" if row.edge["action"] == "stay" else "defers"
    text = ", ".join([f"{verb} {wording.label}", *wording.terms])
    box_says_so = box.mark is not None and box.mark.tone in ("added", "removed")
    box.lines += wrapped([text], "detail", 44) + ([] if box_says_so else notes_of(row.mark))
    box.classes.append(row.id)
    box.mark = box.mark or (row.mark and Mark("plain"))


def hide_rows(box: Box, rows: list[Row]) -> None:
    """Rows with both ends in one box are not drawn, but a reviewer must see that some were edited."""
    box.classes += [row.id for row in rows]
    if edited := {row.id for row in rows if row.edit}:
        own = box.mark or Mark("changed")
        box.mark = Mark(own.tone, (*own.notes, f"{labels.count(len(edited), 'row')} changed"))


def _exceptions(state: State | None, hidden: list[State]) -> list[Line]:
    """`state` is None for a frame. Work that is itself marked "not repeatable" needs no more said of its tools."""
    is_marked = state is not None and state.node["kind"] == "working" and not state.node["repeatable"]
    found = [] if is_marked else repeatable.exceptions(state, hidden, _MOST_LISTED)
    return wrapped(found, "detail", 44)


def _state_box(state: State, *, marks_repeatable: bool) -> Box:
    node, facts = state.node, state.facts(_MOST_LISTED)
    if node["kind"] == "working" and node["repeatable"] == marks_repeatable:
        facts.append("repeatable" if marks_repeatable else "not repeatable")
    if node["kind"] == "final" and node["role"] == "degraded":  # its shape only says that it is final
        facts.append("degraded")
    lines = wrapped([state.name], "name", 32) + wrapped([*labels.check(node), *facts], "detail", 44)
    parent, starts, is_recovery = state.parent, state.starts, state.recovers is not None
    return Box(state.id, state.look, lines, parent, [state.id], node["doc"], state.mark, is_recovery, starts)


def _add_frames(table: Table, boxes: dict[str, Box]) -> None:
    """Give each of the machines that run side by side a cluster with its name, and start that in its place."""
    for id, frame in table.frames.items():
        holder = boxes[id].parent
        boxes[id].parent = frame
        if frame in boxes or holder is None:
            continue
        starts = boxes[holder].starts
        first = next((start for start in starts if frame in table.enclosing(start)), None)
        name = wrapped([table.states[id].within[-1].rstrip("'")], "name", 32)
        boxes[frame] = Box(
            frame, "machine", name, holder, starts=[first or id]
        )  # a removed machine has no start
        boxes[holder].starts = [frame if start == first else start for start in starts]


def _hide_state(box: Box, state: State) -> None:
    """Move a folded or collapsed state's id and mark to the box that is drawn in its place."""
    box.classes.append(state.id)
    if state.mark is None:
        return
    own = box.mark or Mark("plain")
    tone, notes = state.mark.tone, own.notes
    if tone in EDITS:
        tone, notes = "changed", (*notes, f"{state.mark.tone}: {state.name}")
    elif state.mark.notes and tone != "plain":
        notes = (*notes, f"{state.name}: {', '.join(state.mark.notes)}")
    box.mark = Mark(max(own.tone, tone, key=strength), notes, max(own.weight, state.mark.weight))


def _contents(table: Table, states: list[State]) -> list[Line]:
    """What a collapsed cluster says of the states in it."""
    tools = list(dict.fromkeys(tool for state in states for tool in state.tools))
    degraded = [state.name for state in states if state.look == "degraded"]
    lines = wrapped([f"tools: {labels.abridge(tools, _MOST_LISTED)}"] * bool(tools), "detail", 44)
    for state in states:
        sent_back = (row for row in table.rows if row.source == state.id and row.sends_back)
        tries = [f"up to {row.edge['at_most'] + 1} attempts" for row in sent_back if row.edge["at_most"]]
        lines += wrapped(
            [", ".join([check, *tries]) for check in labels.check(state.node)], "folded", 44, "retry"
        )
    lines += wrapped([f"degraded: {labels.abridge(degraded, 2)}"] * bool(degraded), "folded", 44, "degraded")
    return [*lines, Line(f"{labels.count(len(states), 'state')} inside", "detail")]


def _retry_lines(folds: Folds, words: Mapping[Row, Wording]) -> Iterable[tuple[str, list[Line]]]:
    """For each host, its folded states and how often each may be entered."""
    entries: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in folds.table.rows:
        if row.target is not None and folds.hosts.get(row.target) == row.source:
            entries[row.source][folds.table.states[row.target].name].append(row)
    for host, by_name in entries.items():
        steps = []
        for name, rows in by_name.items():
            most = rows[0].edge["at_most"] if len(rows) == 1 else None
            places = "".join(words[row].place for row in rows)
            steps.append(places + name.rpartition(".")[2] + f" \N{MULTIPLICATION SIGN}{most}" * bool(most))
        yield host, wrapped([", ".join(steps)], "folded", 44, "retry")


def _recovery_lines(folds: Folds, words: Mapping[Row, Wording]) -> Iterable[tuple[str, list[Line]]]:
    """For each state with recovery, where its failures lead: "on failure: retry, other_region, ask"."""
    steps = defaultdict(list)
    for row in folds.table.rows:
        if row.edge["recovery"] and row.target not in (None, row.source) and row.source not in folds.hosts:
            target = folds.table.states[row.target or ""]
            name = target.name.rpartition(".")[2] if target.recovers == row.source else target.name
            steps[row.source].append(
                words[row].place + name + " (degraded)" * labels.is_degraded_exit(row.edge)
            )
    for host, names in steps.items():
        yield host, wrapped([f"on failure: {', '.join(dict.fromkeys(names))}"], "detail", 52)
