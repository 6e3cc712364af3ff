"""One action on many runs, each of which is left alone if it has moved since it was counted."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import anyio

from stateward.engine.core.arguments import check_id
from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.errors import EventRefused, StatewardError
from stateward.engine.core.events import Cancelled, Event, ResumedOnRequest
from stateward.engine.core.records import ENDED, Sender, Status
from stateward.engine.core.refusals import HAS_MOVED, has_moved, refuse_if_internal
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.journal import held_queries
from stateward.engine.journal.cautions import Cautions, cautions, fork_warning
from stateward.engine.journal.inbox_items import InboxItem, item_of
from stateward.engine.journal.status import current_head
from stateward.engine.journal.store import Head, Store, not_found
from stateward.engine.runtime import sending
from stateward.engine.runtime.backend import Backend
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services

Counted = Iterable[Outcome | InboxItem] | Mapping[str, "int | Seen"]
Action = Event | Literal["resume", "cancel"]

AT_ONCE = 20
"""How many runs are acted on at a time, so that a dependency which has just come back is not flooded."""


@dataclass(frozen=True, slots=True)
class Applied:
    """What `Agent.apply` did with one run.

    Attributes:
        id: The run's id.
        result: One of these:

            - "done": the run took the action.
            - "still_failing": it took the action, and then failed, escalated or was handed over.
            - "moved": it had changed since it was listed, and was left alone.
            - "left_out": it is a call or a fork that a person must read, and then answer singly.
            - "refused": it does not take the action.
            - "error": something else went wrong. It is safe to apply the action again.
        message: Why, unless the result is "done".
        status: The run's status afterwards, if it took the action.
        state: The state that it was in afterwards, if it took the action.
    """

    id: str
    result: Literal["done", "still_failing", "moved", "left_out", "refused", "error"]
    message: str = ""
    status: Status | None = None
    state: str | None = None


class Seen(NamedTuple):
    """What was known of a run when it was counted: how many records it had, and for an inbox item its newer queries."""

    seq: int
    queries: list[str] | None = None
    shown: Sequence[str] | None = None
    """If a person has read this run, and so its warning: the newer queries that they read with it."""


def as_seen(runs: Counted, shown: Sequence[str] | None) -> dict[str, Seen]:
    seen = _by_id(runs)
    if shown is None:
        return seen
    if not (isinstance(shown, list | tuple) and all(isinstance(query, str) for query in shown)):
        raise TypeError(
            "shown= takes a list of the newer queries that were shown, as in shown=item.newer_queries."
        )
    if len(seen) > 1:
        raise TypeError(f"shown= is for one run that a person has read, and these are {len(seen):,}.")
    return {id: each._replace(shown=shown) for id, each in seen.items()}


def _by_id(runs: Counted) -> dict[str, Seen]:
    if isinstance(runs, Mapping):
        if not all(type(seq) in (int, Seen) for seq in runs.values()):
            raise TypeError("a dict of runs needs the `seq` of each, by its id, as in {'order-17': 4}.")
        return {check_id(id): seq if isinstance(seq, Seen) else Seen(seq) for id, seq in runs.items()}
    listed = list(runs) if isinstance(runs, Iterable) else [runs]
    if not all(isinstance(run, Outcome | InboxItem) for run in listed):
        raise TypeError(f"{repr(runs)[:60]} is not runs. Pass what runs() or inbox() returned.")
    return {
        run.id: Seen(run._seq) if isinstance(run, Outcome) else Seen(run.seq, run.newer_queries)
        for run in listed
    }


def left_out(id: str, unread: Cautions) -> Applied:
    return Applied(id, "left_out", f"nothing was sent: read this one, and answer it singly. {unread}")


def event_of(action: Action, reason: str) -> Event:
    if reason and action != "cancel":
        raise TypeError('reason= is for "cancel". Give an event its reason as a field.')
    if isinstance(action, Event):
        refuse_if_internal(action)
        return action
    if action not in ("resume", "cancel"):
        raise TypeError(
            f'{repr(action)[:60]} is not an action. Pass an event, such as Approve(), or "resume" or "cancel".'
        )
    return Cancelled(reason=reason) if action == "cancel" else ResumedOnRequest()


async def apply(
    services: Services, backend: Backend, seen: dict[str, Seen], event: Event, sender: Sender, wait: bool
) -> list[Applied]:
    # An event that cannot be stored is refused once, not by each run.
    Envelope.of(event, services.limits.payload)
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
    if head.status in ENDED:
        raise EventRefused(f"run {id!r} has ended, as {head.status}.")
    # A call stays as it is when its user writes again, perhaps to take the request back.
    if isinstance(event, Approve):
        if unread := await services.io(_unread, services.store, head, event, seen):
            return left_out(id, unread)
    elif seen.queries is not None and seen.queries != await services.io(
        held_queries.in_chat, services.store, head
    ):
        raise has_moved(id)
    sender = replace(sender, seen=seen.seq)
    if isinstance(event, ResumedOnRequest) and head.status == "waiting" and head.phase != "held":
        if head.deadline is None or head.deadline > services.now():
            raise EventRefused(f"run {id!r} waits in {head.state!r}, and has nothing to resume.")
    if head.phase == "held" and not event.__internal__ and event.__tag__ not in head.takes:
        raise EventRefused(f"run {id!r} is a held fork that waits for no {type(event).__name__}. Resume it.")
    if seen.shown is None and not isinstance(event, Cancelled):
        if warning := await services.io(fork_warning, services.store, head):
            return left_out(id, Cautions([], warning))
    if head.awaits and not event.__internal__:
        # A child may take it, and leave this run as it was counted. Then only a key stops a repeat.
        sender = replace(sender, key=f"applied:{head.seq}:{event.__tag__}")
    if isinstance(event, Approve | Reject | Respond) and event.call is None and head.parent is not None:
        event = event.model_copy(update={"call": id})
    envelope = Envelope.of(event, services.limits.payload, sender)
    outcome = await sending.send(services, backend, id, envelope, None, wait)
    after = outcome._head
    # Taking the action is no success if it led straight back to trouble, as while an outage lasts.
    is_in_trouble = after.status == "failed" or after.asks in ("escalation", "handed_over")
    if wait and is_in_trouble and not isinstance(event, CallChecked):  # that is not meant to move the run
        told = f"it took the action, and is now {after.status} in {after.state!r}."
        with contextlib.suppress(StatewardError):  # "error" would say that it is safe to do again
            if after.asks:
                told += f" {(await services.io(item_of, services.store, after)).why}"
        return Applied(id, "still_failing", told, outcome.status, outcome.state)
    return Applied(id, "done", "", outcome.status, outcome.state)


def _unread(store: Store, head: Head, approval: Approve, seen: Seen) -> Cautions:
    """The cautions that whoever approves has not read. To be in a list is not to be read."""
    named = store.head(approval.call) if approval.call and approval.call.startswith(f"{head.id}/") else None
    found = cautions(store, named or head)
    if seen.shown is None:
        return found
    return Cautions(list((Counter(found.queries) - Counter(seen.shown)).elements()), "")
