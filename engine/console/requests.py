"""What the console's page may ask. No request names an actor: that comes from whoever let the operator in."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from stateward.engine.core.records import Status

MAX_SELECTED = 5_000
"""How many runs one action takes."""


class _Model(BaseModel):
    """A misspelt field is refused, since a filter that was ignored would select too much."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class About(_Model):
    """What the header shows."""

    ask: Literal["about"]


class Counts(_Model):
    """How many runs are in each state."""

    ask: Literal["counts"]


class Drawing(_Model):
    """A machine's diagram."""

    ask: Literal["drawing"]
    machine: str


class _Period(_Model):
    """`within` is the seconds back from now."""

    within: Annotated[float, Field(gt=0)] | Literal["all"] = "all"

    def since(self, now: float) -> float | None:
        return None if self.within == "all" else now - self.within


class Filtered(_Period):
    """A page of runs, or of the inbox. `metadata` is as it was typed."""

    ask: Literal["runs", "inbox"]
    machine: str | None = None
    status: Status | None = None
    state: str | None = None
    actor: str | None = None
    metadata: str = ""
    after: str | None = None

    def metadata_items(self) -> dict[str, Any]:
        """From "plan=pro, seats=3". A value is JSON if it can be, so the text "3" needs its quotes."""
        items: dict[str, Any] = {}
        for pair in filter(None, map(str.strip, self.metadata.split(","))):
            name, equals, value = map(str.strip, pair.partition("="))
            if not equals:
                raise ValueError(f"{pair[:60]!r} is no filter on metadata. Write it as plan=pro, seats=3.")
            try:
                items[name] = json.loads(value)
            except (ValueError, RecursionError):
                items[name] = value
        return items


class Failures(_Period):
    """The causes of failures, and each dependency's health."""

    ask: Literal["failures"]


class OfCause(_Period):
    """A page of the runs that one cause hit. `after` is how many the pages before it have."""

    ask: Literal["cause"]
    cause: str
    after: Annotated[int, Field(ge=0)] | None = None


class Select(_Model):
    """All the runs of a list, whatever their page."""

    ask: Literal["select"]
    of: Annotated[Filtered | OfCause, Field(discriminator="ask")]


class Item(_Model):
    """All that a person needs to answer one run."""

    ask: Literal["item"]
    id: str


class Cursor(_Model):
    """What the page's explorer has been given. See `explorer/changes.py`."""

    runs: dict[str, tuple[float, int, str, str]]
    graphs: list[str]


class Run(_Model):
    """What the explorer lacks of a run's family, and of the forks that it has made."""

    ask: Literal["run"]
    id: str
    forks: list[str] = []
    cursor: Cursor | None = None


class Act(_Model):
    """One of the explorer's requests. `newer` is how many unread queries its sender was shown.

    With more than that, no event is sent. `Agent.apply` sees to this only for an approval.
    """

    ask: Literal["act"]
    request: dict[str, Any]
    newer: int | None = None


class Seen(_Model):
    """A run as the operator saw it: when it was created, and its last record."""

    id: str
    created: float
    at: int


class Choices(_Model):
    """What can be done with these runs."""

    ask: Literal["choices"]
    runs: Annotated[list[Seen], Field(max_length=MAX_SELECTED)]


class Many(_Model):
    """One action on these runs. `data` is JSON text: the event's fields, or the reason for cancelling."""

    ask: Literal["many"]
    runs: Annotated[list[Seen], Field(max_length=MAX_SELECTED)]
    action: Literal["send", "resume", "cancel"]
    event: str | None = None
    data: str = "{}"


class Beginning(_Model):
    """How the agent's machine is started."""

    ask: Literal["beginning"]


class Say(_Model):
    """Start the run if there is none, and give it this event. A second request with the same key does nothing."""

    ask: Literal["say"]
    id: str
    key: str
    event: str
    data: str


class Chat(_Model):
    """The updates of a run's stream after `after`, its path after the record `at`, and what it waits for."""

    ask: Literal["chat"]
    id: str
    at: Annotated[int, Field(ge=0)] = 0
    after: str | None = None


Request = (
    About | Counts | Drawing | Filtered | Failures | OfCause | Select | Item | Run | Act | Choices | Many | Beginning
    | Say | Chat
)  # fmt: skip
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="ask")])
