"""Made-up values with the shape of real ones, so that they pass the same validation and the same `Redact`.

A stand-in depends on the shape of its value and on the order in which values were found. It is no hash, so a guess
at the value cannot be checked against it.
"""

import itertools
import random
import re
import string
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from stateward.engine.core.credentials import MASK
from stateward.engine.hooks.redaction import PERSONAL

NUMBERS = ("card", "iban", "phone", "ssn")
"""The kinds that are written with or without spaces and dashes."""

_IS_VALID = {kind: check for kind, _, check in PERSONAL}
_WORD = re.compile(r"[^\W\d_]+|\d+")
_SYLLABLE = ("bdfgklmnprstvz", "aeiou")
_PHONE_DIGITS = 9
"""Two phone numbers that end in the same nine digits are one, whatever prefix each was written with."""
_TRIES = 50


class StandIns:
    """Gives one value the same stand-in each time, and two values different ones.

    `taken` holds the real values, in lower case. An address at one of `domains` keeps its domain.
    """

    def __init__(self, taken: Collection[str], domains: Collection[str]) -> None:
        self._taken, self._domains = set(taken), domains
        self._given: dict[tuple[object, str], str] = {}
        self._counts = defaultdict[str, Iterator[int]](lambda: itertools.count(1))
        self._random = random.Random(0)

    def of(self, value: str, kind: str, pattern: re.Pattern[str] | None = None) -> str:
        """`kind` is a label of `Redact`, "secret", "value", or "pattern" with the `pattern` that found it."""
        if kind == "secret":
            return MASK
        if kind == "email":
            return in_case_of(value, self._once(kind, value, lambda: self._email(value)))
        if kind in NUMBERS:
            characters = iter(self._number(compact(value), kind))
            return "".join(next(characters) if c.isalnum() else c for c in value)
        if pattern is not None and pattern.fullmatch(value):
            return self._once(pattern, value, lambda: self._matching(value, pattern))
        # Word by word, so that "Ann Lee" and "Ann" agree.
        return _WORD.sub(
            lambda word: in_case_of(word[0], self._once("word", word[0], lambda: self._word(word[0]))), value
        )

    def _once(self, kind: object, value: str, make: Callable[[], str]) -> str:
        if (key := (kind, value.lower())) not in self._given:
            for _ in range(_TRIES):
                if (made := make()).lower() not in self._taken:
                    break
            else:
                made = MASK  # the shape has no other value to give
            self._given[key] = made
            self._taken.add(made.lower())
        return self._given[key]

    def _email(self, value: str) -> str:
        domain = value.rpartition("@")[2].lower()
        return f"person{next(self._counts['email'])}@{domain if domain in self._domains else 'example.com'}"

    def _number(self, value: str, kind: str) -> str:
        kept = value[:-_PHONE_DIGITS] if kind == "phone" else ""
        made = self._once(kind, value[len(kept) :], lambda: _numbered(value, kind, next(self._counts[kind])))
        return kept + made

    def _word(self, word: str) -> str:
        if word.isdigit():
            return str(self._random.randint(1, 9)) + "".join(
                self._random.choices(string.digits, k=len(word) - 1)
            )
        return "".join(self._random.choice(_SYLLABLE[place % 2]) for place in range(len(word)))

    def _matching(self, value: str, pattern: re.Pattern[str]) -> str:
        """Change each character that the pattern lets change, which leaves a prefix such as "CUST-"."""
        for place, old in enumerate(value):
            if old.isalnum():
                letters = string.ascii_uppercase if old.isupper() else string.ascii_lowercase
                choices = string.digits if old.isdigit() else letters
                changed = (value[:place] + new + value[place + 1 :] for new in self._shuffled(choices))
                value = next(filter(pattern.fullmatch, changed), value)
        return value

    def _shuffled(self, characters: str) -> list[str]:
        return self._random.sample(characters, len(characters))


def compact(number: str) -> str:
    return "".join(filter(str.isalnum, number))


def in_case_of(model: str, text: str) -> str:
    """`text` with capitals where `model` has them, so that code which changes a value's case still agrees."""
    if model.isupper():
        return text.upper()
    return "".join(
        new.upper() if old.isupper() else new for old, new in zip(model.ljust(len(text)), text, strict=False)
    )


def _numbered(value: str, kind: str, number: int) -> str:
    if kind == "phone":
        return f"02555{100 + number:04}"  # 555-01xx is kept for fiction
    if kind == "ssn":
        return str(987_65_4319 + number)  # none that starts with 9 is issued
    if kind == "card":
        choices = (f"{value[:2]}{number:0{len(value) - 3}}{digit}" for digit in range(10))
    else:
        account = re.sub(r"\d", "0", re.sub("[A-Z]", "X", value[4:-5]))
        choices = (f"{value[:2]}{check:02}{account}{number:05}" for check in range(2, 99))
    return next(filter(_IS_VALID[kind], choices))
