"""An agent that keeps enough servers running for the load that is coming."""

from stateward.machines.provisioning.cloud import Cloud, HttpCloud
from stateward.machines.provisioning.command import app
from stateward.machines.provisioning.events import (
    Plan,
    Reachable,
    Reading,
    Removed,
    Resolved,
    ReviewAgain,
    Server,
    UsageReported,
)
from stateward.machines.provisioning.machine import provisioner
from stateward.machines.provisioning.planning import ScalingPolicy

__all__ = [
    "Cloud",
    "HttpCloud",
    "Plan",
    "Reachable",
    "Reading",
    "Removed",
    "Resolved",
    "ReviewAgain",
    "ScalingPolicy",
    "Server",
    "UsageReported",
    "app",
    "provisioner",
]
