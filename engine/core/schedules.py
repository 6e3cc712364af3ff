"""The times of an `at` row: a time of day, a cron expression, or a function that gives a datetime.

cronsim lists the wall-clock times that match, and this file places them in the zone. The library can do that too, but
it may answer with a time in the past during a repeated hour, and it loses times when the clocks move by half an hour.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from stateward.engine.core.events import Event
from stateward.engine.core.introspect import label_of, name_of
from stateward.engine.core.log import Log

TimeFunction = Callable[[Log, Any], datetime]

_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@WEEKLY": "0 0 * * SUN",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
}
_EXAMPLES = 'Write a time of day such as "09:30", or a cron expression such as "0 9 * * MON-FRI".'
_FIELD_SIZES = {"second": 60, "minute": 60, "hour": 24, "day-of-month": 31, "month": 12, "day-of-week": 7}
_ANY_DAY = datetime(2000, 1, 1)


@dataclass(frozen=True)
class Schedule:
    """When an `at` timer is due. It has `cron` or `function`, or else a `fault` for `Machine` to report."""

    key: str
    """Such as "at 09:30 UTC". Deadlines are stored under this text, so it must not change."""
    label: str
    zone: tzinfo | None = field(default=None, compare=False)
    cron: str | None = field(default=None, compare=False)
    function: TimeFunction | None = None
    fault: str | None = field(default=None, compare=False)

    def next_after(self, moment: float) -> float:
        """The first time of the cron expression that is later than `moment`, in seconds since 1970."""
        from cronsim import CronSim

        assert self.cron is not None and self.zone is not None
        local = datetime.fromtimestamp(moment, self.zone)
        now = local.replace(tzinfo=None)
        # If the clocks are about to go back, times that have just passed will come again.
        setback = timedelta(seconds=local.replace(fold=1).timestamp() - local.timestamp())
        matches = CronSim(self.cron, now - setback)
        is_hourly = len(matches.hours) == 24
        later: list[float] = []
        for wall in matches:
            instants = _instants(wall, self.zone) if is_hourly else [_first_instant(wall, self.zone)]
            found = [instant for instant in instants if instant > moment]
            later += found
            if found and wall > now:
                break
        return min(later)

    def ask_function(self, log: Log, entering: Event) -> float:
        """The time that the function gives, in seconds since 1970."""
        assert self.function is not None
        given = self.function(log, entering)
        if not isinstance(given, datetime):
            raise TypeError(f"at(...) needs a datetime, and got {given!r}. For a duration, use after(...).")
        if given.utcoffset() is not None:
            deadline = given.timestamp()
        elif self.zone is not None:
            deadline = _first_instant(given, self.zone)
        else:
            raise ValueError(
                f"at(...) got {given}, which has no time zone. Return a datetime with a tzinfo, "
                'or name the zone, as in at(function, tz="Europe/Lisbon").'
            )
        self.as_datetime(deadline)  # a year that is out of range must fail now, and not when the timer fires
        return deadline

    def as_datetime(self, deadline: float) -> datetime:
        """With the zone's offset at that time, but not the zone itself, so that it reads back the same."""
        local = datetime.fromtimestamp(deadline, self.zone or UTC)
        return local.replace(tzinfo=timezone(local.utcoffset() or timedelta()), fold=0)


def make_schedule(when: object, tz: object) -> Schedule:
    """The schedule for the arguments of `State.at`. Its zone is loaded now, since a workflow may not read files."""
    try:
        if callable(when):
            zone = None if tz is None else _zone(tz)
            suffix = "" if zone is None else f" {zone}"
            return Schedule(
                f"at {name_of(when)}{suffix}", f"at {label_of(when)}{suffix}", zone, function=when
            )
        if isinstance(when, time):
            if when.tzinfo is not None and tz is not None:
                raise ValueError("the time has a zone of its own. Remove that, or tz=.")
            tz = when.tzinfo or tz
            when = when.replace(tzinfo=None).isoformat()
        text, cron = _parsed(when)
        zone = UTC if tz is None else _zone(tz)
        return Schedule(f"at {text} {zone}", f"at {text} {zone}", zone, cron)
    except ValueError as error:
        call = f"at({label_of(when) if callable(when) else repr(when)}{'' if tz is None else f', tz={tz!r}'})"
        return Schedule(call, call, fault=str(error))


def _parsed(when: object) -> tuple[str, str]:
    """The schedule as it is shown, and as a cron expression."""
    if not isinstance(when, str):
        raise ValueError(
            f"that is not a schedule. {_EXAMPLES} For one date, pass a function that returns it."
        )
    text = " ".join(when.upper().split())
    if found := _TIME_OF_DAY.fullmatch(text):
        hour, minute, second = (int(part or 0) for part in found.groups())
        return f"{hour:02}:{minute:02}" + (
            f":{second:02}" if second else ""
        ), f"{second} {minute} {hour} * * *"
    cron = _NICKNAMES.get(text, text)
    _check_cron(cron)
    return cron, cron


def _check_cron(cron: str) -> None:
    from cronsim import CronSim, CronSimError

    fields = cron.split()
    if len(fields) not in (5, 6):
        raise ValueError(f"that is not a time of day, nor the five fields of a cron expression. {_EXAMPLES}")
    for text, (name, size) in zip(reversed(fields), reversed(_FIELD_SIZES.items()), strict=False):
        if (step := max(map(int, re.findall(r"/([0-9]+)", text)), default=0)) > size:
            raise ValueError(
                f"its {name} has a step of {step}, but that field has only {size} values, and a step does not carry "
                "into the next field. For a fixed interval, use after(...)."
            )
    never = ValueError("it would never fire, since no date matches. For the last day of a month, write L.")
    try:
        # The library refuses 30 February as it does day 32, so first try the days in any month.
        CronSim(" ".join([*fields[:-2], "*", fields[-1]]), _ANY_DAY)
        CronSim(" ".join([*fields[:-3], "*", *fields[-2:]]), _ANY_DAY)
    except CronSimError as error:
        order = "second, " * (len(fields) == 6) + "minute, hour, day-of-month, month and day-of-week"
        raise ValueError(f"it has a {str(error).lower()}. The fields are {order}.") from None
    try:
        next(CronSim(cron, _ANY_DAY))
    except (CronSimError, StopIteration):
        raise never from None


def _zone(tz: object) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    if isinstance(tz, ZoneInfo | timezone):
        return tz
    unknown = ValueError(f'{tz!r} is not a time zone. Give an IANA name, such as "Europe/Lisbon".')
    if not isinstance(tz, str) or tz == "localtime":  # which some systems have, and differs between workers
        raise unknown
    try:
        return ZoneInfo(tz)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise unknown from None


def _instants(wall: datetime, zone: tzinfo) -> list[float]:
    """When the zone's clocks show this time: once, twice if they go back over it, or never if they skip it."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return [] if first > second else sorted({first, second})


def _first_instant(wall: datetime, zone: tzinfo) -> float:
    """When the zone's clocks first show this time, or jump past it."""
    while not (instants := _instants(wall, zone)):
        wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
    return instants[0]
