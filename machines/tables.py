"""Rows from CSV, JSON Lines or a JSON array, as people and spreadsheets save them, read as they arrive."""

import codecs
import csv
import io
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True, slots=True)
class Row:
    """One row: its `location` in the file, and its non-empty `cells` by column, or else its `problem`."""

    location: str
    cells: dict[str, str]
    problem: str = ""


class Table:
    """Reads the named `columns`, each listed with its possible headings, the likeliest first.

    A line is the header if it has a column from each group in `needs`. Lines before it are titles.
    """

    def __init__(self, columns: Mapping[str, Sequence[str]], needs: Sequence[Sequence[str]]) -> None:
        self._columns = {name: [_normalised(heading) for heading in known] for name, known in columns.items()}
        self._needs = needs
        *first, last = (group[0] for group in needs)
        self.requirement = f"It needs the columns {', '.join(first)} and {last}."

    def rows(self, chunks: Iterable[bytes], *, live: bool = False) -> Iterator[Row]:
        """Raises `ValueError` if it is no such table. `live` never reads ahead, so a cell cannot span lines."""
        lines = ((n, line) for n, line in enumerate(_lines(chunks), 1) if not line.startswith("```"))
        titles: list[str] = []
        for number, line in lines:
            if re.match(r'\s*\{\s*("|$)', line):
                for at, text in itertools.chain([(number, line)], lines):
                    if text.strip():
                        yield self._json_line(f"line {at}", text)
                return
            if not titles and re.match(r"\s*\[\s*(\{|\]|$)", line):
                yield from self._array("\n" * (number - 1) + line + "".join(text for _, text in lines))
                return
            for delimiter in _DELIMITERS:
                if self._is_header(header := _split(line, delimiter)):
                    yield from self._csv(header, delimiter, lines, live)
                    return
            if line.strip():
                titles.append(line)
            if len(titles) > _MAX_TITLE_LINES:
                break
        if titles and ("\0" in titles[0] or titles[0].startswith(("PK\3", "\ufffd"))):
            raise ValueError("it is not CSV or JSON. From a spreadsheet, save it as CSV.")
        if titles:
            likeliest = max(titles, key=lambda line: max(map(line.count, _DELIMITERS))).strip()[:80]
            raise ValueError(f"it has no header, or {likeliest!r} lacks a column. {self.requirement}")

    def _column_indexes(self, headings: Iterable[str]) -> dict[str, list[int]]:
        """Where each column is. If several of its headings are present, the likeliest wins."""
        present = defaultdict(list)
        for index, heading in enumerate(headings):
            present[_normalised(heading)].append(index)
        return {
            name: present[heading]
            for name, known in self._columns.items()
            for heading in reversed(known)
            if heading in present
        }

    def _is_header(self, cells: list[str]) -> bool:
        indexes = self._column_indexes(cells)
        return all(any(name in indexes for name in group) for group in self._needs)

    def _csv(self, header: list[str], delimiter: str, lines: Lines, live: bool) -> Iterator[Row]:
        indexes = self._column_indexes(header)
        width = max(n + 1 for n, heading in enumerate(header) if heading.strip())
        for number, line in lines:
            location, cells = f"line {number}", _split(line, delimiter)
            if cells and cells[-1].endswith("\n"):  # inside quotes
                rest = itertools.chain([line], () if live else (text for _, text in lines))
                reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
                try:
                    cells = next(reader)
                except csv.Error:
                    lost = f", which hides the next {reader.line_num - 1:,} lines" * (reader.line_num > 1)
                    yield Row(location, {}, f"a quote is not closed{lost}. Close it.")
                    continue
            filled = [n for n, cell in enumerate(cells) if cell.strip()]
            if not filled or cells == header or (len(cells) < width and line.startswith("#")):
                continue
            if filled[-1] >= width:
                problem = f"it does not fit the header. Put quotes round a cell with {delimiter!r}."
                yield Row(location, {}, problem)
            else:
                yield _row(location, indexes, cells)

    def _json_line(self, location: str, text: str) -> Row:
        try:
            return self._object(location, json.loads(text.rstrip(", \n")))
        except (ValueError, RecursionError):
            return Row(location, {}, f"{text.strip()[:60]!r} is not JSON. Put one whole object on each line.")

    def _array(self, text: str) -> Iterator[Row]:
        try:
            items = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not CSV or JSON ({error}).") from None
        return (self._object(f"item {number}", item) for number, item in enumerate(items, 1))

    def _object(self, location: str, item: Any) -> Row:
        if not isinstance(item, dict):
            return Row(location, {}, f"it is not a JSON object. {self.requirement}")
        cells = ["" if v is None else v if isinstance(v, str) else json.dumps(v) for v in item.values()]
        return _row(location, self._column_indexes(item), cells)


def _row(location: str, indexes: Mapping[str, list[int]], cells: list[str]) -> Row:
    found = {}
    for name, columns in indexes.items():
        values = {cells[n].strip() for n in columns if n < len(cells)} - {""}
        if len(values) > 1:
            return Row(location, {}, f"two columns give its {name}: {sorted(values)}. Rename one.")
        for value in values:
            if "\ufffd" in value:
                return Row(location, {}, f"{value[:60]!r} is not UTF-8. Save the file as CSV UTF-8.")
            found[name] = value
    return Row(location, found)


def _normalised(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell too long for the csv module
        return [line.rstrip("\n")]


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    chunks, start = iter(chunks), b""
    while len(start) < 4 and (more := next(chunks, b"")):
        start += more
    decoder = codecs.getincrementaldecoder(json.detect_encoding(start))("replace")
    newlines, rest = io.IncrementalNewlineDecoder(decoder, translate=True), ""
    for chunk in itertools.chain([start], chunks):
        *whole, rest = (rest + newlines.decode(chunk)).split("\n")
        # Concatenated files have a byte order mark at the start of each part.
        yield from (line.lstrip("\ufeff") + "\n" for line in whole)
    if rest := (rest + newlines.decode(b"", final=True)).strip("\n\x1a"):
        yield rest + "\n"
