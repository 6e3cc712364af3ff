"""A run's path, laid over its machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from stateward.diagrams import labels
from stateward.diagrams.graph import Step
from stateward.diagrams.table import Mark, Table, Tone, locate

MOVES = ("start", "move")


def path_steps(trace: Iterable[Step]) -> list[Step]:
    """The records that make a path: all but the notes and the events that no row took."""
    steps = list(trace)
    for step in steps:
        if not isinstance(step, Mapping) or not step.keys() >= Step.__required_keys__:
            raise TypeError(
                f"A trace is a list of records as dicts, and this one holds {labels.clip(repr(step), 40)}. "
                "Pass [record.to_dict() for record in outcome.records]."
            )
    return [step for step in steps if step["kind"] not in ("note", "late")]


def failure(step: Step) -> str | None:
    """What went wrong, if the event is a `Failed`. Its subclasses have other tags, but the same fields."""
    data = step["data"]
    is_user_class = not step["detail"].get("class", "stateward.engine.").startswith("stateward.engine.")
    is_built_in = step["type"] == "Failed" and not is_user_class and (not data or "kind" in data)
    if not is_built_in and not data.keys() >= {"kind", "message", "attempt", "traceback"}:
        return None
    return ": ".join(str(data[key]) for key in ("kind", "message") if data.get(key))


def mark_path(table: Table, trace: Iterable[Step], *, tone: Tone = "taken", shared: int = 0) -> None:
    """Number the rows taken. What only the first `shared` steps touched is marked as common to two runs."""
    steps = path_steps(trace)
    if not steps:
        return
    locations = [locate(step) for step in steps]
    unshared = {id for location in locations[shared:] for id in location}
    taken = [location.row for location in locations if location.row]
    numbers = defaultdict(list)
    for number, id in enumerate(taken, 1):
        numbers[id].append(number)
    for row in table.rows:
        if row.id in numbers:
            row.mark = Mark(tone if row.id in unshared else "shared", (_step_numbers(numbers[row.id]),), 0.4)

    visits = Counter(at.state for step, at in zip(steps, locations, strict=True) if step["kind"] in MOVES)
    last = steps[-1]
    for id, state in table.states.items():
        notes = (labels.count(visits[id], "visit"),) if visits[id] > 1 else ()
        if id == locations[-1].state:
            here = "ended here" if state.node["kind"] == "final" else "now here"
            halted = Mark("halted", (*notes, f"ended here: {last['type']}"))
            state.mark = halted if last["kind"] == "end" else Mark("now", (*notes, here))
        elif visits[id]:
            state.mark = Mark(tone if id in unshared else "shared", notes)
    total = labels.count(len(taken), "step")
    table.caption.append(f"run {last['run']}: {total} in {labels.duration(last['time'] - steps[0]['time'])}")
    table.caption += unknown_rows(table, taken)
    table.fade = True


def _step_numbers(numbers: list[int]) -> str:
    if len(numbers) <= 4:
        return f"step{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
    return f"{len(numbers):,} times: steps {numbers[0]}, {numbers[1]} … {numbers[-1]}"


def unknown_rows(table: Table, taken: Iterable[str]) -> list[str]:
    """A caption for a run of another version of the machine, whose path would otherwise just have gaps."""
    unknown = set(taken) - {row.id for row in table.rows}
    return [f"not drawn: {labels.count(len(unknown), 'row')} taken that this table lacks"] if unknown else []
