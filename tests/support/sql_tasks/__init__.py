"""Small questions to answer in SQL, and the means to check an answer by running it."""

import contextlib
import sqlite3
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

SCHEMA = """\
CREATE TABLE customers (id, name, city, age);
CREATE TABLE products (id, name, category, price, stock); -- category: 'book', 'toy', 'tool'
CREATE TABLE orders (id, customer_id, product_id, quantity, status); -- status: 'open', 'shipped', 'cancelled'
"""
_ROWS_SHOWN, _MAX_STEPS = 3, 1_000_000
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


class Task(NamedTuple):
    """A question, a query that answers it, and one that nearly does."""

    name: str
    question: str
    reference: str
    near_miss: str


_DATA = tomllib.loads(Path(__file__).with_name("tasks.toml").read_text("utf-8"))
PILOT, SCORED = ([Task(*row) for row in _DATA[part]] for part in ("pilot", "scored"))
TASKS = {task.name: task for task in (*PILOT, *SCORED)}


def rows(sql, database):
    """Raises `sqlite3.Error` for a query that is wrong, writes, or does not end."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(SCHEMA + _DATA["databases"][database])
        connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
        )
        connection.set_progress_handler(lambda: True, _MAX_STEPS)
        found = connection.execute(sql).fetchall()
    return [tuple(round(value, 6) if isinstance(value, float) else value for value in row) for row in found]


def fault(task, sql, database="example"):
    """The database's error, or how the result differs from the expected one in any order. Empty if it is right."""
    try:
        found = rows(sql, database)
    except sqlite3.Error as error:
        return f"SQLite error: {error}"
    expected = rows(task.reference, database)
    if Counter(found) == Counter(expected):
        return ""
    if found and len(found[0]) != len(expected[0]):
        wanted = f"{len(expected[0])}, as in {_shown(expected[:1])}"
        return f"The query returns {len(found[0])} column(s), but should return {wanted}."
    return f"The query returns {_shown(found)}, but should return {_shown(expected)}."


def is_solved(task, sql):
    """A query that is right on the example only by luck, or by copying the feedback, fails on the other database."""
    return not fault(task, sql, "example") and not fault(task, sql, "held_out")


def _shown(rows):
    shown = ", ".join(f"({', '.join(map(repr, row))})" for row in rows[:_ROWS_SHOWN])
    more = f" and {len(rows) - _ROWS_SHOWN} more rows" * (len(rows) > _ROWS_SHOWN)
    return shown + more or "no rows"
