"""A store that lasts as long as the process."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from stateward.engine.core.records import Record
from stateward.engine.journal import search
from stateward.engine.journal.incidents import Incident, between, find_incidents
from stateward.engine.journal.memory_index import HeadIndex
from stateward.engine.journal.starters import own_labels
from stateward.engine.journal.store import (
    MESSAGE,
    REMOTE,
    Entry,
    Head,
    Query,
    Store,
    StoredEnvelope,
    Write,
    addressee,
)
from stateward.engine.loop import forking

_KEY = attrgetter("key")


class MemoryStore(Store):
    """A store that keeps runs in memory, for as long as the process lasts.

    An agent with no `store=` makes one for itself. Make one yourself and pass it to several agents to have them
    share runs, as processes share a file. Its methods are for the engine's use.
    """

    in_memory = True

    def __init__(self) -> None:
        self._version = 0
        self._numbers = itertools.count(1)
        self._heads: dict[str, Head] = {}
        self._records: dict[str, list[Record]] = {}
        self._index = HeadIndex()
        self._snapshots: dict[str, str] = {}
        self._incidents: dict[str, tuple[int, list[Incident]]] = {}
        """By run: how many of its records have been looked through, and what they held. It is filled when asked for."""
        self._keys: dict[str, set[str]] = {}
        self._mail: dict[int, StoredEnvelope] = {}
        self._entries: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self.after_fork()
        forking.register(self)

    def after_fork(self) -> None:
        """The child process has its own copy of the store, in which no owner is alive."""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting = 0  # threads in `wait`
        self._owners: set[str] = set()

    def commit(self, writes: Sequence[Write]) -> list[bool]:
        with self._lock:
            applied = [*map(self._apply, writes)]
            self._touch()
        return applied

    def _apply(self, write: Write) -> bool:
        head = write.head
        old = self._heads.get(head.id)
        if old is not write.old and _version(old) != _version(write.old):
            return False
        if any(map(_KEY, write.records)):
            if any(self.seen(run, key) for run, key in write.claimed_keys):
                return False
            for record in filter(_KEY, write.records):
                self._keys.setdefault(addressee(record), set()).add(str(record.key))
        if old is None:
            self._index.add(head, own_labels(write))
        elif not (head.owner and head.owner == old.owner and head.status == old.status == "running"):
            self._index.move(old, head)  # an owner's step changes nothing that is indexed
        self._heads[head.id] = head
        self._records.setdefault(head.id, []).extend(write.records)
        if write.snapshot is not None:
            self._snapshots[head.id] = write.snapshot
        if write.answers:
            for number, refusal in write.answers.items():
                if (mail := self._mail.pop(number, None)) and refusal is not None:
                    self._mail[number] = replace(mail, refusal=refusal)
        if write.wake is not None and head.parent is not None:
            self.post(head.parent, write.wake)
        for run, body in write.posts:
            if run in self._heads:
                self.post(run, body)
        return True

    def _touch(self) -> None:
        self._version += 1
        if self._waiting:
            self._changed.notify_all()

    def head(self, run: str) -> Head | None:
        return self._heads.get(run)

    def heads(self, query: Query) -> list[Head]:
        with self._lock:
            return list(itertools.islice(self._matching(query), query.limit))

    def _matching(self, query: Query) -> Iterator[Head]:
        parents = self._active_parents() if query.active_parents else set()
        for number, run in self._index.newest_first(query, parents):
            head = self._heads[run]
            if (
                query.root in (None, head.root)
                and (query.status is None or head.status in query.status or run in parents)
                and query.state in (None, head.state)
                and query.machine in (None, head.machine)
                and not (query.top_level and head.parent is not None)
                and not (query.inbox and head.asks is None)
                and (query.since is None or head.updated >= query.since)
                and (query.before is None or head.updated < query.before)
            ):
                head.number = int(number)
                yield head

    def incidents(self, root: str | None, since: float | None, before: float | None) -> list[Incident]:
        with self._lock:
            heads = self._matching(Query(root, since=since))
            return between((each for head in heads for each in self._incidents_in(head)), since, before)

    def incidents_of(self, families: Sequence[str]) -> list[Incident]:
        with self._lock:
            runs = (run for family in families for run in self._index.family(family))
            return [each for run in runs for each in self._incidents_in(self._heads[run])]

    def _incidents_in(self, head: Head) -> list[Incident]:
        read, found = self._incidents.get(head.id, (0, []))
        if read < head.seq:
            found += find_incidents(head.root, head.machine, self._records[head.id][read:], self.graph)
            self._incidents[head.id] = head.seq, found
        return found

    def _active_parents(self) -> set[str]:
        found = set()
        for run in (*self._index.at_work(), *(mail.run for mail in self._unanswered())):
            head = self._heads.get(run)
            while head is not None:
                if head.status == "waiting" and head.awaits > 0:
                    found.add(head.id)
                head = self._heads.get(head.parent or "")
        return found

    def records(self, run: str, after: int, upto: int) -> list[Record]:
        return self._records.get(run, [])[after:upto]

    def snapshot(self, run: str) -> str | None:
        return self._snapshots.get(run)

    def seen(self, run: str, key: str) -> bool:
        return key in self._keys.get(run, ())

    def delete(self, heads: Sequence[Head]) -> bool:
        with self._lock:
            if any(_version(self._heads.get(head.id)) != head.version for head in heads):
                return False
            gone = {head.id for head in heads}
            for run in gone:
                self._index.drop(self._heads[run])
                for table in (self._heads, self._records, self._snapshots, self._keys, self._incidents):
                    table.pop(run, None)
            self._mail = {number: mail for number, mail in self._mail.items() if mail.run not in gone}
            for space, entries in self._entries.items():
                self._entries[space] = {key: e for key, e in entries.items() if e.run not in gone}
            self._touch()
        return True

    def acquire_lease(self) -> str:
        self._owners.add(owner := f"owner-{next(self._numbers)}")
        return owner

    def release_lease(self, owner: str) -> None:
        self._owners.discard(owner)

    def alive(self, owner: str) -> bool:
        return owner.startswith(REMOTE) or owner in self._owners

    def due(self, root: str, now: float, limit: int) -> tuple[list[str], float | None]:
        with self._lock:
            due, following = self._index.due(root, now, limit)
            for run in (*(mail.run for mail in self._unanswered()), *self._index.leased()):
                head = self._heads[run]
                if head.root == root and head.phase != "held" and not self.alive(head.owner or ""):
                    due.append(run)
        return list(dict.fromkeys(due))[:limit], following

    def post(self, run: str, body: str) -> int:
        with self._lock:
            number = next(self._numbers)
            self._mail[number] = StoredEnvelope(number, run, body)
            self._touch()
        return number

    def mail(self, *, run: str | None = None, owner: str | None = None) -> list[StoredEnvelope]:
        with self._lock:
            if run is not None:
                return [mail for mail in self._unanswered() if mail.run == run]
            return [mail for mail in self._unanswered() if self._heads[mail.run].owner == owner]

    def newest_messages(self, root: str) -> dict[str, int]:
        with self._lock:
            found = (
                (self._heads[mail.run], mail.id)
                for mail in self._unanswered()
                if mail.body.startswith(MESSAGE)
            )
            return {head.id: number for head, number in found if head.root == root and head.phase != "held"}

    def _unanswered(self) -> list[StoredEnvelope]:
        return [mail for mail in self._mail.values() if mail.refusal is None and mail.run in self._heads]

    def poll_receipt(self, mail: int) -> StoredEnvelope | None:
        with self._lock:
            found = self._mail.get(mail)
            return self._mail.pop(mail) if found and found.refusal is not None else found

    def wait(self, version: object, seconds: float) -> object:
        with self._lock:
            self._waiting += 1
            self._changed.wait_for(lambda: self._version != version, seconds)
            self._waiting -= 1
            return self._version

    def entries(self, space: str, key: str | None = None) -> dict[str, str]:
        with self._lock:
            entries = self._entries[space]
            keys = sorted(entries) if key is None else entries.keys() & {key}
            return {name: entries[name].value or "" for name in keys}

    def put(self, space: str, entries: Sequence[Entry]) -> None:
        with self._lock:
            for entry in entries:
                self._entries[space][entry.key] = entry
                if entry.value is None:
                    del self._entries[space][entry.key]

    def update(self, space: str, key: str, change: Callable[[str | None], str | None]) -> str | None:
        with self._lock:
            value = change(self.entries(space, key).get(key))
            self.put(space, [Entry(key, value)])
        return value

    def search(self, space: str, query: str, limit: int) -> dict[str, str]:
        return search.rank(self.entries(space), query, limit)

    def close(self) -> None:
        """It has no connections."""


def _version(head: Head | None) -> int | None:
    return None if head is None else head.version
