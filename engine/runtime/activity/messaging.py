"""`run.send`. The note and the receiver's mail are one write, so a message that is on record is also on its way."""

import json

import anyio

from stateward.engine.core.arguments import check_event, check_id
from stateward.engine.core.chains import Chains
from stateward.engine.core.class_paths import class_path
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import Failure
from stateward.engine.core.events import Event, Forked
from stateward.engine.core.records import ENDED
from stateward.engine.core.refusals import not_for_runs_to_send
from stateward.engine.core.vocabulary import EventSent
from stateward.engine.journal import messages
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.relatives import stopping_on_error
from stateward.engine.runtime.backend import within


async def send(run: ActivityContext, to: str | None, event: Event) -> None:
    host, services, address = run.host, run.host.services, _checked(run, to, event)
    payload = encode(event, services.limits.payload)
    with stopping_on_error(host):
        inside = await _within_family(run, address)
    # A fork's family has other ids. With the top's id left out, a message there has the key that it had.
    _, key = run.call_key(
        "send", inside is None, address if inside is None else inside, event.__tag__, payload
    )
    receiver = address if inside is None else run.root + inside
    if key not in run.work.calls:
        with stopping_on_error(host):
            await _require_receiver(run, receiver, type(event).__name__)
        if fence := host.journal.fence:
            await fence()
        _note(run, receiver, key, event, payload)
    try:
        await host.journal.save()
    finally:
        host.backend.deliver_soon(receiver)
    await host.backend.offer_messages(receiver)
    await anyio.lowlevel.checkpoint()  # with a store in memory, nothing else would let the receiver keep up


def _checked(run: ActivityContext, to: str | None, event: Event) -> str:
    if to is None:
        why = f"run {run.id!r} has no parent" if run.parent is None else "None is no run's id"
        raise ValueError(
            f"run.send has nobody to send to, since {why}. Test `if run.parent` first, or give an id."
        )
    check_event(event, "Write run.send(id, event).")
    if why_not := not_for_runs_to_send(event):
        raise Failure("denied", why_not)
    return check_id(to)


async def _within_family(run: ActivityContext, id: str) -> str | None:
    """What an id adds to that of the top of the run's family, or None if it is outside the family.

    The log of a fork holds the ids of its original's family. They stand for the fork's own copies.
    """
    services, top, log = run.host.services, run.root, run.run_state.log
    if (inside := within(id, top)) is not None:
        return inside
    if top != run.id:
        if host := run.host.backend.host_of(top):
            log = host.interpreter.run_state.log
        elif head := await services.io(services.store.head, top):
            log = (await services.cache.peek(head)).run_state.log
    found = (within(id, forked.run) for forked in log.all(Forked))
    return next((inside for inside in found if inside is not None), None)


async def _require_receiver(run: ActivityContext, id: str, name: str) -> None:
    services, store = run.host.services, run.store
    head, waiting = await services.io(lambda: (store.head(id), len(store.mail(run=id))))
    if head is None and (spawned := run.run_state.spawned) and spawned.pool_of(run.id, id):
        problem = f"the child {id!r} waits for a place, so {name} was not sent."
        raise Failure(
            "transient", f"{problem} Send it later, or raise the Spawn's limit.", code="not_started"
        )
    if head is None and id != run.id:
        problem = f"there is no run {id!r} in this store, so {name} was not sent."
        raise Failure("permanent", f"{problem} Check the id, or start that run first.", code="no_run")
    if (ended := run.run_state.ended if id == run.id else head and head.status) in ENDED:
        raise Failure("permanent", f"run {id!r} has ended, {ended}, so {name} was not sent.", code="ended")
    if waiting >= services.limits.queue:
        problem = (
            f"{waiting:,} events are already waiting for run {id!r}, so run {run.id!r} did not send {name}."
        )
        raise Failure("transient", f"{problem} Send it later, or raise Limits(queue=...).", code="queue")


def _note(run: ActivityContext, to: str, key: str, event: Event, payload: str) -> None:
    host, chains = run.host, run.run_state.chains
    if run.is_stale or host.closed:
        raise run.too_late("its work may send no more")
    first = {"id": key, "began": run.now()}
    if chains is None and run.parent is not None:
        first["family"] = run.root
    chain = (chains or Chains()).next_hop(run.id, to, first, host.services.limits)
    if to == run.id or (run.run_state.turn == 0 and run.id.startswith(f"{to}/")):
        chain["report"] = True
    sent = EventSent(
        call=key,
        to=to,
        type=event.__tag__,
        data=json.loads(payload),
        event_class=class_path(type(event)),
        chain=chain,
    )
    run.note(sent)
    host.journal.post(to, messages.body_of(run.id, dict(sent)))
