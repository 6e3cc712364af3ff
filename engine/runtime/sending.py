"""Getting an outside event to the run that takes it, which may be a child of the one that it was sent to."""

import contextvars

from stateward.engine.core.errors import EventRefused, StatewardError
from stateward.engine.core.events import Cancelled
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.records import UNFINISHED
from stateward.engine.core.vocabulary import Approve, Reject
from stateward.engine.journal.status import current_head
from stateward.engine.journal.store import Head, Query
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.attend import Opening, attend
from stateward.engine.runtime.driver import inside, waiting_for_this_task
from stateward.engine.runtime.letters import Letter
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.world import World, not_found


async def send(world: World, id: str, letter: Letter, opening: Opening | None, wait: bool) -> Outcome:
    callers, key = waiting_for_this_task(world), letter.sender.key
    # A run's own work cannot wait for the run, or for its family, to rest: that would be waiting for itself.
    from_within = bool(callers) and await _root(world, id) in [await _root(world, run) for run in callers]
    target = id
    if len(world.machines) > 1 and not isinstance(letter.event, Cancelled):
        if key is None or not await world.io(world.store.seen, id, key):
            target = await _addressee(world, id, letter)
    if target != id:
        letter.sender.via = id

    async def deliver() -> Outcome:
        outcome = await attend(world, target, opening=opening, letter=letter)
        return outcome if target == id else await attend(world, id)

    letter.awaited = wait and not from_within
    if letter.awaited:
        return await deliver()

    async def in_background() -> None:
        try:
            await deliver()
        except Exception as error:
            if (letter.done and letter.error is None) or from_within:
                logger.warning("run %r stopped in the background: %s", id, error)
            letter.answer(error)
        finally:
            if not letter.done:
                problem = f"the agent stopped before it knew whether run {id!r} took the event."
                letter.answer(StatewardError(f"{problem} Send it again, with the same key."))

    context = contextvars.copy_context()
    context.run(inside.set, None)
    world.in_background(in_background, context)
    if (own := callers.get(target)) and not own.desk.open:  # a hook: its event is taken after the hooks
        while world.live.get(target) is own and not (letter.done or own.desk.holds(letter)):
            await letter.stirred()
        await own.ledger.save()
    else:
        while not letter.done:
            await letter.stirred()
    if letter.error is not None:
        raise letter.error
    head = await world.io(current_head, world.store, id)
    if head is None:
        raise not_found(id)
    return Outcome(world.store, head, world.machines)


async def _root(world: World, id: str) -> str:
    driver = world.live.get(id)
    head = driver.ledger.head if driver and driver.loaded else await world.io(world.store.head, id)
    return await _root(world, head.parent) if head and head.parent else id


async def _addressee(world: World, id: str, letter: Letter) -> str:
    """The run itself, unless it has no row for the event and exactly one descendant takes it."""
    head = await world.io(world.store.head, id)
    takers = await _takers(world, head, letter) if head else []
    name = type(letter.event).__name__
    # Sent twice, an answer that names no call would go to the next one, which nobody has seen.
    if (
        isinstance(letter.event, Approve | Reject)
        and letter.event.call is None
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
    if head and not takers and type(letter.event).__tag__ not in head.takes:
        waiting = await world.io(world.store.heads, Query(parent=id, status=("waiting",)))
        if askers := sorted(child.id for child in waiting if type(letter.event).__tag__ in child.takes):
            taken = (kind for machine in world.machines.values() for kind in machine._table.events)
            if why := explain_namesake(type(letter.event), taken):
                raise EventRefused(f"no child of run {id!r} takes this {name}.{why}")
            raise EventRefused(
                f"no child of run {id!r} takes this {name}. It may have been answered "
                f"already. Those that wait for one are: {', '.join(askers[:10])}."
            )
    return takers[0] if takers else id


async def _takers(world: World, head: Head, letter: Letter) -> list[str]:
    driver = world.live.get(head.id)
    course = driver.course if driver and driver.loaded and not driver.closed else await world.load(head)
    found = [head.id] if course.claims(letter.event, world.now()) else []
    has_children = course.position.node.kind == "each"
    if head.id not in world.live and not course.position.ended:
        world.keep(course)
    if has_children and not found:
        for child in await world.io(world.store.heads, Query(parent=head.id, status=UNFINISHED)):
            found += await _takers(world, child, letter)
    return found
