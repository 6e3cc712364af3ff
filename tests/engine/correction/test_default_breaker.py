"""The default breaker tells an outage from a service that mostly works."""

import json
import random

import anyio
import pytest

from stateward.engine import Agent, Event, Machine, state
from stateward.engine.correction import Breaker, Monitor, confirm, sample_buffer
from tests.support.kit import Go, Ok, done
from tests.support.regions import BAD, GOOD, Job, leaning
from tests.support.time import virtual
from tests.support.traffic import Traffic, incident, steady


def is_open(agent):
    return Monitor(agent).health()["eu"].breaker == "open"


async def failures_to_open(agent, job=BAD):
    for count in range(1, 50):
        if (await agent.arun(job)).event.tier == "systemic":
            return count
    return None


async def in_turn(agent, *jobs):
    for job in jobs:
        await agent.arun(job)


async def together(agents, jobs):
    """Each begins a millisecond after the last."""
    async with anyio.create_task_group() as group:
        for number, job in enumerate(jobs):
            group.start_soon(agents[number % len(agents)].arun, job)
            await anyio.sleep(0.001)


@pytest.mark.parametrize(
    ("per_second", "failing", "success_takes", "failure_takes"),
    [(0.3, 0.3, 0.1, 0.1), (20, 0.05, 0.1, 0.1), (20, 0.3, 10, 0.01), (200, 0.3, 0.01, 10)],
)
def test_a_service_that_mostly_works_completes_what_it_would_with_no_breaker(
    per_second, failing, success_takes, failure_takes
):
    traffic = Traffic(
        per_second, 150, steady(failing), success_takes=success_takes, failure_takes=failure_takes
    )
    assert traffic.with_breakers()["completed"] == traffic.plain_retry()["completed"] > 140


@pytest.mark.parametrize(("per_second", "start", "queries"), [(0.3, 100, 330), (20, 3, 400)])
def test_an_outage_gets_a_twentieth_of_plain_retrys_calls(per_second, start, queries):
    traffic = Traffic(per_second, queries, incident(start, 9_999))
    assert traffic.with_breakers()["failed calls"] <= 0.05 * traffic.plain_retry()["failed calls"]


@pytest.mark.parametrize("rate", [1, 0.7])
@pytest.mark.slow
def test_a_fallback_that_mostly_works_carries_a_two_hour_incident(rate):
    traffic = Traffic(0.02, 150, incident(150, 7_200, rate, otherwise=0.05), providers=("first", "second"))
    assert traffic.with_breakers()["completed"] == 150


@pytest.mark.parametrize(
    ("before", "pause", "needed"),
    [
        ([], 0, 5),
        ([GOOD] * 3, 0, 8),
        ([GOOD] * 40, 0, 20),
        ([GOOD] * 40, 11, 5),
        ([BAD, GOOD] * 4, 11, 9),
        ([BAD, GOOD] * 20, 61, 5),
    ],
)
@virtual
async def test_it_takes_more_failures_in_a_row_if_the_service_has_just_been_working(before, pause, needed):
    agent = Agent(leaning())
    await in_turn(agent, *before)
    await anyio.sleep(pause)
    assert await failures_to_open(agent) == needed


class Subclassed(Breaker):
    def __init__(self):
        super().__init__(failures=5)


@pytest.mark.parametrize(
    ("terms", "opens"),
    [
        (Breaker(), False),
        (Breaker(notify=print), False),
        (Breaker("eu", cooldown=5), False),
        (Breaker(rate=None), False),
        (Breaker(failures=5), True),
        (Breaker(within=60.0), True),
        (Breaker(rate=0.2), True),
        (Subclassed(), True),
    ],
)
@virtual
async def test_terms_that_are_set_count_failures_whatever_succeeds_between(terms, opens):
    agent = Agent(leaning(), hooks=[terms])
    await in_turn(agent, *[GOOD, GOOD, BAD] * 5)
    assert is_open(agent) == opens


@pytest.mark.parametrize(("success_takes", "failure_takes"), [(20, 0), (0, 20), (0, 90)])
@virtual
async def test_the_order_in_which_a_burst_ends_does_not_make_failures_consecutive(
    success_takes, failure_takes
):
    good, bad = Job(seconds=success_takes), Job(fail="transient", seconds=failure_takes)
    agent = Agent(leaning())
    await together([agent], random.Random(1).choices([good, bad], [7, 3], k=100))
    assert not is_open(agent) and Monitor(agent).health()["eu"].calls == 100


