"""Parse times as people and programs write them. Text that could mean two different times is refused."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from dateutil import parser

Order = Literal["day-first", "month-first"]

_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/. -]) ?(\d\d?)[/. -] ?(\d{4}|\d\d)(?![\d:])")
_DEFAULTS = (datetime(2004, 1, 1, 1), datetime(2012, 3, 3, 3))
_EXAMPLE = "Write it like 2024-02-01 13:30."


class AmbiguousDate(ValueError):
    """A date's day and month could be either way round."""


def zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{name[:60]!r} is not a time zone. Name one like Europe/Berlin or UTC.") from None


class TimeParser:
    """Parses the times of one source. With no `order`, it infers one from dates like 25/12 given to `observe`."""

    def __init__(self, order: Order | None) -> None:
        self._order = order
        self._seen_orders: set[Order] = set()

    def observe(self, text: str) -> None:
        if date := _NUMERIC_DATE.search(text):
            first, second = int(date[1]), int(date[3])
            if min(first, second) <= 12 < max(first, second) <= 31:
                self._seen_orders.add("day-first" if first > 12 else "month-first")

    def parse(self, text: str, local: tzinfo) -> datetime:
        """`local` is the zone of a time that names none."""
        spelled = _NUMERIC_DATE.sub(lambda date: self._iso(date, text), " ".join(text.split()), count=1)
        try:
            moment = _parse(spelled, local)
            if not 1971 <= moment.year < 3000:
                raise ValueError
        except LookupError as error:
            raise ValueError(
                f"{error.args[0]} in {text!r} could be several time zones. "
                "Write an offset such as -06:00, or name the zone with --set timezone=America/Chicago."
            ) from None
        except (ValueError, ArithmeticError):
            raise ValueError(f"{text[:60]!r} is not a date with a time of day. {_EXAMPLE}") from None
        moment = moment if moment.tzinfo else moment.replace(tzinfo=local)
        if moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(
                f"the clocks changed in {local} at {text!r}, so it came twice or never. "
                "Add its offset, such as +01:00."
            )
        return moment

    def _iso(self, date: re.Match[str], text: str) -> str:
        first, separator, second, year = int(date[1]), date[2], int(date[3]), date[4]
        if separator == "-" and len(year) == 2:
            raise ValueError(f"the year in {text!r} could be first or last. {_EXAMPLE}")
        order = self._order or self._infer_order(first, second, separator)
        if order is None:
            raise AmbiguousDate(
                f"{text!r} could have its day or its month first. "
                "Add --set dates=day-first or --set dates=month-first."
            )
        day, month = (first, second) if order == "day-first" else (second, first)
        if month > 12:
            raise ValueError(f"{text!r} is not a {order} date. Check --set dates. {_EXAMPLE}")
        return f"{year if len(year) == 4 else '20' + year}-{month:02}-{day:02}"

    def _infer_order(self, first: int, second: int, separator: str) -> Order | None:
        if max(first, second) > 12:
            return "day-first" if first > 12 else "month-first"
        if len(self._seen_orders) == 1:
            return next(iter(self._seen_orders))
        return "day-first" if first == second or (separator == "." and not self._seen_orders) else None


def _parse(text: str, local: tzinfo) -> datetime:
    if number := re.fullmatch(r"(\d{5}|\d{10}|1\d{12})([.,]\d+)?", text):
        value = float(text.replace(",", "."))
        if len(number[1]) == 5:  # a spreadsheet's count of days
            return datetime(1899, 12, 30) + timedelta(seconds=round(value * 86_400))
        return datetime.fromtimestamp(value / 1000 if len(number[1]) == 13 else value, UTC)
    if re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?", text):
        return datetime.fromisoformat(text)
    # dateutil reads GMT+1 as POSIX does, as an hour behind UTC, which nobody means.
    text = re.sub(r"(?i)(UTC|GMT) ?(?=[+-]\d)", "", text)
    text = re.sub(r"(?<=\d) \([A-Za-z ]{6,}\)$", "", text)  # JavaScript spells the zone out after its offset
    # dateutil fills missing fields from the default, so two defaults give two results if a field is missing.
    moment, other = (parser.parse(text, default=default, ignoretz=True) for default in _DEFAULTS)
    if moment != other or re.match(r"\d{6}(?!\d)", text):
        raise ValueError

    def named(name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name is None:
            return None
        for fold in (0, 1):
            there = moment.replace(tzinfo=local, fold=fold)
            if there.tzname() == name:
                return timezone(there.utcoffset() or timedelta())
        raise LookupError(name)

    return parser.parse(text, default=moment, tzinfos=named)
