from datetime import UTC, datetime
from pathlib import Path

import pytest

from stateward.engine import BadInput
from stateward.machines.provisioning import Reading
from stateward.machines.provisioning.command import app

pytestmark = pytest.mark.usefixtures("folder")

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


def read(saved, **settings):
    Path("usage").write_bytes(saved.encode() if isinstance(saved, str) else saved)
    [item] = app(api="http://127.0.0.1", **settings).read("usage")
    return item.message if isinstance(item, BadInput) else item.event.readings


def loads(*cells, delimiter=";", day="2030-01-02", **settings):
    rows = "".join(f'{day} 0{hour}:00{delimiter}"{cell}"\n' for hour, cell in enumerate(cells))
    found = read(f"time{delimiter}load\n{rows}", **settings)
    return found if isinstance(found, str) else [reading.load for reading in found]


@pytest.mark.parametrize(
    "saved",
    [
        b"time,load\n2030-01-02T12:00:00Z,5\n",
        "\ufeffTime; Load ;latency_ms;host\r\n\r\n2030-01-02 13:00+01:00; 5 ;;a\r\n;;;\r\n".encode(),
        "time\tload\n2030-01-02 12:00\t5".encode("utf-16"),
        b'[{"time": "2030-01-02T12:00:00", "load": 5}]',
        b'{"time": 1893585600, "load": 5.0, "latency_ms": null}\n\n',
        "Timestamp;Load (%)\n02.01.2030 12:00;5,0 %\nTotal;5\n",
        "Date,Time,Load (req/s),Usage\n2030-01-02,12:00,5,9\n",
        "time,requests\n47485.5,5 rps\n",
    ],
)
def test_usage_is_read_as_it_is_saved(saved):
    assert read(saved) == (Reading(time=NOON, load=5),)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["12,5", "1.200"], {}, [12.5, 1200]),
        (["1,200", "0.5"], {"delimiter": ","}, [1200, 0.5]),
        (["1,200", "0,250"], {}, [1.2, 0.25]),
        (["1.200", "1.234.567"], {}, [1200, 1_234_567]),
        (["1.234,5", "1,234.5", "1\u202f234,5", "1'234.5", "1\u2019234.5"], {}, [1234.5] * 5),
        (["12,34,567", "1\u00a0200", "\uff11\uff12"], {}, [1_234_567, 1200, 12]),
        (["1,2E+03", "1e-2", "+5", ".5", "-0.0"], {}, [1200, 0.01, 5, 0.5, 0]),
        (["45%", "12,5 %"], {}, [45, 12.5]),
        (["1.234"], {"delimiter": ","}, [1.234]),
        (["1.234"], {"delimiter": "\t"}, [1.234]),
        (["1.234", "2"], {"delimiter": ","}, [1.234, 2]),
        (["1.300", "987", "0.5"], {"delimiter": ","}, [1.3, 987, 0.5]),
        (["1.234"], {"numbers": "decimal-comma"}, [1234]),
        (["1,234"], {"numbers": "decimal-comma"}, [1.234]),
        (["1.234"], {"numbers": "decimal-point"}, [1.234]),
    ],
)
def test_numbers_are_read_as_the_file_writes_them(cells, options, expected):
    assert loads(*cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["1.200", "950"], {}, "--set numbers=decimal-comma for 1200"),
        (["1,200"], {"delimiter": ","}, "--set numbers=decimal-point for 1200"),
        (["1.200"], {"delimiter": ",", "day": "13.01.2030"}, "two ways"),
        (["1.200", "0.5", "0,5"], {"delimiter": ","}, "two ways"),
        (["1.234", "987"], {"delimiter": "\t"}, "two ways"),
        (["1.300", "5"], {"delimiter": ","}, "two ways"),
        (["0,5"], {"numbers": "decimal-point"}, "not a decimal-point number"),
        (["0.5", "45%"], {}, "unit"),
        *(([cell], {}, "not a number") for cell in ["1.2k", "-5", "nan", "#DIV/0!", "1,2,3", "5 6", "%"]),
    ],
)
def test_a_doubtful_number_is_refused_with_its_line_and_value(cells, options, cause):
    message = loads(*cells, **options)
    assert "line 2" in message and repr(cells[0]) in message and cause in message


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("Latency (ms)", "1250 ms"), ("latency", "1250"), ("Latency (s)", "1.25"), ("response_time_ms", "1250")],
)
def test_latency_is_in_the_unit_of_its_heading(heading, cell):
    assert read(f"time,load,{heading}\n2030-01-02,5,{cell}\n")[0].latency_ms == 1250


@pytest.mark.parametrize("heading", ["time", "date"])
def test_a_daily_reading_is_at_midnight(heading):
    readings = read(f"{heading},load\n2030-01-02,5\n13/01/2030,6\n")
    assert [reading.time for reading in readings] == [datetime(2030, 1, day, tzinfo=UTC) for day in (2, 13)]


def test_local_times_are_the_right_distance_apart_when_the_clocks_change():
    first, second = read("time,load\n2030-03-31 01:30,5\n2030-03-31 03:30,5\n", timezone="Europe/Berlin")
    assert (second.time - first.time).total_seconds() == 3600


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "no readings"),
        (b"time,cpu\n2030-01-02,5", "lacks a column for load."),
        (
            b"time,host,load\n2030-01-02 09:00,a,300\n2030-01-02 10:00+01:00,b,20",
            "line 3: an earlier row has another load for 2030-01-02 09:00:00 UTC",
        ),
        (b"date,Stunde,load\n2030-01-02,11,5\n2030-01-02,12,6", "'Stunde'"),
        (b"date,time,load\n2030-01-02,11:00,5\n2030-01-02,,6", "line 3: '2030-01-02' is not a date with a"),
        (b"time,load\n2030-01-02,5\n2030-01-03,nan", "line 3: the load 'nan'"),
        (b"time,load\n02/01/2030,5", "line 2: '02/01/2030' can be read in two ways"),
        (b"time,load\n2030-01-02,1,200", "does not fit the header"),
        (b"time,load,latency_ms\n2030-01-02,5,1.2 s", "the latency '1.2 s'"),
        (b"date,hour,load\n2030-01-02,11,5\n2030-01-02,12,6", "'hour'"),
        (b"[{}, 1]", "item 1: it has no time"),
        (b'\n[{"time": 1},]', r"not CSV or JSON (Expecting value: line 2"),
        (b"\x89PNG\xff", "not CSV or JSON"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(saved, cause):
    assert cause in read(saved)


def test_a_repeated_row_is_no_second_load():
    assert {reading.load for reading in read("time,load\n" + "2030-01-02 12:00,5\n" * 2)} == {5}
