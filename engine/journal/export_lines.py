"""The lines of an export, and the checksums which prove that it is whole.

The first line is `{"stateward": 2}`, and the last is `{"end": ...}`. Every line after the first has a `checksum`,
which covers its own values and the checksum before it. So a line that is changed, dropped, doubled or moved shows at
that place, and a file that is cut has no last line. Format 1 had neither checksums nor a last line.

Checksums cover values and not their spelling, so a file may be saved again with other spacing, escapes, line ends or
order of keys. Programs such as jq also write 1.0 as 1, so a line lists the paths of such numbers in `floats`.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from stateward.engine.core.errors import StoreError

FORMAT = 2

Line = dict[str, Any]
NumberedLines = Iterator[tuple[int, Line]]

_SPACE = re.compile(r"\s*")
_MAYBE_A_WHOLE_FLOAT = re.compile(r"\d(\.0\b|e\+)")
_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
# ASCII, so that no editor or reader can take a character inside a string for the end of a line.
_compact = json.JSONEncoder(separators=(",", ":")).encode


def write(lines: Iterable[Line]) -> Iterator[str]:
    """The text of an export that holds these lines."""
    yield _compact({"stateward": FORMAT}) + "\n"
    checksum = ""
    for number, content in enumerate(itertools.chain(lines, [None]), 2):
        line = content or {"end": {"lines": number}}
        text = _canonical(line)
        checksum = _checksum(checksum, text)
        if _MAYBE_A_WHOLE_FLOAT.search(text) and (floats := list(_whole_floats(line, []))):
            line = line | {"floats": floats}
        yield _compact(line | {"checksum": checksum}) + "\n"


def read(text: str, name: str) -> tuple[int, NumberedLines]:
    """An export's format, and its lines with their numbers. Damage raises `StoreError` when it is reached."""
    lines = _parse(text, name)
    match next(lines, None):
        case None:
            raise StoreError(f"{name} is empty. Give it a file that `stateward export` wrote.")
        case _, {"stateward": int(version)} if version > FORMAT:
            raise StoreError(f"{name} has format {version}, from a newer Stateward. Upgrade Stateward.")
        case number, header if _compact(header) not in ('{"stateward":1}', '{"stateward":2}'):
            raise bad_line(name, number, f'an export starts with {{"stateward": {FORMAT}}}')
        case _, {"stateward": 1}:
            return 1, _without_checksums(lines, name)
        case _:
            return FORMAT, _verified(lines, name)


def bad_line(name: str, number: int, why: str) -> StoreError:
    return StoreError(
        f"line {number} of {name} cannot be read ({why}), so nothing was imported. "
        "Give it a whole file that `stateward export` wrote."
    )


def _parse(text: str, name: str) -> NumberedLines:
    """Each JSON object in the text, with the number of the line on which it starts. It may take several."""
    decoder = json.JSONDecoder(parse_int=lambda digits: -0.0 if digits == "-0" else int(digits))
    number, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        number += text.count("\n", start, space.end())
        is_first, start = end == 0, space.end()
        try:
            line, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise bad_line(name, number, f"it is not whole JSON: {error.msg.removesuffix(' at')}") from None
        except (ValueError, RecursionError):
            raise bad_line(name, number, "it holds a number too long, or values nested too deep") from None
        if not isinstance(line, dict):
            raise bad_line(name, number, "it is not a JSON object")
        if "stateward" in line and not is_first:
            raise bad_line(name, number, "another export starts here, and each must be a file of its own")
        yield number, line


def _without_checksums(lines: NumberedLines, name: str) -> NumberedLines:
    for number, line in lines:
        if "checksum" in line or "end" in line:
            raise bad_line(name, number, "it is of format 2, and the first line says format 1")
        yield number, line


def _verified(lines: NumberedLines, name: str) -> NumberedLines:
    checksum, number = "", 1
    for number, line in lines:
        stated = line.pop("checksum", None)
        try:
            _restore_floats(line, line.pop("floats", ()))
            checksum = _checksum(checksum, _canonical(line))
            matches = stated == checksum
        except (LookupError, TypeError, OverflowError, RecursionError):
            matches = False
        if not matches:
            raise StoreError(
                f"{name} is damaged: line {number} does not match its checksum, so nothing was imported. It was "
                "changed, or lines were dropped, added or moved there. Copy the file again, or export again."
            )
        if "end" in line:
            for extra, _ in lines:
                raise bad_line(name, extra, f"the export ended on line {number}")
            return
        yield number, line
    raise StoreError(
        f"{name} is cut short after line {number}, so nothing was imported. Copy the file again, or export again."
    )


def _checksum(previous: str, text: str) -> str:
    return hashlib.blake2b(f"{previous}{text}".encode(), digest_size=8).hexdigest()


def _whole_floats(value: Any, path: list[str | int]) -> Iterator[list[str | int]]:
    if isinstance(value, float) and value.is_integer():
        yield path
    elif isinstance(value, dict | list | tuple):
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _whole_floats(part, [*path, step])


def _restore_floats(line: Line, paths: Any) -> None:
    for path in paths:
        holder: Any = line
        for step in path[:-1]:
            holder = holder[step]
        if type(holder[path[-1]]) not in (int, float):
            raise TypeError
        holder[path[-1]] = float(holder[path[-1]])
