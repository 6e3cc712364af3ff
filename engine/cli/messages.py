"""What `stateward show` says of the messages that have not been taken, from either end."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from stateward.engine.core.builtin import holds
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import EventSent
from stateward.engine.journal import messages
from stateward.engine.journal.store import Store
from stateward.engine.runtime.outcome import Outcome


def untaken(store: Store, run: Outcome) -> Iterator[str]:
    """A line for each message to or from the run that waits, is deferred, or was refused."""
    for data in map(json.loads, messages.waiting_for(store, run.id).values()):
        yield f"{data['event'][0]} from run {data['sender']['run']} waits to be taken."
    for record, fate in _fates(run.records):
        if fate:
            yield f"{record.type} from run {record.detail['sent_by']} {fate}"
    by_receiver = defaultdict[str, list[dict[str, Any]]](list)
    for record in run.records:
        if holds(record, EventSent) and (sent := record.data)["to"] != run.id:
            by_receiver[sent["to"]].append(sent)
    for to, all_sent in by_receiver.items():
        waiting, head = set(map(messages.key_of, messages.waiting_for(store, to).values())), store.head(to)
        if head is None:
            yield f"Run {to}, to which it sent, is no longer in the store."
            continue
        fates = {record.key: fate for record, fate in _fates(store.read(to, 0, head.seq))}
        for sent in all_sent:
            if found := fates.get(sent["call"]):
                yield f"{sent['type']} to run {to} {found}"
            elif sent["call"] in waiting and sent["call"] not in fates:
                yield f"{sent['type']} to run {to} waits to be taken."


def _fates(records: Iterable[Record]) -> Iterator[tuple[Record, str]]:
    """The first record of each message that came to a run, and what became of it unless it was taken."""
    theirs = [record for record in records if "sent_by" in record.detail]
    seconds = {record.detail["held"]: record for record in theirs if "held" in record.detail}
    for first in messages.received(theirs):
        last = seconds.get(first.seq, first)
        if "why" in last.detail:
            yield first, f"was not taken: {last.detail['why']}"
        else:
            yield first, "is deferred, and waits for a state that takes it." if last.kind == "defer" else ""