@virtual
async def test_calls_that_hang_open_it_as_they_time_out_though_later_ones_are_in_flight():
    agent = Agent(leaning())
    async with anyio.create_task_group() as group:
        for _ in range(35):
            group.start_soon(agent.arun, Job(fail="transient", seconds=30))
            await anyio.sleep(1)
        assert is_open(agent)


@virtual
async def test_a_call_in_flight_delays_it_for_at_most_a_minute():
    async with anyio.create_task_group() as group:
        for pause, needed in ((1, 7), (61, 5)):
            agent = Agent(leaning())
            group.start_soon(agent.arun, Job(seconds=999))
            await anyio.sleep(pause)
            assert await failures_to_open(agent) == needed


@virtual
async def test_a_service_that_is_back_but_fails_often_stays_closed_until_it_is_down_again():
    agent = Agent(leaning())
    await failures_to_open(agent)
    await anyio.sleep(30)
    await in_turn(agent, GOOD)
    await anyio.sleep(1)
    await together([agent], [BAD, Job(seconds=5), Job(seconds=5)] * 15)
    assert not is_open(agent)
    await anyio.sleep(61)
    assert await failures_to_open(agent) == 5


@pytest.fixture
def agents(tmp_path, monkeypatch):
    """Each has its own connection and its own buffer, as a process has. No buffer is written on a timer."""
    monkeypatch.setattr(sample_buffer, "DELAY", 999)
    return [Agent(leaning(), store=tmp_path / "runs.db") for _ in range(3)]


@virtual
async def test_consecutive_failures_are_shared_by_processes(agents):
    tiers = [(await agent.arun(BAD)).event.tier for agent in agents + agents[:2]]
    assert tiers.index("systemic") == 4


@pytest.mark.parametrize("seconds", [0, 5])
@virtual
async def test_one_process_success_ends_anothers_consecutive_failures(agents, seconds):
    lucky, unlucky, _ = agents
    for _ in range(4):
        async with anyio.create_task_group() as group:
            group.start_soon(lucky.arun, Job(seconds=seconds))
            await anyio.sleep(1)
            await in_turn(unlucky, BAD, BAD)
    assert not is_open(unlucky) and Monitor(unlucky).health()["eu"].failures == 8


@virtual
async def test_calls_in_flight_in_every_process_are_outweighed(agents):
    async with anyio.create_task_group() as group:
        group.start_soon(together, agents[:2], [Job(seconds=20)] * 4 + [BAD] * 2)
        await anyio.sleep(1)
        assert await failures_to_open(agents[2]) == 5 + 2 * 4 - 2


@virtual
async def test_failures_that_an_earlier_version_stored_still_count():
    agent = Agent(leaning())
    now = (await Agent(leaning()).arun(GOOD)).records[0].time
    circuit = '{"opened":null,"closed":0,"next_probe":0,"evidence":"","outages":[],"untold":[],"probe":null}'
    bucket = f'{{"time":{now},"calls":4,"failures":4,"seconds":0,"bins":{{}}}}'
    agent._store.update("breakers", "eu", lambda _: circuit)
    agent._store.update("calls", "eu", lambda _: f'{{"buckets":[{bucket}],"failed":{[now] * 4}}}')
    assert await failures_to_open(agent) == 1


class Seen(Event):
    pass


def confirmed():
    """Its call always says OK, and has an effect if `Go.n` is not 0."""

    @state(dependency="eu")
    async def post(run, go: Go) -> Ok:
        return Ok(n=go.n)

    @confirm(every=5, deadline=5)
    async def visible(run, claim: Ok) -> Seen | None:
        return Seen() if claim.n else None

    return Machine("m", post.on(Ok).to(visible), visible.rows, visible.on(Seen).to(done), initial=post)


@virtual
async def test_calls_that_say_ok_and_do_nothing_open_it_only_in_a_row():
    agent = Agent(confirmed())
    await together([agent], [Go(n=0), Go(n=1), Go(n=1)] * 25)
    await in_turn(agent, *[Go(n=0), Go(n=1)] * 6)
    assert not is_open(agent) and Monitor(agent).health()["eu"].failures == 31
    await anyio.sleep(61)
    assert await failures_to_open(agent, Go(n=0)) == 5


@virtual
async def test_a_circuit_is_stored_under_the_names_that_earlier_versions_read():
    agent = Agent(leaning())
    await agent.arun(BAD)
    stored = json.loads(agent._store.entries("breakers")["eu"])
    assert stored.keys() >= {"untold", "teller", "streaks"}
    assert stored["streaks"]["call"]["length"] == 1
