from datetime import timedelta

import anyio
import pytest

from stateward.engine import Agent, Final, Machine, state
from stateward.engine.correction import Health, Monitor, observe
from tests.support.regions import Job, leaning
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
