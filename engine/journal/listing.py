"""A `Query` as SQL whose cost does not grow with the runs that it leaves out.

Each filter has an index that gives its runs newest first. A query walks one of them, tests its other filters row by
row, and stops at its limit. If it has several filters, the store first finds out which has the fewest runs.

| Filter | Index | Its groups, of which a query reads the newest of each and merges them |
|---|---|---|
| status | `runs_listing` | Root, status and level (top or child) |
| state | `runs_state` | The same, with the inbox as one more status, and state |
| time | `runs_time` | Likewise, and block of 1,024 runs. Inside a block they are in order of time, and are sorted |
| | `runs_span` | The same with spans of 32 blocks, so that a span with few matches takes one look |
| actor, metadata | `labels_listing` | Label and level |
| inbox | `runs_inbox` | Root |

A step changes a run's state and time, and must not pay for an index. So those two are on the `rest_` columns, which are
empty while a run is "running", and the runs that are "running" are tested row by row.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple, get_args

from stateward.engine.core.records import Status
from stateward.engine.journal.rows import HEAD, INBOX
from stateward.engine.journal.starters import Starter
from stateward.engine.journal.store import BLOCK, SPAN, Query

Statement = tuple[str, list[Any]]

SAMPLE = 300
"""How far each of a query's indexes is counted, to find one with few runs."""

# These are spelled exactly as in the schemas' indexes. With `+ 0`, a planner cannot walk the primary key instead.
_LEVEL = "CASE WHEN parent IS NULL THEN 0 ELSE 1 END"
_ORDER = "n + 0"
_BLOCK = f"n / {BLOCK}"
_SPAN = f"n / {SPAN}"

BY_STATUS = "n + 0 > 0"
"""Always true. PostgreSQL may use `runs_listing` only for a statement that says this."""

_ACTIVE = f"""
    WITH RECURSIVE active (run) AS (
        SELECT parent FROM runs WHERE root == ? AND status = 'running' AND {_LEVEL} = 1 AND {BY_STATUS}
        UNION SELECT id FROM runs WHERE awaits > 0 AND owner IS NOT NULL
        UNION SELECT run FROM mail WHERE id > 0 AND refusal IS NULL
        UNION SELECT parent FROM active {{by_id}})
    SELECT n, {HEAD} FROM active {{by_id}} WHERE root = ? AND status = 'waiting' AND awaits > 0"""
"""Selects `Query.active_parents`. `id > 0` lets PostgreSQL read the mail through an index."""


class Index(NamedTuple):
    """An index that a query could walk: "status", "state", "time", "inbox", or "label" with the label."""

    name: str
    label: str = ""


def indexes(query: Query, root: str) -> list[Index]:
    """Those that serve the query's filters, with the one that usually has the fewest runs first."""
    found = [Index("label", label) for label in labels_of(query, root)]
    grouped = [Index("state")] * (query.state is not None)
    grouped += [Index("time")] * (query.since is not None or query.before is not None)
    if not grouped and query.inbox:
        return [Index("inbox"), *found]
    if not grouped and (query.status is not None or not found):
        grouped = [Index("status")]
    return grouped + found if query.inbox else found + grouped


def groups_of(query: Query, index: Index) -> list[str]:
    """The statuses to walk in the index by status, state or time."""
    statuses: list[str] = list(dict.fromkeys(get_args(Status) if query.status is None else query.status))
    if index.name == "status":
        return statuses
    return [INBOX] if query.inbox else statuses + [INBOX] * ("waiting" in statuses)


def labels_of(query: Query, root: str) -> list[str]:
    return Starter(query.actor, query.metadata or {}).labels(root)


def plain(query: Query, table: str) -> Statement:
    """For one parent's children, for every run, and for a store of format 1, which has none of these indexes."""
    where, values = _tests(query, {"root == ?": query.root, "parent == ?": query.parent})
    order = "n" if query.parent is None else _ORDER
    return f"SELECT n, {HEAD} FROM {table} WHERE {where} ORDER BY {order} DESC {_limit(query.limit)}", values


