"""A call's arguments as the journal has them: the same in every process, and with no credential."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, JsonValue, SecretStr
from pydantic_core import to_json, to_jsonable_python

from stateward.engine.core.credentials import MASK, SENSITIVE
from stateward.engine.correction.scrub import Scrubber


class Journalled:
    """Turns arguments into JSON data. `conceal` is told of each secret that is masked, since a failure may quote it."""

    def __init__(self, scrub: Scrubber, conceal: Callable[[str], None]) -> None:
        self._scrub, self._conceal = scrub, conceal

    def mapping(self, values: Mapping[Any, Any], depth: int = 0) -> dict[str, JsonValue]:
        return {
            _printable(str(name)): self._named(str(name), value, depth + 1) for name, value in values.items()
        }

    def _named(self, name: str, value: Any, depth: int) -> Any:
        if not isinstance(value, str) or SENSITIVE.search(name) is None:
            return self._plain(value, depth)
        # A bare "token" is as often a cursor or a card, and masking it would give different calls one key.
        # It is looked for in the dependencies afresh, since a token may have been refreshed.
        if name.lower().endswith("token"):
            return self._plain(self._scrub(value), depth)
        return self._masked(value) or MASK

    def _plain(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return _printable(self._scrub.cached(value))
        if value is None or type(value) in (int, bool):
            return value
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if depth > 50:
            return "..."
        if isinstance(value, SecretStr):
            return self._masked(value.get_secret_value())
        if isinstance(value, BaseModel):
            value = dict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return self.mapping(value, depth)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self._plain(item, depth + 1) for item in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=json.dumps)
        if isinstance(value, Iterable) and not isinstance(value, bytes):  # reading it would use it up
            return _opaque(value)
        return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_opaque)

    def _masked(self, secret: str) -> str:
        self._conceal(secret)
        return MASK if secret else ""


def as_in_key(journalled: dict[str, JsonValue]) -> str:
    """The text of a call's arguments that its key derives from, so stored format."""
    return to_json(_in_order(journalled)).decode()


def _in_order(value: JsonValue) -> JsonValue:
    """Sort the keys of each dict, so that their order does not make two equal calls differ."""
    if isinstance(value, dict):
        return {name: _in_order(value[name]) for name in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list) else value


def _printable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _opaque(value: object) -> str:
    return f"<{type(value).__name__}>"
