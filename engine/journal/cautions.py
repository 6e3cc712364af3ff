"""What a person must have read before they approve a call. An action on many runs leaves such a call out."""

from dataclasses import dataclass

from stateward.engine.core.builtin import holds
from stateward.engine.core.events import Forked
from stateward.engine.core.records import Record
from stateward.engine.journal import held_queries
from stateward.engine.journal.store import Head, Store


@dataclass(frozen=True, slots=True)
class Cautions:
    """The reasons to read a waiting call before approving it. It is false if there are none."""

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
    entry = store.last(head, lambda record: record.target is not None)
    return str(entry.data.get("reason") or "") if entry and entry.type == "ApprovalRequested" else ""


def describe_fork(store: Store, head: Head) -> str:
    """Which run a held fork was made from, and which of that run's effects it may repeat."""
    note = _fork_note(store, head)
    return "" if note is None else _in_words(note)


def fork_warning(store: Store, head: Head) -> str:
    """An event or a resume releases a held fork, which may then do again what its original has done."""
    if head.phase == "held" and (note := _fork_note(store, head)) and note.detail.get("repeats"):
        return f"{_in_words(note)}."
    parent = store.head(head.parent) if head.parent else None
    return fork_warning(store, parent) if parent else ""


def _fork_note(store: Store, head: Head) -> Record | None:
    return store.last(head, lambda record: holds(record, Forked))


def _in_words(note: Record) -> str:
    repeats = note.detail.get("repeats")
    risk = f", and may do again: {'; '.join(repeats)}" if repeats else ""
    return f"it is a fork of {note.data['run']}{risk}"
