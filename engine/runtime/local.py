"""Seeing a run through to its next rest: by driving it, or by waiting on whoever does."""

import functools
import json
from dataclasses import dataclass, replace

import anyio

from stateward.engine.core.codec import encode
from stateward.engine.core.errors import EventRefused, MachineChanged, StatewardError, StoreError
from stateward.engine.core.events import Cancelled, Event
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import ENDED, Sender
from stateward.engine.journal import calls
from stateward.engine.journal.store import Head, Write, not_found
from stateward.engine.loop import threads
from stateward.engine.runtime.activity.context import RunContext, derive_key
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.runner import Runner, current_run, waiting_for_this_task
from stateward.engine.runtime.services import Services

PAUSE = 1.0
"""After the store fails."""
RELEASE_WAIT = 0.25
"""How long a cancelled caller waits to see its run let go. If the store is slower, that goes on in the background."""


@dataclass(slots=True)
class StartRequest:
    """How to start a run, if it does not exist."""

    event: Event
    sender: Sender
    machine: Machine
    parent: str | None = None
    is_new: bool = False
    """Its id was just made up, so there is no need to look for it."""
    must_match: bool = False
    """If the run exists, it must have begun with this event."""
    envelope: Envelope | None = None
    """The letter that this event came in, to be answered if it starts the run."""

    def require_same_parent(self, head: Head) -> None:
        if self.parent not in (None, head.parent):
            raise EventRefused(f"the id {head.id!r} of this child is taken by another run. Delete that run.")


async def attend(
    services: Services,
    id: str,
    *,
    start: StartRequest | None = None,
    envelope: Envelope | None = None,
    above: Runner | None = None,
    examine: bool = False,
    unattended: bool = False,
    only_deliver: bool = False,
) -> Outcome:
    """Return once the run rests, having taken `envelope`.

    `examine` looks at all the children of a waiting run. `unattended` does not wait for another owner or
    for a distant timer. `only_deliver` records a late result and does nothing more.
    """
    if services.remote is not None and (
        there := await services.remote.attend(id, start, envelope, above, examine)
    ):
        return await _for_caller(services, there, above)
    # A driver that was here first may be working from an older head than one that this caller knows of.
    earlier = services.live.get(id)
    try:
        while True:
            if envelope is not None and envelope.error is not None:
                raise envelope.error
            pending = envelope if envelope is not None and not envelope.done else None
            if (driver := services.live.get(id)) is not None:
                if envelope is None and above is None and id in waiting_for_this_task(services):
                    raise StatewardError(
                        f"run {id!r} would wait for ever for its own work. Use another id, or `send` to it."
                    )
                if driver.closed:
                    await driver.gone()
                    continue
                if pending and pending.mail is not None and not driver.desk.holds(pending):
                    # The driver may have read it from the store already, so it must not be handed over too.
                    await _wait_elsewhere(services, id, pending)
                    earlier = services.live.get(id)
                    continue
                await _wait_here(driver, pending)
                if start and start.must_match and (head := await services.io(services.store.head, id)):
                    await _require_same_start(services, head, start)
                if driver.rested is None or (driver.rested.status == "running" and not services.stopping):
                    continue
                if driver is earlier and pending is None and driver.rested.status not in ENDED:
                    continue
            else:
                driver = services.live[id] = Runner(services, id, pending, above)
                driver.unattended = unattended
                elsewhere = await _drive(driver, start, examine, only_deliver)
                if start is not None:
                    start.is_new = False
                if elsewhere is not None:
                    if unattended and pending is None:
                        return Outcome(services.store, elsewhere, services.machines)
                    await _wait_elsewhere(services, id, pending)
                    earlier = services.live.get(id)
                    continue
                if driver.rested is None:
                    await driver.gone()
                    await _stop_a_stale_parent(driver)
                    continue
            if envelope is not None and envelope.error is not None:
                raise envelope.error
            if envelope is not None and not envelope.done:
                if services.stopping:
                    raise EventRefused(
                        f"the agent is stopping, and run {id!r} did not take the event. Send it again."
                    )
                continue
            head = driver.rested
            outcome = Outcome(
                services.store, head, services.machines, driver.run_state if driver.loaded else None
            )
            if head.parent is not None and head.status in ENDED and above is None and not only_deliver:
                if await services.io(services.store.head, head.parent):
                    await attend(services, head.parent, unattended=unattended)
            return await _for_caller(services, outcome, above)
    finally:
        if envelope is not None and envelope.mail is not None:
            services.posted.pop(envelope.mail, None)


async def _for_caller(services: Services, outcome: Outcome, parent: Runner | None) -> Outcome:
    """A parent records how its child ended, which must not take a read on the loop."""
    if parent is not None and outcome.status in ENDED:
        await services.io(lambda: (outcome._last_event(), outcome.usage))
    return outcome


