"""The inbox: what a person needs to know of each run that waits for one, read from the end of its journal."""

import contextlib
import functools
import itertools
import json
from dataclasses import dataclass
from typing import Any

from stateward.engine.core.approvers import Approver
from stateward.engine.core.builtin import holds
from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.errors import RunNotFound, failure_message
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import ToolCallFailed, ToolCallRequested, ToolCallSucceeded
from stateward.engine.journal import held_queries
from stateward.engine.journal.cautions import describe_fork
from stateward.engine.journal.doubts import unchecked_calls
from stateward.engine.journal.filters import cursor_of
from stateward.engine.journal.incidents import is_failure
from stateward.engine.journal.starters import starter
from stateward.engine.journal.store import Head, Query, Store, WaitKind, not_found

_PAGE = 25
_MAX_READ = 500
"""How far back a journal is read for what was tried."""
_MAX_TRIED = 20
_MAX_LINE = 300
_MAX_ARGUMENTS = 100
_UNKNOWN = " may or may not have taken effect"


@dataclass(frozen=True, slots=True)
class InboxItem:
    """A run that waits for a person, as `Agent.inbox` lists it.

    Every field is JSON data, so `dataclasses.asdict(item)` can be sent to a web page. Times are in seconds since
    1970.

    Attributes:
        id: The id of the run that waits.
        seq: How many records the run had. If it has more by the time of `Agent.apply`, it is left alone.
        chat: The id of its top-level ancestor, or its own id if it has no parent.
        machine: The name of its machine.
        state: The state that it waits in.
        kind: Why it waits: `"approval"`, `"question"`, `"escalation"`, `"handed_over"`, `"held"` for a fork that
            has not been resumed, `"event"` for any other wait, or `"in_doubt"` for a chat that is listed only
            because of its calls in `in_doubt`.
        asked: The call to approve, the question to answer, or else the events that the run takes.
        why: The reason that was given, or the failure that led here. It may be empty.
        tried: The last 20 tool calls and failures of this turn, oldest first, one line each.
        newer_queries: What the user has written since, which the chat has not read yet. It may take the request
            back.
        deadline: When the run's next timer is due, or None if it has none.
        created: When the run started.
        updated: When its last record was written.
        takes: The tags of the events that it can be sent.
        event: The `"type"` and the `"data"` of the event with which it entered its state.
        actor: Who started the top-level run.
        metadata: The metadata that the top-level run was started with.
        cursor: Pass it as `after=` to list the items that follow this one.
        in_doubt: The calls whose outcome is unknown, and for which nobody has sent `CallChecked`. Each has the
            tool's `"name"`, its `"arguments"`, its idempotency `"key"`, and `"why"` it is in doubt.
        approvers: For a call that has named approvers, in words: who must answer now, who has approved it, and who
            asked for it if that is not the chat's `actor`. Otherwise it is empty.
    """

    id: str
    seq: int
    chat: str
    machine: str
    state: str
    kind: WaitKind
    asked: str
    why: str
    tried: list[str]
    newer_queries: list[str]
    deadline: float | None
    created: float
    updated: float
    takes: list[str]
    event: dict[str, Any]
    actor: str | None
    metadata: dict[str, Any]
    cursor: str | None
    in_doubt: list[dict[str, Any]]
    approvers: str


def inbox(store: Store, query: Query) -> list[InboxItem]:
    """The items of a query that has `inbox` set. A run that is deleted meanwhile is left out."""
    reader, items = _Reader(store), []
    for head in store.heads(query):
        with contextlib.suppress(RunNotFound):
            items.append(reader.item(head))
    return items


def item_of(store: Store, head: Head) -> InboxItem:
    """The item of one run, whose head must have `asks`."""
    return _Reader(store).item(head)


