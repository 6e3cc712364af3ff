"""Times and numbers as people and programs write them. Text that could mean two different things is refused."""

import re
import unicodedata
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from dateutil import parser
from pydantic import TypeAdapter

from stateward.machines.tables import Row

Dates = Literal["day-first", "month-first"]
Numbers = Literal["decimal-point", "decimal-comma"]

_UTC_HEADING = "(time|timestamp|datetime)utc"
TIME_COLUMNS = {
    "time": [_UTC_HEADING, "time", "timestamp", "at", "datetime", "ts", "timestampms|unixtime|epoch"],
    "utc": [_UTC_HEADING],
    "date": ["date", "day"],
    "zone": ["timezone", "tz"],
}
_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/. -]) ?(\d\d?)[/. -] ?(\d{4}|\d\d)(?![\d:])")
_DOTTED_TIME = re.compile(r"(?<=[^:]{6} )\d\d?(\.\d\d){1,2}(?![\d.]|,? \d)")  # 12.30.15, after a date
_GROUP = "[, _'\u2019]"
_NUMBER = rf"(?=.*\d)(\+|-(?=[0.]+$))?(\d*|[1-9]\d?\d?({_GROUP}\d\d\d?)*{_GROUP}\d\d\d)(\.\d*)?(e[+-]?\d\d?)?"
_STANDARD_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[T _]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+\u2212-]\d\d:\d\d)?"
    r"|(\d{9,10}|[3-9]\d{11}|1\d{12})([.,]\d+)?"  # seconds or milliseconds since 1970
    r"|1\.\d{7,}[eE]\+?(0?9|12)"  # the same, but not a spreadsheet's 1.89359E+12, which has lost digits
)
_DATETIME = TypeAdapter(datetime)
_EXAMPLE = "Write it like 2024-02-01 13:30."


class Ambiguous(ValueError):
    """A date or a number could be read in two ways."""


@dataclass
class Notation:
    """How one file writes its dates and numbers: as the settings say, or else as its other rows show."""

    local: tzinfo = UTC
    dates: Dates | None = None
    numbers: Numbers | None = None
    _shown: set[str] = field(default_factory=set)

    def observe(self, row: Row) -> Row:
        """Learn from each value that can be read in only one way, such as 25/12/2024 or 0,5."""
        for ways in (_dates(_time_text(row)), *map(_numbers, row.cells.values())):
            if len(ways) == 1:
                self._shown.update(ways)
        return row

    def number(self, row: Row, column: str, unit: str) -> float:
        """A number from 0 up. `unit` is a pattern for what follows it."""
        text = row.need(column)
        if not (ways := _numbers(text, unit)):
            raise ValueError(f"the {column} {text[:60]!r} is not a number from 0 up, in its column's unit.")
        # A spreadsheet that writes 1200 as 1.200 also has semicolons, or its own way with dates.
        usual = "" if row.delimiter == ";" or "," in text or _dates(_time_text(row)) else "decimal-point"
        return float(self._choose("number", text, ways, self.numbers, usual))

    def time(self, row: Row, *, whole_days: bool = False) -> datetime:
        """The row's time in UTC. With `whole_days`, a date with no time of day is its midnight."""
        text = spelled = _time_text(row) or row.need("time")
        if (date := _DATE.search(text)) and (ways := _dates(text)):
            if date[2] == "-" and len(date[4]) == 2:
                raise ValueError(f"the year in {text!r} could be first or last. {_EXAMPLE}")
            usual = "day-first" if date[2] == "." else ""
            spelled = text.replace(date[0], self._choose("date", text, ways, self.dates, usual))
        local = UTC if "utc" in row.cells else zone(row.cells["zone"]) if "zone" in row.cells else self.local
        try:
            moment = _moment(spelled, local, whole_days)
            if not 1971 <= moment.year < 2200:
                raise ValueError
        except LookupError as error:
            raise ValueError(
                f"{error.args[0]} in {text!r} could be several time zones. "
                "Write an offset such as -06:00, or name the zone with --set timezone=America/Chicago."
            ) from None
        except (ValueError, ArithmeticError):
            raise ValueError(f"{text[:60]!r} is not a date with a time of day. {_EXAMPLE}") from None
        moment = moment.replace(tzinfo=moment.tzinfo or local)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(f"{text!r} came twice or never in {local}. Add its offset, such as +01:00.")
        return moment.astimezone(UTC)

    def _choose(self, noun: str, text: str, ways: dict[str, str], setting: str | None, usual: str) -> str:
        if setting and setting not in ways:
            raise ValueError(f"{text!r} is not a {setting} {noun}. Check --set {noun}s.")
        likely = [setting] if setting else ways.keys() & self._shown or ways.keys() & {usual} or ways
        if len(values := {ways[way] for way in likely}) > 1:
            fixes = " or ".join(f"--set {noun}s={way} for {value}" for way, value in ways.items())
            raise Ambiguous(f"{text!r} can be read in two ways. Add {fixes}.")
        return values.pop()


