"""Sending `CancelIfUnapproved` to the runs that wait for approval. See core/withdrawal.py."""

from typing import Any, cast

import anyio

from stateward.engine.core import fanout, withdrawal
from stateward.engine.core.errors import MachineChanged, StoreError
from stateward.engine.core.records import UNFINISHED
from stateward.engine.core.rules.rulebook import is_approval
from stateward.engine.core.run import Run
from stateward.engine.core.vocabulary import Approve, Respond
from stateward.engine.journal.store import Query, Store
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.relatives import stopping_on_error
from stateward.engine.runtime.backend import ActivityHost, Backend, Mode
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.services import Services


async def withdraw_below(host: ActivityHost) -> bool:
    """Withdraw the approvals that the run's descendants wait for. Returns whether any of those runs has ended."""
    services, ended = host.services, list[str]()

    async def withdraw(id: str) -> None:
        try:
            outcome = await host.backend.run_until_idle(id, envelope=_envelope(services), parent=host)
        except (StoreError, MachineChanged) as error:
            return host.journal.fail(error)
        if outcome.status not in UNFINISHED:
            ended.append(id)

    await host.journal.save()  # nothing is withdrawn for a message that a crash could still lose
    with stopping_on_error(host):
        waiting = await services.io(_awaiting_approval, services.store, host.id)
    # A new message does not call off what spawned children do beside the turn.
    waiting = [id for id in waiting if id.startswith(fanout.prefix(host.interpreter.run_state))]
    async with anyio.create_task_group() as group:
        for id in waiting:
            group.start_soon(withdraw, id)
    return bool(ended)


async def withdraw_forbidden(run: ActivityContext, children: list[str]) -> list[str]:
    """Withdraw those of these children whose calls would now be refused, and return their ids."""
    host, refusal_of, ended = run.host, run.node.state._refusal_of, list[str]()
    services, event = host.services, withdrawal.CancelIfUnapproved(reason=withdrawal.FORBIDDEN.reason)
    assert refusal_of is not None
    with stopping_on_error(host):
        for id in children:
            head = await services.io(services.store.head, id)
            if head is None or head.status != "waiting" or Approve.__tag__ not in head.takes:
                continue
            asked = (await services.cache.peek(head)).run_state.entry_event
            if (told := await refusal_of(cast(Run[Any], run), asked)) is None:
                continue
            envelope = Envelope.of(event, services.limits.payload)
            if (await host.backend.run_until_idle(id, envelope=envelope, parent=host)).status == "cancelled":
                run.emit(told)
                ended.append(id)
    return ended


async def withdraw_forbidden_in_family(services: Services, backend: Backend, top: str) -> bool:
    """Have each turn that waits in this family judge its calls again, since a call in one may forbid those of another.

    Returns whether any waits.
    """
    head = await services.io(services.store.head, top)
    if head is None or head.status != "waiting" or not head.awaits:
        return False
    if not is_approval(services.definitions.machine_of(head)._table):
        await backend.run_until_idle(top, mode=Mode.RECHECK)
    if head.is_remote:  # locally, that has reached every descendant
        for child in await services.io(services.store.waiting_children, [top]):
            await withdraw_forbidden_in_family(services, backend, child.id)
    return True


async def withdraw_if_due(services: Services, backend: Backend, id: str) -> None:
    """Before an `Approve` goes to this run: withdraw it, if a run above it holds the message but has yet to."""
    head = await services.io(services.store.head, id)
    while head and head.parent and (head := await services.io(services.store.head, head.parent)):
        run_state = (await services.cache.peek(head)).run_state
        if withdrawal.is_due(run_state) and id.startswith(fanout.prefix(run_state)):
            await backend.run_until_idle(id, envelope=_envelope(services))
            return


def _envelope(services: Services) -> Envelope:
    return Envelope.of(withdrawal.CancelIfUnapproved(), services.limits.payload)


def _awaiting_approval(store: Store, parent: str) -> list[str]:
    found = []
    for child in store.heads(Query(parent=parent, status=("waiting",))):
        if child.awaits:
            found += _awaiting_approval(store, child.id)
        elif Approve.__tag__ in child.takes or Respond.__tag__ in child.takes:
            found.append(child.id)
    return found
