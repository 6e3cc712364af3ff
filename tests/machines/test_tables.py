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
        if isinstance(items[0], BadInput):
            return items[0].message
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
