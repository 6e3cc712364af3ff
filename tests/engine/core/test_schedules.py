"""The times of a schedule, against a walk along the zone's clock. STATEWARD_ZONES=all tries every zone."""

import functools
import os
from datetime import UTC, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo, available_timezones

import pytest

from stateward.engine import DefinitionError, Machine, State, Timeout
from stateward.engine.core.schedules import make_schedule
from tests.support.tables import done

YEARS = {
    "Europe/Lisbon": [2031],
    "America/New_York": [2024],
    "Australia/Lord_Howe": [2025],  # by half an hour
    "America/Caracas": [2016],  # by half an hour, for good
    "America/Santiago": [2024],  # at midnight
    "Antarctica/Troll": [2040],  # by two hours
    "Pacific/Kwajalein": [1993],  # by a whole day
}
if os.environ.get("STATEWARD_ZONES"):
    YEARS = dict.fromkeys(sorted(available_timezones() - {"localtime"}), (2011, 2026))
STEP, DAY = 900, 86_400

TIMES = {
    "00:00": lambda wall: (wall.hour, wall.minute) == (0, 0),
    "01:30": lambda wall: (wall.hour, wall.minute) == (1, 30),
    "15 2 * * *": lambda wall: (wall.hour, wall.minute) == (2, 15),
    "45 23 * * *": lambda wall: (wall.hour, wall.minute) == (23, 45),
    "*/15 2 * * *": lambda wall: wall.hour == 2 and wall.minute % 15 == 0,
    "0 */2 * * SAT,SUN": lambda wall: wall.hour % 2 == wall.minute == 0 and wall.weekday() > 4,
}
HOURLY = {"0 * * * *": lambda wall: wall.minute == 0, "15,45 * * * *": lambda wall: wall.minute in (15, 45)}


def wall_clock(moment, zone):
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None)


def changes_of_the_clocks(zone):
    """For each change, the quarter of an hour in which it falls."""
    offset = functools.cache(lambda moment: datetime.fromtimestamp(moment, zone).utcoffset())
    for year in YEARS[zone.key]:
        first = int(datetime(year, 1, 1, tzinfo=UTC).timestamp())
        for day in range(first, first + 366 * DAY, DAY):
            if offset(day) != offset(day + DAY):
                yield next(at for at in range(day, day + DAY, STEP) if offset(at) != offset(at + STEP))


def walked(walls, matches, is_hourly):
    """The minutes at which the clock shows a matching time if hourly, and else first reaches or passes one."""
    highest = next(iter(walls.values()))
    for moment, wall in walls.items():
        is_due = is_hourly and matches(wall)
        while not is_hourly and highest < wall:
            highest += timedelta(minutes=1)
            is_due = is_due or matches(highest)
        if is_due:
            yield moment


