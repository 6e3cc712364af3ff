"""What has come to a run from outside its own work, and waits for the scheduler to take it."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Cancelled, Event, ResumedOnRequest
from stateward.engine.core.records import Sender

InputKind = Literal["event", "late", "wake", "message"]
"""An outside event; an activity's result that came after the run had moved on; news that a child has ended; or an
event from `run.send`."""


@dataclass(slots=True, eq=False)
class Input:
    """One item in an inbox. Each backend adds what it needs in order to answer the sender."""

    event: Event
    payload: str
    """The event as JSON."""
    sender: Sender
    kind: InputKind = "event"
    child: str | None = None
    """For a wake: the child that has ended, or None if any may have."""

    @property
    def is_cancellation(self) -> bool:
        return isinstance(self.event, Cancelled) and self.kind != "message"

    @property
    def overtakes(self) -> bool:
        """Whether it is taken before anything else that the run has to do."""
        return isinstance(self.event, Cancelled | ResumedOnRequest) and self.kind != "message"


InputT = TypeVar("InputT", bound=Input)


class Inbox(Generic[InputT]):
    """The inputs of one run, in order. A backend extends `resolve` to answer their senders."""

    __slots__ = ("_seen_keys", "run", "waiting")

    def __init__(self, run: str, seen_keys: set[tuple[str, str | None]] | None = None) -> None:
        self.run = run
        self.waiting: dict[InputT, bool] = {}
        """Each input, with its `retry_when_idle`.

        That is true of one that came before the run was loaded. The run may then be behind, with a crash to recover
        from or overdue timers, so the input is offered to each state in turn and refused only once the run is idle.
        A message is treated so whenever it came, and has this set once it has been offered.
        """
        self._seen_keys = seen_keys
        """None until there is a key, since an empty set would cost each run 216 bytes."""

    def pending(self) -> list[InputT]:
        """A copy of the inputs that are still to be taken."""
        return list(self.waiting)

    def resolve(self, item: InputT, refusal: EventRefused | None) -> None:
        """Remove an input that has been taken or refused."""
        del self.waiting[item]

    def not_taken(self, sender: str | None, why: str) -> None:
        """A message from that run is on record as not taken. A backend may log that, since no sender waits."""

    def put_off(self, item: InputT) -> None:
        """Keep a message for a later state."""
        self.waiting[item] = True

    def is_duplicate(self, sender: Sender) -> bool:
        """Whether the run has already taken an event with this sender's key."""
        return self._scoped_key(sender) in (self._seen_keys or ())

    def remember_key(self, sender: Sender) -> None:
        if sender.key is None:
            return
        if self._seen_keys is None:
            self._seen_keys = set()
        self._seen_keys.add(self._scoped_key(sender))

    def _scoped_key(self, sender: Sender) -> tuple[str, str | None]:
        """A key counts for the run that the event was addressed to, which may be this run's ancestor."""
        return sender.via or self.run, sender.key
