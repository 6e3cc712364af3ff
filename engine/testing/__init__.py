"""Test a machine with no provider and no waiting: a scripted model, a virtual clock and rehearsal."""

from stateward.engine.testing.rehearsal.report import Breach, Rehearsal
from stateward.engine.testing.rehearsal.scenario import Scenario
from stateward.engine.testing.rehearsal.search import rehearse
from stateward.engine.testing.rehearsal.trial import Trial, replay
from stateward.engine.testing.scripted import ScriptedModel, Streamed, tool_call
from stateward.engine.testing.virtual import VirtualClock

__all__ = [
    "Breach",
    "Rehearsal",
    "Scenario",
    "ScriptedModel",
    "Streamed",
    "Trial",
    "VirtualClock",
    "rehearse",
    "replay",
    "tool_call",
]