async def _stop_a_stale_parent(driver: Runner) -> None:
    """A child is driven under its parent's lease. If that has lapsed, the parent is in other hands too."""
    parent, services = driver.above, driver.services
    if parent and parent.ledger.owner and not await services.io(services.store.alive, parent.ledger.owner):
        parent.ledger.fail(WriteConflict())
        await anyio.lowlevel.checkpoint()  # which has cancelled this task


async def _wait_here(driver: Runner, envelope: Envelope | None) -> None:
    if envelope is not None:
        envelope.patient = not driver.loaded
        await driver.desk.receive(envelope)
        while not envelope.done and not driver.closed:
            await envelope.stirred()
        if envelope.error is not None:
            raise envelope.error
    await driver.gone()


async def _wait_elsewhere(services: Services, id: str, envelope: Envelope | None) -> None:
    """Until the owner has let go or died. The letter goes to it through the store."""
    store = services.store
    with services.watcher.listening(id) as listener, threads.real_time():
        if envelope is not None and envelope.mail is None:
            envelope.mail = await calls.write(store, lambda: store.post(id, envelope.body()))
            services.posted[envelope.mail] = envelope
        while True:
            current = await services.io(store.head, id)
            if envelope is not None and envelope.mail is not None and not envelope.done:
                mail = await services.io(store.poll_receipt, envelope.mail)
                if mail is not None and mail.refusal is not None:  # it is handed over only once
                    envelope.answer(EventRefused(mail.refusal))
                elif (here := services.live.get(id)) and here.desk.holds(envelope):
                    return  # that driver answers it, and leaves no refusal in the store
                elif mail is None and current is not None:
                    envelope.answer()
            if current is None or (envelope and envelope.error):
                return
            if await services.io(services.is_free, current) and not (
                envelope and not envelope.done and id in services.live
            ):
                return
            await listener.wait()


async def _drive(
    driver: Runner, start: StartRequest | None, examine: bool, only_deliver: bool
) -> Head | None:
    """Drive the run, or if it has a live owner, return its head."""
    services, id = driver.services, driver.id
    token = current_run.set(driver)
    try:
        head = None if start and start.is_new else await services.io(services.store.head, id)
        if head is None:
            await _start(driver, start)
        else:
            services.machine_of(head)
            if start:
                start.require_same_parent(head)
            if head.is_remote:
                raise EventRefused(f"run {id!r} is driven by Temporal. Use a TemporalAgent for it.")
            if start and start.must_match:
                await _require_same_start(services, head, start)
            if head.owner is not None and not await services.io(services.is_free, head):
                return head
            if not await _resume(driver, head, examine, only_deliver):
                return None
        services.watcher.start(services)
        await (_drive_through_hooks(driver) if "run" in services.points else driver.drive())
    except WriteConflict:
        pass
    except BaseException as error:
        driver.let_go()
        _close(driver)
        if driver.above is None and not isinstance(error, GeneratorExit) and id in services.live:
            with anyio.move_on_after(RELEASE_WAIT, shield=True):
                await driver.gone()
        raise
    finally:
        current_run.reset(token)
        _close(driver)
    return None


async def _free(services: Services, id: str) -> None:
    """Let go of a run whose driver could not, as soon as the store allows: others wait for a live owner."""
    store = services.store
    while id in services.stranded:
        if id not in services.live:
            # A stand-in, so that nobody here takes the run meanwhile.
            stand_in = services.live[id] = Runner(services, id, None, None)
            try:
                head = await services.io(store.head, id)
                if head and head.owner is not None and head.owner == services.lease.owner:
                    phase = "busy" if head.phase == "settled" else head.phase  # so that a server looks at it
                    write = Write(replace(head, owner=None, phase=phase), (), head)
                    if not all(await services.io(store.commit, [write])):
                        continue
                services.stranded.discard(id)
                services.watcher.notify_all()
                return
            except StoreError:
                pass
            finally:
                _close(stand_in)
        await anyio.sleep(PAUSE)


async def _owner_for(driver: Runner) -> str:
    services = driver.services
    if not services.introduced:
        await services.io(services.register_graphs)
    return (driver.above and driver.above.ledger.owner) or await services.lease.acquire()


async def _start(driver: Runner, start: StartRequest | None) -> None:
    if start is None:
        raise not_found(driver.id)
    services = driver.services
    interpreter = services.new_interpreter(start.machine, driver.id)
    interpreter.start(start.event, services.now(), start.sender)
    driver.take_up(interpreter, None, start.parent, await _owner_for(driver))
    if driver.envelope is not None and driver.envelope is not start.envelope:
        driver.envelope.patient = True
        driver.desk.envelopes.insert(0, driver.envelope)
    key = start.envelope and start.sender.key
    for envelope in (*driver.desk.envelopes, *filter(None, [start.envelope])):
        envelope.repeated = key is not None and envelope.sender.key == key
    if start.envelope is not None:
        driver.desk.handled.append(start.envelope)
        driver.ledger.envelopes.append((start.envelope, None))


