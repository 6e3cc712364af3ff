from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import pytest

from stateward.engine import BadInput
from stateward.machines.fleets import Offline, Online
from stateward.machines.fleets.command import app

pytestmark = pytest.mark.usefixtures("folder")

MOMENT = datetime(2024, 2, 1, 13, 30, tzinfo=UTC)
PLAIN = "device,time,status\nKüche,2024-02-01 13:30,offline\n"


def read(saved, **settings):
    Path("r.csv").write_bytes(saved.encode() if isinstance(saved, str) else saved)
    return [
        item.message if isinstance(item, BadInput) else item.event for item in app(**settings).read("r.csv")
    ]


def timed(*times, **settings):
    return read("device;time;status\n" + "".join(f"a;{time};offline\n" for time in times), **settings)


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        '```json\n{"device": "Küche", "time": "2024-02-01 13:30", "status": "offline"},\n```\n',
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", "|").encode("utf-16-be"),
        PLAIN.replace("\n", "\r").strip(),
        "\ufeffsep=;\r\nLog, 1;;\r\n\r\n STATUS ;Device_ID;Timestamp;\r\n;;;\r\nDown; Küche ;2024-02-01T13:30Z;",
        'id,name,date,time,online,note\n7,Küche,1 Feb 2024,1:30 PM,FALSE,"two\nlines"\n# the end\n',
        "device,time,time zone,status\nKüche,2024-02-01 22:30,Asia/Tokyo,off-line\ndevice,time,time zone,status\n",
        '\ufeff\n{"Device": "Küche", "at": 1706794200, "online": false, "more": {"a": 1}}\n\n',
        '[\n {"device": "Küche", "time": "2024-02-01T14:30:00+01:00", "status": "OFFLINE"}\n]',
    ],
)
def test_a_file_is_read_as_it_was_saved(saved):
    assert read(saved) == [Offline(device="Küche", at=MOMENT)]


@pytest.mark.parametrize(
    ("time", "settings"),
    [
        ("2024/2/1 13:30", {}),
        ("01.02.2024 13:30", {}),
        ("01/02/2024 13:30", {"dates": "day-first"}),
        ("2/1/24 1:30 pm", {"dates": "month-first"}),
        ("February 1st, 2024 at 1:30pm", {}),
        ("01-Feb-24 13:30", {}),
        ("Thu, 01 Feb 2024 08:30:00 -0500", {}),
        ("Thu Feb 01 2024 14:30:00 GMT+0100 (Central European Standard Time)", {}),
        ("2024-02-01 15:30 UTC+2", {}),
        ("2024-02-01 13:30 UTC", {"timezone": "Asia/Tokyo"}),
        ("2024-02-01 14:30", {"timezone": "Europe/Berlin"}),
        ("2024-02-01 07:30 CST", {"timezone": "America/Chicago"}),
        ("20240201T133000Z", {}),
        ("20240201133000", {}),
        ("1706794200000", {}),
        ("45323,5625", {}),
        ("1 Feb 2024 13.30.00", {}),
        ("1.2.2024 13.30", {}),
    ],
)
def test_each_spelling_of_a_time_is_the_same_moment(time, settings):
    assert timed(time, **settings) == [Offline(device="a", at=MOMENT)]


