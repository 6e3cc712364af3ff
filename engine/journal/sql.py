"""What the SQL stores have in common.

In this SQL `?` stands for a value, and `==` compares names. To SQLite that is plain `=`. PostgreSQL cannot index
a long text, so there the schema defines it as a comparison that its indexes can serve.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from stateward.engine.core.records import Record
from stateward.engine.journal import listing, rows, texts
from stateward.engine.journal.incidents import Incident, find_incidents
from stateward.engine.journal.store import MESSAGE, Entry, Head, Query, Store, StoredEnvelope, Write

T = TypeVar("T")

ENTRY = "FROM entries WHERE space == ? AND key == ?"
KEPT_WITH_A_RUN = ("records", "texts", "keys", "snapshots", "mail", "entries")
"""The tables that are indexed by a run's id. `labels` goes by its number, and `incidents` by its family."""
ALLOW_DELETE = "UPDATE runs SET version = -1"
"""Marks a run for deletion. The schema refuses to delete an unmarked one, which stops a worker of format 1."""
POST = "INSERT INTO mail (run, body) VALUES (?, ?)"
_MAIL = "SELECT id, run, body, refusal FROM mail"


class Transaction(Protocol):
    """A connection of either database, inside a transaction."""

    def execute(self, sql: str, values: Sequence[Any], /) -> Any: ...


