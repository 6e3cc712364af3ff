"""Stored runs with their data masked. The names of states, rows and classes are the code's, and stay."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from stateward.engine.core.keys import derive_key, key_seed
from stateward.engine.core.records import Record
from stateward.engine.core.text import map_strings
from stateward.engine.journal.store import Head
from stateward.engine.testing.masking.masker import Masker

Run = tuple[Head, list[Record]]

_DATA = ("run", "data", "actor", "key", "metadata", "detail")
_KEY = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


def masked_runs(runs: Sequence[Run], masker: Masker) -> list[Run]:
    masker.find([_data_of(record) for _, records in runs for record in records])
    ids = {id for _, records in runs for record in records for id in (record.run, record.key) if id}
    first_event = runs[0][1][0].payload  # what it holds is an address indeed
    masker.split_ids(id for id in ids if id not in first_event)
    keys = _new_keys(runs, masker)

    def masked(record: Record) -> Record:
        data = map_strings(
            lambda text: _KEY.sub(lambda key: keys.get(key[0], key[0]), text), _data_of(record)
        )
        step: Any = record.to_dict() | {name: masker.mask(part) for name, part in data.items()}
        if "class" in record.detail:
            step["detail"]["class"] = record.detail["class"]
        return Record._from_dict(step)

    def renamed(head: Head) -> Head:
        return dataclasses.replace(head, id=masker.mask(head.id), parent=masker.mask(head.parent))

    return [(renamed(head), list(map(masked, records))) for head, records in runs]


def _data_of(record: Record) -> dict[str, Any]:
    data = {name: getattr(record, name) for name in _DATA}
    return data | {"detail": {name: part for name, part in record.detail.items() if name != "class"}}


def _new_keys(runs: Sequence[Run], masker: Masker) -> dict[str, str]:
    """Idempotency keys are hashes of ids and arguments, so a guess at a masked value could be checked against one.

    An activity's key becomes the one that it will have under the masked id, since the code may pass it on.
    """
    keys: dict[str, str] = {}
    for head, records in runs:
        for record in records:
            old, new = (key_seed(head.root, id, record.seq) for id in (head.id, masker.mask(head.id)))
            keys[derive_key(old)] = derive_key(new)
            if record.kind == "note" and isinstance(call := record.data.get("call"), str):
                keys.setdefault(call, derive_key("masked", len(keys)))
    return keys
