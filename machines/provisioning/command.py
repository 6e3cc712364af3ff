"""The provisioner as the `stateward` command runs it."""

import os
from collections.abc import Iterator

from stateward.engine import App, BadInput, Failed, Input, Outcome, Retry
from stateward.engine.correction import Breaker, notifier
from stateward.machines.notation import Dates, Notation, Numbers, zone
from stateward.machines.provisioning.cloud import HttpCloud
from stateward.machines.provisioning.events import Plan, Reachable, Removed
from stateward.machines.provisioning.machine import provisioner
from stateward.machines.provisioning.planning import HORIZON, ScalingPolicy
from stateward.machines.provisioning.usage import read_usage


def app(
    *,
    api: str | None = None,
    regions: str = "eu:0.10,us:0.12",
    capacity: float = ScalingPolicy.capacity,
    cost_cap: float = ScalingPolicy.cost_cap,
    high: float = ScalingPolicy.high,
    low: float = ScalingPolicy.low,
    max_latency_ms: float = ScalingPolicy.max_latency_ms,
    min_servers: int = ScalingPolicy.min_servers,
    horizon: float = HORIZON,
    boot: float = 120.0,
    attempts: int = 3,
    failures: int = 5,
    within: float = 1_800.0,
    cooldown: float = 600.0,
    patience: float = 3_600.0,
    timezone: str = "UTC",
    dates: Dates | None = None,
    numbers: Numbers | None = None,
    notify: str | None = None,
) -> App:
    """Scale servers to the load that is coming. INPUT is a CSV or JSON file of time, load and latency_ms."""
    policy = ScalingPolicy(
        capacity=capacity,
        cost_cap=cost_cap,
        high=high,
        low=low,
        max_latency_ms=max_latency_ms,
        min_servers=min_servers,
        horizon=horizon,
    )
    send_notice, local = notifier(notify), zone(timezone)

    def read(path: str) -> Iterator[Input | BadInput]:
        if api is None:
            yield BadInput("there is no API to scale through. Add --set api=https://cloud.example.com/v1.")
            return
        try:
            yield Input(read_usage(path, Notation(local, dates, numbers)), label=path)
        except ValueError as error:
            yield BadInput(f"{path}: {error}")

    retry, prices = Retry(attempts=attempts), _prices(regions)
    return App(
        provisioner(prices, policy=policy, retry=retry, boot=boot, patience=patience, notify=send_notice),
        deps=HttpCloud(api, token=os.environ.get("STATEWARD_CLOUD_TOKEN")) if api else None,
        hooks=[Breaker(failures=failures, within=within, cooldown=cooldown, notify=send_notice)],
        read=read,
        describe=_describe,
    )


def _prices(regions: str) -> dict[str, float]:
    pairs = (part.split(":") for part in regions.split(","))
    try:
        return {name.strip(): float(price) for name, price in pairs}
    except ValueError:
        raise ValueError(
            f"regions={regions!r} needs each one's hourly price, like eu:0.10,us:0.12."
        ) from None


def _describe(outcome: Outcome) -> Iterator[str]:
    plans = [Plan(**record.data) for record in outcome.records if record.type == Plan.__name__]
    for plan in plans[-1:]:
        yield f"Servers: {plan.have} running, {plan.want} wanted, since {plan.why}."
        if plan.unlisted:
            yield f"Counted as last seen: {', '.join(plan.unlisted)}."
    event = outcome.event
    if isinstance(event, Reachable):
        yield f"Added and reachable in {event.region}: {', '.join(server.id for server in event.servers)}."
    elif isinstance(event, Removed):
        yield f"Removed: {', '.join(event.ids)}."
    elif isinstance(event, Failed):
        yield f"{event.state} failed: {event.message}"
    if outcome.state == "short":
        yield "That is fewer than are wanted: the cost cap, or the provider, allows no more."
