from datetime import UTC, datetime, timedelta

import pytest

from stateward.machines.provisioning import Forecast, Reading, ScalingPolicy, Server
from stateward.machines.provisioning.planning import forecast, plan, surplus
from stateward.machines.provisioning.usage import read_usage

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)
PRICES = {"eu": 0.1, "us": 0.3}


def running(**counts):
    return {
        region: tuple(Server(id=f"{region}{n}", url="") for n in range(count))
        for region, count in counts.items()
    }


@pytest.mark.parametrize(
    ("loads", "expected", "basis"),
    [
        ({0: 50}, 50, "the load now"),
        ({0: 160, -30: 140, -60: 120, -300: 900}, 170, "the last hour's trend"),
        ({0: 100, -30: 200}, 100, "the load now"),
        ({0: 120, -30: 120, -1440: 100, -1430: 300, -1400: 999}, 320, "this time yesterday"),
        ({0: 100, -0.1: 10}, 200, "the last hour's trend"),
    ],
)
def test_the_forecast_is_the_highest_of_now_the_trend_and_yesterday(loads, expected, basis):
    readings = [Reading(time=NOON + timedelta(minutes=minutes), load=load) for minutes, load in loads.items()]
    assert forecast(readings, 900) == Forecast(load=expected, basis=basis)


@pytest.mark.parametrize(
    ("load", "latency", "unlisted", "want"),
    [(280, None, [], 4), (281, None, [], 5), (150, None, [], 4), (130, None, [], 2), (0, None, [], 1),
     (130, None, ["us"], 4), (130, 501, [], 5), (700, 501, [], 10)],
)  # fmt: skip
def test_thresholds_decide_how_many_servers_are_wanted(load, latency, unlisted, want):
    expected = Forecast(load=load, basis="", latency_ms=latency)
    assert plan(expected, running(eu=3, us=1), unlisted, PRICES, ScalingPolicy()).want == want


def test_the_cap_is_met_exactly_and_the_dearest_servers_go_first():
    planned = plan(Forecast(load=100, basis=""), running(us=1, eu=3), [], PRICES, ScalingPolicy(cap=0.9))
    assert (planned.cost, planned.affordable) == (0.6, {"eu": 3, "us": 1})
    assert [server.id for _, server in surplus(planned, PRICES)] == ["eu2", "us0"]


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