@pytest.mark.parametrize("name", YEARS)
def test_the_next_time_is_right_from_every_moment_round_a_change_of_the_clocks(name):
    zone, changes = ZoneInfo(name), list(changes_of_the_clocks(ZoneInfo(name)))
    assert changes or os.environ.get("STATEWARD_ZONES")
    for change in changes:
        walls = {at: wall_clock(at, zone) for at in range(change - DAY // 4, change + DAY + 12 * STEP, 60)}
        for when, matches in (TIMES | HOURLY).items():
            schedule, times = make_schedule(when, name), list(walked(walls, matches, when in HOURLY))
            quarters = range(change - 10 * STEP, change + 10 * STEP, STEP)
            for moment in (*quarters, *times, *(at - 0.5 for at in times)):
                if expected := next((at for at in times if at > moment), None):
                    assert schedule.next_after(moment) == expected, (
                        when,
                        datetime.fromtimestamp(moment, zone),
                    )


@pytest.mark.parametrize(
    ("when", "tz", "label", "first"),
    [
        ("9:30", None, "at 09:30 UTC", "2030-07-01T09:30:00+00:00"),
        (time(9, 30, 15), "Asia/Kolkata", "at 09:30:15 Asia/Kolkata", "2030-07-01T09:30:15+05:30"),
        (
            time(9, tzinfo=ZoneInfo("Europe/Lisbon")),
            None,
            "at 09:00 Europe/Lisbon",
            "2030-07-01T09:00:00+01:00",
        ),
        (
            "0  9 * * sat",
            timezone(timedelta(hours=2)),
            "at 0 9 * * SAT UTC+02:00",
            "2030-07-06T09:00:00+02:00",
        ),
        ("@monthly", "UTC", "at 0 0 1 * * UTC", "2030-08-01T00:00:00+00:00"),
        ("0 0 29 2 *", None, "at 0 0 29 2 * UTC", "2032-02-29T00:00:00+00:00"),
        ("0 0 L * *", None, "at 0 0 L * * UTC", "2030-07-31T00:00:00+00:00"),
        ("0 0 * * FRI#2", None, "at 0 0 * * FRI#2 UTC", "2030-07-12T00:00:00+00:00"),
        ("0 0 15 * WED", None, "at 0 0 15 * WED UTC", "2030-07-03T00:00:00+00:00"),
        ("*/5 * * * * *", None, "at */5 * * * * * UTC", "2030-07-01T00:00:05+00:00"),
    ],
)
def test_each_way_to_write_a_schedule(when, tz, label, first):
    row = State("idle").at(when, tz=tz).to(done)
    deadline = row.delay.next_after(datetime(2030, 7, 1, tzinfo=UTC).timestamp())
    assert (row.label, row.key, row.delay.as_datetime(deadline).isoformat()) == (label, label, first)


async def later(log, event): ...


@pytest.mark.parametrize(
    ("when", "tz", "words"),
    [
        ("61 9 * * *", None, ["'61 9 * * *'", "bad minute"]),
        ("0 9 32 * *", None, ["bad day-of-month"]),
        ("0 9 * 13 *", None, ["bad month"]),
        ("0 9 * * FUNDAY", None, ["FUNDAY", "bad day-of-week"]),
        ("0 9 * *", None, ["'0 9 * *'", "five fields"]),
        ("25:00", None, ["'25:00'", '"09:30"']),
        ("", None, ["at('')"]),
        ("0 0 30 2 *", None, ["'0 0 30 2 *'", "never fire"]),
        ("0 0 */31 * MON#2", None, ["never fire"]),
        (3600, None, ["3600", "not a schedule"]),
        (datetime(2030, 1, 1), None, ["pass a function"]),
        (time(9, microsecond=5), None, ["09:00:00.000005"]),
        (time(9, tzinfo=UTC), "Asia/Tokyo", ["zone of its own"]),
        *(
            ("09:00", tz, [repr(tz), "IANA"])
            for tz in ("Europe/Lisboa", "Europe", "", "../x", "localtime", 1)
        ),
        (lambda log, event: None, "Mars/Olympus", ["Mars/Olympus"]),
        (lambda: None, None, ["two arguments"]),
        (later, None, ["Async timer"]),
    ],
)
def test_a_bad_schedule_is_a_definition_error_that_names_it(when, tz, words):
    idle = State("idle")
    with pytest.raises(DefinitionError) as raised:
        Machine("m", idle.at(when, tz=tz).to(done), initial=idle)
    (fault,) = raised.value.faults
    assert [word for word in ("'idle'", *words) if word not in fault] == []


def test_a_timeout_of_after_has_the_forms_that_keys_were_derived_from():
    timeout = Timeout(state="s", timer="1 h")
    assert timeout.model_dump_json() == '{"state":"s","timer":"1 h"}'
    assert (repr(timeout), str(timeout)) == ("Timeout(state='s', timer='1 h')", "state='s' timer='1 h'")
    assert list(dict(timeout)) == list(Timeout.model_json_schema()["properties"]) == ["state", "timer"]
