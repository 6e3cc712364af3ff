"""What passes between a client, a run's workflow and its activities.

These are in the histories of runs in flight: a field may be added with a default, and never renamed.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.phases import Phase
from stateward.engine.core.records import Record
from stateward.engine.journal.store import Head

WORKFLOW, SEND, WAKE, SPAWN = "stateward", "send", "wake", "spawn"
PIN, WRITE = "pin", "write"
MAIL = "mail"
"""The signal that a run has messages in the store, and the activity that reads them."""
WORK_QUEUE = "/work"
"""After the task queue's name: the queue for the user's code, so that it never holds up a write."""

Job = Literal["hooks", "activity", "join", "dismiss", "tend"]
"""A visit's state hooks; its activity; the children of its `Each`; cancelling those of an aborted run; or tending
spawned children."""

OPTIONAL = {"optional": True}
"""The metadata of a field that is left out of a history while it has its default."""

Packed = tuple[str, str, str | None]
"""An event's tag, its JSON, and its `class_path`."""


def pack(event: Event, limit: int) -> Packed:
    return (
        event.__tag__,
        encode(event, ANY_SIZE if isinstance(event, Failed) else limit),
        class_path(type(event)),
    )


@dataclass
class WireEnvelope:
    """An `Envelope` on its way to a workflow."""

    run: str
    id: str
    kind: Literal["event", "cancel", "late", "wake", "message"]
    event: Packed | None = None
    sender: dict[str, Any] = field(default_factory=dict)
    patient: bool = False
    """If True, do not refuse it until the run is idle."""
    child: str | None = None
    """For a wake: the child that has ended, or None to look at them all."""
    awaited: bool = True
    """Whether it came as an Update, whose sender waits for an `Answer`."""
    stored_id: int | None = field(default=None, metadata=OPTIONAL)
    """For a message: its id in the store's mail. One that the run has had already comes with no `event`."""


@dataclass
class Mail:
    """A workflow asks for its run's messages with the `ids` that it has, and is given the other `envelopes`."""

    run: str
    ids: list[int] = field(default_factory=list)
    envelopes: list[WireEnvelope] = field(default_factory=list)


@dataclass
class Answer:
    """A workflow's reply to an envelope."""

    run: str
    refusal: str | None = None
    again: bool = False
    """This execution of the workflow is closing, and did not look at the envelope."""


@dataclass
class Progress:
    """The scheduler's state between two decisions, which no record holds.

    Histories store the phase as the five flags after `visit`. Use `of` and `phase`, and not the flags.
    """

    visit: int
    entered: bool = False
    crashed: bool = False
    parked: bool = False
    dismissed: bool = False
    stuck: bool = False
    woken: tuple[str, ...] | None = ()
    spent: float = 0.0
    """Seconds of this turn at work and in retry waits."""
    out_of_time: bool = False
    job: tuple[Job, int] | None = None
    """The job in progress, and the visit that it is for."""
    news: tuple[str, ...] | None = field(default=(), metadata=OPTIONAL)

    @classmethod
    def of(cls, visit: int, phase: Phase, woken: tuple[str, ...] | None, job: Job | None = None) -> Self:
        return cls(
            visit,
            entered=phase not in (Phase.ENTERING, Phase.REENTERING),
            crashed=phase in (Phase.REENTERING, Phase.INTERRUPTED),
            parked=phase is Phase.AWAITING_CHILDREN,
            dismissed=phase is Phase.ENDED,
            stuck=phase is Phase.STALLED,
            woken=woken,
            job=job and (job, visit),
        )

    @property
    def phase(self) -> Phase:
        if self.job is not None and self.job[0] not in ("hooks", "tend"):
            return Phase.ENDING if self.job[0] == "dismiss" else Phase.WORKING
        if self.dismissed:
            return Phase.ENDED
        if not self.entered:
            return Phase.REENTERING if self.crashed else Phase.ENTERING
        if self.stuck:
            return Phase.STALLED
        if self.crashed:
            return Phase.INTERRUPTED
        return Phase.AWAITING_CHILDREN if self.parked and self.woken == () else Phase.READY


@dataclass
class Start:
    """A workflow's input: only the run's id, unless it is continuing as new."""

    run: str
    epoch: int = 0
    progress: Progress | None = None
    posts: list[WireEnvelope] = field(default_factory=list)
    """The signals that the last execution had not dealt with."""
    by_join: bool = False
    """Whether the join of the run's parent started it, and is polling the store for its end."""
    has_mail: bool = field(default=False, metadata=OPTIONAL)
    """Whether the last execution left messages in the store."""


@dataclass
class Spawn:
    """A join asks its workflow for a child workflow."""

    run: str
    child: str
    created: float


@dataclass
class WriteCommand:
    """What a workflow asks of the store. Carrying one out twice, or after a later one, changes nothing."""

    run: str
    head: Head | None = None
    records: list[Record] = field(default_factory=list)
    snapshot: str | None = None
    after: int | None = None
    """Return the records after this one. None: from the start, or from the latest snapshot."""
    epoch: int = 0
    pen: int = 0
    """The epoch of the job that may add notes afterwards."""
    hold: bool = False
    """Pause that job's writes until the next command."""
    lost: int = 0
    """The epoch of a job that never reported. Its result is wanted, if it stored one."""
    job: Job | None = None
    waits: bool = False
    """Whether the job waits for child runs."""
    visit: int = 0
    woken: tuple[str, ...] | None = ()
    seconds: float | None = None
    """How long the job may take."""
    mail: tuple[int, ...] = field(default=(), metadata=OPTIONAL)
    """The messages that these records deal with, to be removed from the store with them."""


@dataclass
class ActivityResult:
    """How a job came out. It is "cut" if it was stopped after it began, and "unbegun" if before."""

    how: Literal["done", "waiting", "overtime", "cut", "unbegun"]
    result: Packed | None = None
    failures: list[Packed] = field(default_factory=list)
    seconds: float = 0.0


@dataclass
class WriteResult:
    """A run's head after a command, and a page of its records. The history holds only the page's bounds."""

    run: str
    head: Head
    after: int
    upto: int
    whole: bool = False
    """Whether the run's state can be built from this page on, with `snapshot` if there is one."""
    snapshot: str | None = None
    ending: ActivityResult | None = None
    records: list[Record] = field(default_factory=list)


@dataclass
class Plan:
    """One decision, with all that the workflow needs to act on it."""

    run: str
    progress: Progress | None
    order: WriteCommand | None = None
    then: Literal["decide", "wait", "renew", "end"] = "decide"
    reading: bool = False
    """The planner needs records before it can decide."""
    answers: dict[str, str | None] = field(default_factory=dict)
    """The envelopes dealt with, each with its refusal if any."""
    stop: bool = False
    """Cancel the job in progress."""
    deaf: bool = False
    """Only a cancellation can be taken until the job in progress ends."""
    deadline: float | None = None
    parent: str | None = None
    """Whom to tell that the run has ended, or that as a spawned child it has come to wait."""
