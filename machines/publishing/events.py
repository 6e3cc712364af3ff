"""The publisher's events, and the data in them."""

from pydantic import BaseModel, Field

from stateward.engine import Event


class Post(Event):
    """Publish this."""

    text: str = Field(pattern=r"\S")
    """The text of the post, which must not be blank."""


class Receipt(BaseModel, frozen=True):
    """A post as an outlet knows it, as far as the outlet says."""

    id: str | None = None
    """The outlet's id for the post, if it gives one."""
    url: str | None = None
    """The address at which the post can be read, if it gives one."""


class FeedMarked(Event, internal=True):
    """Where a feed stood before the first try, so that an older post with the same text is not taken for it."""

    outlet: str
    mark: tuple[str, ...]


# The outlet has taken the post, which may not be in its feed yet.
class Accepted(Event, internal=True):
    outlet: str
    receipt: Receipt
    seen: bool = False
    """Whether the receipt comes from the feed itself."""


class Absent(Event, internal=True):
    """The feed was watched to the deadline, and the post is not there."""


class Published(Event, internal=True):
    """The post was seen in this outlet's feed."""

    outlet: str
    """The outlet's name."""
    url: str | None = None
    """The address at which the post can be read, if the feed gives one."""


class Withdrawn(Event, internal=True):
    """No earlier try can still appear, as far as the outlet lets that be ensured."""


class TryAgain(Event):
    """A person has mended something. The feeds are read again before anything is posted."""


class PostedByHand(Event):
    """A person has published it, so the run ends as published."""

    url: str | None = None
    """The address of their post, for the journal."""


class GiveUp(Event):
    """A person has decided that it is not to be published."""

    reason: str = ""
    """Why, for the journal."""
