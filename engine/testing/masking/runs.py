"""Stored runs with their data masked. The names of states, rows and classes are the code's, and stay."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from stateward.engine.core.records import Record
from stateward.engine.journal.store import Head
from stateward.engine.testing.masking.keys import Derivation, NewKeys, Run
from stateward.engine.testing.masking.masker import Masker

_DATA = ("run", "data", "actor", "key", "metadata", "detail")


def masked_runs(runs: Sequence[Run], masker: Masker, derivations: dict[str, Derivation]) -> list[Run]:
    """The first run is the top one. `derivations` are from a playback of it."""
    masker.find([_data_of(record) for _, records in runs for record in records])
    ids = {id for _, records in runs for record in records for id in (record.run, record.key) if id}
    first_event = runs[0][1][0].payload  # what it holds is an address indeed
    masker.split_ids(id for id in ids if id not in first_event)
    keys = NewKeys(runs, derivations, masker.mask)

    def masked(record: Record) -> Record:
        step: Any = record.to_dict() | {name: keys.masked(part) for name, part in _data_of(record).items()}
        if "class" in record.detail:
            step["detail"]["class"] = record.detail["class"]
        return Record._from_dict(step)

    def renamed(head: Head) -> Head:
        return dataclasses.replace(head, id=masker.mask(head.id), parent=masker.mask(head.parent))

    return [(renamed(head), list(map(masked, records))) for head, records in runs]


def _data_of(record: Record) -> dict[str, Any]:
    data = {name: getattr(record, name) for name in _DATA}
    return data | {"detail": {name: part for name, part in record.detail.items() if name != "class"}}