def zone(name: str) -> tzinfo:
    try:
        is_offset = re.fullmatch(r"Z|[+-]\d\d:?\d\d", name)
        return datetime.strptime(name, "%z").tzinfo or UTC if is_offset else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{name[:60]!r} is not a time zone. Name one like Europe/Berlin or UTC.") from None


def _numbers(text: str, unit: str = r"\D*") -> dict[str, str]:
    """Each way to read a number."""
    text = unicodedata.normalize("NFKC", text).lower()
    ways = {"decimal-point": text, "decimal-comma": text.translate(str.maketrans(",.", ".,"))}
    matches = {way: re.fullmatch(f"({_NUMBER}) ?({unit})", number) for way, number in ways.items()}
    return {way: re.sub(_GROUP, "", match[1]) for way, match in matches.items() if match}


def _dates(text: str) -> dict[str, str]:
    """Each way to read a date that is all numbers, with the year last."""
    if not (date := _DATE.search(text)):
        return {}
    first, second, year = int(date[1]), int(date[3]), ("20" + date[4])[-4:]
    ways = {"day-first": (second, first), "month-first": (first, second)}
    return {way: f"{year}-{m:02}-{d:02}" for way, (m, d) in ways.items() if m <= 12 and d <= 31}


def _time_text(row: Row) -> str:
    date, time = row.cells.get("date", ""), row.cells.get("time", "")
    has_date = time.isdigit() or sum(map(str.isdigit, time.partition(":")[0])) > 2
    text = " ".join((time if has_date else f"{date} {time}").split())
    return _DOTTED_TIME.sub(lambda time: time[0].replace(".", ":"), text)


def _moment(text: str, local: tzinfo, whole_days: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a spreadsheet's count of days
        return datetime(1899, 12, 30) + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if _STANDARD_TIME.fullmatch(text):
        return _DATETIME.validate_python(text.replace(",", "."))
    # dateutil reads GMT+1 as POSIX does, as an hour behind UTC, which nobody means.
    # JavaScript spells the zone out after its offset.
    text = re.sub(r"(?i)(UTC|GMT) ?(?=[+-]\d)|(?<=\d) \([a-z ]{6,}\)$", "", text)
    # dateutil fills missing fields from the default, so two defaults give two results if a field is missing.
    defaults = datetime(2004, 1, 1), datetime(2012, 3, 3, 0 if whole_days else 3)
    moment, other = (parser.parse(text, default=default, ignoretz=True) for default in defaults)
    if moment != other or re.match(r"\d{6}(?!\d)", text):
        raise ValueError
    there = (moment.replace(tzinfo=local, fold=fold) for fold in (1, 0))
    offsets = {time.tzname(): zone(f"{time:%z}") for time in there}
    return parser.parse(
        text,
        default=moment,
        tzinfos=lambda name, offset: offsets[name] if name and offset is None else offset,
    )
