"""The provisioner's events, and the data in them."""

from datetime import UTC, datetime

from pydantic import BaseModel, Field, field_validator

from stateward.engine import Event


class Reading(BaseModel, frozen=True, allow_inf_nan=False):
    """The load on all servers together at one time (UTC if naive), in the unit of `ScalingPolicy.capacity`."""

    time: datetime
    """When it was measured. A time with no zone is in UTC."""
    load: float = Field(ge=0)
    """The load on all the servers together, in the unit of `ScalingPolicy.capacity`."""
    latency_ms: float | None = Field(default=None, ge=0)
    """The response time in milliseconds, if it is known."""

    @field_validator("time")
    @classmethod
    def _aware(cls, time: datetime) -> datetime:
        return time if time.tzinfo else time.replace(tzinfo=UTC)


class Server(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """`url` answers 2xx when it is up. `key` is that of the request that made it."""

    id: str
    """The provider's id for it."""
    url: str
    """An address that answers with a 2xx status when the server is up."""
    key: str | None = None
    """The idempotency key of the request that created it."""


class UsageReported(Event):
    """Review the number of servers in the light of this history."""

    readings: tuple[Reading, ...] = Field(min_length=1)
    """One or more readings, in any order. The newest is taken as now."""


class Forecast(Event):
    """The highest load expected within the horizon, and the latency now."""

    load: float
    basis: str
    latency_ms: float | None = None


class Plan(Event):
    """`servers` are those there now, by region. For an `unlisted` region they are the last that were known."""

    want: int
    """How many there should be."""
    why: str
    """The reason for that number, in words."""
    servers: dict[str, tuple[Server, ...]]
    """The servers that there are now, by region."""
    unlisted: tuple[str, ...] = ()
    """The regions that could not be listed. For these, `servers` has the last that were seen."""
    cost: float
    """What the present servers cost an hour."""
    affordable: dict[str, int]
    """How many more servers each region could add under the cost cap."""

    @property
    def have(self) -> int:
        """How many servers there are now, in all regions."""
        return sum(map(len, self.servers.values()))


# The provider has created these servers. They are not yet known to answer.
class Created(Event):
    region: str
    servers: tuple[Server, ...]


class Reachable(Event):
    """These servers were added, and each of them answers."""

    region: str
    """The region to which they were added."""
    servers: tuple[Server, ...]
    """The new servers."""


class Removed(Event):
    """These servers were deleted, as spare or in a rollback."""

    ids: tuple[str, ...]
    """Their ids."""


class ReviewAgain(Event):
    """A person has mended something: look at the servers again, and carry on."""


class Resolved(Event):
    """A person has dealt with it."""

    note: str = ""
    """What they did, for the journal."""
