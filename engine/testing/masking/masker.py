"""`Masker` finds values by their shape or their name in one pass, and replaces them everywhere in a second.

So a password that one field names as such is also masked in a sentence that gives no hint of what it is.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stateward.engine.core.credentials import MASK
from stateward.engine.core.documents import PDF, data_url, is_text
from stateward.engine.correction.scrub import PATTERNS, SHORTEST, Scrubber
from stateward.engine.hooks.redaction import PERSONAL, SECRETS, names_a_secret
from stateward.engine.testing.masking.spellings import (
    BETWEEN_WORDS,
    SPACE,
    inside_base64,
    spellings,
    unescaped,
    without_backslashes,
)
from stateward.engine.testing.masking.stand_ins import NUMBERS, StandIns, compact, in_case_of

_FILE = re.compile(r"data:([\w.+/-]+)(?:;[\w=-]+)*;base64,[A-Za-z0-9+/]+=*")
_HOME = re.compile(r'(File \\*")(?:/home/|/Users/|[A-Z]:\\+Users\\+)[^/\\"]+')
_NO_SECRET = re.compile(r"(?:null|None|true|false|True|False)\W*|[\[{].*|\*+\W*")
_AFTER_AN_ESCAPE = r"(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\\u[0-9a-f]{4})"
_NATIONAL_PHONE = re.compile(
    r"(?<![\w+-])(?<!\d[.:])(?!\d\d[./-]\d\d[./-]\d{4}\b)"  # not part of an id, a fraction or a date
    r"(?:\(?0[1-9](?:[ ./()-]{0,2}\d){7,10}(?<=\d\d)|(?:\(\d{3}\) ?|\d{3} )\d{3}[ -]\d{4})(?![\w-])"
)
"""`Redact` leaves these, since an order's number may look the same. Here a stand-in does such a number no harm."""
_NO_BREAK = re.compile("[\xa0\u2007\u202f]")
_WHOLE_WORD = 8
"""A shorter value is masked only as a whole word, so that "Ann" leaves "Announce" alone."""


