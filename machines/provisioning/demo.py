"""For `stateward demo`: the provisioner against a practice provider whose first region goes wrong."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from stateward.engine import Agent, Outcome, Retry
from stateward.engine.correction import Breaker, Monitor, Notice
from stateward.machines import provisioner
from stateward.machines.provisioning import HttpCloud, Reachable, Reading, ScalingPolicy, UsageReported
from stateward.machines.provisioning.practice import PracticeCloud

_CREATE = "POST /eu/servers"


def demo(out: Path) -> Iterator[str | Outcome]:
    """The provisioner rolls back, pauses a failing region, and returns to it."""
    notices: list[Notice] = []
    policy = ScalingPolicy(cost_cap=1.0)
    machine = provisioner(policy=policy, retry=Retry(wait=0.01), boot=0.06, notify=notices.append)
    hooks = [Breaker(failures=4, cooldown=0.6, notify=notices.append)]
    with (
        PracticeCloud("eu", "us") as cloud,
        Agent(
            machine, deps=HttpCloud(cloud.url, client=cloud.client()), store=out / "runs.db", hooks=hooks
        ) as agent,
    ):

        def review(id: str, load: float) -> tuple[Outcome, str]:
            now, before = datetime.now(UTC), len(cloud.requests)
            rising = (Reading(time=now - timedelta(minutes=15 * n), load=load - 10 * n) for n in range(4))
            outcome = agent.run(UsageReported(readings=tuple(rising)), id=id)
            asked = sum(f"{r.method} {r.path}" == _CREATE for r in cloud.requests[before:])
            event, added = outcome.event, "none added"
            if isinstance(event, Reachable):
                added = f"+{len(event.servers)} in {event.region}"
            return outcome, f"{added} (requests to eu: {asked}; ended in {outcome.state})"

        cloud.duds.add("eu")
        rolled_back, result = review("provisioner-rollback", 100)
        deleted = sum(request.method == "DELETE" for request in cloud.requests)
        yield f"Load is rising. Servers made in eu never answer, so {deleted} are rolled back: {result}."
        cloud.duds.clear()
        cloud.fail(_CREATE, 500)
        yield f"Now eu answers 500: {review('provisioner-500s', 180)[1]}."
        paused, result = review("provisioner-paused", 250)
        yield f"Its breaker is open: {result}."
        cloud.mend()
        time.sleep(max((Monitor(agent).health()["eu"].next_probe or 0) - time.time(), 0))
        yield f"It is mended, and the next request is the probe: {review('provisioner-back', 320)[1]}."
        yield f"Load triples, and the cost cap holds: {review('provisioner-capped', 960)[1]}."
        yield f"People were told: {'; '.join(notice.subject for notice in notices)}."
        yield from (rolled_back, paused)
