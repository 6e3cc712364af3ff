"""A run's path, or two runs' paths, laid over their machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from stateward.diagrams import labels
from stateward.diagrams.graph import Step
from stateward.diagrams.table import Mark, Row, State, Table, Tone, locate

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
    keys = ("kind", "error", "message") if data.get("kind") == "bug" else ("kind", "message")
    return ": ".join(dict.fromkeys(str(data[key]) for key in keys if data.get(key)))


def mark_path(table: Table, trace: Iterable[Step]) -> None:
    """Number the rows taken."""
    steps = path_steps(trace)
    if not steps:
        return
    locations = [locate(step) for step in steps]
    taken = [location.row for location in locations if location.row]
    numbers = defaultdict(list)
    for number, id in enumerate(taken, 1):
        numbers[id].append(number)
    for row in table.rows:
        if row.id in numbers:
            row.mark = Mark("taken", (_step_numbers(numbers[row.id]),), 0.4)

    visits = Counter(at.state for step, at in zip(steps, locations, strict=True) if step["kind"] in MOVES)
    last = steps[-1]
    for id, state in table.states.items():
        notes = (labels.count(visits[id], "visit"),) if visits[id] > 1 else ()
        if id == locations[-1].state:
            here = "ended here" if state.node["kind"] == "final" else "now here"
            halted = Mark("halted", (*notes, f"ended here: {last['type']}"))
            state.mark = halted if last["kind"] == "end" else Mark("now", (*notes, here))
        elif visits[id]:
            state.mark = Mark("taken", notes)
    total = labels.count(len(taken), "step")
    table.caption.append(f"run {last['run']}: {total} in {labels.duration(last['time'] - steps[0]['time'])}")
    table.caption += unknown_rows(table, taken)
    table.fade = table.omits_children = True


def steps_together(first: list[Step], second: list[Step]) -> int:
    """How many `path_steps` two runs have in common before they take different rows."""
    for number, (one, other) in enumerate(zip(first, second, strict=False)):
        if any(one.get(key) != other.get(key) for key in ("kind", "type", "source", "target", "row")):
            return number
    return min(len(first), len(second))


def mark_paths(table: Table, first: list[Step], second: list[Step], *, names: tuple[str, str]) -> None:
    """Lay two runs' `path_steps` over one table. From where they part, each note has its run's name."""
    together = steps_together(first, second)
    tones, notes = defaultdict[str, set[Tone]](set), defaultdict[str, list[str]](list)
    taken: list[str] = []
    parts: list[tuple[Tone, str, list[Step], int]] = [
        ("shared", "both", first[:together], 0),
        ("first", names[0], first, together),
        ("second", names[1], second, together),
    ]
    for tone, name, steps, start in parts:
        numbers, count = defaultdict[str, list[int]](list), 0
        for place, (row, state) in enumerate(map(locate, steps)):
            count += row is not None
            if place >= start:
                for id in filter(None, (row, state)):
                    tones[id].add(tone)
                if row:
                    numbers[row].append(count)
        for row, found in numbers.items():
            notes[row].append(f"{name}: {_step_numbers(found)}")
        taken += numbers
        if tone != "shared" and steps and (last := locate(steps[-1]).state):
            notes[last].append(f"{name}: last state")
    drawn: list[State | Row] = [*table.states.values(), *table.rows]
    for marked in drawn:
        if marked.id in tones:
            own = tones[marked.id] - {"shared"}
            is_both = len(own) != 1 or (marked.id in table.states and "shared" in tones[marked.id])
            marked.mark = Mark("shared" if is_both else own.pop(), tuple(notes[marked.id]), 0.4)
    table.legend = {"shared": "both runs", "first": names[0], "second": names[1]}
    table.caption += unknown_rows(table, taken)
    table.fade = table.omits_children = True


def _step_numbers(numbers: list[int]) -> str:
    if len(numbers) <= 4:
        return f"step{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
    return f"{len(numbers):,} times: steps {numbers[0]}, {numbers[1]} … {numbers[-1]}"


def unknown_rows(table: Table, taken: Iterable[str]) -> list[str]:
    """A caption for a run of another version of the machine, whose path would otherwise just have gaps."""
    unknown = set(taken) - {row.id for row in table.rows}
    return [f"not drawn: {labels.count(len(unknown), 'row')} taken that this table lacks"] if unknown else []