class Listing:
    """The statements for one query on the runs of one root. `lookup` is the store's `SQLStore._lookup`."""

    def __init__(self, query: Query, root: str, lookup: str) -> None:
        self._query, self._root, self._lookup = query, root, lookup
        self._levels = [0] if query.top_level else [0, 1]

    def page(self, index: Index) -> Statement:
        """It is one statement, so a run whose status changes meanwhile is listed once."""
        query, root = self._query, self._root
        groups = list(self._groups(index, f"n, {HEAD}", self._where(index), query.limit))
        if query.active_parents:
            where, values = self._where(index, any_status=True)
            active = _ACTIVE.format(by_id=self._lookup.format("id == run"))
            groups.append((f"{active} AND {where}", [root, root, *values]))
        return _union(groups)

    def size(self, index: Index) -> Statement:
        """How many runs a walk of the index would come to, counted up to `SAMPLE`."""
        sql, values = _union(list(self._groups(index, "1", ("1 = 1", []), SAMPLE)))
        return f"SELECT count(*) FROM ({sql} LIMIT {SAMPLE}) AS found", values

    def counts(self, index: Index) -> Statement:
        sql, values = _union(list(self._groups(index, "machine, state, status", self._where(index), None)))
        return f"SELECT machine, state, status, count(*) FROM ({sql}) AS found GROUP BY 1, 2, 3", values

    def _where(self, index: Index, any_status: bool = False) -> Statement:
        """Tests that no index on `runs` can serve, so that the planner keeps to the one that was chosen."""
        where, values = _tests(self._query, {}, any_status)
        if self._query.inbox:
            where += " AND coalesce(asks, '') <> ''"
        for label in labels_of(self._query, self._root):
            if any_status or label != index.label:
                where += " AND (SELECT 1 FROM labels AS also WHERE also.run_n = n AND also.label = ?) = 1"
                values.append(label)
        return where, values

    def _groups(self, index: Index, columns: str, tests: Statement, limit: int | None) -> Iterator[Statement]:
        query, root, (where, values) = self._query, self._root, tests

        def newest(source: str, *given: Any, order: str = _ORDER) -> Statement:
            below, cursor = all_of({f"{order} < ?": query.below})
            page = "" if limit is None else f"ORDER BY {order} DESC {_limit(limit)}"
            return f"SELECT {columns} FROM {source} AND {below} AND {where} {page}", [
                *given,
                *cursor,
                *values,
            ]

        if index.name == "inbox":
            yield newest("runs WHERE root == ? AND asks IS NOT NULL", root)
        elif index.name == "label":
            source = f"labels {self._lookup.format('n = run_n')} WHERE label = ? AND level = "
            yield from (newest(f"{source}{level}", index.label, order="run_n + 0") for level in self._levels)
        else:
            for status, level in product(groups_of(query, index), self._levels):
                group = f"root == ? AND rest_status = ? AND {_LEVEL} = {level}"
                # A held fork may be "running", and is walked with those.
                if status == INBOX and not query.inbox:
                    group += " AND status <> 'running'"
                if index.name == "status" or status == "running":
                    source = f"runs WHERE root == ? AND status = ? AND {_LEVEL} = {level} AND {BY_STATUS}"
                    yield newest(source, root, status)
                elif index.name == "state":
                    yield newest(f"runs WHERE {group} AND rest_state == ?", root, status, query.state)
                else:
                    yield self._by_time(group, status, columns, tests, limit)

    def _by_time(
        self, group: str, status: str, columns: str, tests: Statement, limit: int | None
    ) -> Statement:
        """Counts the matches in each block, from the newest, until there are enough. Then it reads those blocks.

        On coming to a span it first counts the span's runs of the right time. If they are fewer than a page, it marks
        the span with a `here` of -1 to be read whole, and passes over its blocks.
        """
        query, (where, values), in_group = self._query, tests, [self._root, status]
        times, bounds = all_of({"rest_time >= ?": query.since, "rest_time < ?": query.before})
        last = (2**62 if query.below is None else query.below) // BLOCK
        in_time, timing = f"{group} AND {times}", [*in_group, *bounds]
        matches, matching = f"{in_time} AND {where}", [*timing, *values]
        most = 2**62 if limit is None or limit < 0 else int(limit)
        per_span = SPAN // BLOCK
        older = f"(CASE WHEN here < 0 THEN block - block % {per_span} ELSE block END - 1)"
        found = "newer + CASE WHEN here < 0 THEN 0 ELSE here END"

        def count(test: str) -> str:
            return f"(SELECT count(*) FROM (SELECT 1 FROM runs WHERE {test} LIMIT {most}) AS few)"

        def read(test: str) -> str:
            return f"SELECT {columns} FROM blocks {self._lookup.format(f'{test} AND {matches}')}"

        sql = f"""
            WITH RECURSIVE blocks (block, here, newer, is_start) AS (
                SELECT (SELECT {_BLOCK} FROM runs WHERE {group} AND {_BLOCK} <= ? ORDER BY {_BLOCK} DESC LIMIT 1) + 1,
                    CAST(0 AS bigint), CAST(0 AS bigint), 1
                UNION ALL SELECT {older},
                    CASE WHEN (is_start = 1 OR ({older} + 1) % {per_span} = 0)
                        AND {count(f"{_SPAN} = {older} / {per_span} AND {in_time}")} < {most}
                    THEN -1 ELSE {count(f"{_BLOCK} = {older} AND {matches}")} END,
                    {found}, 0
                FROM blocks WHERE {older} >= 0 AND {found} < {most})
            {read(f"{_BLOCK} = block")} WHERE here > 0
            UNION ALL {read(f"{_SPAN} = block / {per_span}")} WHERE here < 0
            {"" if limit is None else f"ORDER BY 1 DESC LIMIT {most}"}"""
        return sql, [*in_group, last, *timing, *matching * 3]


def all_of(tests: dict[str, Any]) -> Statement:
    """The tests whose value is not None. Values stay out of the text, so that one plan serves every page."""
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given) or "1 = 1", list(given.values())


def _union(groups: list[Statement]) -> Statement:
    sql = " UNION ALL ".join(f"SELECT * FROM ({sql}) AS newest" for sql, _ in groups)
    return sql, [value for _, values in groups for value in values]


def _tests(query: Query, more: dict[str, Any], any_status: bool = False) -> Statement:
    """The conditions of a `WHERE`, without those whose value is None."""
    tests = {
        "state = ?": query.state, "machine = ?": query.machine, "updated >= ?": query.since,
        "updated < ?": query.before, "n - 0 < ?": query.below, **more,
    }  # fmt: skip
    given, values = all_of(tests)
    where = ["parent IS NULL" if query.top_level else "1 = 1", given]
    if query.status is not None and not any_status:
        status = "status" if query.parent is not None else "status || ''"
        where.append(f"{status} IN ({', '.join('?' for _ in query.status) or 'NULL'})")
        values += query.status
    return " AND ".join(where), values


def _limit(limit: int | None) -> str:
    return "" if limit is None else f"LIMIT {int(limit)}"