async def _resume(driver: Runner, head: Head, examine: bool, only_deliver: bool) -> bool:
    """Load the run. Returns whether there is any driving to do."""
    services, envelope, desk = driver.services, driver.envelope, driver.desk
    if head.status in ENDED and envelope is None and not driver.unattended and not desk.envelopes:
        driver.rested = head  # no replay is needed, so it answers even if the machine has changed
        return False
    interpreter = await services.load(head)
    driver.take_up(interpreter, head, head.parent, await _owner_for(driver))
    # An owner that died may have read that a child had ended, and not have acted on it.
    driver.woken = None if examine or head.phase != "settled" or head.owner is not None else []
    if envelope is not None and only_deliver and envelope.mail is None:
        interpreter.record_unhandled(envelope.event, services.now(), "activity")
        driver.ledger.envelopes.append((envelope, None))
        if await driver.rest("busy" if head.owner else head.phase, head.status):
            return False
    elif envelope is not None and envelope.mail is None:
        envelope.patient = True
        if isinstance(envelope.event, Cancelled):
            await desk.receive(envelope)
        else:
            desk.envelopes.insert(0, envelope)
    for waiting in desk.envelopes[:]:
        await desk.look_up(waiting)
    await desk.collect(patient=True)
    desk.envelopes.sort(key=lambda waiting: waiting.mail is None)  # the mail was sent first
    if (
        envelope is not None
        and envelope.mail is not None
        and envelope.mail not in desk.fetched
        and not envelope.done
    ):
        mail = await services.io(services.store.poll_receipt, envelope.mail)  # its last owner dealt with it
        envelope.answer(EventRefused(mail.refusal) if mail else None)
        # That may have been after this head was read. A write would find out, and with none it must be read again.
        if driver.ledger.head is head:
            raise WriteConflict
    return True


async def _drive_through_hooks(driver: Runner) -> None:
    run_state, stopped, driven = driver.run_state, list[Exception](), False
    run = RunContext(driver, run_state.node, derive_key(driver.id, run_state.entry_record.seq, "before"))

    async def perform(event: Event) -> object:
        nonlocal driven
        driven = True
        try:
            await driver.drive()
        except Exception as error:  # the store's trouble is for the caller, whatever a hook makes of it
            stopped.append(error)
            raise
        run.catch_up(derive_key(driver.id, run_state.entry_record.seq, "after"))
        status, driver.rested = driver.rested and driver.rested.status, None
        return status

    event = driver.envelope.event if driver.envelope else run_state.event
    try:
        await run.call_with_hooks("run", run_state.table.name, event, perform, driver.id)
    except Exception as error:
        # Once the run has come to rest there is nothing left to stop, and the hook's failure is only recorded.
        if not stopped and not driven:
            failure, is_new = run.to_failed(error, "hook", run_state.table.name), driver.ledger.head is None
            if driver.envelope is not None and driver.envelope in driver.desk.envelopes and not is_new:
                driver.desk.turn_away(driver.envelope, failure.message)
            elif is_new or run_state.ended is None:
                driver.interpreter.fail(failure, driver.services.now())
    if stopped:
        raise stopped[0]
    await driver.drive()


def _close(driver: Runner) -> None:
    if driver.closed:
        return
    driver.closed = True
    driver.desk.close()
    if driver.loaded:
        driver.interpreter.to_failed = driver.services.to_failed
        driver.ledger.close(functools.partial(_remove, driver))
        if driver.ledger.last is not None:
            driver.services.committer.flush()
    else:
        _remove(driver)


def _remove(driver: Runner) -> None:
    """Only now may another driver here take the run. Sooner, it could take a letter that this one's write holds."""
    services, id = driver.services, driver.id
    if services.live.get(id) is driver:
        del services.live[id]
    if driver.finished is not None:
        driver.finished.set()
    if driver.rested is not None:
        services.stranded.discard(id)
        if driver.loaded and driver.rested.status not in ENDED and not driver.interpreter.unsaved:
            services.keep(driver.interpreter)
    elif driver.loaded and _may_still_own(driver) and id not in services.stranded:
        services.stranded.add(id)
        services.loop.spawn(functools.partial(_free, services, id))


def _may_still_own(driver: Runner) -> bool:
    return driver.ledger.error is not None and not isinstance(driver.ledger.error, WriteConflict)


async def _require_same_start(services: Services, head: Head, start: StartRequest) -> None:
    event = start.event
    for first in await services.io(services.store.records, head.id, 0, 1):
        same = first.type == event.__tag__ and first.data == json.loads(
            encode(event, services.limits.payload)
        )
        if not same and first.type == event.__tag__:
            try:
                same = services.decode(first, start.machine) == event
            except MachineChanged:
                same = False
        if not same:
            raise EventRefused(
                f"run {head.id!r} already exists, and began with a different {first.type}. "
                "Use another id for new work, or `send` to give this run an event."
            )
    start.must_match = False
