import json
from datetime import UTC, datetime, timedelta

import anyio
import httpx
import pytest

from stateward.engine import Agent, Retry
from stateward.engine.correction import Breaker
from stateward.engine.testing import VirtualClock
from stateward.machines import fleet
from stateward.machines.fleets import Missed, Offline, Online, Reading, Repaired, Webhooks
from stateward.machines.fleets.practice import ALERT, CALL, POWER
from tests.support.time import virtual

START, SECOND, DAY = datetime(2024, 3, 1, tzinfo=UTC), 1 / 60, 24 * 60
LETTERS = {"alert": "a", "power_cycle": "p", "call_technician": "c"}
QUICK = Retry(wait=0.001)


def at(minute, kind=Offline):
    return kind(device="pump", at=START + timedelta(minutes=minute))


def feed(agent, minutes):
    """A letter for each state that acted, in all the run's life."""
    for minute in minutes:
        outcome = agent.send("pump", at(minute), start=True)
    return "".join(LETTERS.get(state, "") for state in outcome.path)


def sent(site):
    return "".join(LETTERS[body["action"]] for body in site.done)


@pytest.mark.parametrize(
    ("minutes", "acts"),
    [
        ([0, 1, 2], "aaa"),
        ([0, 1, 2, 3], "aaap"),
        ([0, 10, 20, 30], "aaap"),
        ([0, 10, 20, 30 + SECOND], "aaaa"),
        ([0, 1, 2, 3, 60], "aaapa"),
        ([60 * n for n in range(10)], "a" * 10),
        ([*(60 * n for n in range(10)), DAY], "a" * 10 + "c"),
        ([*(60 * n for n in range(10)), DAY + SECOND], "a" * 11),
        (range(40), "aaapppppppc"),
        ([*range(11), 10 + DAY - SECOND], "aaapppppppc"),
        ([*range(11), 10 + DAY], "aaapppppppca"),
        ([*range(11), *range(DAY - 10, DAY + 20)], "aaapppppppcc"),
        ([3, 2, 1, 0, 4], "aaaap"),
    ],
)
def test_thresholds_hold_to_the_second_on_the_readings_own_times(minutes, acts):
    with Agent(fleet()) as agent:
        assert feed(agent, minutes) == acts


def test_thresholds_are_settings_with_windows_in_seconds_or_as_timedeltas():
    machine = fleet(cycle_over=1, cycle_window=300, call_over=3, call_window=timedelta(hours=1))
    with Agent(machine) as agent:
        assert feed(agent, [0, 5, 11, 61, 62]) == "apaac"


@pytest.mark.parametrize("setting", [{"cycle_over": -1}, {"call_window": "24"}, {"patience": timedelta()}])
def test_a_senseless_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fleet(**setting)


def test_online_readings_neither_count_nor_reset_the_count():
    with Agent(fleet()) as agent:
        for minute in range(4):
            agent.send("pump", at(minute, Online), start=True)
            acts = feed(agent, [minute + 0.5])
    assert acts == "aaap"


def test_a_technician_has_the_device_until_it_is_repaired_or_patience_ends():
    with VirtualClock() as clock, Agent(fleet(call_over=0)) as agent:
        feed(agent, [0])
        assert agent.send("pump", at(1, Online)).state == "with_technician"
        assert agent.send("pump", Repaired()).state == "watching"
        assert feed(agent, [2]) == "cc"
        assert agent.send("pump", at(2 + DAY, Online)).state == "watching"
        feed(agent, [3 + DAY])
        clock.advance(86_401, agent)
        assert agent.get("pump").state == "watching"


@pytest.mark.slow
def test_more_readings_than_the_log_keeps_call_a_person(monkeypatch):
    monkeypatch.setattr("stateward.engine.core.log.TIMES_PER_EVENT", 1)
    with Agent(fleet()) as agent:
        for minute in range(1010):
            agent.send("pump", at(500 + minute / 10), start=True)
        agent.send("pump", Repaired())
        assert feed(agent, [700]) == "aaapppppppcc"


def test_a_retried_alert_keeps_its_key(site):
    site.fail(ALERT, 500, times=1)
    site.drop(ALERT, handled=False)
    with Agent(fleet(retry=QUICK), deps=site.webhooks()) as agent:
        feed(agent, [0, 1])
    keys = [request.headers["idempotency-key"] for request in site.requests]
    assert len(keys) == 4 and keys[0] == keys[1] == keys[2] != keys[3]
    text = "pump was offline at 2024-03-01 00:00:00 UTC"
    assert site.done[0] == {
        "action": "alert", "device": "pump", "at": "2024-03-01T00:00:00Z", "text": text, "key": keys[0]
    }  # fmt: skip


@pytest.mark.parametrize("status", [None, 302, 404, 408, 429, 500, 503])
def test_a_power_cycle_that_arrived_is_never_sent_again_and_a_person_is_called(site, status):
    site.drop(POWER) if status is None else site.fail(POWER, status, retry_after=0)
    with Agent(fleet(retry=QUICK), deps=site.webhooks()) as agent:
        assert feed(agent, range(6)) == "aaapc"
    assert [request.path for request in site.requests].count("/power") == 1
    assert "its power cycle" in site.done[-1]["text"]


def test_a_power_cycle_that_found_no_connection_is_tried_again(closed_port):
    nowhere = Webhooks(
        power_cycle=f"http://127.0.0.1:{closed_port}", client=httpx.AsyncClient(trust_env=False)
    )
    with Agent(fleet(cycle_over=0, retry=QUICK), deps=nowhere) as agent:
        assert feed(agent, [0]) == "pppc"


def test_a_dead_alert_webhook_stops_neither_counting_nor_power_cycles(site, told):
    site.fail(ALERT, 503)
    degraded = []
    machine = fleet(retry=QUICK, notify=told.append)
    with Agent(machine, deps=site.webhooks(), hooks=[Breaker(failures=4, notify=degraded.append)]) as agent:
        feed(agent, range(11))
        assert agent.get("pump").log.count(Missed) == 3
    assert sent(site) == "pppppppc"
    assert len(told) == len(degraded) == 1 and "HTTP 503" in told[0].body


def test_a_call_that_fails_is_reported_and_made_at_the_next_reading(site, told):
    site.fail(CALL, 403, times=1)
    with Agent(fleet(retry=QUICK, notify=told.append), deps=site.webhooks()) as agent:
        assert feed(agent, range(13)) == "aaapppppppcc"
    assert sent(site) == "aaapppppppc" and len(told) == 1


@virtual
async def test_readings_that_come_during_an_action_or_its_backoff_are_kept():
    statuses, done = [503, 503], []

    async def slowly(request):
        await anyio.sleep(1)
        if statuses:
            return httpx.Response(statuses.pop())
        done.append(json.loads(request.content))
        return httpx.Response(200)

    urls = dict.fromkeys(LETTERS, "https://example.com/")
    webhooks = Webhooks(**urls, client=httpx.AsyncClient(transport=httpx.MockTransport(slowly)))
    async with Agent(fleet(retry=Retry(wait=1, jitter=0)), deps=webhooks) as agent:
        for minute in range(12):
            await agent.asend("pump", at(minute), start=True, wait=False)
            await anyio.sleep(0.7)
        outcome = await agent.aresume("pump")
    assert {record.source for record in outcome.records if record.kind == "defer"} >= {"alert", "alert.retry"}
    assert outcome.log.count(Reading) == 12
    assert [body["at"][14:16] for body in done] == [f"{minute:02}" for minute in range(11)]
    assert "".join(LETTERS[body["action"]] for body in done) == "aaapppppppc"
