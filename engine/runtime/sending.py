"""Getting an outside event to the run that takes it, which may be a child of the one that it was sent to."""

import contextvars

from stateward.engine.core.addressing import possible_takers
from stateward.engine.core.child_ids import CHILD_STEP
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Event
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.records import UNFINISHED
from stateward.engine.core.rules.rulebook import is_approval
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.journal.status import current_head
from stateward.engine.journal.store import Head, Query, Store, not_found
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.activity.withdrawing import withdraw_forbidden_in_family, withdraw_if_due
from stateward.engine.runtime.backend import (
    Backend,
    Mode,
    StartRequest,
    callers,
    current_host,
    root_of,
)
from stateward.engine.runtime.envelope import Envelope, fate_unknown
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services

_ANSWERS = (Approve, Reject, Respond)


async def send(
    services: Services, backend: Backend, id: str, envelope: Envelope, start: StartRequest | None, wait: bool
) -> Outcome:
    """Deliver an envelope. With `wait`, return once the run is idle, and otherwise once the event is durable."""
    waiting, key = callers(services), envelope.sender.key
    # A run's own work cannot wait for that run or its family to be idle, since it would be waiting for itself.
    roots = [await root_of(services, backend, run) for run in waiting]
    from_within = bool(roots) and await root_of(services, backend, id) in roots
    target, table = id, services.machine._table
    if services.machine._table.descendants and not envelope.is_cancellation:
        if key is None or not await services.io(services.store.seen, id, key):
            target = await _addressee(services, backend, id, envelope.event)
    envelope.route(via=None if target == id else id, awaited=wait and not from_within)

    async def deliver() -> Outcome:
        if table.withdraws and isinstance(envelope.event, Approve | Respond):
            await withdraw_if_due(services, backend, target)
        outcome = await backend.run_until_idle(target, start=start, envelope=envelope)
        if target != id:
            outcome = await backend.run_until_idle(id)
        if not table.spawns and await _resume_descendants(services, backend, outcome._head):
            outcome = await backend.run_until_idle(id)
        if table.has_subagents and table.rulebook is not None and not from_within:
            if await withdraw_forbidden_in_family(services, backend, await root_of(services, backend, id)):
                outcome = await backend.run_until_idle(id)
        return await settled(services, backend, outcome) if table.spawns else outcome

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
                envelope.answer(fate_unknown(id))

    context = contextvars.copy_context()
    context.run(current_host.set, None)
    services.tasks.start(in_background, context)
    await (waiting[target].wait_until_sent(envelope) if target in waiting else envelope.answered())
    envelope.raise_error()
    head = await services.io(current_head, services.store, id)
    if head is None:
        raise not_found(id)
    return Outcome(services.store, head, services.machines)


async def settled(services: Services, backend: Backend, outcome: Outcome) -> Outcome:
    """For a machine that spawns: the outcome once the run no longer waits only for children that are at work."""
    from stateward.engine.runtime.settling import settle

    return await settle(services, backend, outcome)


async def _resume_descendants(services: Services, backend: Backend, parent: Head) -> bool:
    """Resume the descendants that were answered and then crashed. Returns whether there were any.

    A suspended parent hears only of a child's end, so without a worker nothing else would notice them.
    """
    if not parent.awaits or parent.is_remote:
        return False
    # There may be thousands of waiting children, so they are listed only if they can have children of their own.
    below = services.definitions.machine_of(parent)._table.descendants
    status = UNFINISHED if any(n.kind == "each" for table in below for n in table.leaves) else ("running",)
    found = False
    for child in await services.io(services.store.heads, Query(parent=parent.id, status=status)):
        if child.status == "waiting":
            found |= await _resume_descendants(services, backend, child)
        elif not backend.is_running_here(child.id) and await services.io(services.lease.can_take, child):
            await backend.run_until_idle(child.id, mode=Mode.BACKGROUND)
            found = True
    return found


async def _addressee(services: Services, backend: Backend, id: str, event: Event) -> str:
    """The run itself, unless it has no row for the event and exactly one descendant takes it."""
    head = await services.io(services.store.head, id)
    takers = await _takers(services, backend, head, event) if head else []
    name, tag = type(event).__name__, event.__tag__
    call = event.call if isinstance(event, _ANSWERS) else None
    if (
        call
        and call.startswith(id)
        and CHILD_STEP.match(call, len(id))
        and services.machine._table.has_subagents
    ):
        # It names a child, so it is not for a sub-agent whose rows would take any answer.
        takers = [taker for taker in takers if _are_in_line(taker, call)]
    if len(takers) > 1:
        raise EventRefused(
            f"{len(takers)} children of run {id!r} could take this {name}: "
            f"{', '.join(sorted(takers)[:10])}. Say which, by its id in outcome.pending."
        )
    # If it were sent twice, an answer that names no call would go to the next call, which nobody has seen.
    if takers and takers != [id] and isinstance(event, _ANSWERS) and event.call is None:
        raise EventRefused(
            f"this {name} names no call. For the one that waits, send {name}(call={takers[0]!r})."
        )
    if head and not takers and tag not in head.takes:
        waiting = await services.io(services.store.heads, Query(parent=id, status=("waiting",)))
        askers = sorted(child.id for child in waiting if tag in child.takes)
        if call and call.startswith(f"{id}/") and head.status in UNFINISHED:
            await _refuse_if_answered(services, call, name, askers)
        if askers:
            taken = (kind for machine in services.machines.values() for kind in machine._table.events)
            why = explain_namesake(type(event), taken) or (
                f" It may have been answered already. Those that wait for one are: {', '.join(askers[:10])}."
            )
            raise EventRefused(f"no child of run {id!r} takes this {name}.{why}")
    return takers[0] if takers else id


async def _refuse_if_answered(services: Services, call: str, name: str, askers: list[str]) -> None:
    """Raise if this is the run of a model's call, and it no longer waits for anybody."""
    head = await services.io(services.store.head, call)
    machine = services.machines.get(head.machine) if head else None
    if head is None or machine is None or not is_approval(machine._table) or Reject.__tag__ in head.takes:
        return
    why = (
        "was withdrawn or cancelled"
        if head.status == "cancelled"
        else "has been answered already, or has timed out"
    )
    others = f" Those that wait for one are: {', '.join(askers[:10])}." if askers else ""
    raise EventRefused(f"call {call!r} takes no {name}: it {why}.{others}")


def _are_in_line(one: str, other: str) -> bool:
    """Whether these are the same run, or one is a descendant of the other."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


async def _takers(services: Services, backend: Backend, head: Head, event: Event) -> list[str]:
    """The run if it would take the event, or else its descendants that would."""
    host = backend.host_of(head.id)
    interpreter = host.interpreter if host else await services.cache.peek(head)
    if interpreter.would_accept(event, services.now()):
        return [head.id]
    if not interpreter.run_state.may_have_children:
        return []
    below = (services.machines[table.name] for table in services.machine._table.descendants)
    named = possible_takers(below, event)
    children = await services.io(_unfinished_children, services.store, head.id, named)
    return [id for child in children for id in await _takers(services, backend, child, event)]


def _unfinished_children(store: Store, parent: str, named: set[str] | None) -> list[Head]:
    """All of them, or with `named` only those runs and their ancestors."""
    if named is None:
        return store.heads(Query(parent=parent, status=UNFINISHED))
    steps = (CHILD_STEP.match(id, len(parent)) for id in named if id.startswith(parent))
    heads = map(store.head, sorted({parent + step[0] for step in steps if step}))
    return [head for head in heads if head and head.parent == parent and head.status in UNFINISHED]
