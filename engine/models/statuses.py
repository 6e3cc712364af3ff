"""What an HTTP error's status and headers say about trying again."""

import math
import time
from collections.abc import Mapping
from datetime import UTC

from stateward.engine.core.errors import FailureKind


def kind_of_status(status: int, headers: Mapping[str, str] | None = None) -> FailureKind:
    """Whether a request that got this error status is worth making again."""
    advice = _header(headers or {}, "x-should-retry").lower()
    if advice in ("true", "false"):
        return "transient" if advice == "true" else "permanent"
    return "transient" if status in (408, 409, 429) or status >= 500 else "permanent"


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks its client to wait, if it names a usable number."""
    plain = _header(headers, "retry-after")
    hints = _number(_header(headers, "retry-after-ms")) / 1000, _number(plain), _seconds_until(plain)
    return next((seconds for seconds in hints if 0 < seconds < math.inf), None)


def _header(headers: Mapping[str, str], name: str) -> str:
    return next((value.strip() for key, value in headers.items() if key.lower() == name), "")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _seconds_until(date: str) -> float:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
