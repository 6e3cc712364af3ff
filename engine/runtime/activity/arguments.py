"""A call's arguments as the journal has them: the same in every process, and with no credential."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, JsonValue, SecretStr
from pydantic_core import to_jsonable_python

from stateward.engine.correction.scrub import MASK, SENSITIVE

if TYPE_CHECKING:
    from stateward.engine.runtime.activity.context import RunContext


def show(run: "RunContext", arguments: Mapping[Any, Any], depth: int = 0) -> dict[str, JsonValue]:
    return {
        _printable(str(name)): _named(run, str(name), value, depth + 1) for name, value in arguments.items()
    }


def in_order(value: JsonValue) -> JsonValue:
    """With the keys of each dict sorted, since their order makes no other call."""
    if isinstance(value, dict):
        return {name: in_order(value[name]) for name in sorted(value)}
    return list(map(in_order, value)) if isinstance(value, list) else value


def _named(run: "RunContext", name: str, value: Any, depth: int) -> Any:
    if not isinstance(value, str) or SENSITIVE.search(name) is None:
        return _plain(run, value, depth)
    # A bare "token" is as often a cursor or a card, and masking it would give different calls one key.
    # It is looked for in the dependencies afresh, since a token may have been refreshed.
    if name.lower().endswith("token"):
        return _plain(run, run.driver.scrub(value), depth)
    return _masked(run, value) or MASK


def _plain(run: "RunContext", value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _printable(run.driver.scrub.quickly(value))
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if depth > 50:
        return "..."
    if isinstance(value, SecretStr):
        return _masked(run, value.get_secret_value())
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return show(run, value, depth)
    if isinstance(value, list | tuple | set | frozenset):
        items = [_plain(run, item, depth + 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=json.dumps)
    if isinstance(value, Iterable) and not isinstance(value, bytes):  # looking would use it up
        return _opaque(value)
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_opaque)


def _printable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _masked(run: "RunContext", secret: str) -> str:
    run.conceal(secret)  # the call's failure may quote it
    return MASK if secret else ""


def _opaque(value: object) -> str:
    return f"<{type(value).__name__}>"
