import random
from datetime import timedelta

import anyio
import pytest

from stateward.engine import Agent, Final, Machine, state
from stateward.engine.correction import Breaker, Health, Monitor, observe
from stateward.engine.correction.history import WEEK, History, Sample
from tests.support.cli import stateward
from tests.support.regions import BAD, GOOD, Job, leaning
from tests.support.time import virtual


@virtual
async def test_counts_rates_and_latency_follow_the_window(location):
    agent = Agent(leaning(), store=location)
    for job in (Job(seconds=1), Job(seconds=1), Job(seconds=1), Job(fail="transient", seconds=5)):
        await agent.arun(job)
    await anyio.sleep(300)
    await agent.arun(Job(seconds=12))
    long, short = (Monitor(agent).health(within=span)["eu"] for span in (600, timedelta(minutes=1)))
    assert (long.calls, long.failures, long.failure_rate, long.latency) == (5, 1, 0.2, 4)
    assert long.p95 == pytest.approx(12, rel=0.1)
    assert (short.calls, short.failures, short.latency) == (1, 0, 12)
    weight = 0.5 ** (312 / 60)
    assert long.moving_latency == pytest.approx((12 + 8 * weight) / (1 + 4 * weight), rel=0.01)
    assert long.moving_failure_rate == pytest.approx(weight / (1 + 4 * weight), rel=0.01)
    await anyio.sleep(601)
    quiet = Monitor(agent).health()["eu"]
    assert (quiet.calls, quiet.failure_rate, quiet.latency, quiet.p95) == (0, 0, None, None)


def test_a_weeks_history_stays_small_and_loses_no_count():
    dice, history = random.Random(1), History()
    samples = [Sample(n * 60.0, dice.random() > 0.1, dice.uniform(0.1, 0.3)) for n in range(11_000)]
    for start in range(0, len(samples), 500):
        history.add(samples[start : start + 500])
    assert len(history.model_dump_json()) < 60_000
    end = samples[-1].time
    assert WEEK / 60 <= history.since(0).calls <= (WEEK + 3600) / 60
    last_hour = [sample for sample in samples if sample.time >= end - 3600]
    window = history.since(end - 3600)
    assert (window.calls, window.failures) == (len(last_hour), sum(not s.ok for s in last_hour))
    assert sum(not sample.ok for sample in window.samples()) == window.failures


@virtual
async def test_a_guard_acts_on_recorded_health(location):
    @state(repeatable=True)
    async def look(run, job) -> Health:
        return await observe(run, "eu", within=60)

    def slow(log, health):
        return (health.moving_latency or 0) > 2

    machine = Machine(
        "router", look.on(Health).when(slow).to(Final("us")), look.on(Health).to(Final("eu")), initial=look
    )
    router = Agent(machine, store=location)
    assert (await router.arun()).state == "eu"
    async with Agent(leaning(), store=location) as other:
        await other.arun(Job(seconds=3))
    outcome = await router.arun()
    assert (outcome.state, outcome.event.latency) == ("us", 3)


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
