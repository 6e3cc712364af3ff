"""The provisioner's states and table."""

import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import anyio

from stateward.engine import (
    Failed,
    Failure,
    Final,
    Log,
    Machine,
    Retry,
    Run,
    State,
    ToolCallFailed,
    recover,
    state,
    tool,
)
from stateward.engine.correction import Chosen, Notifier, Switch, confirm, page
from stateward.machines.durations import seconds
from stateward.machines.provisioning import inventory, planning
from stateward.machines.provisioning.cloud import Cloud
from stateward.machines.provisioning.events import (
    Created,
    Forecast,
    Plan,
    Reachable,
    Removed,
    Resolved,
    ReviewAgain,
    Server,
    UsageReported,
)
from stateward.machines.provisioning.planning import ScalingPolicy


def enough(log: Log, plan: Plan) -> bool:
    return plan.have == plan.want


def too_many(log: Log, plan: Plan) -> bool:
    return plan.have > plan.want


def none_affordable(log: Log, plan: Plan) -> bool:
    return not any(plan.affordable.values())


def still_short(log: Log, added: Reachable) -> bool:
    plan = log.last(Plan)
    return plan.have + len(added.servers) < plan.want


def passed_a_region_over(log: Log, added: Reachable) -> bool:
    return bool(log.last(Chosen).tried or log.last(Chosen).skipped)


@tool(repeatable=True)
async def delete_server(run: Run[Cloud], region: str, server: Server) -> None:
    await run.deps.delete(region, server)


async def find_by_key(run: Run[Cloud], failure: Failed) -> Created | None:
    """The reply was lost, so ask the region what the request made."""
    region = run.log.last(Chosen).strategy
    made = tuple(server for server in await run.deps.servers(region) if server.key == failure.key)
    return Created(region=region, servers=made) if made else None


@state(repeatable=True, role="retry")
async def roll_back(run: Run[Cloud], failure: Failed) -> Removed:
    """Delete the servers that were just made, since not all of them came up."""
    created = run.log.last(Created)
    for server in created.servers:
        await run.call(delete_server, created.region, server)
    return Removed(ids=tuple(server.id for server in created.servers))


def _region(name: str) -> State[Chosen]:
    @state(name=name, dependency=name)
    async def create(run: Run[Cloud], chosen: Chosen) -> Created:
        """Add the missing servers here, or as many as the cost cap allows."""
        plan = run.log.last(Plan)
        count = min(plan.want - plan.have, plan.affordable.get(name, 0))
        if not count:
            raise Failure("permanent", f"one more server in {name} would pass the cost cap.", code="cost_cap")
        if not (servers := await run.deps.create(name, count, run.key)):
            raise Failure("soft", f"{name} said OK, and made no server.")
        return Created(region=name, servers=servers)

    return create


