from datetime import UTC, datetime, timedelta

import anyio
import pytest

from stateward.engine import Agent, Retry
from stateward.engine.correction import Breaker, Monitor
from stateward.machines import provisioner
from stateward.machines.provisioning import (
    HttpCloud,
    Reading,
    ReviewAgain,
    ScalingPolicy,
    Server,
    UsageReported,
)
from tests.support.time import virtual

CREATE = "POST /eu/servers"


@pytest.fixture
def agent(cloud, told):
    machine = provisioner(
        policy=ScalingPolicy(cost_cap=0.65), retry=Retry(wait=0), boot=0.02, notify=told.append
    )
    deps = HttpCloud(cloud.url, token="cloud-token", client=cloud.client())
    with Agent(machine, deps=deps, hooks=[Breaker(cooldown=999, notify=told.append)]) as agent:
        yield agent


def review(agent, servers):
    return agent.run(UsageReported(readings=(Reading(time=datetime.now(UTC), load=70 * servers),)))


def counts(cloud):
    return [len(servers) for servers in cloud.servers.values()]


def test_it_scales_up_holds_and_scales_down(agent, cloud):
    seen = [(review(agent, need).state, counts(cloud)) for need in (4, 3, 1)]
    assert seen == [("scaled", [4, 0]), ("steady", [4, 0]), ("scaled", [1, 0])]
    tokens = {("/up/" in request.path, request.headers.get("authorization")) for request in cloud.requests}
    assert tokens == {(False, "Bearer cloud-token"), (True, None)}


def test_the_cap_holds_and_a_person_hears_of_the_shortfall(agent, cloud, told):
    outcomes = [review(agent, 9), review(agent, 9)]
    assert ([(o.state, o.degraded) for o in outcomes], counts(cloud)) == ([("short", True)] * 2, [6, 0])
    assert all("9 servers are wanted" in notice.body and "there are 6" in notice.body for notice in told)
    assert len(told) == 2


def test_the_cap_counts_the_servers_of_a_region_that_cannot_be_listed(agent, cloud):
    review(agent, 5)
    cloud.fail("GET /eu/servers", 500)
    cloud.fail(CREATE, 500)
    assert (review(agent, 9).state, counts(cloud)) == ("short", [5, 1])


def test_unreachable_servers_are_rolled_back_and_made_elsewhere(agent, cloud):
    cloud.duds.add("eu")
    cloud.drop("DELETE /eu/servers/{id}")
    outcome = review(agent, 2)
    assert (outcome.state, outcome.degraded, counts(cloud)) == ("scaled_elsewhere", True, [0, 2])


def test_a_rollback_that_fails_goes_to_a_person_before_more_is_spent(agent, cloud, told):
    cloud.duds.add("eu")
    cloud.fail("DELETE /eu/servers/{id}", 403)
    assert (review(agent, 2).state, counts(cloud)) == ("ask_operator", [2, 0])
    assert [line.split(":")[:2] for line in told[0].tried][-1] == ["roll_back, try 1", " permanent"]


@pytest.mark.parametrize(("handled", "requests"), [(True, 1), (False, 2)])
def test_a_lost_reply_makes_no_extra_servers(agent, cloud, handled, requests):
    cloud.drop(CREATE, handled=handled)
    assert (review(agent, 2).state, counts(cloud)) == ("scaled", [2, 0])
    assert sum(request.method == "POST" for request in cloud.requests) == requests


def test_a_region_that_keeps_failing_is_paused_and_reported_once(agent, cloud, told):
    cloud.fail(CREATE, 500)
    assert {review(agent, need).state for need in (1, 2)} == {"scaled_elsewhere"}
    cloud.requests.clear()
    assert review(agent, 3).state == "scaled_elsewhere"
    assert not [request for request in cloud.requests if request.path.startswith("/eu")]
    assert [notice.subject for notice in told] == ["eu is degraded"]
    cloud.mend()
    Monitor(agent).reset("eu")
    assert (review(agent, 4).state, counts(cloud)) == ("scaled", [1, 3])


@pytest.mark.parametrize("route", ["GET /{}/servers", "POST /{}/servers"])
def test_with_every_region_refusing_a_person_is_asked_and_it_goes_on(agent, cloud, told, route):
    for region in cloud.servers:
        cloud.fail(route.format(region), 401)
    waiting = review(agent, 2)
    assert (waiting.state, "401" in told[0].body) == ("ask_operator", True)
    cloud.mend()
    assert (agent.send(waiting.id, ReviewAgain()).state, counts(cloud)) == ("scaled", [2, 0])


class SlowCloud:
    """Each request acts half way through its second, keys are not honoured, and eu's servers are duds."""

    def __init__(self):
        self.running, self.made = {"eu": [], "us": []}, 0

    async def servers(self, region):
        await anyio.sleep(1)
        return tuple(self.running[region])

    async def create(self, region, count, key):
        await anyio.sleep(0.5)
        made = tuple(Server(id=str(self.made + n), url=region, key=key) for n in range(count))
        self.running[region] += made
        self.made += count
        await anyio.sleep(0.5)
        return made

    async def delete(self, region, server):
        await anyio.sleep(0.5)
        self.running[region] = [other for other in self.running[region] if other != server]
        await anyio.sleep(0.5)

    async def answers(self, server):
        return server.url == "us"


@virtual
async def test_a_crash_at_any_moment_leaves_exactly_the_servers_wanted():
    machine, usage = (
        provisioner(boot=timedelta(seconds=1)),
        UsageReported(readings=(Reading(time=0, load=140),)),
    )
    for moment in range(15):
        cloud = SlowCloud()
        agent = Agent(machine, deps=cloud)
        with anyio.move_on_after(0.05 + moment / 2) as crash:
            await agent.arun(usage, id="r")
        outcome = await agent.aresume("r")
        left = [len(servers) for servers in cloud.running.values()]
        assert crash.cancelled_caught
        assert (outcome.state, left, cloud.made) == ("scaled_elsewhere", [0, 2], 4)
