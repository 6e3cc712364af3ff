"""What `stateward show` says of the messages that have not been taken, from either end."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from stateward.engine.core.builtin import holds
from stateward.engine.core.vocabulary import EventSent
from stateward.engine.journal import messages
from stateward.engine.journal.store import Store
from stateward.engine.runtime.outcome import Outcome


def untaken(store: Store, run: Outcome) -> Iterator[str]:
    """A line for each message to or from the run that waits, or was refused."""
    for data in map(json.loads, messages.waiting_for(store, run.id).values()):
        yield f"{data['event'][0]} from run {data['sender']['run']} waits to be taken."
    for record in messages.received(run.records):
        if "why" in record.detail:
            yield f"{record.type} from run {record.detail['sent_by']} was not taken: {record.detail['why']}"
    by_receiver = defaultdict[str, list[dict[str, Any]]](list)
    for record in run.records:
        if holds(record, EventSent) and (sent := record.data)["to"] != run.id:
            by_receiver[sent["to"]].append(sent)
    for to, all_sent in by_receiver.items():
        waiting, head = set(map(messages.key_of, messages.waiting_for(store, to).values())), store.head(to)
        if head is None:
            yield f"Run {to}, to which it sent, is no longer in the store."
            continue
        refusals = {r.key: r.detail.get("why") for r in messages.received(store.read(to, 0, head.seq))}
        for sent in all_sent:
            if why := refusals.get(sent["call"]):
                yield f"{sent['type']} to run {to} was not taken: {why}"
            elif sent["call"] in waiting and sent["call"] not in refusals:
                yield f"{sent['type']} to run {to} waits to be taken."
