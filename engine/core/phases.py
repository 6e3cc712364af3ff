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
"held": a fork that begins nothing until someone resumes it.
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


class Trigger(StrEnum):
    """What moves a visit from one phase to the next."""

    HOOKS_DONE = "hooks done"
    CRASH_RECORDED = "crash recorded"
    WORK_STARTED = "work started"
    WORK_DONE = "work done"
    WORK_WITHDRAWN = "work withdrawn"
    WORK_LOST = "work lost"
    TIMED_OUT = "timed out"
    CHILDREN_SUSPENDED = "children suspended"
    CHILD_ENDED = "child ended"
    DEADLOCKED = "deadlocked"
    MOVED = "moved"
    RUN_ENDED = "run ended"
    CHILDREN_CANCELLED = "children cancelled"


UNTIL_THE_END = {Trigger.MOVED: Phase.ENTERING, Trigger.RUN_ENDED: Phase.ENDING}
"""The moves that every phase before `ENDING` has."""

TRANSITIONS: dict[Phase, dict[Trigger, Phase]] = {
    Phase.ENTERING: {
        Trigger.HOOKS_DONE: Phase.READY,
        Trigger.TIMED_OUT: Phase.READY,
        **UNTIL_THE_END,
    },
    Phase.REENTERING: {
        Trigger.HOOKS_DONE: Phase.INTERRUPTED,
        Trigger.TIMED_OUT: Phase.INTERRUPTED,
        **UNTIL_THE_END,
    },
    Phase.INTERRUPTED: {Trigger.CRASH_RECORDED: Phase.READY, **UNTIL_THE_END},
    Phase.READY: {
        Trigger.WORK_STARTED: Phase.WORKING,
        Trigger.DEADLOCKED: Phase.STALLED,
        **UNTIL_THE_END,
    },
    Phase.WORKING: {
        Trigger.WORK_DONE: Phase.READY,
        Trigger.WORK_WITHDRAWN: Phase.READY,
        Trigger.TIMED_OUT: Phase.READY,
        Trigger.WORK_LOST: Phase.INTERRUPTED,
        Trigger.CHILDREN_SUSPENDED: Phase.AWAITING_CHILDREN,
        **UNTIL_THE_END,
    },
    Phase.AWAITING_CHILDREN: {
        Trigger.CHILD_ENDED: Phase.READY,
        Trigger.DEADLOCKED: Phase.STALLED,
        **UNTIL_THE_END,
    },
    Phase.STALLED: UNTIL_THE_END,
    Phase.ENDING: {Trigger.CHILDREN_CANCELLED: Phase.ENDED},
    Phase.ENDED: {},
}
