"""One action on many runs, each of which is left alone if it has moved since it was counted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import anyio

from stateward.engine.core.arguments import check_id
from stateward.engine.core.errors import EventRefused, StatewardError
from stateward.engine.core.events import Cancelled, Event, ResumedOnRequest
from stateward.engine.core.records import ENDED, Sender, Status
from stateward.engine.core.refusals import HAS_MOVED, has_moved
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.journal import held_queries
from stateward.engine.journal.inbox_items import InboxItem
from stateward.engine.journal.status import current_head
from stateward.engine.journal.store import not_found
from stateward.engine.runtime import sending
from stateward.engine.runtime.backend import Backend
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services

Counted = Iterable[Outcome | InboxItem] | Mapping[str, int]
Action = Event | Literal["resume", "cancel"]

AT_ONCE = 20
"""How many runs are acted on at a time, so that a dependency which has just come back is not flooded."""


@dataclass(frozen=True, slots=True)
class Applied:
    """What `Agent.apply` did with one run."""

    id: str
    result: Literal["done", "moved", "refused", "error"]
    """"done" if the run took the action; "moved" if it had changed since it was counted; "refused" if it does not
    take the action; or "error", after which it is safe to apply the action again."""
    message: str = ""
    """Why it was not done."""
    status: Status | None = None
    """With `state`: where the run was afterwards, if it took the action."""
    state: str | None = None


class Seen(NamedTuple):
    """What was known of a run when it was counted: how many records it had, and for an inbox item its newer queries."""

    seq: int
    queries: list[str] | None = None


def as_seen(runs: Counted) -> dict[str, Seen]:
    if isinstance(runs, Mapping):
        if not all(type(seq) is int for seq in runs.values()):
            raise TypeError("a dict of runs needs the `seq` of each, by its id, as in {'order-17': 4}.")
        return {check_id(id): Seen(seq) for id, seq in runs.items()}
    listed = list(runs) if isinstance(runs, Iterable) else [runs]
    if not all(isinstance(run, Outcome | InboxItem) for run in listed):
        raise TypeError(f"{repr(runs)[:60]} is not runs. Pass what runs() or inbox() returned.")
    return {
        run.id: Seen(run._seq) if isinstance(run, Outcome) else Seen(run.seq, run.newer_queries)
        for run in listed
    }


def event_of(action: Action, reason: str) -> Event:
    if reason and action != "cancel":
        raise TypeError('reason= is for "cancel". Give an event its reason as a field.')
    if isinstance(action, Event):
        if action.__internal__:
            raise EventRefused(f"only the engine or the run's own work may produce {type(action).__name__}.")
        return action
    if action not in ("resume", "cancel"):
        raise TypeError(
            f'{repr(action)[:60]} is not an action. Pass an event, such as Approve(), or "resume" or "cancel".'
        )
    return Cancelled(reason=reason) if action == "cancel" else ResumedOnRequest()


async def apply(
    services: Services, backend: Backend, seen: dict[str, Seen], event: Event, sender: Sender, wait: bool
) -> list[Applied]:
    Envelope.of(
        event, services.limits.payload
    )  # an event that cannot be stored is refused once, not by each run
    results: dict[str, Applied] = {}
    todo = iter(seen.items())

    async def work() -> None:
        for id, each in todo:
            try:
                results[id] = await _apply(services, backend, id, each, event, sender, wait)
            except EventRefused as refusal:
                results[id] = Applied(id, "moved" if HAS_MOVED in str(refusal) else "refused", str(refusal))
            except StatewardError as error:
                results[id] = Applied(id, "error", str(error))

    async with anyio.create_task_group() as tasks:
        for _ in range(min(AT_ONCE, len(seen))):
            tasks.start_soon(work)
    return [results[id] for id in seen]


async def _apply(
    services: Services, backend: Backend, id: str, seen: Seen, event: Event, sender: Sender, wait: bool
) -> Applied:
    """The head is checked first, so that a run which has moved is not even loaded. Its scheduler checks again."""
    head = await services.io(current_head, services.store, id)
    if head is None:
        raise not_found(id)
    if head.seq != seen.seq:
        raise has_moved(id)
    # A call stays as it is when its user writes again, perhaps to take the request back.
    if seen.queries is not None and seen.queries != await services.io(
        held_queries.in_chat, services.store, head
    ):
        raise has_moved(id)
    sender = replace(sender, seen=seen.seq)
    if head.status in ENDED:
        raise EventRefused(f"run {id!r} has ended, as {head.status}.")
    if isinstance(event, ResumedOnRequest) and head.status == "waiting" and head.phase != "held":
        if head.deadline is None or head.deadline > services.now():
            raise EventRefused(f"run {id!r} waits in {head.state!r}, and has nothing to resume.")
    if head.phase == "held" and not event.__internal__ and event.__tag__ not in head.takes:
        raise EventRefused(f"run {id!r} is a held fork that waits for no {type(event).__name__}. Resume it.")
    if head.awaits and not event.__internal__:
        # A child may take it, and leave this run as it was counted. Then only a key stops a repeat.
        sender = replace(sender, key=f"applied:{head.seq}:{event.__tag__}")
    if isinstance(event, Approve | Reject | Respond) and event.call is None and head.parent is not None:
        event = event.model_copy(update={"call": id})
    envelope = Envelope.of(event, services.limits.payload, sender)
    outcome = await sending.send(services, backend, id, envelope, None, wait)
    return Applied(id, "done", "", outcome.status, outcome.state)
