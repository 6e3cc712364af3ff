"""Recognising a credential by the name that it goes under."""

import re

CREDENTIAL_WORDS = (
    r"(?:api[_-]?key|access[_-]?key|secret|(?<![a-z])token|password|passwd|authorization|cookie|credentials?)"
)
SENSITIVE = re.compile(rf"(?i){CREDENTIAL_WORDS}(?:[_-]?key)?$")
"""Matches the name of a field, header, argument or variable that holds a credential."""
SECRET_NUMBER = re.compile(r"(?i)(?<![a-z])(?:pin|otp)(?![a-z])")
"""Matches the name of a credential that is a number, and would otherwise be shown as numbers are."""

_WORD = r"(?:[^\W\d_]{1,16}|[^\W\d_]{0,2}\d{1,3})"
_PHRASE = re.compile(rf"{_WORD}(?:[ _./-]{_WORD})*")


def is_plain_phrase(text: str) -> bool:
    """Whether text is a few ordinary words, such as "eu-west-1", and so unlikely to be a credential."""
    return (
        len(text) <= 24 and bool(_PHRASE.fullmatch(text)) and not re.search(f"(?i){CREDENTIAL_WORDS}", text)
    )
