"""Test a machine with no provider and no waiting: a scripted model and a virtual clock."""

from stateward.engine.testing.scripted import ScriptedModel, Streamed, tool_call
from stateward.engine.testing.virtual import VirtualClock

__all__ = ["ScriptedModel", "Streamed", "VirtualClock", "tool_call"]