def provisioner(
    regions: Mapping[str, float] | None = None,
    *,
    policy: ScalingPolicy | None = None,
    retry: Retry | None = None,
    boot: float | timedelta = 120.0,
    patience: float | timedelta = 3_600.0,
    notify: Notifier | None = None,
) -> Machine:
    """Make a machine that forecasts the load, and adds or removes servers to meet it under a cost cap.

    Each run is one review. Start it with `UsageReported`, and give the agent a `Cloud` as `deps`. Run one review at
    a time, since two at once would both add servers. A run ends in "steady" or "scaled", or as degraded in
    "scaled_elsewhere" or "short". If it cannot go on, it waits in "ask_operator" for `ReviewAgain` or `Resolved`.
    Durations are seconds or a `timedelta`.

    Args:
        regions: The price of a server-hour in each region, in order of preference. The default is `{"eu": 0.10,
            "us": 0.12}`.
        policy: When to add and remove servers. The default is `ScalingPolicy()`.
        retry: How a failed request is tried again. The default is `Retry()`.
        boot: How long new servers have to answer. If one does not, they are deleted and the next region is tried.
        patience: How long to wait for the operator, before the run fails in "abandoned".
        notify: Who is told when the operator is needed, or there are too few servers. By default it is logged.

    Raises:
        ValueError: If there is no region, or a price or a duration is not above zero.

    Example:
        ::

            from stateward.engine import Agent
            from stateward.machines import provisioner
            from stateward.machines.provisioning import HttpCloud, Reading, UsageReported
            from stateward.machines.provisioning.practice import PracticeCloud

            usage = UsageReported(readings=[Reading(time="2030-01-01 12:00", load=180)])
            with PracticeCloud("eu", "us") as cloud:
                deps = HttpCloud(cloud.url, client=cloud.client())
                with Agent(provisioner(boot=0.5), deps=deps) as agent:
                    assert agent.run(usage).state == "scaled"
            assert len(cloud.servers["eu"]) == 3
    """
    prices = dict({"eu": 0.10, "us": 0.12} if regions is None else regions)
    if not prices or not all(0 < price < math.inf for price in prices.values()):
        raise ValueError('regions needs a price above 0 for each region, such as {"eu": 0.10, "us": 0.12}.')
    terms, backoff = policy or ScalingPolicy(), retry or Retry()
    starting, horizon = seconds(boot, "boot"), seconds(terms.horizon, "horizon")

    @state(repeatable=True)
    async def forecast(run: Run[Cloud], usage: UsageReported) -> Forecast:
        """Work out the highest load within the horizon."""
        return planning.forecast(usage.readings, horizon)

    @state(repeatable=True)
    async def survey(run: Run[Cloud], expected: Forecast) -> Plan:
        """Count the servers and their cost, and decide how many there should be."""
        found = {name: await inventory.fetch(run, name) for name in prices}
        unlisted = [name for name, servers in found.items() if servers is None]
        if len(unlisted) == len(prices):
            last = run.log.last(ToolCallFailed, None)
            cause = last.message if last else "All are paused."
            raise Failure("transient", f"no region can list its servers. {cause}")
        servers = {
            name: await inventory.remembered(run, name) if seen is None else seen
            for name, seen in found.items()
        }
        return planning.plan(expected, servers, unlisted, prices, terms)

    @confirm(after=starting / 12, every=starting / 12, deadline=starting)
    async def reachable(run: Run[Cloud], created: Created) -> Reachable | None:
        """Call each new server itself."""
        up: list[bool] = []

        async def call(server: Server) -> None:
            up.append(await run.deps.answers(server))

        async with anyio.create_task_group() as group:
            for server in created.servers:
                group.start_soon(call, server)
        if not all(up):
            return None
        earlier = run.log.last(Plan).servers[created.region]
        await inventory.remember(run, created.region, (*earlier, *created.servers))
        return Reachable(region=created.region, servers=created.servers)

    @state(repeatable=True)
    async def scale_down(run: Run[Cloud], plan: Plan) -> Removed:
        """Delete the servers that are not needed, the dearest first."""
        spare = planning.surplus(plan, prices)
        for name, server in spare:
            await run.call(delete_server, name, server)
        for name, servers in plan.servers.items():
            await inventory.remember(run, name, (server for server in servers if (name, server) not in spare))
        return Removed(ids=tuple(server.id for _, server in spare))

    def shortfall(log: Log, cause: Any) -> str:
        plan = log.last(Plan)
        have = plan.have + (len(cause.servers) if isinstance(cause, Reachable) else 0)
        return (
            f"{plan.want} servers are wanted ({plan.why}), and there are {have}. "
            f"The cap is {terms.cost_cap:g} an hour."
        )

    ask_operator = State("ask_operator", role="escalate")
    steady, scaled, resolved = Final("steady"), Final("scaled"), Final("resolved")
    scaled_elsewhere = Final("scaled_elsewhere", role="degraded", doc="Not in the preferred region.")
    short = Final("short", role="degraded", doc="Fewer servers than are wanted.")
    abandoned = Final("abandoned", status="failed")
    notifiers = [] if notify is None else [notify]
    ask_operator.on_enter(page(*notifiers))
    short.on_enter(page(*notifiers, why=shortfall))

    choices = [_region(name) for name in prices]
    pick_region = Switch("pick_region", *choices, retry=backoff, verify=find_by_key, escalate=ask_operator)
    machine = Machine(
        "provisioner",
        forecast.on(Forecast).to(survey),
        survey.on(Plan).when(enough).to(steady),
        survey.on(Plan).when(too_many).to(scale_down),
        survey.on(Plan).when(none_affordable).to(short),
        survey.on(Plan).to(pick_region),
        scale_down.on(Removed).to(scaled),
        pick_region.rows,
        [region.on(Created).to(reachable) for region in choices],
        reachable.rows,
        reachable.on(Reachable).when(still_short).to(short),
        reachable.on(Reachable).when(passed_a_region_over).to(scaled_elsewhere),
        reachable.on(Reachable).to(scaled),
        reachable.on(Failed).when(lambda log, failure: failure.kind == "soft", "not reachable").to(roll_back),
        roll_back.on(Removed).to(pick_region, again=True),
        [recover(work, retry=backoff, escalate=ask_operator) for work in (survey, scale_down, roll_back)],
        [recover(work, escalate=ask_operator) for work in (forecast, reachable)],
        ask_operator.on(ReviewAgain).to(forecast, again=True),
        ask_operator.on(Resolved).to(resolved),
        ask_operator.after(patience).to(abandoned),
        initial=forecast,
    )
    machine._assumed_in_evaluation = [*prices, *(f"{name}.verify" for name in prices), reachable.name]
    return machine
