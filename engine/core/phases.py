"""The phases of a visit to a state, and the table of moves between them.

The journal says which state a run is in. It does not say how far the visit has got: whether the hooks have run, or
the activity has begun. That is the visit's phase. `Scheduler` changes it only through `TRANSITIONS`, so a step that
the table does not list raises an error. The diagram in docs/architecture.md is drawn from the same table.
"""

from enum import StrEnum
from typing import Literal

StoredPhase = Literal["ready", "busy", "settled", "held"]
"""The phase as a run's head stores it, which is all that the next owner needs to know.

"ready": no work has begun. "busy": hooks or an activity may have begun. "settled": there is only waiting left.
"held": a fork that begins nothing until someone resumes it, or sends it an event that it takes.
"""


class Phase(StrEnum):
    """How far the current visit has got."""

    ENTERING = "entering"
    """The state's hooks are due, or are running."""
    REENTERING = "reentering"
    """The same after a crash, so the activity may have begun too."""
    INTERRUPTED = "interrupted"
    """The activity may have been cut short, and the journal does not say so yet."""
    READY = "ready"
    """Inputs and timers are taken. Then the activity starts, or if there is none to run, the run waits."""
    WORKING = "working"
    """The activity, or the join of an `Each`, is running."""
    AWAITING_CHILDREN = "awaiting children"
    """Every child that has not ended is suspended."""
    STALLED = "stalled"
    """Nothing can happen in this state, and that has been routed as a failure."""
    ENDING = "ending"
    """The run has ended, and may still have children to cancel."""
    ENDED = "ended"


Trigger = Literal[
    "moved", "hooks done", "crash recorded", "work started", "work done", "work withdrawn", "work lost", "timed out",
    "children suspended", "child ended", "deadlocked", "run ended", "children cancelled",
]  # fmt: skip
"""What takes a visit from one phase to the next."""

UNTIL_THE_END: dict[Trigger, Phase] = {"moved": Phase.ENTERING, "run ended": Phase.ENDING}
"""The moves that every phase before `ENDING` has."""

TRANSITIONS: dict[Phase, dict[Trigger, Phase]] = {
    Phase.ENTERING: {"hooks done": Phase.READY, "timed out": Phase.READY, **UNTIL_THE_END},
    Phase.REENTERING: {"hooks done": Phase.INTERRUPTED, "timed out": Phase.INTERRUPTED, **UNTIL_THE_END},
    Phase.INTERRUPTED: {"crash recorded": Phase.READY, **UNTIL_THE_END},
    Phase.READY: {"work started": Phase.WORKING, "deadlocked": Phase.STALLED, **UNTIL_THE_END},
    Phase.WORKING: {
        "work done": Phase.READY,
        "work withdrawn": Phase.READY,
        "timed out": Phase.READY,
        "work lost": Phase.INTERRUPTED,
        "children suspended": Phase.AWAITING_CHILDREN,
        **UNTIL_THE_END,
    },
    Phase.AWAITING_CHILDREN: {"child ended": Phase.READY, "deadlocked": Phase.STALLED, **UNTIL_THE_END},
    Phase.STALLED: UNTIL_THE_END,
    Phase.ENDING: {"children cancelled": Phase.ENDED},
    Phase.ENDED: {},
}
