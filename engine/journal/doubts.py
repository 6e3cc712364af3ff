"""The calls in doubt that nobody has checked, found from a store alone. See core/doubts.py."""

from collections.abc import Iterable
from typing import Any

from stateward.engine.core.builtin import holds
from stateward.engine.core.doubts import CallChecked, CallLeftInDoubt
from stateward.engine.core.records import Record
from stateward.engine.journal.incidents import DOUBT_TAGS, family_of
from stateward.engine.journal.store import Head, Store


def unchecked_calls(store: Store, head: Head) -> list[dict[str, Any]]:
    """Their notes are indexed as incidents, so the journal is not searched."""
    found = store.incidents_of([family_of(head.id)])
    seqs = sorted(each.seq for each in found if each.run == head.id and each.kind in DOUBT_TAGS)
    return unchecked_in(record for seq in seqs for record in store.records(head.id, seq - 1, seq))


def unchecked_in(records: Iterable[Record]) -> list[dict[str, Any]]:
    """The fields of each `CallLeftInDoubt` that the run itself noted, and that no `CallChecked` follows."""
    calls = {}
    for record in records:
        if holds(record, CallLeftInDoubt) and (call := dict(record.data)).pop("run", "") in ("", record.run):
            calls[call["key"]] = call
        elif holds(record, CallChecked) and record.kind == "note":
            calls.pop(record.data["key"], None)
    return list(calls.values())
