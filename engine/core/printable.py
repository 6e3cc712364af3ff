"""Text that can always be stored, from errors that cannot be printed and strings that are not valid Unicode."""

import copy
import dataclasses
from typing import Any

from pydantic import BaseModel

from stateward.engine.core.codec import explain


def describe(error: BaseException) -> str:
    """An exception's message, or the name of its class if it has none or its `__str__` fails."""
    try:
        message = explain(error) if isinstance(error, Exception) else str(error)
    except (Exception, SystemExit):
        message = ""
    return printable(message) or type(error).__name__


def printable(text: str) -> str:
    r"""The text with each lone surrogate, which UTF-8 cannot hold, written as an escape such as `\udce9`."""
    joined = str.encode(text, "utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode(errors="backslashreplace").decode()


def printable_copy(value: Any) -> Any:
    """A copy of some data, of the same types, in which every string is `printable`."""
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        text = printable(str(value))
        return value if text == str(value) else text if isinstance(value, str) else type(value)(text)
    if isinstance(value, dict):
        return {printable_copy(key): printable_copy(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return getattr(value, "_make", type(value))([printable_copy(part) for part in value])
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: printable_copy(part) for name, part in value})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, printable_copy(getattr(value, field.name)))
    return value
