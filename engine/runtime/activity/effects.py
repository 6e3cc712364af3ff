"""What a run's descendants did that may not be done twice, for whoever must decide whether to start them again."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from stateward.engine.core.builtin import holds
from stateward.engine.core.doubts import UNSURE
from stateward.engine.core.events import Failed, NotDone
from stateward.engine.core.records import Record
from stateward.engine.core.table import Table
from stateward.engine.core.vocabulary import (
    ToolCallFailed,
    ToolCallPaused,
    ToolCallRequested,
    ToolCallResumed,
    ToolCallSucceeded,
)
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.relatives import stopping_on_error

Extent = Literal["done", "begun", "in doubt"]
_AFTER_FAILURE: dict[str, Extent] = {
    "unknown": "in doubt",
    "soft": "begun",
    "bug": "begun",
    "exhausted": "begun",
}
"""Any other kind of failure says that there was no effect."""


@dataclass(frozen=True)
class Effect:
    """A call or an activity that is not repeatable, and how far it got."""

    what: str
    extent: Extent = "in doubt"


async def effects_below(run: ActivityContext, id: str) -> list[Effect]:
    """The effects of all the descendants of the run with this id."""
    services, store = run.host.services, run.store

    def read() -> list[Effect]:
        if (top := store.head(id)) is None:
            return [Effect(f"whatever was done in run {id!r}, which has been deleted")]
        return [
            effect
            for head in store.family(top)
            if head.id != id
            for effect in _effects(
                services.definitions.machine_of(head)._table, store.read(head.id, 0, head.seq)
            )
        ]

    with stopping_on_error(run.host):
        return await services.io(read)


def _effects(table: Table, records: Iterable[Record]) -> list[Effect]:
    found: dict[object, Effect] = {}
    visit: int | None = None  # of the activity under way, if that is not repeatable

    def settle(key: object, extent: Extent | None) -> None:
        if key in found and extent is None:
            del found[key]
        elif key in found and extent is not None:
            found[key] = replace(found[key], extent=extent)

    for record in records:
        if holds(record, ToolCallRequested) and not (call := record.data)["repeatable"]:
            found[call["call"]] = Effect(
                f"{call['name']} {json.dumps(call['arguments'], ensure_ascii=False)[:200]}"
            )
        elif holds(record, ToolCallSucceeded):
            settle(record.data["call"], "done")
        elif holds(record, ToolCallFailed):
            kind = record.data["kind"]
            settle(record.data["call"], "in doubt" if kind in UNSURE else _AFTER_FAILURE.get(kind))
        elif holds(record, ToolCallPaused):
            # A sub-agent's own records say what it did. For a question, the next record of the call overrides this.
            settle(record.data["call"], "begun" if record.data["question"] else None)
        elif holds(record, ToolCallResumed):
            settle(record.data["call"], "in doubt")
        elif holds(record, NotDone):
            found = {key: effect for key, effect in found.items() if effect.extent != "in doubt"}
        elif record.origin == "activity" and record.kind in ("move", "stay", "end"):
            settle(visit, _AFTER_FAILURE.get(record.data["kind"]) if holds(record, Failed) else "done")
        if record.target is not None:
            node, visit = table.nodes.get(table.name_now(record.target)), None
            if node is not None and node.kind == "working" and not node.state._repeatable:
                found[visit := record.seq] = Effect(f"the step {node.name!r}")
    return list(found.values())
