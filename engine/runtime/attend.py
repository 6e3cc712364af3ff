"""Seeing a run through to its next rest: by driving it, or by waiting on whoever does."""

import functools
import json
from dataclasses import dataclass, replace

import anyio

from stateward.engine.core.codec import encode
from stateward.engine.core.errors import EventRefused, MachineChanged, StatewardError, StoreError
from stateward.engine.core.events import Cancelled, Event
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import ENDED
from stateward.engine.core.sender import Sender
from stateward.engine.journal import calls
from stateward.engine.journal.store import Head, Write
from stateward.engine.loop import threads
from stateward.engine.runtime.context import RunContext, derive_key
from stateward.engine.runtime.driver import Driver, inside, waiting_for_this_task
from stateward.engine.runtime.letters import Letter
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.world import World, not_found
from stateward.engine.runtime.writer import Lost

PAUSE = 1.0
"""After the store fails."""
RELEASE_WAIT = 0.25
"""How long a cancelled caller waits to see its run let go. If the store is slower, that goes on in the background."""


@dataclass(slots=True)
class Opening:
    """How to start a run, if it does not exist."""

    event: Event
    sender: Sender
    machine: Machine
    parent: str | None = None
    is_new: bool = False
    """Its id was just made up, so there is no need to look for it."""
    must_match: bool = False
    """If the run exists, it must have begun with this event."""
    letter: Letter | None = None
    """The letter that this event came in, to be answered if it starts the run."""

    def require_same_parent(self, head: Head) -> None:
        if self.parent not in (None, head.parent):
            raise EventRefused(f"the id {head.id!r} of this child is taken by another run. Delete that run.")


async def attend(
    world: World,
    id: str,
    *,
    opening: Opening | None = None,
    letter: Letter | None = None,
    above: Driver | None = None,
    examine: bool = False,
    unattended: bool = False,
    only_deliver: bool = False,
) -> Outcome:
    """Return once the run rests, having taken `letter`.

    `examine` looks at all the children of a waiting run. `unattended` does not wait for another owner or
    for a distant timer. `only_deliver` records a late result and does nothing more.
    """
    if world.remote is not None and (there := await world.remote.attend(id, opening, letter, above, examine)):
        return await _for_caller(world, there, above)
    # A driver that was here first may be working from an older head than one that this caller knows of.
    earlier = world.live.get(id)
    try:
        while True:
            if letter is not None and letter.error is not None:
                raise letter.error
            pending = letter if letter is not None and not letter.done else None
            if (driver := world.live.get(id)) is not None:
                if letter is None and above is None and id in waiting_for_this_task(world):
                    raise StatewardError(
                        f"run {id!r} would wait for ever for its own work. Use another id, or `send` to it."
                    )
                if driver.closed:
                    await driver.gone()
                    continue
                if pending and pending.mail is not None and not driver.desk.holds(pending):
                    # The driver may have read it from the store already, so it must not be handed over too.
                    await _wait_elsewhere(world, id, pending)
                    earlier = world.live.get(id)
                    continue
                await _wait_here(driver, pending)
                if opening and opening.must_match and (head := await world.io(world.store.head, id)):
                    await _require_same_start(world, head, opening)
                if driver.rested is None or (driver.rested.status == "running" and not world.stopping):
                    continue
                if driver is earlier and pending is None and driver.rested.status not in ENDED:
                    continue
            else:
                driver = world.live[id] = Driver(world, id, pending, above)
                driver.unattended = unattended
                elsewhere = await _drive(driver, opening, examine, only_deliver)
                if opening is not None:
                    opening.is_new = False
                if elsewhere is not None:
                    if unattended and pending is None:
                        return Outcome(world.store, elsewhere, world.machines)
                    await _wait_elsewhere(world, id, pending)
                    earlier = world.live.get(id)
                    continue
                if driver.rested is None:
                    await driver.gone()
                    await _stop_a_stale_parent(driver)
                    continue
            if letter is not None and letter.error is not None:
                raise letter.error
            if letter is not None and not letter.done:
                if world.stopping:
                    raise EventRefused(
                        f"the agent is stopping, and run {id!r} did not take the event. Send it again."
                    )
                continue
            head = driver.rested
            outcome = Outcome(world.store, head, world.machines, driver.position if driver.loaded else None)
            if head.parent is not None and head.status in ENDED and above is None and not only_deliver:
                if await world.io(world.store.head, head.parent):
                    await attend(world, head.parent, unattended=unattended)
            return await _for_caller(world, outcome, above)
    finally:
        if letter is not None and letter.mail is not None:
            world.posted.pop(letter.mail, None)


async def _for_caller(world: World, outcome: Outcome, parent: Driver | None) -> Outcome:
    """A parent records how its child ended, which must not take a read on the loop."""
    if parent is not None and outcome.status in ENDED:
        await world.io(lambda: (outcome._last_event(), outcome.usage))
    return outcome


