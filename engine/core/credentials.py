"""Recognising a credential by its name, and masking one in text."""

import re
from collections.abc import Iterable

MASK = "**********"
SHORTEST_SECRET = 8
"""A shorter word in a header or a variable is probably a scheme ("Bearer") or a placeholder, and is not masked."""

CREDENTIAL_WORDS = (
    r"(?:api[_-]?key|access[_-]?key|secret|(?<![a-z])token|password|passwd|authorization|cookie|credentials?)"
)
CREDENTIAL_PARAMETER = rf"(?:[\w-]{{0,30}}{CREDENTIAL_WORDS}|key|sig|signature)"
"""The name of a parameter in a URL's query that holds a credential."""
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


def secret_words(values: Iterable[str]) -> list[str]:
    """The words to mask from the values of headers or variables, such as the token in "Bearer <token>"."""
    return [word for value in values for word in value.split() if len(word) >= SHORTEST_SECRET]


def mask(text: str, secrets: Iterable[str], replacement: str = MASK) -> str:
    """Replace each secret, longest first, so that one which contains another is masked whole."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, replacement)
    return text


def mask_matches(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    """Mask each match but for its first group, which is the label in front of the secret."""
    for pattern in patterns:
        text = pattern.sub(lambda match: match[1] + MASK, text)
    return text
