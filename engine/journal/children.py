"""Which children a run still has, worked out from its records alone."""

from collections.abc import Sequence

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Event
from stateward.engine.core.joins import ChildEnded, ChildrenChecked, ChildrenStarted
from stateward.engine.core.records import Record


def awaited_children(records: Sequence[Record]) -> list[str]:
    """The ids of the children in a run's current state whose end it has not recorded."""
    entry = next((record for record in reversed(records) if record.target is not None), records[0])
    visit = records[entry.seq :]
    if any(record.kind == "stay" and record.origin == "activity" for record in visit):
        return []  # the join is over
    started, ends = (
        [data for record in notes_of(visit, kind) if "spawn" not in (data := record.data)]
        for kind in (ChildrenStarted, ChildEnded)
    )
    count = sum(len(data.get("inputs", ())) for data in started)
    ended = {data.get("child", {}).get("index") for data in ends}
    return [f"{entry.run}/{entry.seq}.{index}" for index in range(count) if index not in ended]


def spawned_children(records: Sequence[Record], *, started: bool = False) -> list[str]:
    """The ids of the children that these records spawn, or only of those that they start, and do not find ended."""
    steps: dict[str, None] = {}
    for record in records:
        if record.kind != "note":
            continue
        if holds(record, ChildrenChecked):
            data = record.data
            steps |= dict.fromkeys(data["started"])
            for end in data["ended"]:
                steps.pop(end["step"], None)
        elif not started and holds(record, ChildrenStarted) and "spawn" in record.data:
            steps |= dict.fromkeys(f"{record.cause}.{index}" for index in range(len(record.data["inputs"])))
    return [f"{records[0].run}/{step}" for step in steps]


def notes_of(records: Sequence[Record], kind: type[Event]) -> list[Record]:
    return [record for record in records if record.kind == "note" and holds(record, kind)]
