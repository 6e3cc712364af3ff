"""The provisioner's events, and the data in them."""

from datetime import UTC, datetime

from pydantic import BaseModel, Field, field_validator

from stateward.engine import Event


class Reading(BaseModel, frozen=True, allow_inf_nan=False):
    """The load on all servers together at one time (UTC if naive), in the unit of `ScalingPolicy.capacity`."""

    time: datetime
    load: float = Field(ge=0)
    latency_ms: float | None = Field(default=None, ge=0)

    @field_validator("time")
    @classmethod
    def _aware(cls, time: datetime) -> datetime:
        return time if time.tzinfo else time.replace(tzinfo=UTC)


class Server(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """`url` answers 2xx when it is up. `key` is that of the request that made it."""

    id: str
    url: str
    key: str | None = None


class UsageReported(Event):
    """Review the number of servers in the light of this history."""

    readings: tuple[Reading, ...] = Field(min_length=1)


class Forecast(Event):
    """The highest load expected within the horizon, and the latency now."""

    load: float
    basis: str
    latency_ms: float | None = None


class Plan(Event):
    """`servers` are those there now, by region. For an `unlisted` region they are the last that were known."""

    want: int
    why: str
    servers: dict[str, tuple[Server, ...]]
    unlisted: tuple[str, ...] = ()
    cost: float
    affordable: dict[str, int]
    """How many more each region could add under the cost cap."""

    @property
    def have(self) -> int:
        return sum(map(len, self.servers.values()))


# The provider has created these servers. They are not yet known to answer.
class Created(Event):
    region: str
    servers: tuple[Server, ...]


class Reachable(Event):
    """These servers were added, and each of them answers."""

    region: str
    servers: tuple[Server, ...]


class Removed(Event):
    """These servers were deleted, as spare or in a rollback."""

    ids: tuple[str, ...]


class ReviewAgain(Event):
    """A person has mended something: look at the servers again, and carry on."""


class Resolved(Event):
    """A person has dealt with it."""

    note: str = ""