async def _stop_a_stale_parent(driver: Driver) -> None:
    """A child is driven under its parent's lease. If that has lapsed, the parent is in other hands too."""
    parent, world = driver.above, driver.world
    if parent and parent.ledger.owner and not await world.io(world.store.alive, parent.ledger.owner):
        parent.ledger.fail(Lost())
        await anyio.lowlevel.checkpoint()  # which has cancelled this task


async def _wait_here(driver: Driver, letter: Letter | None) -> None:
    if letter is not None:
        letter.patient = not driver.loaded
        await driver.desk.receive(letter)
        while not letter.done and not driver.closed:
            await letter.stirred()
        if letter.error is not None:
            raise letter.error
    await driver.gone()


async def _wait_elsewhere(world: World, id: str, letter: Letter | None) -> None:
    """Until the owner has let go or died. The letter goes to it through the store."""
    store = world.store
    with world.pulse.listening(id) as listener, threads.real_time():
        if letter is not None and letter.mail is None:
            letter.mail = await calls.write(store, lambda: store.post(id, letter.body()))
            world.posted[letter.mail] = letter
        while True:
            current = await world.io(store.head, id)
            if letter is not None and letter.mail is not None and not letter.done:
                mail = await world.io(store.collect, letter.mail)
                if mail is not None and mail.refusal is not None:  # it is handed over only once
                    letter.answer(EventRefused(mail.refusal))
                elif (here := world.live.get(id)) and here.desk.holds(letter):
                    return  # that driver answers it, and leaves no refusal in the store
                elif mail is None and current is not None:
                    letter.answer()
            if current is None or (letter and letter.error):
                return
            if await world.io(world.is_free, current) and not (
                letter and not letter.done and id in world.live
            ):
                return
            await listener.wait()


async def _drive(driver: Driver, opening: Opening | None, examine: bool, only_deliver: bool) -> Head | None:
    """Drive the run, or if it has a live owner, return its head."""
    world, id = driver.world, driver.id
    token = inside.set(driver)
    try:
        head = None if opening and opening.is_new else await world.io(world.store.head, id)
        if head is None:
            await _start(driver, opening)
        else:
            world.machine_of(head)
            if opening:
                opening.require_same_parent(head)
            if head.is_remote:
                raise EventRefused(f"run {id!r} is driven by Temporal. Use a TemporalAgent for it.")
            if opening and opening.must_match:
                await _require_same_start(world, head, opening)
            if head.owner is not None and not await world.io(world.is_free, head):
                return head
            if not await _resume(driver, head, examine, only_deliver):
                return None
        world.pulse.start(world)
        await (_drive_through_hooks(driver) if "run" in world.points else driver.drive())
    except Lost:
        pass
    except BaseException as error:
        driver.let_go()
        _close(driver)
        if driver.above is None and not isinstance(error, GeneratorExit) and id in world.live:
            with anyio.move_on_after(RELEASE_WAIT, shield=True):
                await driver.gone()
        raise
    finally:
        inside.reset(token)
        _close(driver)
    return None


async def _free(world: World, id: str) -> None:
    """Let go of a run whose driver could not, as soon as the store allows: others wait for a live owner."""
    store = world.store
    while id in world.stranded:
        if id not in world.live:
            # A stand-in, so that nobody here takes the run meanwhile.
            stand_in = world.live[id] = Driver(world, id, None, None)
            try:
                head = await world.io(store.head, id)
                if head and head.owner is not None and head.owner == world.lease.owner:
                    phase = "busy" if head.phase == "settled" else head.phase  # so that a server looks at it
                    write = Write(replace(head, owner=None, phase=phase), (), head)
                    if not all(await world.io(store.commit, [write])):
                        continue
                world.stranded.discard(id)
                world.pulse.tell_everyone()
                return
            except StoreError:
                pass
            finally:
                _close(stand_in)
        await anyio.sleep(PAUSE)


async def _owner_for(driver: Driver) -> str:
    world = driver.world
    if not world.introduced:
        await world.io(world.introduce)
    return (driver.above and driver.above.ledger.owner) or await world.lease.acquire()


async def _start(driver: Driver, opening: Opening | None) -> None:
    if opening is None:
        raise not_found(driver.id)
    world = driver.world
    course = world.new_course(opening.machine, driver.id)
    course.start(opening.event, world.now(), opening.sender)
    driver.take_up(course, None, opening.parent, await _owner_for(driver))
    if driver.letter is not None and driver.letter is not opening.letter:
        driver.letter.patient = True
        driver.desk.letters.insert(0, driver.letter)
    key = opening.letter and opening.sender.key
    for letter in (*driver.desk.letters, *filter(None, [opening.letter])):
        letter.repeated = key is not None and letter.sender.key == key
    if opening.letter is not None:
        driver.desk.handled.append(opening.letter)
        driver.ledger.letters.append((opening.letter, None))


