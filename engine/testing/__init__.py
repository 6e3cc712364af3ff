"""Test a machine with no provider and no waiting: a scripted model, a virtual clock, rehearsal and evaluation."""

from typing import TYPE_CHECKING

from stateward.engine.lazy import on_first_use
from stateward.engine.testing.rehearsal.report import Breach, Rehearsal
from stateward.engine.testing.rehearsal.scenario import Scenario
from stateward.engine.testing.rehearsal.search import rehearse
from stateward.engine.testing.rehearsal.trial import Trial, replay
from stateward.engine.testing.scripted import ScriptedModel, Streamed, tool_call
from stateward.engine.testing.virtual import VirtualClock

__all__ = [
    "Breach",
    "Divergence",
    "Evaluation",
    "Rehearsal",
    "RunResult",
    "Scenario",
    "ScriptedModel",
    "Streamed",
    "Trial",
    "VirtualClock",
    "aevaluate",
    "evaluate",
    "rehearse",
    "replay",
    "tool_call",
]

if TYPE_CHECKING:
    from stateward.engine.testing.evaluation.entry import aevaluate, evaluate
    from stateward.engine.testing.evaluation.report import Evaluation
    from stateward.engine.testing.evaluation.results import Divergence, RunResult
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            "Divergence": "evaluation.results",
            "Evaluation": "evaluation.report",
            "RunResult": "evaluation.results",
            "aevaluate": "evaluation.entry",
            "evaluate": "evaluation.entry",
        },
    )
