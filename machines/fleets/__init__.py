"""An agent that watches devices: it alerts, then power-cycles, then calls a person."""

from stateward.machines.fleets.actions import Webhooks
from stateward.machines.fleets.command import app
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
from stateward.machines.fleets.machine import fleet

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
    "app",
    "fleet",
]
