"""Rows from CSV, JSON Lines or a JSON array, as people and spreadsheets save them, read as they arrive."""

import csv
import functools
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100
# A code fence, a ruled line, psql's count of rows, an appended file's byte order mark, and DOS's end of file.
_NOISE = re.compile(r"^```.*|^(?=.*---)[-+|: ]+$|^\(\d+ rows?( affected)?\)$|[\ufeff\x1a\n]")
Lines = Iterator[tuple[int, str]]


@dataclass(slots=True)
class Row:
    """One row: its `location` in the file, and its `problem` or else its non-empty `cells` by column."""

    location: str
    problem: str = ""
    delimiter: str = ""
    titles: str = ""
    cells: dict[str, str] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)
    """The non-empty cells that are in none of the table's columns, by heading."""

    @property
    def ignored(self) -> str:
        """A sentence to end a message with, since the cause may be in a column that was not read."""
        return f" Columns not read: {', '.join(map(repr, self.others))[:200]}." if self.others else ""

    def need(self, column: str) -> str:
        if self.problem or column not in self.cells:
            raise ValueError(self.problem or f"it has no {column}. Fill that in, or remove the row.")
        return self.cells[column]


@dataclass(eq=False)
class Table:
    """Reads the `columns`, each with patterns for its headings, the likeliest first.

    The patterns see a heading as its lower-case letters and digits: "Latency (ms)" is "latencyms".
    A line is the header if it has a column from each group in `needs`. Lines before it are titles.
    """

    columns: dict[str, list[str]]
    needs: list[list[str]]

    def rows(self, source: str, *, live: bool = False) -> Iterator[Row]:
        """Read a file, or "-" for standard input. `live` never reads ahead, so a cell cannot span lines.

        Raises `ValueError` if it cannot be read, or is no such table.
        """
        try:
            raw: Any = sys.stdin.buffer if source == "-" else io.FileIO(source)
            # Not stdin's own buffer, since Python aborts at exit if a thread is still waiting inside that.
            file = io.BufferedReader(getattr(raw, "raw", raw))
            with io.TextIOWrapper(file, json.detect_encoding(file.peek()), "replace") as text:
                yield from self._rows(enumerate((_NOISE.sub("", line) + "\n" for line in text), 1), live)
        except OSError as error:
            raise ValueError(f"{error.strerror}. Give a CSV or JSON file, or - for standard input.") from None
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"it is not CSV or JSON ({error}).") from None

    def _rows(self, lines: Lines, live: bool) -> Iterable[Row]:
        titles, near_misses = "", []
        for number, line in islice(lines, _MAX_TITLE_LINES):
            rest = chain([(number, line)], lines)
            if re.match(r'\s*\{\s*("|$)', line):
                return (self._json(f"line {n}", line) for n, line in rest if line.strip())
            if not titles and re.match(r"\s*\[\s*(\{|\]|$)", line):
                items = json.loads("\n" * (number - 1) + "".join(line for _, line in rest))
                return (self._json(f"item {n}", json.dumps(item)) for n, item in enumerate(items, 1))
            for delimiter in _DELIMITERS:
                found = _find(self, *(header := _split(line, delimiter)))
                if not (missing := [group[0] for group in self.needs if not found.keys() & group]):
                    return self._csv(header, delimiter, titles, lines, live)
                near_misses.append(missing)
            titles += line.lstrip()
        if re.match("PK\3|\ufffd|.*\0", titles):
            raise ValueError("it is not CSV or JSON. From a spreadsheet, save it as CSV.")
        if titles:
            lacking = min(near_misses, key=len)
            cause = f"it has no header, or the header lacks a column for {' or '.join(lacking)}."
            raise ValueError(f"{cause} Add or rename one.")
        return ()

    def _csv(self, header: list[str], delimiter: str, titles: str, lines: Lines, live: bool) -> Iterator[Row]:
        width = max(n for n, heading in enumerate(header, 1) if heading.strip())
        for number, line in lines:
            row, cells = Row(f"line {number}", delimiter=delimiter, titles=titles), _split(line, delimiter)
            if cells and cells[-1].endswith("\n"):  # inside quotes
                rest = chain([line], () if live else (text for _, text in lines))
                reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
                try:
                    cells = next(reader)
                except csv.Error:
                    lost = f", which hides the next {reader.line_num - 1:,} lines" * (reader.line_num > 1)
                    row.problem = f"a quote is not closed{lost}. Close it."
            if "".join(cells[width:]).strip():
                row.problem = f"it does not fit the header. Put quotes round a cell with {delimiter!r}."
            is_comment = len(cells) < width and line.startswith("#")
            if row.problem or ("".join(cells).strip() and cells != header and not is_comment):
                yield self._fill(row, header, cells)

    def _json(self, location: str, text: str) -> Row:
        try:
            item = json.loads(text.rstrip(", \n"))
            cells = ["" if value is None else str(value) for value in item.values()]
            if item and all(isinstance(value, dict | list) for value in item.values()):
                raise ValueError
        except (ValueError, RecursionError, AttributeError):
            fix = 'Write one flat object for each row, as pandas does with orient="records".'
            return Row(location, f"{text.strip()[:60]!r} is not JSON for a row. {fix}")
        return self._fill(Row(location), item, cells)

    def _fill(self, row: Row, headings: Iterable[str], cells: list[str]) -> Row:
        found = _find(self, *headings)
        for heading, cell in zip(headings, map(str.strip, cells), strict=False):
            columns = [column for column in found if heading in found[column]]
            if cell and not columns:
                row.others[heading.strip()] = cell
            for column in columns:
                if cell and row.cells.setdefault(column, cell) != cell:
                    row.problem = f"two columns give its {column}. Rename the one with {cell[:60]!r}."
                if "\ufffd" in cell:
                    row.problem = f"{cell[:60]!r} is not UTF-8. Save the file as CSV UTF-8."
        return row


@functools.lru_cache
def _find(table: Table, *headings: str) -> dict[str, list[str]]:
    """The headings of each column. If several kinds are present, the likeliest wins."""
    names = {heading: re.sub(r"[\W_]", "", heading).casefold() for heading in headings}
    return {
        column: found
        for column, patterns in table.columns.items()
        for pattern in reversed(patterns)
        if (found := [heading for heading in names if re.fullmatch(pattern, names[heading])])
    }


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell too long for the csv module
        return [line.rstrip("\n")]
