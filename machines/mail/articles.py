"""Full-text search over a folder of the writer's past articles."""

import re
import sqlite3
import threading
from pathlib import Path

from pydantic import BaseModel

from stateward.machines.mail.text import decode, one_line, parse_html, tidy, visible_text

_SUFFIXES = (".md", ".markdown", ".txt", ".rst", ".html", ".htm")
_MAX_WORDS = 64
_MAX_HITS = 3
# A whole mail can be the query, and these words would make every article a hit.
_STOP_WORDS = re.compile(
    "a|about|all|also|am|an|and|any|anything|are|articles?|as|at|be|been|best|but|by|can|could|d|dear|did|do"
    "|does|for|from|fwd|had|has|have|he|hello|her|hi|his|how|i|if|in|is|it|its|know|let|like|ll|m|me|more|my"
    "|new|next|no|not|of|on|one|or|our|out|please|re|regards|s|samples?|see|send|she|so|some|t|thanks?|that"
    "|the|their|them|then|there|they|this|to|up|us|ve|was|we|week|were|what|when|which|who|will|with|would"
    "|write|written|you|your"
)


class Hit(BaseModel, frozen=True):
    """An article that matched. `file` is for the writer; only `title` and `url` go to the client."""

    title: str
    url: str
    file: str


class Articles:
    """An FTS5 index in memory, which takes in new, changed and removed files before each search."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._indexed: dict[str, tuple[int, int]] = {}
        self._db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._db.execute(
            "CREATE VIRTUAL TABLE article USING fts5"
            "(title, body, url UNINDEXED, file UNINDEXED, tokenize='porter unicode61 remove_diacritics 2')"
        )

    def __del__(self) -> None:
        self._db.close()

    def search(self, text: str) -> tuple[Hit, ...]:
        distinct = dict.fromkeys(re.findall(r"\w+", text.lower()))
        words = [word for word in distinct if not _STOP_WORDS.fullmatch(word)]
        if not words:
            return ()
        query = " OR ".join(f'"{word}"' for word in words[:_MAX_WORDS])  # quoted, so none is an operator
        with self._lock:
            self._refresh()
            rows = self._db.execute(
                "SELECT title, url, file, bm25(article, 5.0, 1.0) AS score FROM article "
                "WHERE article MATCH ? ORDER BY score, file LIMIT ?",
                (query, _MAX_HITS),
            ).fetchall()
        # Scores are negative. An article far behind the best one shares only a stray word with the query.
        return tuple(Hit(title=t, url=u, file=f) for t, u, f, score in rows if score <= rows[0][3] / 3)

    def _refresh(self) -> None:
        if not self._folder.is_dir():
            raise FileNotFoundError(f"the folder of articles, {self._folder}, is not there")
        found = {}
        for path in self._folder.rglob("*"):
            name = path.relative_to(self._folder)
            hidden = any(part.startswith(".") for part in name.parts)
            if path.suffix.lower() in _SUFFIXES and not hidden and path.is_file():
                status = path.stat()
                found[name.as_posix()] = (status.st_mtime_ns, status.st_size)
        for file, _ in self._indexed.items() - found.items():
            self._db.execute("DELETE FROM article WHERE file = ?", (one_line(file),))
            del self._indexed[file]
        for file, stamp in found.items() - self._indexed.items():
            row = (*_read(self._folder / file), one_line(file))
            self._db.execute("INSERT INTO article VALUES (?, ?, ?, ?)", row)
            self._indexed[file] = stamp


def _read(path: Path) -> tuple[str, str, str]:
    """The article's title, text and address on the web."""
    text = tidy(decode(path.read_bytes()))
    if path.suffix.lower() in (".html", ".htm"):
        page = parse_html(text)
        heading, link = page.title or page.h1, page.select_one("link[rel=canonical][href]")
        title, url = heading.get_text() if heading else "", str(link["href"]) if link else ""
        text = visible_text(page)
    else:
        title = _first_match(text, r"^title\s*[:=]\s*(.+)", r"^#+ +(.+)", r"\A(\w.{0,100})$")
        url = _first_match(text, r"^(?:url|link|canonical_url)\s*[:=]\s*(\S+)")
    text = re.sub(r"https?://\S+", "", text)
    return one_line(title or path.stem), text, one_line(url) if url.startswith("http") else ""


def _first_match(text: str, *patterns: str) -> str:
    matches = (re.search(pattern, text, re.MULTILINE | re.IGNORECASE) for pattern in patterns)
    return next((match[1].strip("\"'") for match in matches if match), "")
