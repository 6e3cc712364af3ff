"""Getting an outside event to the run that takes it, which may be a child of the one that it was sent to."""

import contextvars

from stateward.engine.core.errors import EventRefused, StatewardError
from stateward.engine.core.events import Cancelled
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.records import UNFINISHED
from stateward.engine.core.vocabulary import Approve, Reject
from stateward.engine.journal.status import current_head
from stateward.engine.journal.store import Head, Query, not_found
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.local import StartRequest, attend
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.runner import current_run, waiting_for_this_task
from stateward.engine.runtime.services import Services


async def send(
    services: Services, id: str, envelope: Envelope, start: StartRequest | None, wait: bool
) -> Outcome:
    callers, key = waiting_for_this_task(services), envelope.sender.key
    # A run's own work cannot wait for the run, or for its family, to rest: that would be waiting for itself.
    from_within = bool(callers) and await _root(services, id) in [
        await _root(services, run) for run in callers
    ]
    target = id
    if len(services.machines) > 1 and not isinstance(envelope.event, Cancelled):
        if key is None or not await services.io(services.store.seen, id, key):
            target = await _addressee(services, id, envelope)
    if target != id:
        envelope.sender.via = id

    async def deliver() -> Outcome:
        outcome = await attend(services, target, start=start, envelope=envelope)
        return outcome if target == id else await attend(services, id)

    envelope.awaited = wait and not from_within
    if envelope.awaited:
        return await deliver()

    async def in_background() -> None:
        try:
            await deliver()
        except Exception as error:
            if (envelope.done and envelope.error is None) or from_within:
                logger.warning("run %r stopped in the background: %s", id, error)
            envelope.answer(error)
        finally:
            if not envelope.done:
                problem = f"the agent stopped before it knew whether run {id!r} took the event."
                envelope.answer(StatewardError(f"{problem} Send it again, with the same key."))

    context = contextvars.copy_context()
    context.run(current_run.set, None)
    services.in_background(in_background, context)
    if (own := callers.get(target)) and not own.desk.open:  # a hook: its event is taken after the hooks
        while services.live.get(target) is own and not (envelope.done or own.desk.holds(envelope)):
            await envelope.stirred()
        await own.ledger.save()
    else:
        while not envelope.done:
            await envelope.stirred()
    if envelope.error is not None:
        raise envelope.error
    head = await services.io(current_head, services.store, id)
    if head is None:
        raise not_found(id)
    return Outcome(services.store, head, services.machines)


async def _root(services: Services, id: str) -> str:
    driver = services.live.get(id)
    head = driver.ledger.head if driver and driver.loaded else await services.io(services.store.head, id)
    return await _root(services, head.parent) if head and head.parent else id


async def _addressee(services: Services, id: str, envelope: Envelope) -> str:
    """The run itself, unless it has no row for the event and exactly one descendant takes it."""
    head = await services.io(services.store.head, id)
    takers = await _takers(services, head, envelope) if head else []
    name = type(envelope.event).__name__
    # Sent twice, an answer that names no call would go to the next one, which nobody has seen.
    if (
        isinstance(envelope.event, Approve | Reject)
        and envelope.event.call is None
        and len(takers) == 1
        and takers != [id]
    ):
        raise EventRefused(
            f"this {name} names no call. For the one that waits, send {name}(call={takers[0]!r})."
        )
    if len(takers) > 1:
        raise EventRefused(
            f"{len(takers)} children of run {id!r} could take this {name}: "
            f"{', '.join(sorted(takers)[:10])}. Say which, by its id in outcome.pending."
        )
    if head and not takers and type(envelope.event).__tag__ not in head.takes:
        waiting = await services.io(services.store.heads, Query(parent=id, status=("waiting",)))
        if askers := sorted(child.id for child in waiting if type(envelope.event).__tag__ in child.takes):
            taken = (kind for machine in services.machines.values() for kind in machine._table.events)
            if why := explain_namesake(type(envelope.event), taken):
                raise EventRefused(f"no child of run {id!r} takes this {name}.{why}")
            raise EventRefused(
                f"no child of run {id!r} takes this {name}. It may have been answered "
                f"already. Those that wait for one are: {', '.join(askers[:10])}."
            )
    return takers[0] if takers else id


async def _takers(services: Services, head: Head, envelope: Envelope) -> list[str]:
    driver = services.live.get(head.id)
    interpreter = (
        driver.interpreter if driver and driver.loaded and not driver.closed else await services.load(head)
    )
    found = [head.id] if interpreter.would_accept(envelope.event, services.now()) else []
    has_children = interpreter.run_state.node.kind == "each"
    if head.id not in services.live and not interpreter.run_state.ended:
        services.keep(interpreter)
    if has_children and not found:
        for child in await services.io(services.store.heads, Query(parent=head.id, status=UNFINISHED)):
            found += await _takers(services, child, envelope)
    return found
