"""Text that can always be stored, from errors that cannot be printed and strings that are not valid Unicode."""

from typing import Any

from stateward.engine.core.codec import explain
from stateward.engine.core.text import escape_surrogates, map_strings


def describe(error: BaseException) -> str:
    """An exception's message, or the name of its class if it has none or its `__str__` fails."""
    try:
        message = explain(error) if isinstance(error, Exception) else str(error)
    except (Exception, SystemExit):
        message = ""
    return escape_surrogates(message) or type(error).__name__


def printable_copy(value: Any) -> Any:
    return map_strings(escape_surrogates, value)