class _Reader:
    """Makes one page of items, and reads each ancestor once however many of its children wait."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ancestor = functools.cache(self._read_ancestor)

    def item(self, head: Head) -> InboxItem:
        store = self._store
        top, tried, queries = self._context(head, turn := self._turn(head))
        entry = next(filter(_enters_a_state, turn), None) or store.last(head, _enters_a_state)
        if entry is None:
            raise not_found(head.id)
        actor, metadata = starter(store, top)
        assert head.asks is not None
        asked, why = ("resume", describe_fork(store, head)) if head.asks == "held" else _of_wait(head, entry)
        in_doubt = unchecked_calls(store, head)
        if in_doubt and (head.asks == "in_doubt" or entry.data.get("kind") == "unknown"):
            names = " and ".join(dict.fromkeys(call["name"] for call in in_doubt))
            asked, why = CallChecked.__tag__, f"Nobody knows whether {names} took effect."
            tried = [line for line in tried if head.asks != "in_doubt" and not _is_of_a_doubt(line)]
        return InboxItem(
            head.id, head.seq, top.id, head.machine, head.state, head.asks, asked, why, tried, queries, head.deadline,
            head.created, head.updated, list(head.takes), {"type": entry.type, "data": entry.data}, actor,
            dict(metadata), cursor_of(head), in_doubt, _approvers(entry, actor),
        )  # fmt: skip

    def _read_ancestor(self, id: str) -> tuple[Head, list[str], list[str]] | None:
        head = self._store.head(id)
        return None if head is None else self._context(head, self._turn(head))

    def _context(self, head: Head, turn: list[Record]) -> tuple[Head, list[str], list[str]]:
        """The top of its family; and with its ancestors', what it has tried and the queries that it holds."""
        above = None if head.parent is None else self._ancestor(head.parent)
        top, tried, queries = above or (head, [], [])
        arguments = {r.data["call"]: r.data["arguments"] for r in turn if holds(r, ToolCallRequested)}
        own = [line[:_MAX_LINE] for record in reversed(turn) if (line := _attempt(record, arguments))]
        return top, [*tried, *own][-_MAX_TRIED:], held_queries.in_chat(self._store, head, lambda: queries)

    def _turn(self, head: Head) -> list[Record]:
        """Its records back to the outside event that last moved it, newest first."""
        records = []
        for record in itertools.islice(self._store.newest_first(head, _PAGE), _MAX_READ):
            records.append(record)
            if record.origin == "outside" and record.target is not None:
                break
        return records


def _enters_a_state(record: Record) -> bool:
    return record.target is not None


def _of_wait(head: Head, entry: Record) -> tuple[str, str]:
    """What is asked, and why. The assistant's events are known by their fields, which a user's may have too."""
    data = entry.data
    why = _failure(data) if data.keys() >= {"kind", "message"} else str(data.get("reason") or "")
    if head.asks == "approval" and data.keys() >= {"name", "arguments"}:
        return f"{data['name']}({json.dumps(data['arguments'], ensure_ascii=False)})", why
    if head.asks == "question" and "text" in data:
        return str(data["text"]), why or (f"{data['name']} asks it" if "name" in data else "")
    return " or ".join(head.takes), why or f"{entry.row or entry.type} led to {head.state}"


def _approvers(entry: Record, owner: str | None) -> str:
    data = entry.data
    if entry.type != "ApprovalRequested" or not {"approver", "index"} <= data.keys():
        return ""
    parts = [f"Waits for {Approver.model_validate(data['approver'])}."]
    if (requester := data.get("requester")) != owner:
        parts.append(f"Asked for by {requester or 'nobody named'}, who did not start this chat.")
    parts += [
        f"Approved by {by or 'nobody named'} as {step['name']}." for step, by in data.get("approved", ())
    ]
    return " ".join(parts)


def _is_of_a_doubt(attempt: str) -> bool:
    return " failed: unknown: " in attempt or attempt.endswith(_UNKNOWN)


def _attempt(record: Record, arguments: dict[str, Any]) -> str | None:
    """`arguments` has those of each call, by its key."""
    data = record.data
    if holds(record, ToolCallSucceeded):
        return f"{_call(data['name'], arguments.get(data['call']))} succeeded"
    if holds(record, ToolCallFailed):
        return f"{_call(data['name'], arguments.get(data['call']))} failed: {_failure(data)}"
    if is_failure(record):
        return f"{record.source} failed: {_failure(record.data)}"
    if holds(record, ChildEnded):
        child = record.data["child"]
        call = child["payload"] if child["type"] == "ToolAnswered" else {}
        call = json.loads(call) if isinstance(call, str) else call
        if call.keys() >= {"name", "ending", "content"}:  # a call of the assistant's that ran as a child
            made = _call(call["name"], call.get("arguments"))
            if call["ending"] == "unknown":
                return made + _UNKNOWN
            return f"{made} succeeded" if call["ending"] == "ok" else f"{made} failed: {call['content']}"
        return f"{child['id']} ended as {child['status']}"
    return None


def _call(name: str, arguments: dict[str, Any] | str | None) -> str:
    """The arguments are data or JSON text, or None if they lie further back than was read."""
    if arguments is None:
        return name
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return f"{name}({text if len(text) <= _MAX_ARGUMENTS else text[: _MAX_ARGUMENTS - 3] + '...'})"


def _failure(data: dict[str, Any]) -> str:
    return ": ".join(str(part) for part in (data["kind"], data["message"] and failure_message(data)) if part)
