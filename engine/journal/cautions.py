"""What a person must have read before they approve a call. An action on many runs leaves such a call out."""

from collections.abc import Iterator
from dataclasses import dataclass

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Forked
from stateward.engine.core.records import Record
from stateward.engine.journal import held_queries
from stateward.engine.journal.store import Head, Store

_PAGE = 25


@dataclass(frozen=True, slots=True)
class Cautions:
    """False if there are none."""

    queries: list[str]
    """What its user has written since, perhaps to take the request back."""
    warning: str
    """Why it may repeat an effect, or ""."""

    def __bool__(self) -> bool:
        return bool(self.queries or self.warning)

    def __str__(self) -> str:
        written = f"Its user has written since: {self.queries[-1][:100]!r}." if self.queries else ""
        warned = f"It may repeat an effect: {self.warning}" if self.warning else ""
        return f"{written} {warned}".strip()


def cautions(store: Store, head: Head) -> Cautions:
    return Cautions(held_queries.in_chat(store, head), _of_call(store, head) or fork_warning(store, head))


def _of_call(store: Store, head: Head) -> str:
    entry = next((record for record in _newest_first(store, head) if record.target is not None), None)
    return str(entry.data.get("reason") or "") if entry and entry.type == "ApprovalRequested" else ""


def fork_warning(store: Store, head: Head) -> str:
    """An event or a resume releases a held fork, which may then do again what its original has done."""
    if head.phase == "held":
        note = next((record for record in _newest_first(store, head) if holds(record, Forked)), None)
        if note and (repeats := note.detail.get("repeats")):
            return f"it is a fork of {note.data['run']}, and may do again: {'; '.join(repeats)}."
    parent = store.head(head.parent) if head.parent else None
    return fork_warning(store, parent) if parent else ""


def _newest_first(store: Store, head: Head) -> Iterator[Record]:
    for end in range(head.seq, 0, -_PAGE):
        yield from reversed(store.records(head.id, max(end - _PAGE, 0), end))
