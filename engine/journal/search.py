"""Full-text search with FTS5, for the stores that run in this process."""

import sqlite3

from stateward.engine.journal.texts import words

TABLE = "CREATE VIRTUAL TABLE words USING fts5(text, tokenize='porter unicode61 remove_diacritics 2')"


def any_word(query: str) -> str:
    """An FTS5 query for any of the words. Quoted, so that nothing in the text is taken as syntax."""
    return " OR ".join(f'"{word}"' for word in dict.fromkeys(words(query)[:200])) or '""'


def rank(texts: list[str], query: str, limit: int) -> list[int]:
    """The indexes of the texts that match, best first."""
    db = sqlite3.connect(":memory:")
    try:
        db.execute(TABLE)
        db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", enumerate(texts))
        sql = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?"
        return [index for (index,) in db.execute(sql, (any_word(query), limit))]
    finally:
        db.close()