class SQLStore(Store):
    """The part of a store that is the same SQL on SQLite and on PostgreSQL."""

    _name: str
    """What errors call it."""
    _indexed_name = "{}"
    """The SQL for what an index holds of a name."""
    _lookup = "CROSS JOIN runs ON {}"
    """A join that looks up runs for each row on its left. The planner must not be free to start with `runs`."""

    @abstractmethod
    def _all(self, sql: str, *values: Any) -> list[Any]: ...

    @abstractmethod
    def _transact(self, work: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    def _put(self, db: Transaction, space: str, entry: Entry) -> None: ...

    @abstractmethod
    def _is_current(self) -> bool:
        """Whether it has the latest format. An older one is read as it is, so that looking changes nothing."""

    def _lock_entries(self, db: Transaction, space: str, keys: Sequence[str]) -> None:
        """Lock these entries, whether or not they exist, if a transaction alone does not exclude other writers."""

    def head(self, run: str) -> Head | None:
        found = self._all(f"SELECT {rows.HEAD} FROM {self._runs_table()} WHERE id == ?", run)
        return rows.to_head(found[0]) if found else None

    def heads(self, query: Query) -> list[Head]:
        if not self._is_current():
            from stateward.engine.journal import unindexed

            return unindexed.heads(self, query, self._plain)
        if query.parent is not None or query == Query():
            return self._plain(query)
        found = [row for each, index in self._plans(query) for row in self._all(*_flat(each.page(index)))]
        found.sort(key=itemgetter(0), reverse=True)
        if query.limit is not None and query.limit > 0:  # to SQLite a negative limit is none
            del found[int(query.limit) :]
        return list(map(rows.to_listed_head, found))

    def counts(self, query: Query) -> Counter[tuple[str, str, str]]:
        if not self._is_current():
            return super().counts(query)
        counts = Counter[tuple[str, str, str]]()
        for each, index in self._plans(replace(query, limit=None)):
            for machine, state, status, count in self._all(*_flat(each.counts(index))):
                counts[machine, state, status] += count
        return counts

    def _plain(self, query: Query) -> list[Head]:
        return list(map(rows.to_listed_head, self._all(*_flat(listing.plain(query, self._runs_table())))))

    def _plans(self, query: Query) -> Iterator[tuple[listing.Listing, listing.Index]]:
        """For each root that the query covers: its statements, and the index to walk."""
        if query.status is not None and not query.status:
            return
        for root in self._roots() if query.root is None else [query.root]:
            each, indexes = listing.Listing(query, root, self._lookup), listing.indexes(query, root)
            if len(indexes) > 1:
                sizes = {index: self._all(*_flat(each.size(index)))[0][0] for index in indexes}
                indexes.sort(key=sizes.__getitem__)
            yield each, indexes[0]

    def incidents(self, root: str | None, since: float | None, before: float | None) -> list[Incident]:
        if not self._is_current():
            from stateward.engine.journal import unindexed

            return unindexed.incidents(self, root, since, before)
        where, values = listing.all_of({"root = ?": root, "time >= ?": since, "time < ?": before})
        found = self._all(f"SELECT {rows.INCIDENT} FROM incidents WHERE {where}", *values)
        return list(map(Incident._make, found))

    def incidents_of(self, families: Sequence[str]) -> list[Incident]:
        if not self._is_current():
            from stateward.engine.journal import unindexed

            return unindexed.incidents_of(self, families)
        found = self._lookup.replace("runs", "incidents").format("family == column1")
        sql = f"SELECT {rows.INCIDENT} FROM (VALUES {{}}) AS given {found}"
        return list(map(Incident._make, self._in_batches(sql, families)))

    def _incidents_in(self, write: Write) -> list[Incident]:
        """Call it before the transaction, since it may read a graph."""
        return list(find_incidents(write.head.root, write.head.machine, write.records, self.graph))

    def versions_of(self, runs: Sequence[str]) -> dict[str, int]:
        if not self._is_current():
            return super().versions_of(runs)
        lookup = self._lookup.format("id == column1")
        return dict(self._in_batches(f"SELECT id, version FROM (VALUES {{}}) AS given {lookup}", runs))

    def waiting_children(self, parents: Sequence[str]) -> list[Head]:
        if not self._is_current():
            return super().waiting_children(parents)
        children = self._lookup.format("parent == column1 AND status = 'waiting'")
        found = self._in_batches(f"SELECT {rows.HEAD} FROM (VALUES {{}}) AS given {children}", parents)
        return list(map(rows.to_head, found))

    def _in_batches(self, sql: str, items: Sequence[str], *values: str) -> Iterator[Any]:
        """Run a query whose `{}` stands for a list of `items`, since a statement takes only so many values."""
        for start in range(0, len(items), 500):
            batch = items[start : start + 500]
            yield from self._all(sql.format(", ".join(["(?)"] * len(batch))), *values, *batch)

    def _runs_table(self) -> str:
        return "runs" if self._is_current() else rows.RUNS_OF_FORMAT_1

    def _roots(self) -> Iterator[str]:
        """Every root, at one index lookup each. `SELECT DISTINCT` would read every run."""
        root, given = self._indexed_name.format("root"), self._indexed_name.format("?")
        sql = (
            f"SELECT root FROM runs WHERE {root} {{}} {given} AND {listing.BY_STATUS} ORDER BY {root} LIMIT 1"
        )
        found = self._all(sql.format(">="), "")
        while found:
            yield found[0][0]
            found = self._all(sql.format(">"), found[0][0])

    def records(self, run: str, after: int, upto: int) -> list[Record]:
        sql = f"SELECT {rows.RECORD} FROM records WHERE run == ? AND seq > ? AND seq <= ? ORDER BY seq"
        found = self._all(sql, run, after, upto)
        if len(found) < upto - after and (head := self.head(run)) and head.seq >= upto:
            raise rows.damaged(self._name, f"records of run {run!r} are missing")
        digests = list({digest for row in found for digest in texts.references(row[5])})
        sql = "SELECT digest, text FROM texts WHERE run == ? AND digest IN ({})"
        long_texts = dict(self._in_batches(sql, digests, run))
        return rows.to_records(found, long_texts, after, self._name)

    def snapshot(self, run: str) -> str | None:
        found = self._all("SELECT snapshot FROM snapshots WHERE run == ?", run)
        return found[0][0] if found else None

    def seen(self, run: str, key: str) -> bool:
        return bool(self._all("SELECT 1 FROM keys WHERE run == ? AND key == ?", run, key))

    def mail(self, *, run: str | None = None, owner: str | None = None) -> list[StoredEnvelope]:
        whose = "run == ?" if run is not None else "(SELECT owner FROM runs WHERE runs.id == mail.run) = ?"
        sql = f"{_MAIL} WHERE refusal IS NULL AND {whose} ORDER BY id"
        return [StoredEnvelope(*row) for row in self._all(sql, owner if run is None else run)]

    def newest_messages(self, root: str) -> dict[str, int]:
        sql = (
            "SELECT run, max(id) FROM mail WHERE body LIKE ? "
            "AND (SELECT root = ? AND phase <> 'held' FROM runs WHERE runs.id == mail.run) GROUP BY run"
        )
        return dict(self._all(sql, f"{MESSAGE}%", root))

    def poll_receipt(self, mail: int) -> StoredEnvelope | None:
        found = [StoredEnvelope(*row) for row in self._all(f"{_MAIL} WHERE id = ?", mail)]
        if found and found[0].refusal is not None:
            self._transact(lambda db: db.execute("DELETE FROM mail WHERE id = ?", (mail,)))
        return found[0] if found else None

    def entries(self, space: str, key: str | None = None) -> dict[str, str]:
        if key is None:
            return dict(self._all("SELECT key, value FROM entries WHERE space == ? ORDER BY key", space))
        return dict(self._all(f"SELECT key, value {ENTRY}", space, key))

    def put(self, space: str, entries: Sequence[Entry]) -> None:
        def work(db: Transaction) -> None:
            self._lock_entries(db, space, [entry.key for entry in entries])
            for entry in entries:
                self._put(db, space, entry)

        self._transact(work)

    def update(self, space: str, key: str, change: Callable[[str | None], str | None]) -> str | None:
        def work(db: Transaction) -> str | None:
            self._lock_entries(db, space, [key])
            found = db.execute(f"SELECT value {ENTRY}", (space, key)).fetchall()
            old = found[0][0] if found else None
            if (new := change(old)) != old:
                self._put(db, space, Entry(key, new))
            return new

        return self._transact(work)


def _flat(statement: listing.Statement) -> tuple[Any, ...]:
    return (statement[0], *statement[1])
