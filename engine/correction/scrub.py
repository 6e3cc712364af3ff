"""Keeping credentials out of what the engine writes about a run: errors, tracebacks and call arguments."""

import os
import re
import types
from collections.abc import Iterator, Mapping
from itertools import islice
from urllib.parse import quote

from pydantic import Secret, SecretBytes, SecretStr

from stateward.engine.core.credentials import CREDENTIAL_WORDS
from stateward.engine.core.credentials import SENSITIVE as SENSITIVE

MASK = "**********"

_PATTERNS = (
    re.compile(r"(?i)(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(r"(\bBasic )(?=[A-Za-z]*[0-9+/=])[A-Za-z0-9+/=]{8,}"),
    re.compile(r"(://[^/\s:@]*:)[^/\s@]+(?=@)"),
    re.compile(rf"(?i)([?&](?:[\w-]{{0,30}}{CREDENTIAL_WORDS}|key|sig|signature)=)[^&\s'\"]+"),
)
_SHORTEST = 4


class Scrubber:
    """Masks the credentials in `deps` and the environment, and whatever is written the way that one is."""

    def __init__(self, *holders: object) -> None:
        self._holders = holders
        self._known: list[str] | None = None

    def __call__(self, text: str) -> str:
        """For failures, which are rare, so it looks again: a token may have been refreshed since."""
        self._known = None
        return self.quickly(text)

    def quickly(self, text: str) -> str:
        if self._known is None:
            found = {
                value for name, value in os.environ.items() if len(value) >= 12 and SENSITIVE.search(name)
            }
            seen: set[int] = set()
            found.update(secret for holder in self._holders for secret in _secrets(holder, False, 5, seen))
            forms = {form for s in found for form in (s, repr(s)[1:-1], quote(s, safe="", errors="replace"))}
            self._known = sorted((form for form in forms if len(form) >= _SHORTEST), key=len, reverse=True)
        for secret in self._known:
            text = text.replace(secret, MASK)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\g<1>{MASK}", text)
        return text


def _secrets(value: object, sensitive: bool, depth: int, seen: set[int]) -> Iterator[str]:
    if isinstance(value, SecretStr | SecretBytes | Secret):
        value, sensitive = value.get_secret_value(), True
    if isinstance(value, str | bytes):
        if sensitive:
            text = value if isinstance(value, str) else value.decode(errors="replace")
            yield from (text, re.sub(r"(?i)^(bearer|basic|token) ", "", text))
        return
    if not depth or id(value) in seen or len(seen) > 5_000 or isinstance(value, type | types.ModuleType):
        return
    seen.add(id(value))
    for name, part in _parts(value):
        named = isinstance(name, str) and SENSITIVE.search(name.removesuffix("_header")) is not None
        yield from _secrets(part, named, depth - 1, seen)


def _parts(value: object) -> list[tuple[object, object]]:
    try:
        if isinstance(value, Mapping):
            return list(islice(value.items(), 200))
        if isinstance(value, list | tuple):
            return list(zip(getattr(value, "_fields", range(200)), value, strict=False))
        slots = [(name, getattr(value, name, None)) for name in getattr(type(value), "__slots__", ())]
        return [*getattr(value, "__dict__", {}).items(), *slots]
    except Exception:  # deps may be anything, and looking must not break the report of another failure
        return []
