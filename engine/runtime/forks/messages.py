"""The messages of a fork: those that were on their way inside its family, and those that it might send again."""

from collections.abc import Iterable, Iterator, Sequence

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Forked
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import EventSent
from stateward.engine.journal import messages
from stateward.engine.journal.store import Write
from stateward.engine.runtime.backend import within


def under_way(writes: Sequence[Write]) -> list[tuple[str, str]]:
    """Where the copy of a sender has sent what the copy of its receiver has not had: the posts to make.

    The first write is of the top of the fork.
    """
    top, posts = writes[0], list[tuple[str, str]]()
    originals = [record.data["run"] for record in top.records if holds(record, Forked)]
    taken = {write.head.id: {record.key for record in write.records} for write in writes}
    for write in writes:
        for sent in (record.data for record in write.records if holds(record, EventSent)):
            places = (within(sent["to"], original) for original in originals)
            copy = next((top.head.id + place for place in places if place is not None), None)
            if copy is not None and copy in taken and sent["call"] not in taken[copy]:
                posts.append((copy, messages.body_of(write.head.id, sent)))
    return posts


def sent_outside(top: str, records: Iterable[Record]) -> Iterator[str]:
    """In words, the messages in these records to runs outside the family of `top`."""
    for record in records:
        if holds(record, EventSent) and within((sent := record.data)["to"], top) is None:
            yield f"the message {sent['type']} to run {sent['to']!r}"
