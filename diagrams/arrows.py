"""The arrow for the rows that lead from one box to another: its kind, and its label."""

import re
from collections.abc import Iterator, Mapping

from stateward.diagrams import labels
from stateward.diagrams.elements import Arrow, Line, notes_of, wrapped
from stateward.diagrams.folding import Folds
from stateward.diagrams.row_order import Wording
from stateward.diagrams.table import Row, Table, strength

_PER = re.compile(" (?=per (?:run|turn|input)$)")  # a bound wraps here, as wide labels spread a picture


def make_arrow(
    folds: Folds, source: str, target: str, rows: list[Row], words: Mapping[Row, Wording]
) -> Arrow:
    marks = [row.mark for row in rows if row.mark]
    strongest = max(marks, key=lambda mark: (strength(mark.tone), mark.weight), default=None)
    recovery = all(row.edge["recovery"] for row in rows)
    lines: list[Line] = []
    phrases = []
    for row, (label, terms, _) in _worded(folds, source, target, rows, words):
        lines += _label(label, "or " * bool(lines))
        lines += wrapped((_PER.sub("\n", term) for term in terms), "detail", 26) + notes_of(row.mark)
        phrases.append(", ".join([label, *terms]))
    if recovery and folds.level == "recovery" and not any(labels.is_degraded_exit(row.edge) for row in rows):
        lines = [Line("on failure", "label"), *(line for mark in marks for line in notes_of(mark))]
    look = _look(folds.table, source, target, rows)
    return Arrow(source, target, rows, lines, phrases, look, strongest, recovery)


def look_of_ends(table: Table, source: str, target: str) -> str | None:
    """The look of every arrow between two states, if one of them is part of recovery or is a failed end."""
    looks = (table.states[id].look for id in (target, source))
    return next((look for look in looks if look in ("retry", "degraded", "escalate", "failed")), None)


def _look(table: Table, source: str, target: str, rows: list[Row]) -> str | None:
    """The kind of recovery or failure that these rows are part of. None makes an ordinary, solid arrow.

    A timer that never fires is "plain": dashed, in no colour, and off the main path.
    """
    tail, head = table.states[source], table.states[target]
    recovery = all(row.edge["recovery"] for row in rows)
    if all(row.never_fires for row in rows):
        return "plain"
    if tail.recovers == target or all(row.sends_back for row in rows):
        return "retry"
    if look := look_of_ends(table, source, target):
        return look
    if any(labels.is_degraded_exit(row.edge) for row in rows):
        return "degraded"
    if recovery:  # a final state looks final, whatever its role
        return "degraded" if head.node["role"] == "degraded" and not rows[0].edge["again"] else "retry"
    return "failed" if all(row.is_failure for row in rows) else None


def _worded(
    folds: Folds, source: str, target: str, rows: list[Row], words: Mapping[Row, Wording]
) -> Iterator[tuple[Row, Wording]]:
    """The rows that the label names. One that leaves or enters a hidden state says which."""
    states = folds.table.states
    own_labels = {row.edge["label"] for row in rows if row.source == source}
    for row in rows:
        label, terms, _ = words[row]
        ends = []
        if row.source != source:
            # A verify state repeats the rows of its host, and a phase's ways to hand over are the same in all.
            is_echo = (row.edge["recovery"] and row.source in folds.hosts) or (
                source in folds.phases.values() and states[target].look == "escalate"
            )
            if row.mark is None and own_labels and (is_echo or row.edge["label"] in own_labels):
                continue
            ends.append(f"from {_short_name(folds, row.source, source)}")
        if row.target is not None and row.target != target:
            ends.append(f"to {_short_name(folds, row.target, target)}")
        if ends and len(rows) > 1:  # on a line of its own, it would seem to hold for every row
            label += f" ({' '.join(ends)})"
        else:
            terms = [*ends, *terms]
        if row.edge["event"] == "Spawned":  # its arrow may leave from below the children, yet does not wait
            terms = ["at once", *terms]
        yield row, Wording(label, terms)


def _short_name(folds: Folds, hidden: str, box: str) -> str:
    states = folds.table.states
    return states[hidden].name.removeprefix(f"{states[box].name}.")


def _label(label: str, prefix: str) -> list[Line]:
    """A long label breaks before its guard, where a reader would pause."""
    head, bracket, guard = label.partition(" [")
    parts = [head, f"[{guard}"] if bracket and len(prefix + label) > 21 else [label]
    names_a_state = label.endswith(")")
    first, *rest = wrapped(parts, "label", 40 if names_a_state else 28 if bracket else 17)
    return [first._replace(text=prefix + first.text), *rest]
