"""The two interfaces in the middle of the runtime. The local backend and Temporal's implement both.

An agent asks a `Backend` to run a run. The backend gives the user's code an `ActivityHost` to run in. They are in one
module because each refers to the other: an activity starts child runs, and a child run knows its parent's host.
"""

import contextvars
import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from stateward.engine.core.child_ids import CHILD_STEP
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import EventRefused, MachineChanged, StatewardError
from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Sender
from stateward.engine.core.refusals import id_is_taken
from stateward.engine.journal.store import Head
from stateward.engine.runtime.budget import SharedBudget
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services


class Mode(Enum):
    """How far `run_until_idle` goes."""

    WAIT = auto()
    """Until the run has ended or is suspended, whoever owns it."""
    RECHECK = auto()
    """The same, and look at every child of a suspended run, in case one's end went unnoticed."""
    BACKGROUND = auto()
    """Nobody needs the outcome, so do not wait for another owner or for a distant timer."""
    RECORD_ONLY = auto()
    """Record a late result, and do no work."""


@dataclass(slots=True)
class StartRequest:
    """How to start a run, if it does not exist."""

    event: Event
    sender: Sender
    machine: Machine
    parent: str | None = None
    is_new: bool = False
    """True if the id was just made up, so that there is no need to look for it."""
    must_match: bool = False
    """True if a run that exists must have begun with this same event."""
    envelope: Envelope | None = None
    """The envelope that the event came in, which is answered if it starts the run."""

    async def check_existing(self, services: Services, head: Head) -> None:
        """Raise `EventRefused` unless the run that has this id is the one that was asked for."""
        if self.parent not in (None, head.parent):
            raise id_is_taken(head.id)
        if not self.must_match:
            return
        for first in await services.io(services.store.records, head.id, 0, 1):
            same = first.type == self.event.__tag__
            if same and first.data != json.loads(encode(self.event, services.limits.payload)):
                try:
                    same = services.definitions.decode(first, self.machine) == self.event
                except MachineChanged:
                    same = False
            if not same:
                raise EventRefused(
                    f"run {head.id!r} already exists, and began with a different {first.type}. "
                    "Use another id for new work, or `send` to give this run an event."
                )


class Serving(Protocol):
    """What `Backend.serve` has started."""

    async def stop(self, grace: float) -> None: ...


class Backend(Protocol):
    """Runs an agent's runs: in this process, or as Temporal's workflows."""

    @property
    def stopping(self) -> bool:
        """Whether the agent is stopping, so that no new work may begin here."""

    async def run_until_idle(
        self,
        id: str,
        *,
        start: StartRequest | None = None,
        envelope: Envelope | None = None,
        parent: "ActivityHost | None" = None,
        mode: Mode = Mode.WAIT,
    ) -> Outcome:
        """Deliver `envelope`, and return once the run has ended or needs an outside event.

        If another process owns the run, forward the envelope to it and wait. `parent` is the host of the run's
        parent, if it is the parent that asks.
        """

    async def spawn(self, id: str, start: StartRequest, parent: "ActivityHost") -> None:
        """Put a spawned child in the store, and have it run with nobody waiting for it."""

    async def run_in_background(self, head: Head) -> None:
        """See that a descendant of a run with a `Spawn` is being run, and do not wait for it."""

    async def serve(self, concurrency: int) -> Serving:
        """Start looking after the runs that no caller is waiting for."""

    def deliver_soon(self, id: str) -> None:
        """A message to this run has been queued for the store. See in the background that the run takes it."""

    async def offer_messages(self, id: str) -> None:
        """Put the run's stored messages before it, ahead of any result that its work gives after this returns.

        It does not wait for them to be taken, and does not raise for a store or a server that is away.
        """

    def is_running_here(self, id: str) -> bool: ...

    def host_of(self, id: str) -> "ActivityHost | None":
        """The host of a run that is loaded in this process, and whose state may be ahead of the store."""


class JournalWriter(Protocol):
    """How the user's code gets the records that it has added into the store."""

    @property
    def parent(self) -> str | None:
        """The id of the run's parent."""

    @property
    def owner(self) -> str | None:
        """The lease that the writes are made under. On Temporal there is none."""

    @property
    def error(self) -> Exception | None: ...
    def post(self, run: str, body: str) -> None:
        """Have the write that stores the newest record also post this message."""

    @property
    def fence(self) -> Callable[[], Awaitable[None]] | None:
        """Await it before a call or a message. If the run is about to be cancelled, it waits for that."""

    def enqueue_unsaved(self) -> None: ...
    async def flush(self) -> None:
        """Wait until all that has been queued is durable, or raise why it cannot be."""

    async def save(self) -> None:
        """`enqueue_unsaved`, then `flush`."""

    def save_soon(self) -> None: ...
    def fail(self, error: Exception) -> None:
        """Stop the run with nothing more written."""


class ChildJoin(Protocol):
    """The join of an `Each`, while it runs."""

    @property
    def was_cut_short(self) -> bool:
        """Whether it left a child in the middle of its work, because the agent is stopping."""

    @property
    def has_suspended_children(self) -> bool: ...
    def is_suspended(self, child: str) -> bool: ...
    def wake(self, children: Iterable[str] | None) -> None:
        """Look again at these children, or with None at all of them."""


class ActivityHost(Protocol):
    """All that hooks, activities and their calls need of the backend that is running their run."""

    id: str
    services: Services
    interpreter: Interpreter
    closed: bool
    """Once this is true, the run is no longer this host's, and nothing may be added to it."""
    budget: SharedBudget | None
    """What the run's family has used, while it or an ancestor is joining children."""
    parent: "ActivityHost | None"
    """The host of the parent, if that is running this child in this process."""
    caller: "ActivityHost | None"
    """The host of the run whose work is waiting for this one."""

    @property
    def backend(self) -> Backend: ...
    @property
    def journal(self) -> JournalWriter: ...

    def joining(self, join: ChildJoin) -> AbstractContextManager[None]:
        """While inside, the join is told of children that end, and they share one budget."""

    async def wait_until_sent(self, envelope: Envelope) -> None:
        """Wait for an event that the run's own code has sent to it.

        An activity waits until the event is durable. A hook cannot, since no event is taken until the hooks are done.
        """


current_host: contextvars.ContextVar[ActivityHost | None] = contextvars.ContextVar(
    "stateward run", default=None
)
"""The host of the run whose work this task is doing."""


def callers(services: Services) -> dict[str, ActivityHost]:
    """The runs of this agent that are waiting for this task: its own run, the one that called that, and so on."""
    found, host = {}, current_host.get()
    while host is not None and not host.closed:
        if host.services is services:
            found[host.id] = host
        host = host.caller
    return found


async def root_of(services: Services, backend: Backend, id: str) -> str:
    """The top-level run of this run's family. A user may give a run an id like a child's, so such ids are looked up."""
    while CHILD_STEP.search(id):
        if host := backend.host_of(id):
            parent = host.journal.parent
        else:
            head = await services.io(services.store.head, id)
            parent = head.parent if head else None
        if parent is None:
            break
        id = parent
    return id


def within(id: str, top: str) -> str | None:
    """What this id adds to `top`, if it has the form of that run's or of one of its descendants'."""
    rest = id.removeprefix(top)
    return rest if id.startswith(top) and not CHILD_STEP.sub("", rest) else None


def refuse_to_wait_for_itself(services: Services, id: str) -> None:
    if id in callers(services):
        raise StatewardError(
            f"run {id!r} would wait for ever for its own work. Use another id, or `send` to it."
        )