@pytest.mark.parametrize(
    ("time", "settings", "fix"),
    [
        ("01/02/2024 13:30", {}, "--set dates=day-first"),
        ("02/13/2024 13:30", {"dates": "day-first"}, "not a day-first date"),
        ("01 02 2024 13:30", {}, "--set dates=day-first"),
        ("010224 13:30", {}, "Write it like"),
        ("24-02-01 13:30", {}, "first or last"),
        ("2024-02-01 07:30 CST", {}, "abbreviation that is not used in UTC. Add its offset"),
        ("2024-07-01 13:30 CET", {"timezone": "Europe/Berlin"}, "not used in Europe/Berlin"),
        ("2024-10-27 02:30", {"timezone": "Europe/Berlin"}, "Add its offset"),
        ("2024-03-31 02:30", {"timezone": "Europe/Berlin"}, "Add its offset"),
        ("2024-02-01", {}, "time of day"),
        ("13:30", {}, "Write it like"),
        ("Feb 1 13:30", {}, "Write it like"),
        ("2024-02-30 13:30", {}, "Write it like"),
        ("0001-01-01T00:00:00+01:00", {}, "Write it like"),
        ("1/2/2567 13:30", {"dates": "day-first"}, "Write it like"),
        ("9" * 40, {}, "Write it like"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_line_value_and_fix(time, settings, fix):
    (message,) = timed(time, **settings)
    assert message.startswith("r.csv, line 2: ") and time in message and fix in message


def test_an_abbreviation_tells_apart_the_hour_that_came_twice():
    found = timed("2024-10-27 02:30 CEST", "2024-10-27 02:30 CET", timezone="Europe/Berlin")
    assert [reading.at for reading in found] == [datetime(2024, 10, 27, h, 30, tzinfo=UTC) for h in (0, 1)]


def test_a_time_of_day_with_dots_is_not_taken_for_a_date():
    (reading,) = timed("2030-01-02 09.05.07")
    assert reading.at == datetime(2030, 1, 2, 9, 5, 7, tzinfo=UTC)


def test_one_date_in_a_file_can_prove_the_order_of_all():
    assert [reading.at.day for reading in timed("01/02/2024 13:30", "13/02/2024 13:30")] == [1, 13]
    assert [reading.at.day for reading in timed("01/02/2024 13:30", "01/13/2024 13:30")] == [2, 13]


def test_a_file_whose_dates_disagree_gives_no_reading():
    (message,) = timed("13/02/2024 13:30", "02/13/2024 13:30", "01/02/2024 13:30")
    assert "line 4" in message and "Nothing in this file" in message


def test_rows_are_put_in_order_of_time_across_zones():
    found = timed("2024-02-01 13:31Z", "2024-02-01 15:30+02:00", "2024-02-01 13:29Z")
    assert [reading.at.minute for reading in found] == [29, 30, 31]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"a,2024-02-01 13:00,0", "status '0' is not known"),
        (b",2024-02-01 13:00,offline", "no device"),
        (b"a,2024-02-01 13:00", "no status"),
        (b"a,b,2024-02-01 13:00,offline", "does not fit the header"),
        (b"K\xfcche,2024-02-01 13:00,offline", "CSV UTF-8"),
        (b"a\x1b[2J,2024-02-01 13:00,offline", "printable"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_read(row, cause):
    message, reading = read(b"device,time,status\n\n" + row + b"\nb,2024-02-01 13:30,up\n")
    assert "line 3" in message and cause in message
    assert reading == Online(device="b", at=MOMENT)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("device,when,status\n", "lacks a column for time."),
        (
            "a,2024-02-01 13:30,offline\n",
            "no header, or the header lacks a column for device or time or status",
        ),
        (b"PK\3\4\x14\0\0\0", "save it as CSV"),
        ('{"device": "a", \n', 'line 1: \'{"device": "a",\' is not JSON'),
        (
            'device,time,status,note\na,2024-02-01 13:30,up,"oops\nb,2024-02-01 13:30,up,\n',
            "hides the next 1",
        ),
        ("device,time,status,Status\na,2024-02-01 13:30,up,down\n", "two columns"),
    ],
)
def test_what_is_no_table_of_readings_is_refused_with_the_cause(saved, cause):
    (message,) = read(saved)
    assert cause in message


def test_names_that_look_alike_are_one_device():
    names = ["Küche 1", "KU\u0308CHE\u00a01", "\u200bküche  \uff11", "Kuche 1", "\U0001f469\u200d\U0001f52c"]
    rows = "".join(f"{name},2024-02-01 13:30,up\n" for name in names)
    Path("r.csv").write_text(f"device,time,status\n{rows}", encoding="utf-8")
    ids = [item.id for item in app().read("r.csv")]
    assert ids[:4] == ["device-küche 1"] * 3 + ["device-kuche 1"] and len(ids) == 5


def test_a_flood_of_bad_rows_is_counted_not_listed():
    messages = timed(*["soon"] * 100)
    assert len(messages) == 21 and "80 more" in messages[-1]


@pytest.mark.parametrize("device", ["3.56938E+14", "3,56938E+14", "4E+14", "3.569380e+14"])
def test_a_device_that_a_spreadsheet_has_rounded_is_refused(device):
    (message,) = read(f"device;time;status\n{device};2024-02-01 13:30;down\n")
    assert device in message and "rounded" in message


def numbered(headings, *rows):
    return read(f"{headings},time,status\n" + "".join(f"{row},2024-02-01 13:30,up\n" for row in rows))


@pytest.mark.parametrize(
    "rows", [("1,pump", "2,pump"), ("17,pump", "40,fan"), ("1,900", "2,900"), (f"{UUID(int=1)},pump",)]
)
def test_an_id_that_may_be_the_rows_own_is_not_taken_for_the_device(rows):
    (message,) = numbered("id,equipment", *rows)
    assert "'equipment'" in message and "Nothing in this file" in message


@pytest.mark.parametrize(
    ("headings", "rows"),
    [
        ("id", ("1", "2")),
        ("id,site", ("1,hall", "2,hall", "1,hall")),
        ("id,site", ("12e4,hall", "pump-2,hall")),
        ("id,battery", ("1,80", "2,75.5")),
        ("device,site", ("1,hall", "2,hall")),
    ],
)
def test_any_other_id_is_the_device(headings, rows):
    assert [reading.device for reading in numbered(headings, *rows)] == [row.split(",")[0] for row in rows]
