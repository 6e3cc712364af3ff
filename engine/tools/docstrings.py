"""Splitting a docstring into a tool's description and its parameters' descriptions, so that no text is lost.

Only the entries of parameters are taken out. All else stays as it was written, whatever its heading.
docstring_parser is not used for that, since it drops what it does not know.
"""

import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

from stateward.engine.core.introspect import without_partials

_TITLE = r"(?i:(?:keyword |other )?(?:args|arguments|params|parameters)|attributes|receives)"
_NAMES = r"(?P<names>[*\\]*\w+(?:\s*,\s*[*\\]*\w+)*)"
_GOOGLE_ENTRY = re.compile(rf"{_NAMES}\s*(?:\((?P<type>.*?)\)\s*)?:(?P<text>.*)")
_NUMPY_ENTRY = re.compile(rf"{_NAMES}(?:\s*:(?P<type>.*))?")
_FIELD = re.compile(
    r"[:@](?:param|parameter|arg|argument|key|keyword|kwarg)\s+(?:(?P<type>[^:]*)\s)?"
    r"(?P<names>[*\\]*\w+)\s*:(?P<text>.*)"
)
_TYPE_FIELD = re.compile(r"[:@]type\s+(?P<names>[*\\]*\w+)\s*:(?P<type>.*)")


def read_docstring(function: Callable[..., Any], names: Collection[str]) -> tuple[str, dict[str, str]]:
    """What the function does, and what each of `names` is, from Google's, NumPy's or Sphinx's style."""
    return _Docstring(docstring_of(function), names).split()


def docstring_of(function: Callable[..., Any]) -> str:
    return inspect.getdoc(without_partials(function)) or ""


class _Docstring:
    """The lines of a docstring, from which the entries of parameters are taken one by one."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self._text, self._lines, self._names = text, text.splitlines(), names
        self._taken: set[int] = set()
        self._notes: dict[str, list[str]] = {}

    def split(self) -> tuple[str, dict[str, str]]:
        lines, at = self._lines, 0
        while at < len(lines):
            line, below = lines[at].strip(), "".join(lines[at + 1 : at + 2]).strip()
            if re.fullmatch(f"{_TITLE}:?", line) and _is_underline(below):
                at = self._take_section(at, at + 2, _NUMPY_ENTRY)
            elif re.fullmatch(f"{_TITLE}:", line):
                at = self._take_section(at, at + 1, _GOOGLE_ENTRY)
            elif line.startswith((":", "@")):
                at = self._take_entry(at, _FIELD.fullmatch(line) or _TYPE_FIELD.fullmatch(line))
            else:
                at += 1
        if not self._taken:
            return self._text, {}
        rest = "\n".join(line for at, line in enumerate(lines) if at not in self._taken)
        notes = {name: " ".join(" ".join(words).split()) for name, words in self._notes.items()}
        return re.sub(r"\n\s*\n", "\n\n", rest).strip(), notes

    def _take_section(self, title: int, start: int, entry: re.Pattern[str]) -> int:
        """Take its entries, and its title if nothing is left under that. Return the line after them."""
        lines, at = self._lines, self._next_text(start)
        depth = self._depth(at)
        is_indented, is_empty = depth > self._depth(title), True
        while self._depth(at) >= depth and at < len(lines):
            found = entry.fullmatch(lines[at].strip())
            is_ours = found and self._named(found) and not _is_underline("".join(lines[at + 1 : at + 2]))
            if not is_ours and not is_indented and self._is_heading(at):
                break
            end = self._take_entry(at, found if is_ours else None)
            # A paragraph that follows a section with no indentation is not part of it.
            if at not in self._taken and (is_indented or end > at + 1):
                is_empty = False
            at = self._next_text(end)
        if is_empty and self._next_text(start) in self._taken:
            self._taken.update(range(title, start))
        return max(at, start)

    def _take_entry(self, at: int, found: re.Match[str] | None) -> int:
        """Take this line and those indented under it, if it is about our parameters. Return the line after them."""
        end = at + 1
        while self._depth(following := self._next_text(end)) > self._depth(at):
            end = following + 1
        if found and (names := self._named(found)):
            parts = found.groupdict("")
            words = [_beyond_a_type(parts["type"]), parts.get("text", ""), *self._lines[at + 1 : end]]
            for name in names:
                self._notes.setdefault(name, []).extend(words)
            self._taken.update(range(at, end))
        return end

    def _named(self, found: re.Match[str]) -> list[str]:
        """The parameters that an entry is about; none, if any of its names is not a parameter."""
        names = [name.strip().lstrip("*\\") for name in found["names"].split(",")]
        return names if all(name in self._names for name in names) else []

    def _is_heading(self, at: int) -> bool:
        below = "".join(self._lines[at + 1 : at + 2])
        return _is_underline(below) or bool(re.fullmatch(r"[A-Z][\w ]*:", self._lines[at].strip()))

    def _next_text(self, at: int) -> int:
        while at < len(self._lines) and not self._lines[at].strip():
            at += 1
        return at

    def _depth(self, at: int) -> int:
        """A line's indentation, or -1 past the end."""
        return len(self._lines[at]) - len(self._lines[at].lstrip()) if at < len(self._lines) else -1


def _is_underline(line: str) -> bool:
    return re.fullmatch(r"-{3,}|={3,}", line.strip()) is not None


def _beyond_a_type(written: str) -> str:
    """The schema has the type. But `{"fast", "slow"}` or `int, in cents` says more, so that is kept."""
    parts = re.split(r"\||\bor\b", re.sub(r"\[[^\"']*\]|,? ?\boptional\b", "", written))
    is_a_type = all(re.fullmatch(r"(?:[A-Za-z_][\w.]*)?", part.strip()) for part in parts)
    return "" if is_a_type else f"({written.strip()})"
