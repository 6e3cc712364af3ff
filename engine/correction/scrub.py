"""Keeping credentials out of what the engine writes about a run: errors, tracebacks and call arguments."""

import os
import re
import types
from collections.abc import Iterator, Mapping
from itertools import islice
from urllib.parse import quote

from pydantic import Secret, SecretBytes, SecretStr

from stateward.engine.core.credentials import CREDENTIAL_PARAMETER, SENSITIVE, mask, mask_matches

PATTERNS = (
    re.compile(r"(?i)(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(r"(\bBasic )(?=[A-Za-z]*[0-9+/=])[A-Za-z0-9+/=]{8,}"),
    re.compile(r"(://[^/\s:@]*:)[^/\s@]+(?=@)"),
    re.compile(rf"(?i)([?&]{CREDENTIAL_PARAMETER}=)[^&\s'\"]+"),
)
SHORTEST = 4


class Scrubber:
    """Masks the credentials in `deps` and the environment, and any text that is shaped like a credential."""

    def __init__(self, *holders: object) -> None:
        self._holders = holders
        self._known: set[str] | None = None

    def __call__(self, text: str) -> str:
        """Collect the credentials again, since a token may have been refreshed, and mask them. It is slow."""
        self._known = None
        return self.cached(text)

    def cached(self, text: str) -> str:
        """Mask the credentials that were collected last."""
        return mask_matches(mask(text, self.known()), PATTERNS)

    def known(self) -> set[str]:
        """The credentials that were collected last, in each spelling."""
        if self._known is None:
            found = {
                value for name, value in os.environ.items() if len(value) >= 12 and SENSITIVE.search(name)
            }
            seen: set[int] = set()
            found.update(secret for holder in self._holders for secret in _secrets(holder, False, 5, seen))
            forms = {form for s in found for form in (s, repr(s)[1:-1], quote(s, safe="", errors="replace"))}
            self._known = {form for form in forms if len(form) >= SHORTEST}
        return self._known


def _secrets(value: object, sensitive: bool, depth: int, seen: set[int]) -> Iterator[str]:
    """The credentials in an object: pydantic's secret types, and text under a credential's name."""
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
    except Exception:  # deps may be anything, and inspecting them must not break the report of a failure
        return []
