"""From usage history to the number of servers wanted. No I/O."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from stateward.machines.durations import seconds
from stateward.machines.provisioning.events import Forecast, Plan, Reading, Server

HORIZON = 900.0
_HOUR, _DAY = 3_600, 86_400
_MAX_GROWTH = 2.0
"""A forecast is at most this many times the highest load seen, since a short, steep line proves little."""


@dataclass(frozen=True, kw_only=True)
class ScalingPolicy:
    """When `provisioner` adds servers, and when it removes them.

    Attributes:
        capacity: The load that one server can take.
        cost_cap: The most that all the servers together may cost an hour.
        high: Servers are added when the forecast load would use more than this share of their capacity.
        low: Servers are removed when it would use less than this share.
        max_latency_ms: If the newest reading's latency is above this, a server is added even if the load needs
            none.
        min_servers: The fewest servers to keep.
        horizon: How far ahead to forecast, in seconds or as a `timedelta`.

    Raises:
        ValueError: If `low` and `high` are not from 0 to 1 with `low` the smaller, if `min_servers` is negative, or
            if another value is not above zero.
    """

    capacity: float = 100.0
    cost_cap: float = 10.0
    high: float = 0.7
    low: float = 0.35
    max_latency_ms: float = 500.0
    min_servers: int = 1
    horizon: float | timedelta = HORIZON

    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high <= 1:
            raise ValueError("low and high are shares of capacity, with low the smaller: low=0.35, high=0.7.")
        for name in ("capacity", "cost_cap", "max_latency_ms"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name}={getattr(self, name)!r} must be a number above 0.")
        seconds(self.horizon, "horizon")
        if self.min_servers < 0:
            raise ValueError(f"min_servers={self.min_servers!r} must be 0 or more.")


def forecast(readings: Iterable[Reading], horizon: float) -> Forecast:
    """The highest of the load now, the last hour's trend, and what followed this time yesterday."""
    ordered = sorted(readings, key=lambda reading: reading.time)
    points = [((reading.time - ordered[-1].time).total_seconds(), reading.load) for reading in ordered]
    now = points[-1][1]
    guesses = {"the load now": now}
    recent = [point for point in points if point[0] >= -_HOUR]
    if len({time for time, _ in recent}) > 1:
        slope, level = statistics.linear_regression(*zip(*recent, strict=True))
        guesses["the last hour's trend"] = level + slope * horizon
    then = [load for time, load in points if -_HOUR <= time + _DAY <= 0]
    after = [load for time, load in points if 0 < time + _DAY <= horizon]
    if then and after:
        guesses["this time yesterday"] = now + max(after) - then[-1]
    basis = max(guesses, key=lambda name: round(guesses[name], 6))
    load = min(guesses[basis], _MAX_GROWTH * max(load for _, load in points))
    return Forecast(load=round(load, 3), basis=basis, latency_ms=ordered[-1].latency_ms)


def plan(
    expected: Forecast,
    servers: Mapping[str, tuple[Server, ...]],
    unlisted: Sequence[str],
    prices: Mapping[str, float],
    policy: ScalingPolicy,
) -> Plan:
    have = sum(map(len, servers.values()))
    want = max(math.ceil(round(expected.load / (policy.capacity * policy.high), 9)), policy.min_servers)
    why = f"a load of {expected.load:g} is expected, going by {expected.basis}"
    if want <= have and (expected.latency_ms or 0) > policy.max_latency_ms:
        want, why = have + 1, f"latency is {expected.latency_ms:g} ms, over {policy.max_latency_ms:g}"
    elif want < have and (unlisted or expected.load >= policy.low * policy.capacity * have):
        want = have  # the load is not low enough, or an unlisted region's servers may already be gone
    cost = round(sum(prices[region] * len(found) for region, found in servers.items()), 9)
    budget = policy.cost_cap - cost
    room = {region: max(math.floor(round(budget / price, 9)), 0) for region, price in prices.items()}
    return Plan(
        want=want, why=why, servers=dict(servers), unlisted=tuple(unlisted), cost=cost, affordable=room
    )


def surplus(planned: Plan, prices: Mapping[str, float]) -> list[tuple[str, Server]]:
    """The servers to delete: the most expensive, and among equals the last listed."""
    everything = [(region, server) for region, found in planned.servers.items() for server in found]
    return sorted(everything, key=lambda pair: prices[pair[0]])[planned.want :]
