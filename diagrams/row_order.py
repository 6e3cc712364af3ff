"""The words that show which of a state's rows is tried first, and which of its timers is due first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from stateward.diagrams import labels
from stateward.diagrams.dead_timers import seconds_of
from stateward.diagrams.table import Row

ELSE = " [else]"
NEVER = "never fires"


class Wording(NamedTuple):
    """A row as it is written in a picture."""

    label: str
    terms: list[str]
    place: str = ""  # its place in the order, for a line that stands for the row: "2. " or "else "


def rivals(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows of each state that can take the same event, in the order tried.

    A row for `Failed` also takes its subclasses, so it competes with their rows.
    """
    rows = list(rows)
    catch_all = {row.source for row in rows if row.edge["event"] == "Failed"}
    found = defaultdict(list)
    for row in rows:
        event = "Failed" if row.is_failure and row.source in catch_all else row.edge["event"]
        found[row.source, row.edge["timer"] or event].append(row)
    return list(found.values())


def wordings(rows: Sequence[Row]) -> dict[Row, Wording]:
    """The words for each row. `rows` are in the order tried.

    Of a state's rows for one event, those that may pass it over are numbered if there are several. A row that
    follows them and takes all the rest is marked "[else]".
    """
    timers: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row.edge["timer"] and not row.never_fires:
            timers[row.source][row.edge["timer"]] = None
    due = {source: _due_order(list(own)) for source, own in timers.items()}
    # `recover` counts a state's attempts, whether the way to its retry is from it or from its verify state.
    retries = {row for row in rows if row.edge["recovery"] and row.edge["guard"] == "retryable"}
    ways = Counter(row.target for row in retries)
    found = {}
    for group in rivals(rows):
        for row, place in zip(group, _places(group), strict=True):
            label = labels.label(row.edge)
            terms = labels.terms(row.edge, shares_bound=row in retries and ways[row.target] > 1)
            if place == "else ":
                label, terms = label + ELSE, [term for term in terms if term != labels.OTHERWISE]
            else:
                label = place + label
            when = NEVER if row.never_fires else due.get(row.source, {}).get(row.edge["timer"] or "")
            found[row] = Wording(label, [when, *terms] if when else terms, place)
    return found


def plain_wording(row: Row) -> Wording:
    return Wording(labels.label(row.edge), [NEVER] * row.never_fires + labels.terms(row.edge))


def _places(group: list[Row]) -> Iterator[str]:
    is_mixed = len({row.edge["event"] for row in group}) > 1

    def may_refuse(row: Row) -> bool:
        is_narrower = is_mixed and row.edge["event"] != "Failed"
        return is_narrower or row.edge["guard"] is not None or row.edge["at_most"] is not None

    is_numbered = sum(map(may_refuse, group)) > 1
    for number, row in enumerate(group, 1):
        if number > 1 and not may_refuse(row):
            yield "else "
        else:
            yield f"{number}. " if is_numbered or number > 1 else ""


def _due_order(timers: list[str]) -> dict[str, str]:
    """Timers fire by their deadlines, not in the order written. That of a function or a schedule is not known."""
    if len(timers) < 2:
        return {}
    seconds = {timer: found for timer in timers if (found := seconds_of(timer)) is not None}
    if len(seconds) < len(timers):
        return dict.fromkeys(timers, "if due first")
    in_order = sorted(timers, key=seconds.__getitem__)
    return {timer: f"due {labels.ordinal(number)}" for number, timer in enumerate(in_order, 1)}
