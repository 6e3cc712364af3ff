"""The fleet and the provisioner read the same file in the same way."""

import io
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from stateward.engine import BadInput
from stateward.machines.fleets import command as fleet
from stateward.machines.provisioning import command as provisioner

pytestmark = pytest.mark.usefixtures("folder")

NOON = datetime(2030, 1, 13, 12, tzinfo=UTC)
PLAIN = "time,device,status,load\n2030-01-13 12:00,pump,up,5\n"


@pytest.fixture(params=["fleet", "provisioner"])
def times(request):
    """What an agent makes of a file: the time of each reading, or else its message."""

    def read(saved, source="saved.csv", **settings):
        Path("saved.csv").write_bytes(saved.encode() if isinstance(saved, str) else saved)
        is_fleet = request.param == "fleet"
        app = fleet.app(**settings) if is_fleet else provisioner.app(api="http://127.0.0.1", **settings)
        items = list(app.read(source))
        if bad := [item.message for item in items if isinstance(item, BadInput)]:
            return bad[0]
        return [i.event.at for i in items] if is_fleet else [r.time for r in items[0].event.readings]

    return read


@pytest.mark.parametrize(
    ("cell", "settings"),
    [
        ("47496.5", {}),
        ("47496,5", {}),
        ("47496,541666667", {"timezone": "Europe/Berlin"}),
        ("1894536000", {"timezone": "Europe/Berlin"}),
        ("1894536000000", {}),
        ("1.894536000000000000e+09", {}),
        ("13.01.2030 12:00", {}),
        ("13.1.2030 12.00", {}),
        ("13/01/30 12:00", {}),
        ("13-01-2030 12:00:00", {}),
        ("1/13/2030 12:00 PM", {}),
        ("2030/1/13 12:00", {}),
        ("2030. 01. 13. 12:00", {}),
        ("13 Jan 2030 12.00.00", {}),
        ("2030-01-13_12:00", {}),
        ("2030-01-13T11:00\u221201:00", {}),
        ("2030-01-13 13:00 CET", {"timezone": "Europe/Berlin"}),
        ("203001131200", {}),
    ],
)
def test_each_spelling_of_a_time_is_the_same_moment(times, cell, settings):
    assert times(f"time;device;status;load\n{cell};pump;up;5\n", **settings) == [NOON]


@pytest.mark.parametrize(
    ("cell", "fix"),
    [
        ("02/01/2030 12:00", "--set dates=day-first for 2030-01-02"),
        ("1.89454E+12", "Write it like"),
        ("3600", "Write it like"),
        ("0.5", "Write it like"),
        ("12345", "Write it like"),
        ("00:00.0", "Write it like"),
        ("########", "Write it like"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_line_value_and_fix(times, cell, fix):
    message = times(PLAIN.replace("2030-01-13 12:00", cell))
    assert "line 2" in message and cell in message and fix in message


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Timestamp", "2030-01-13 13:00"),
        ("Date/Time", "2030-01-13 13:00"),
        ("Date", "2030-01-13 13:00"),
        ("Date,Time", "13.01.2030,13:00"),
        ("Time,Time (UTC)", "2030-01-13 07:00,2030-01-13 12:00"),
        ("Timestamp (ms)", "1894536000000"),
        ("time,tz", "2030-01-13 21:00,Asia/Tokyo"),
        ("time,tz", "2030-01-13 17:30,+05:30"),
    ],
)
def test_a_time_is_found_under_other_headings(times, headings, cells):
    assert times(f"{headings},device,status,load\n{cells},pump,up,5\n", timezone="Europe/Berlin") == [NOON]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("source", ["saved.csv", "-"])
def test_a_file_or_a_pipe_is_read_in_any_usual_encoding(times, monkeypatch, encoding, source):
    saved = f"Export für März\n{PLAIN}".replace("\n", ",é\r\n").encode(encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(SlowPipe(saved))))
    assert times(saved, source) == [NOON]


class SlowPipe(io.RawIOBase):
    """Gives five bytes at a time, which cuts letters and line ends in two."""

    def __init__(self, content):
        self._content = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._content.readinto(memoryview(buffer)[:5])


def test_a_missing_file_is_named(times):
    assert times(PLAIN, "typo.csv").startswith("typo.csv: No such file")


def table(headings, cells, title=""):
    return f"{title}{headings},device,status,load\n{cells},pump,up,5\n"


