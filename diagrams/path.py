"""A run's path, laid over its machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from stateward.diagrams import words
from stateward.diagrams.graph import Step
from stateward.diagrams.table import Mark, Table, locate

MOVES = ("start", "move")


def read(trace: Iterable[Step]) -> list[Step]:
    """The records that make a path: all but the notes and what came late."""
    steps = list(trace)
    for step in steps:
        if not isinstance(step, Mapping) or "kind" not in step:
            raise TypeError(
                f"A trace is a list of records as dicts, and this one holds a {type(step).__name__}. "
                "Pass [record.to_dict() for record in outcome.records]."
            )
    return [step for step in steps if step["kind"] not in ("note", "late")]


def mark_path(table: Table, trace: Iterable[Step]) -> None:
    steps = read(trace)
    if not steps:
        return
    turns = numbered(steps)
    visits = Counter(locate(step).state for step in steps if step["kind"] in MOVES)
    for row in table.rows:
        if row.id in turns:
            row.mark = Mark("taken", (order(turns[row.id]),), 0.4)
    now = locate(steps[-1]).state
    for state in table.states.values():
        notes = (words.count(visits[state.id], "visit"),) if visits[state.id] > 1 else ()
        if state.id == now:
            ended = steps[-1]["kind"] == "end" or state.node["kind"] == "final"
            here = "ended here" if ended else "now here"
            state.mark = Mark(
                "now", (*notes, here + (f": {steps[-1]['type']}" * (steps[-1]["kind"] == "end")))
            )
        elif visits[state.id]:
            state.mark = Mark("taken", notes)
    total = sum(map(len, turns.values()))
    elapsed = words.duration(max(0, steps[-1]["time"] - steps[0]["time"]))
    table.caption.append(f"run {steps[0]['run']}: {words.count(total, 'step')} in {elapsed}")
    table.caption += strays(table, turns)
    table.fade = True


def numbered(steps: list[Step]) -> dict[str, list[int]]:
    """For each row taken, at which steps, counting from 1."""
    turns = defaultdict(list)
    for number, row in enumerate(filter(None, (locate(step).row for step in steps)), 1):
        turns[row].append(number)
    return dict(turns)


def order(numbers: list[int]) -> str:
    if len(numbers) <= 4:
        return f"step{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
    return f"{len(numbers):,} times: steps {numbers[0]}, {numbers[1]} … {numbers[-1]}"


def strays(table: Table, taken: Iterable[str]) -> list[str]:
    """A caption for a run of another version of the machine, whose path would otherwise just have gaps."""
    lost = set(taken) - {row.id for row in table.rows}
    return [f"not drawn: {words.count(len(lost), 'row')} taken that this table lacks"] if lost else []
