"""The events and `deps` of `stateward.machines.provisioner`, which scales servers to the load."""

from stateward.machines.provisioning.cloud import Cloud, HttpCloud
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
]
