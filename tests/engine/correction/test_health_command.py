import pytest

from stateward.engine import Agent
from stateward.engine.correction import Breaker
from tests.support.cli import stateward
from tests.support.regions import BAD, GOOD, leaning


@pytest.fixture
def outage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    told = []
    terms = [Breaker(cooldown=999, notify=lambda notice: told.append(notice))]
    with Agent(leaning(dependency="us"), store="stateward.db") as healthy:
        healthy.run(GOOD)
    with Agent(leaning(), store="stateward.db", hooks=terms) as agent:
        for _ in range(5):
            agent.run(BAD)
        yield agent, told


def test_the_command_shows_an_open_breaker_and_resets_it(outage, tmp_path):
    agent, told = outage
    shown = stateward("health")
    assert shown.code == 1
    assert [line.split()[:5] for line in shown.out.splitlines()[1:3]] == [
        ["eu", "open", "5", "5", "100%"],
        ["us", "closed", "1", "0", "0%"],
    ]
    assert "5 failures in 10 minutes from eu" in shown.out
    assert "stateward health --reset=eu" in shown.out
    reset = stateward("health", "--reset=eu", "--json", "--plot", "health.svg")
    assert (reset.code, [line["breaker"] for line in reset.lines]) == (0, ["closed", "closed"])
    assert ">eu<" in (tmp_path / "health.svg").read_text()
    assert agent.run(BAD).event.kind == "transient"
    assert agent.run(GOOD).status == "done"
    assert [notice.subject for notice in told] == ["eu is degraded", "eu is back"]
    assert "reset by hand" in told[1].body


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--reset", "ue"), "There are: eu, us"),
        (("--within", "30d"), "at most a week"),
        (("--plot", "a.txt"), "svg"),
    ],
)
def test_the_command_names_a_mistake(outage, arguments, message):
    result = stateward("health", *arguments)
    assert (result.code, message in result.err) == (2, True)
