"""Times and numbers as people and programs write them. Text that could mean two different things is refused."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator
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
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
# Finds a zone in a title, or in a cell written "heading: value". A plain "zone" is as often a part of a site.
_STATED_ZONE = re.compile(
    r"""(?: \b(?:time.?zone|tz|(?:utc|gmt).?offset) [\w ()]* "?[:=,;\t|]
          | \b(?:all[ ]times|times[ ]are) (?:[ ]are)? [ ]in[ ]
          | ^(?:zone|offset): (?=[ ](?:(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)/
                                       | UTC|GMT|[+-]\d\d:?\d\d$|(?:[CEW]ES?|[CEMP][SD])T$))
        ) [ "]* ([^ .",;\t|\n] [^",;\t|\n]*)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_TIME_OF_DAY = re.compile(r"^hour:|: \d\d?([:h]\d\d| ?[ap]\.?m\b)", re.IGNORECASE | re.MULTILINE)
_HALF_DAY = re.compile(r"^(?:am.{0,4}pm|meridie[mn]|period|): ([ap])\.?m\.?$", re.IGNORECASE | re.MULTILINE)
_TWELVE_HOUR_TIME = re.compile(r"(?<=[ T])(0?[1-9]|1[0-2])(:\d\d){1,2}(\.\d+)?$")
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
    _largest_whole: dict[str, float] = field(default_factory=dict)
    """For each column, the largest number that is written with digits alone."""
    _date_ends: set[tuple[int, int]] = field(default_factory=set)
    """The first and last part of each date, such as 24/03/13, that could have its year at either end."""

    def observe(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Leave out totals, and learn from the other rows: 25/12/2024 or 0,5 can be read in only one way."""
        for row in rows:
            has_time = re.search(r"\d", row.cells.get("time") or row.cells.get("date", ""))
            if not has_time and any(map(_TOTAL.fullmatch, [*row.cells.values(), *row.others.values()])):
                continue
            self._learn(_dates(text := _time_text(row)))
            for column, cell in row.cells.items():
                if cell.isdecimal():
                    self._largest_whole[column] = max(self._largest_whole.get(column, 0), float(cell))
                elif "." in cell or "," in cell:
                    self._learn(_numbers(cell))
            if (date := _DATE.search(text)) and len(date[1]) == len(date[4]) and int(date[3]) <= 12:
                self._date_ends.add((int(date[1]), int(date[4])))
            yield row

    def number(self, row: Row, column: str, unit: str) -> float:
        """A number from 0 up. `unit` is a pattern for what follows it."""
        text = row.need(column)
        if not (ways := _numbers(text, unit)):
            raise ValueError(f"the {column} {text[:60]!r} is not a number from 0 up, in its column's unit.")
        # A spreadsheet that writes 1200 as 1.200 has semicolons, its own way with dates, or whole numbers that
        # would be odd beside decimals: 987 beside 1.234, or 5 beside 1.200.
        is_odd = row.delimiter and self._largest_whole.get(column, 0) >= (1 if text.endswith("0") else 100)
        in_doubt = is_odd or row.delimiter == ";" or "," in text or _dates(_time_text(row))
        usual = "" if in_doubt else "decimal-point"
        return float(self._choose("number", text, ways, self.numbers, usual))

    def time(self, row: Row, *, whole_days: bool = False) -> datetime:
        """The row's time in UTC. With `whole_days`, a date with no time of day is its midnight."""
        text = spelled = ("" if row.problem else _time_text(row)) or row.need("time")
        if (date := _DATE.search(text)) and (ways := _dates(text)):
            if date[2] == "-" and len(date[4]) == 2:
                raise ValueError(f"the year in {text!r} could be first or last. {_EXAMPLE}")
            if len(date[4]) == 2 and not self.dates and self._year_looks_first():
                raise Ambiguous(
                    f"the year in {text!r} seems to be first, going by the other dates. "
                    f"{_EXAMPLE} If it is last, add --set dates=day-first or month-first."
                )
            usual = "day-first" if date[2] == "." else ""
            spelled = text.replace(date[0], self._choose("date", text, ways, self.dates, usual))
        if (
            re.fullmatch(r"2\d{9}", text)
            and int(text) > (datetime.now(UTC) + timedelta(days=365)).timestamp()
        ):
            raise ValueError(f"{text!r} could be a date's digits, or a Unix time years ahead. {_EXAMPLE}")
        try:
            moment, abbreviation = _moment(spelled, whole_days and not _TIME_OF_DAY.search(_others(row)))
            if not 1971 <= moment.year < 2200:
                raise ValueError
        except (ValueError, ArithmeticError):
            cause = f"{text[:60]!r} is not a date with a time of day."
            raise ValueError(f"{cause} {_EXAMPLE}{row.ignored}") from None
        local = moment.tzinfo or self._zone(row)
        folds = (moment.replace(tzinfo=local, fold=fold) for fold in (0, 1))
        moments = {time.astimezone(UTC) for time in folds if abbreviation in (None, time.tzname())}
        if len(moments) != 1:
            cause = "came twice or never" if moments else "has an abbreviation that is not used"
            raise ValueError(
                f"{text!r} {cause} in {local}. "
                "Add its offset, such as -06:00, or name its zone with --set timezone=America/Chicago."
            )
        return moments.pop()

    def _zone(self, row: Row) -> tzinfo:
        """The zone of a time that has no offset."""
        if "utc" in row.cells:
            return UTC
        if "zone" in row.cells:
            return zone(row.cells["zone"])
        stated = _STATED_ZONE.search(_others(row) + row.titles)
        try:
            return zone(stated[1].strip(" .")) if stated else self.local
        except ValueError as error:
            if str(self.local) == "UTC":
                raise Ambiguous(f"{error} Or add --set timezone=AREA/CITY.") from None
            return self.local

    def _learn(self, ways: dict[str, str]) -> None:
        if len(ways) == 1:
            self._shown.update(ways)

    def _year_looks_first(self) -> bool:
        """A file's days vary more than its years."""
        spreads = [max(parts) - min(parts) for parts in zip(*self._date_ends, strict=True)]
        return bool(spreads) and spreads[0] < spreads[1]

    def _choose(self, noun: str, text: str, ways: dict[str, str], setting: str | None, usual: str) -> str:
        if setting and setting not in ways:
            raise ValueError(f"{text!r} is not a {setting} {noun}. Check --set {noun}s.")
        likely = [setting] if setting else ways.keys() & self._shown or ways.keys() & {usual} or ways
        if len(values := {ways[way] for way in likely}) > 1:
            fixes = " or ".join(f"--set {noun}s={way} for {value}" for way, value in ways.items())
            raise Ambiguous(f"{text!r} can be read in two ways. Add {fixes}.")
        return values.pop()


@functools.lru_cache
def zone(name: str) -> tzinfo:
    try:
        if offset := re.fullmatch(r"(?:UTC|GMT)? ?(Z|[+-][01]?\d(:\d\d)?|[+-][01]\d\d\d)", name):
            return parser.parse(f"00:00 {offset[1]}").tzinfo or UTC
        return ZoneInfo(name)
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
    text = _DOTTED_TIME.sub(lambda time: time[0].replace(".", ":"), text)
    half_day = _HALF_DAY.search(_others(row))
    return f"{text} {half_day[1].upper()}M" if half_day and _TWELVE_HOUR_TIME.search(text) else text


def _others(row: Row) -> str:
    """The cells that were not read, as lines of "heading: value". One of them may qualify the time."""
    return "".join(f"{heading}: {cell}\n" for heading, cell in row.others.items())


def _moment(text: str, whole_days: bool) -> tuple[datetime, str | None]:
    """The time as it is written, and its zone's abbreviation if it has one but no offset."""
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a spreadsheet's count of days
        return datetime(1899, 12, 30) + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400)), None
    if _STANDARD_TIME.fullmatch(text):
        return _DATETIME.validate_python(text.replace(",", ".")), None
    # dateutil reads GMT+1 as POSIX does, as an hour behind UTC, which nobody means.
    # JavaScript spells the zone out after its offset.
    text = re.sub(r"(?i)(UTC|GMT) ?(?=[+-]\d)|(?<=\d) \([a-z ]{6,}\)$", "", text)
    # dateutil fills missing fields from the default, so two defaults give two results if a field is missing.
    defaults = datetime(2004, 1, 1), datetime(2012, 3, 3, 0 if whole_days else 3)
    names: dict[int | None, str | None] = {}

    def note(name: str | None, offset: int | None) -> int | None:
        """Left to itself, dateutil drops an abbreviation, or reads it in this computer's zone."""
        names[offset] = name
        return offset

    moment, other = (parser.parse(text, default=default, tzinfos=note) for default in defaults)
    if moment != other or re.match(r"\d{6}(?!\d)", text):
        raise ValueError
    return moment, names.get(None)
