"""The words that show which of a state's rows is tried first, and which of its timers is due first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stateward.diagrams import labels
from stateward.diagrams.graph import Edge
from stateward.diagrams.table import Row

ELSE = " [else]"

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}
_FIXED_TIMER = re.compile(r"([\d.]+(?:e[+-]\d+)?) (s|min|h|d)")


class Wording(NamedTuple):
    """A row as it is written in a picture."""

    label: str
    terms: list[str]


def wordings(rows: Iterable[Row]) -> dict[Row, Wording]:
    """The words for each row. `rows` are in the order tried.

    Of a state's rows for one event, those that have a guard or a bound are numbered if there are several. A row
    that follows them and has no guard is marked "[else]".
    """
    by_state: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        by_state[row.source][row.edge["timer"] or row.edge["event"]].append(row)
    found = {}
    for by_cause in by_state.values():
        due = _due_order([cause for cause, rivals in by_cause.items() if rivals[0].edge["timer"]])
        for cause, rivals in by_cause.items():
            for row, (label, terms) in zip(rivals, _in_turn([row.edge for row in rivals]), strict=True):
                found[row] = Wording(label, [due[cause], *terms] if cause in due else terms)
    return found


def plain_wording(edge: Edge) -> Wording:
    return Wording(labels.label(edge), labels.terms(edge))


def _in_turn(rivals: list[Edge]) -> Iterator[Wording]:
    is_numbered = sum(map(_may_refuse, rivals)) > 1
    for number, edge in enumerate(rivals, 1):
        label, terms = plain_wording(edge)
        if number > 1 and not _may_refuse(edge):
            yield Wording(label + ELSE, [term for term in terms if term != labels.OTHERWISE])
        elif is_numbered or number > 1:
            yield Wording(f"{number}. {label}", terms)
        else:
            yield Wording(label, terms)


def _may_refuse(edge: Edge) -> bool:
    return edge["guard"] is not None or edge["at_most"] is not None


def _due_order(timers: list[str]) -> dict[str, str]:
    """Timers fire by their deadlines, not in the order written. That of a function or a schedule is not known."""
    if len(timers) < 2:
        return {}
    fixed = filter(None, map(_FIXED_TIMER.fullmatch, timers))
    seconds = {found[0]: float(found[1]) * _SECONDS[found[2]] for found in fixed}
    if len(seconds) < len(timers):
        return dict.fromkeys(timers, "if due first")
    in_order = sorted(timers, key=seconds.__getitem__)
    return {timer: f"due {labels.ordinal(number)}" for number, timer in enumerate(in_order, 1)}
