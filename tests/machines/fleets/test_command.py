import signal
import socket
import threading
from pathlib import Path

import pytest

from stateward.machines.practice import Service
from tests.support.cli import started, stateward

pytestmark = pytest.mark.usefixtures("folder")

HEADER = "device,time,status\n"


def rows(minutes, device="pump"):
    return "".join(f"{device},2024-03-01 09:{minute:02},offline\n" for minute in minutes)


def actions(site):
    return [body["action"] for body in site.done]


def piped(url):
    return started("run", "fleet", "-", "--set", f"webhook={url}")


def test_a_file_fed_again_in_any_spelling_acts_only_on_what_is_new(site):
    Path("a.csv").write_text(HEADER + rows([2, 0, 1, 1]))
    for _ in range(2):
        assert stateward("run", "fleet", "a.csv", "--set", f"webhook={site.url}/alert").code == 0
    assert actions(site) == ["alert"] * 3
    again = HEADER + "PUMP,1 March 2024 10:00 +01:00,Down\n" + rows([3])
    result = stateward("run", "fleet", "-", "--set", f"webhook={site.url}/alert", stdin=again)
    assert actions(site) == ["alert"] * 3 + ["power_cycle"]
    assert "Sent 3 alerts, 1 power cycle." in result.out and "stateward send" not in result.out


def test_with_no_webhook_it_connects_to_nothing_and_says_what_it_would_do(monkeypatch):
    tried = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: tried.append(address))
    monkeypatch.setattr("httpx.AsyncClient", lambda **options: tried.append(options))
    result = stateward("run", "fleet", "-", stdin=HEADER + rows(range(12)))
    assert (result.code, tried) == (3, [])
    assert "would power-cycle" in result.out and "stateward send device-pump Repaired" in result.out
    assert "nothing went out for 3 alerts, 7 power cycles, 1 technician call." in result.out
    assert "waiting in watching" in stateward("send", "device-pump", "Repaired").out


def test_secret_addresses_and_the_token_reach_the_webhook_and_not_the_store(site, monkeypatch, folder):
    monkeypatch.setenv("STATEWARD_FLEET_WEBHOOK", f"{site.url}/hidden-path")
    monkeypatch.setenv("STATEWARD_FLEET_POWER_WEBHOOK", f"{site.url}/power")
    monkeypatch.setenv("STATEWARD_FLEET_TOKEN", "hidden-token")
    result = stateward("run", "fleet", "-", "--set", "cycle_over=1", stdin=HEADER + rows([0, 1]))
    assert [request.path for request in site.requests] == ["/hidden-path", "/power"]
    assert site.requests[1].headers["authorization"] == "Bearer hidden-token"
    assert "Could not deliver 1" in result.out and "HTTP 404" in result.out
    assert not any(b"hidden-" in file.read_bytes() for file in folder.iterdir())


def test_readings_that_come_out_of_order_between_files_are_pointed_out():
    stateward("run", "fleet", "-", stdin=HEADER + rows([9]))
    assert (
        "2 readings came after a newer one" in stateward("run", "fleet", "-", stdin=HEADER + rows([1, 2])).out
    )


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("timezone=Mars", "time zone"), ("webhook=example.com", "https://"), ("call_hours=nan", "call_hours")],
)
def test_a_bad_setting_is_refused_with_its_cause(setting, cause):
    result = stateward("run", "fleet", "-", "--set", setting)
    assert result.code == 2 and cause in result.err


@pytest.mark.slow
def test_an_open_pipe_is_acted_on_line_by_line_until_ctrl_c():
    arrived = threading.Semaphore(0)
    with Service({"POST /": lambda request: arrived.release()}) as hook, piped(hook.url) as process:
        for text in (HEADER + rows([0]), '"unclosed,\n' + rows([1]), rows([1], "gate")):
            process.stdin.write(text)
            assert arrived.acquire(timeout=60)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "line 3: a quote is not closed" in process.stderr.read()


@pytest.mark.slow
def test_a_kill_in_mid_power_cycle_leads_to_a_person_and_no_second_cycle():
    def receive(request):
        if request.body["action"] == "power_cycle":
            first.kill()
            first.wait()

    with Service({"POST /": receive}) as hook:
        with piped(hook.url) as first:
            first.communicate(HEADER + rows(range(6)), timeout=60)
        with piped(hook.url) as second:
            out, _ = second.communicate(HEADER + rows(range(6)), timeout=60)
    sent = [request.body["action"] for request in hook.requests]
    assert sent == ["alert"] * 3 + ["power_cycle", "call_technician"]
    assert second.returncode == 3 and "6 readings" in out and "may have failed" in out
