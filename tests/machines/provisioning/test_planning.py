from datetime import UTC, datetime, timedelta

import pytest

from stateward.machines.provisioning import Reading, ScalingPolicy, Server
from stateward.machines.provisioning.events import Forecast
from stateward.machines.provisioning.planning import forecast, plan, surplus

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
    planned = plan(Forecast(load=100, basis=""), running(us=1, eu=3), [], PRICES, ScalingPolicy(cost_cap=0.9))
    assert (planned.cost, planned.affordable) == (0.6, {"eu": 3, "us": 1})
    assert [server.id for _, server in surplus(planned, PRICES)] == ["eu2", "us0"]


@pytest.mark.parametrize(
    "setting", [{"low": 0.8}, {"cost_cap": 0}, {"min_servers": -1}, {"horizon": timedelta()}]
)
def test_a_senseless_policy_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ScalingPolicy(**setting)