async def _resume(driver: Driver, head: Head, examine: bool, only_deliver: bool) -> bool:
    """Load the run. Returns whether there is any driving to do."""
    world, letter, desk = driver.world, driver.letter, driver.desk
    if head.status in ENDED and letter is None and not driver.unattended and not desk.letters:
        driver.rested = head  # no replay is needed, so it answers even if the machine has changed
        return False
    course = await world.load(head)
    driver.take_up(course, head, head.parent, await _owner_for(driver))
    # An owner that died may have read that a child had ended, and not have acted on it.
    driver.woken = None if examine or head.phase != "settled" or head.owner is not None else []
    if letter is not None and only_deliver and letter.mail is None:
        course.late(letter.event, world.now(), "activity")
        driver.ledger.letters.append((letter, None))
        if await driver.rest("busy" if head.owner else head.phase, head.status):
            return False
    elif letter is not None and letter.mail is None:
        letter.patient = True
        if isinstance(letter.event, Cancelled):
            await desk.receive(letter)
        else:
            desk.letters.insert(0, letter)
    for waiting in desk.letters[:]:
        await desk.look_up(waiting)
    await desk.collect(patient=True)
    desk.letters.sort(key=lambda waiting: waiting.mail is None)  # the mail was sent first
    if letter is not None and letter.mail is not None and letter.mail not in desk.fetched and not letter.done:
        mail = await world.io(world.store.collect, letter.mail)  # its last owner dealt with it
        letter.answer(EventRefused(mail.refusal) if mail else None)
        # That may have been after this head was read. A write would find out, and with none it must be read again.
        if driver.ledger.head is head:
            raise Lost
    return True


async def _drive_through_hooks(driver: Driver) -> None:
    position, stopped, driven = driver.position, list[Exception](), False
    run = RunContext(driver, position.node, derive_key(driver.id, position.entry.seq, "before"))

    async def perform(event: Event) -> object:
        nonlocal driven
        driven = True
        try:
            await driver.drive()
        except Exception as error:  # the store's trouble is for the caller, whatever a hook makes of it
            stopped.append(error)
            raise
        run.catch_up(derive_key(driver.id, position.entry.seq, "after"))
        status, driver.rested = driver.rested and driver.rested.status, None
        return status

    event = driver.letter.event if driver.letter else position.event
    try:
        await run.through("run", position.table.name, event, perform, driver.id)
    except Exception as error:
        # Once the run has come to rest there is nothing left to stop, and the hook's failure is only recorded.
        if not stopped and not driven:
            failure, is_new = run.blame(error, "hook", position.table.name), driver.ledger.head is None
            if driver.letter is not None and driver.letter in driver.desk.letters and not is_new:
                driver.desk.turn_away(driver.letter, failure.message)
            elif is_new or position.ended is None:
                driver.course.fail(failure, driver.world.now())
    if stopped:
        raise stopped[0]
    await driver.drive()


def _close(driver: Driver) -> None:
    if driver.closed:
        return
    driver.closed = True
    driver.desk.close()
    if driver.loaded:
        driver.course.blame = driver.world.blame
        driver.ledger.close(functools.partial(_remove, driver))
        if driver.ledger.last is not None:
            driver.world.writer.flush()
    else:
        _remove(driver)


def _remove(driver: Driver) -> None:
    """Only now may another driver here take the run. Sooner, it could take a letter that this one's write holds."""
    world, id = driver.world, driver.id
    if world.live.get(id) is driver:
        del world.live[id]
    if driver.finished is not None:
        driver.finished.set()
    if driver.rested is not None:
        world.stranded.discard(id)
        if driver.loaded and driver.rested.status not in ENDED and not driver.course.unsaved:
            world.keep(driver.course)
    elif driver.loaded and _may_still_own(driver) and id not in world.stranded:
        world.stranded.add(id)
        world.loop.spawn(functools.partial(_free, world, id))


def _may_still_own(driver: Driver) -> bool:
    return driver.ledger.error is not None and not isinstance(driver.ledger.error, Lost)


async def _require_same_start(world: World, head: Head, opening: Opening) -> None:
    event = opening.event
    for first in await world.io(world.store.records, head.id, 0, 1):
        same = first.type == event.__tag__ and first.data == json.loads(encode(event, world.limits.payload))
        if not same and first.type == event.__tag__:
            try:
                same = world.decode(first, opening.machine) == event
            except MachineChanged:
                same = False
        if not same:
            raise EventRefused(
                f"run {head.id!r} already exists, and began with a different {first.type}. "
                "Use another id for new work, or `send` to give this run an event."
            )
    opening.must_match = False
