from datetime import UTC, datetime

import pytest

from stateward.machines.provisioning import Reading
from stateward.machines.provisioning.usage import read_usage

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "saved",
    [
        b"time,load\n2030-01-02T12:00:00Z,5\n",
        "\ufeffTime; Load ;latency_ms;host\r\n\r\n2030-01-02 13:00+01:00; 5 ;;a\r\n;;;\r\n".encode(),
        "time\tload\n2030-01-02 12:00\t5".encode("utf-16"),
        b'[{"time": "2030-01-02T12:00:00", "load": 5}]',
        b'{"time": 1893585600, "load": 5.0, "latency_ms": null}\n\n',
    ],
)
def test_usage_is_read_as_it_is_saved(tmp_path, saved):
    (tmp_path / "usage").write_bytes(saved)
    assert read_usage(tmp_path / "usage").readings == (Reading(time=NOON, load=5),)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "no readings"),
        (b"time,cpu\n2030-01-02,5", "'time,cpu' lacks a column"),
        (b"time,load\n2030-01-02,5\n2030-01-03,nan", "line 3, load"),
        (b"time,load\n02/01/2030,5", "line 2, time"),
        (b"time,load\n2030-01-02,1,200", "does not fit the header"),
        (b"[{}, 1]", "item 1, time: Field required"),
        (b"\x89PNG\xff", "not CSV or JSON"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(tmp_path, saved, cause):
    (tmp_path / "usage").write_bytes(saved)
    with pytest.raises(ValueError, match=cause):
        read_usage(tmp_path / "usage")
