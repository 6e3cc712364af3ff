"""The same machines on many hosts, with Temporal as the engine. Install `stateward[temporal]`."""

from stateward.engine.temporal.agent import TemporalAgent

__all__ = ["TemporalAgent"]
