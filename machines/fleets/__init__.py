"""The events and `deps` of `stateward.machines.fleet`, which watches devices."""

from stateward.machines.fleets.actions import Webhooks
from stateward.machines.fleets.events import (
    Alerted,
    Missed,
    Offline,
    Online,
    PowerCycled,
    Reading,
    Repaired,
    TechnicianCalled,
)

__all__ = [
    "Alerted",
    "Missed",
    "Offline",
    "Online",
    "PowerCycled",
    "Reading",
    "Repaired",
    "TechnicianCalled",
    "Webhooks",
]
