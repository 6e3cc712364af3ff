"""The events of a device's run."""

import unicodedata
from datetime import UTC, datetime

from pydantic import Field, field_validator

from stateward.engine import Event


def identity(device: str) -> str:
    """Normalise a device's name: ignore letter case, how accents are encoded, and invisible characters."""
    seen = "".join(letter for letter in device if unicodedata.category(letter) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", seen).casefold().split())


class Reading(Event, time="at"):
    """Send one of its two kinds, `Online` or `Offline`. A time with no zone is UTC."""

    device: str = Field(pattern=r"\S")
    """The device's name."""
    at: datetime
    """When the reading was taken. A time with no zone is in UTC."""

    @field_validator("at")
    @classmethod
    def _in_utc(cls, at: datetime) -> datetime:
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)


class Online(Reading):
    """Send this when a device answers. It is recorded, and resets no count."""


class Offline(Reading):
    """Send this when a device does not answer. It leads to an alert, a power cycle or a call."""


class Acted(Event, internal=True):
    """`at` is the time of the reading that called for it. With no webhook, `sent` is False."""

    summary: str
    """What happened to the device, in a sentence."""
    at: datetime
    """The time of the reading that called for the action."""
    sent: bool
    """Whether a webhook took it. It is False if the action has no URL."""


class Alerted(Acted):
    """An alert was due. It has a `summary`, the reading's time `at`, and whether it was `sent`."""


class PowerCycled(Acted):
    """A power cycle was due. Its fields are those of `Alerted`."""


class TechnicianCalled(Acted):
    """A person was due to be called. Its fields are those of `Alerted`."""


class Missed(Event, internal=True):
    """An alert or a call could not be delivered."""

    summary: str
    """Which action it was, and why it failed."""


class Repaired(Event):
    """A person has seen to the device."""

    note: str = ""
    """What they did, for the journal."""
