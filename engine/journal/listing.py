"""A `Query` as SQL whose cost does not grow with the runs that it leaves out.

The index `runs_listing` keeps runs in order of creation within each root, status and level (top or child). A query
reads the newest of each such group that it covers, and merges them. No step changes those columns, so the index costs
a step nothing. That is also why `state` and `updated` are not indexed, and are tested row by row.
"""

from itertools import product
from typing import Any, get_args

from stateward.engine.core.records import Status
from stateward.engine.journal.rows import HEAD
from stateward.engine.journal.store import Query

Statement = tuple[str, list[Any]]

# These two are spelled exactly as in the schemas' indexes. With `+ 0`, a planner cannot walk the primary key instead.
_LEVEL = "CASE WHEN parent IS NULL THEN 0 ELSE 1 END"
_ORDER = "n + 0"

_ACTIVE = f"""
    WITH RECURSIVE active (run) AS (
        SELECT parent FROM runs WHERE root == ? AND status = 'running' AND {_LEVEL} = 1
        UNION SELECT id FROM runs WHERE awaits > 0 AND owner IS NOT NULL
        UNION SELECT run FROM mail WHERE id > 0 AND refusal IS NULL
        UNION SELECT parent FROM active {{by_id}})
    SELECT n, {HEAD} FROM active {{by_id}} WHERE root = ? AND status = 'waiting' AND awaits > 0"""
"""Selects `Query.active_parents`. `id > 0` lets PostgreSQL read the mail through an index."""


def plain(query: Query, table: str) -> Statement:
    """For one parent's children, for every run, and for a store of format 1, which has no `runs_listing`."""
    where, values = _filters(query, {"root == ?": query.root, "parent == ?": query.parent})
    if query.status is not None:
        where += f" AND status IN ({', '.join('?' for _ in query.status) or 'NULL'})"
        values += query.status
    order = "n" if query.parent is None else _ORDER
    return f"SELECT n, {HEAD} FROM {table} WHERE {where} ORDER BY {order} DESC {_limit(query)}", values


def indexed(query: Query, root: str, lookup: str) -> Statement:
    """For the runs of one root. It is one statement, so a run whose status changes meanwhile is listed once.

    `lookup` is the store's `SQLStore._lookup`.
    """
    where, filters = _filters(query, {})
    statuses = dict.fromkeys(get_args(Status) if query.status is None else query.status)
    groups, values = [], []
    for status, level in product(statuses, [0] if query.top_level else [0, 1]):
        groups.append(
            f"SELECT * FROM (SELECT n, {HEAD} FROM runs WHERE root == ? AND status = ? AND {_LEVEL} = {level} "
            f"AND {where} ORDER BY {_ORDER} DESC {_limit(query)}) AS newest"
        )
        values += [root, status, *filters]
    if query.active_parents:
        active = _ACTIVE.format(by_id=lookup.format("id == run"))
        groups.append(f"SELECT * FROM ({active} AND {where}) AS parents")
        values += [root, root, *filters]
    return " UNION ALL ".join(groups), values


def _filters(query: Query, more: dict[str, Any]) -> Statement:
    """The conditions of a `WHERE`, without those whose value is None."""
    tests = {"state = ?": query.state, "updated >= ?": query.since, "updated < ?": query.before, **more}
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(["parent IS NULL" if query.top_level else "1 = 1", *given]), list(given.values())


def _limit(query: Query) -> str:
    return "" if query.limit is None else f"LIMIT {int(query.limit)}"
