"""Full-text search: the words of an entry, and FTS5 for the stores that run in this process."""

import contextlib
import json
import re
import sqlite3
from collections.abc import Iterator, Mapping

TABLE = "CREATE VIRTUAL TABLE words USING fts5(text, tokenize='porter unicode61 remove_diacritics 2')"


def any_word(query: str) -> str:
    """An FTS5 query for any of the words. Quoted, so that nothing in the text is taken as syntax."""
    return " OR ".join(f'"{word}"' for word in dict.fromkeys(words(query)[:200])) or '""'


def rank(entries: Mapping[str, str], query: str, limit: int) -> dict[str, str]:
    """The entries that match, best first."""
    items = list(entries.items())
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute(TABLE)
        db.executemany(
            "INSERT INTO words (rowid, text) VALUES (?, ?)", enumerate(searchable(*i) for i in items)
        )
        sql = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?"
        return dict(items[index] for (index,) in db.execute(sql, (any_word(query), limit)))


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def searchable(key: str, value: str) -> str:
    """The key and the values of an entry, without JSON's punctuation and escapes."""
    return " ".join((key, *_leaves(json.loads(value))))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif value is not None:
        yield str(value)