@pytest.mark.parametrize(
    "saved",
    [
        table("time,AM/PM", "2030-01-13 12:00,PM"),
        table("date,time,am_pm,tz", "2030-01-13,1:00:00,p.m.,+01:00"),
        table("time,Period,tz", "2030-01-13 12:00,AM,-12:00"),
        table("time,AM/PM,tz", "2030-01-13 13:00,PM,+01:00"),
        table("time,UTC offset", "2030-01-13 13:00,+01:00"),
        table("time,gmt_offset", "2030-01-13 07:00,-5"),
        table("time,UTC offset (min)", "2030-01-13T13:00+01:00,60"),
        table("time,tz", "2030-01-13 04:00-08:00,Pacific Time"),
        table("time,offset", "2030-01-13 17:30,+0530"),
        table("time,zone", "2030-01-13 13:00,Europe/Berlin"),
        table("time,Zone", "2030-01-13 13:00,UTC+1"),
        table("time,Zone", "2030-01-13 13:00,CET"),
        table("time,time_zone_name", "2030-01-13 21:00,Asia/Tokyo"),
        table("time,zone,offset,type", "2030-01-13 12:00,Hall/2,-5,AM"),
        table("time", "2030-01-13 13:00", "Time zone: Europe/Berlin\n"),
        table("time", "2030-01-13 13:00", 'Report\n"Timezone","GMT+01:00",,\n'),
        table("time", "2030-01-13 13:00", "# All times are in Europe/Berlin.\n"),
        table("time", "2030-01-13 12:00Z", "Time zone: Pacific Time\n"),
        table("time", "2030-01-13 12:00", "Report by time zone\nZone: North\n"),
        '{"time": "2030-01-13 13:00", "zone": "Europe/Berlin", "device": "a", "status": "up", "load": 5}',
    ],
)
def test_a_column_or_title_that_qualifies_the_time_is_heeded(times, saved):
    assert times(saved) == [NOON]


def test_a_title_with_an_unknown_zone_needs_the_setting(times):
    saved = table("time", "2030-01-13 04:00", "Time zone: Pacific Time\n")
    assert "'Pacific Time'" in times(saved) and "--set timezone" in times(saved)
    assert times(saved, timezone="America/Los_Angeles") == [NOON]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (table("date,Uhrzeit", "13.01.2030,09:00"), "'Uhrzeit'"),
        (table("date,Heure", "13.01.2030,9h30"), "'Heure'"),
        (table("date,hour", "2030-01-13,9"), "'hour'"),
        (table("date,time (CET)", "2030-01-13,9 pm"), "'time (CET)'"),
        (table("time,UTC offset", "2030-01-13 12:00,-300"), "'-300'"),
        (table("time", "2099031309"), "Unix time"),
        (table("time", "2403130900"), "Unix time"),
        (table("time", "24/03/13 09:00,pump,up,5\n24/03/14 09:00"), "year"),
        (table("time", "23.12.31 09:00,pump,up,5\n24.01.01 09:00"), "year"),
        (table("time (CET)", "2030-01-13 12:00", "A, b, c, d, e, f\n"), "lacks a column for time."),
        ('{"time":{"0":1894536000},"device":{"0":"a"},"status":{"0":"up"},"load":{"0":5}}', '"records"'),
        ('{"columns":["time","load"],"index":[0],"data":[[1894536000,5]]}', 'orient="records"'),
        ('{\n  "time":{\n    "0":1894536000\n  }\n}', 'orient="records"'),
    ],
)
def test_a_file_that_shows_doubt_is_refused_with_the_cause(times, saved, cause):
    assert cause in times(saved)


@pytest.mark.parametrize(
    ("days", "settings"), [(("31/12/29", "13/01/30"), {}), (("13/01/29", "13/01/30"), {"dates": "day-first"})]
)
def test_a_short_year_is_last_if_the_dates_or_the_setting_agree(times, days, settings):
    assert times(table("time", "{} 12:00,pump,up,5\n{} 12:00".format(*days)), **settings)[-1] == NOON


@pytest.mark.parametrize(
    "saved",
    [
        " time | device | online | load\n------+---+---+---\n 2030-01-13 12:00:00+00 | a | t | 5\n(1 row)\n",
        "time|device|online|load\n2030-01-13 12:00:00+00|a|f|5\n(2 rows)\n",
        "| time | device | status | load |\n|:---|---|---|--:|\n| 2030-01-13 12:00 | a | up | 5 |\n",
        PLAIN + "Total,,,5\n",
        PLAIN + ",Grand total,,5\n",
        PLAIN.replace("pump", "Total"),
    ],
)
def test_rules_footers_and_totals_are_not_rows(times, saved):
    assert times(saved) == [NOON]
