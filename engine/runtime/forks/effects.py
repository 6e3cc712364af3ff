"""The effects that a fork may have again, in words: its original's, and those of the runs up that one's line."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Forked
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import ToolCallRequested
from stateward.engine.runtime.forks import messages


def begun(machine: Machine, top: str, records: Sequence[Record]) -> list[str]:
    """The activities and calls that are not marked repeatable, and the messages that leave `top`'s family."""
    found = (effect for r in records for effect in (_activity(machine, r.target) or _call(r)))
    return [*found, *messages.sent_outside(top, records)]


def had_since_fork(machine: Machine, top: str, records: Sequence[Record]) -> Counter[str]:
    """The effects that a run has had itself, and was not given by a fork."""
    start = max((record.seq for record in records if holds(record, Forked)), default=0)
    return Counter(effect for record in records[start:] for effect in _had(machine, top, record))


def still_ahead(machine: Machine, top: str, records: Iterable[Record]) -> Counter[str]:
    """The effects of the runs up this one's line that it has not had again by the end of these records."""
    ahead = Counter[str]()
    for record in records:
        if holds(record, Forked):
            ahead |= Counter(record.detail["repeats"])
        elif ahead:
            ahead -= Counter(_had(machine, top, record))
    return ahead


def _had(machine: Machine, top: str, record: Record) -> Iterator[str]:
    """An activity counts only once it has given a result, since a held fork may have entered it."""
    if record.origin == "activity" and record.target is not None and "replaces" not in record.detail:
        yield from _activity(machine, record.source)
    yield from _call(record)
    yield from messages.sent_outside(top, [record])


def _activity(machine: Machine, state: str | None) -> list[str]:
    node = machine._table.nodes.get(machine._table.name_now(state)) if state else None
    is_effect = node is not None and node.kind == "working" and not node.state._repeatable
    return [f"the activity of {node.name!r}"] if node and is_effect else []


def _call(record: Record) -> list[str]:
    if not holds(record, ToolCallRequested) or (call := record.data)["repeatable"]:
        return []
    return [f"the call {call['name']} {json.dumps(call['arguments'], ensure_ascii=False)[:200]}"]