class Masker:
    """Call `find` with all the data, and then `mask` with each part of it.

    It finds what `Redact` does, phone numbers with no country code, the credentials in `deps` and the environment,
    the matches of `patterns`, and `values`, whatever white space parts their words. It leaves what is in `keep`,
    where "@example.org" keeps the domain of each address there.
    """

    def __init__(
        self,
        *,
        patterns: Sequence[re.Pattern[str]] = (),
        values: Iterable[str] = (),
        keep: Iterable[str] = (),
        deps: object = None,
    ) -> None:
        self._patterns, self._keep = patterns, {value.lower() for value in keep}
        self._kinds: dict[str, tuple[str, re.Pattern[str] | None]] = {}
        self._spellings: dict[str, tuple[str, str]] = {}
        """For each spelling: the value, and that spelling of its stand-in."""
        self._lowered: list[tuple[str, str]] = []
        """Each spelling, after its longest word in lower case."""
        self._searched: set[str] = set()
        self._masked: dict[str, str] = {}
        self._files: dict[str, str] = {}
        self.replaced: dict[str, str] = {}
        """The kind of each value that `mask` has replaced."""
        for value in values:
            self._add(value, "value")
        for secret in sorted(Scrubber(deps).known()):
            self._add(secret, "secret")

    @property
    def files(self) -> int:
        """How many pictures, PDFs and other files that are not text `mask` has replaced."""
        return len(self._files)

    @property
    def patterns_found(self) -> set[re.Pattern[str] | None]:
        return {pattern for _, pattern in self._kinds.values()}

    def find(self, data: Any, name: object = None) -> None:
        if isinstance(data, dict):
            for key, part in data.items():
                self.find(key)
                self.find(part, key)
        elif isinstance(data, list | tuple):
            for part in data:
                self.find(part, name)
        elif isinstance(data, str):
            if names_a_secret(name):
                self._add_secret(data)
            self._search(data)
        elif type(data) is int:
            self._search(str(data))

    def split_ids(self, ids: Iterable[str]) -> None:
        """An id such as "chat-ann@mail.test" looks like an address. If it ends in another, mask only that part."""
        emails = {value for value, (kind, _) in self._kinds.items() if kind == "email"}
        for id in emails.intersection(ids):
            if any(id[separator.end() :] in emails for separator in re.finditer("[-_.+]", id)):
                del self._kinds[id]

    def mask(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self.mask(key): self.mask(part) for key, part in data.items()}
        if isinstance(data, list | tuple):
            return list(map(self.mask, data))
        if type(data) is int and abs(data) >= 1_000:  # an account's number; a smaller one is a count
            text = self._replace(str(data))
            return int(text) if text.removeprefix("-").isdigit() else data
        if not isinstance(data, str):
            return data
        if data not in self._masked:
            self._masked[data] = self._replace(_HOME.sub(r"\1~", _FILE.sub(self._file, data)))
        return self._masked[data]

    def values_in(self, text: str) -> list[str]:
        """The values that were found, and that this text holds too."""
        pattern, found = self._pattern_for(text)
        matches = pattern.finditer(text) if pattern else ()
        return list(dict.fromkeys(self._spellings[_spelling(match, found)][0] for match in matches))

    def _add(self, value: str, kind: str, pattern: re.Pattern[str] | None = None) -> None:
        if value.strip() and value.lower() not in self._keep:
            self._kinds.setdefault(value, (kind, pattern))

    def _add_secret(self, value: str) -> None:
        if len(value) >= SHORTEST and MASK not in value and not _NO_SECRET.fullmatch(value):
            self._add(value, "secret")

    def _search(self, text: str) -> str:
        """Returns the text as it is, for `inside_base64`."""
        if text in self._searched:
            return text
        self._searched.add(text)
        if (parsed := _as_json(text)) is not None:
            self.find(parsed)
            return text
        readable = _FILE.sub(lambda file: file[0] if is_text(file[1]) else "", text)
        plain = unescaped(readable)
        for pattern in self._patterns:
            for match in pattern.finditer(plain):
                self._add(match[0], "pattern", pattern)
        for pattern in (*SECRETS, *PATTERNS):
            for match in pattern.finditer(without_backslashes(readable)):
                self._add_secret(match[0][len(match[1]) :])
        spaced = _NO_BREAK.sub(" ", plain)
        for kind, pattern, extent in (*PERSONAL, ("phone", _NATIONAL_PHONE, len)):
            for match in pattern.finditer(spaced):
                self._add(match[0][: extent(match[0])], kind)
        inside_base64(readable, self._search)
        return text

    def _replace(self, text: str) -> str:
        text = inside_base64(text, self._replace)
        pattern, found = self._pattern_for(text)

        def stand_in(match: re.Match[str]) -> str:
            exact, spaced = map(self._spellings.get, (match[0], BETWEEN_WORDS.sub(" ", match[0])))
            value, new = exact or spaced or self._spellings[_spelling(match, found)]
            self.replaced[value] = self._kinds[value][0]
            if exact:
                return new
            spaces = iter(BETWEEN_WORDS.findall(match[0]))
            return BETWEEN_WORDS.sub(lambda own: next(spaces, own[0]), new)

        return pattern.sub(stand_in, text) if pattern else text

    def _pattern_for(self, text: str) -> tuple[re.Pattern[str] | None, list[str]]:
        """A pattern with a group for each spelling that the text may hold. One for them all would be slow."""
        if not self._spellings:
            for spelling, meaning in self._all_spellings():
                self._spellings.setdefault(spelling, meaning)
            longest_first = sorted(self._spellings, key=lambda each: -len(" ".join(self._words(each))))
            self._lowered = [(max(self._words(each), key=len).lower(), each) for each in longest_first]
        lowered = text.lower()
        found = [spelling for lower, spelling in self._lowered if lower in lowered]
        groups = (_group(self._words(spelling)) for spelling in found)
        return re.compile("|".join(groups), re.IGNORECASE) if found else None, found

    def _words(self, spelling: str) -> list[str]:
        """The parts of a spelling that any white space may come between."""
        value = self._spellings[spelling][0]
        has_words = self._kinds[value][0] in ("value", *NUMBERS) and len(value.split()) > 1
        return BETWEEN_WORDS.split(spelling) if has_words else [spelling]

    def _all_spellings(self) -> Iterator[tuple[str, tuple[str, str]]]:
        taken = {form.lower() for value in self._kinds for form in (value, compact(value), *value.split())}
        stand_ins = StandIns(taken, {kept[1:] for kept in self._keep if kept.startswith("@")})
        for value, (kind, pattern) in self._kinds.items():
            new = stand_ins.of(value, kind, pattern)
            forms = [(value, new), (value.lower(), new.lower()), (value.upper(), new.upper())]
            forms.append((value.title(), in_case_of(value.title(), new.lower())))
            if kind in NUMBERS:
                forms.append((compact(value), compact(new)))
            for form in dict.fromkeys(forms):
                yield from ((old, (value, spelled)) for old, spelled in spellings(*form).items())

    def _file(self, file: re.Match[str]) -> str:
        """What a picture or a PDF shows cannot be searched, so none of it is kept."""
        if is_text(file[1]):
            return file[0]
        content = f"{'%PDF-1.4 ' * (file[1] == PDF)}masked file {len(self._files) + 1}"
        return self._files.setdefault(file[0], data_url(file[1], content.encode()))


def _as_json(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _spelling(match: re.Match[str], found: list[str]) -> str:
    return found[(match.lastindex or 1) - 1]


def _group(words: list[str]) -> str:
    spelling = " ".join(words)
    before, after = (
        _neighbours(edge) if len(spelling) < _WHOLE_WORD else "" for edge in (spelling[0], spelling[-1])
    )
    return (
        f"(?:(?<!{before})|{_AFTER_AN_ESCAPE})" * bool(before)
        + f"({SPACE.join(map(re.escape, words))})"
        + f"(?!{after})" * bool(after)
    )


def _neighbours(edge: str) -> str:
    """What would make a longer word or number of one with this at its edge. Not all scripts part words by spaces."""
    return (
        r"\d" if edge.isdigit() else "[a-z\xdf-\u024f\u0370-\u052f]" if edge.lower() != edge.upper() else ""
    )
