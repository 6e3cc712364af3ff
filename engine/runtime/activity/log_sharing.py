"""Keeping `run.log` whole for a run and the children of its `Each(share_log=True)`. See core/shared_log.py."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.errors import MachineChanged, StoreError
from stateward.engine.core.joins import Child
from stateward.engine.core.log import Log
from stateward.engine.core.records import ENDED
from stateward.engine.core.run_state import RunState
from stateward.engine.core.shared_log import ChildLogsCopied, Copied, StackedLog, insert, shared_events
from stateward.engine.journal.store import Head, Store

if TYPE_CHECKING:
    from stateward.engine.runtime.runner import Runner
    from stateward.engine.runtime.services import Services


def is_due(driver: "Runner") -> bool:
    """Whether the run may have relatives' events to read before the user's code runs."""
    return (
        bool(driver.run_state.uncopied)
        or driver.run_state.table.name in driver.services.machine._table.sharers
    )


async def refresh(driver: "Runner") -> None:
    """Bring `run.log` up to date. If that fails the driver stops, since a guard must not judge half a log."""
    run_state = driver.run_state
    with stopping_on_error(driver):
        for batch in list(run_state.uncopied.values()):
            if batch.left_at is not None:
                await copy_logs(driver, batch)
        if run_state.table.name in driver.services.machine._table.sharers:
            driver.interpreter.shared_log = await _log_of(driver.services, run_state, driver.ledger.parent)


@contextlib.contextmanager
def stopping_on_error(driver: "Runner") -> Iterator[None]:
    """Trouble with the store, or with another run's records, is no failure of this run's work."""
    try:
        yield
    except (StoreError, MachineChanged) as error:
        driver.ledger.fail(error)
        raise


async def copy_logs(driver: "Runner", batch: ChildBatch, ends: tuple[Child, ...] = ()) -> None:
    """Copy what these children noted into the run's own journal, if they have all ended."""
    services, run_state = driver.services, driver.run_state
    events, have_ended = await services.io(_read, services.store, batch)
    can_write = not (driver.closed or driver.rested or run_state.aborted)
    if have_ended and can_write and batch.visit in run_state.uncopied:
        for _, tag, payload, hint in events:  # a record that cannot be read back must not be written
            run_state.table.registry.decode(run_state.run, tag, payload, hint)
        copied = ChildLogsCopied(visit=batch.visit, events=tuple(events), ends=ends)
        driver.interpreter.note_any_size(copied, services.now())


def child_head(store: Store, batch: ChildBatch, index: int) -> Head | None:
    return next(filter(None, map(store.head, batch.ids(index))), None)


def _read(store: Store, batch: ChildBatch, but: str | None = None) -> tuple[list[Copied], bool]:
    """The children's shared events in order of time, and whether the run's own children have all ended."""
    heads = filter(None, map(functools.partial(child_head, store, batch), range(len(batch.inputs))))
    events: list[Copied] = []
    have_ended = True
    for head in heads:
        if head.id != but:
            events += shared_events(store.read(head.id, 1, head.seq))
            have_ended = have_ended and (head.status in ENDED or head.parent != batch.run)
    return sorted(events, key=lambda event: event[0]), have_ended


async def _log_of(services: "Services", run_state: RunState, parent: str | None) -> Log | None:
    """A child's log on top of its parent's and its siblings', or None if it shares none."""
    head = None if parent is None else await services.io(services.store.head, parent)
    if head is None:
        return None
    above = await _position_of(services, head)
    if not above.uncopied:
        return None
    *older, own = above.uncopied.values()
    if not run_state.run.startswith(f"{own.run}/{own.visit}."):
        return None
    registry, base, siblings = above.table.registry, above.log, Log(head.id)
    # Older batches are those of a run stored before its `Each` shared a log. It copies them when it next works.
    if older and not above.table.keep:
        base = base._copy()
    for batch in older:
        events, _ = await services.io(_read, services.store, batch)
        insert(siblings if above.table.keep else base, events, batch.left_at or own.visit, registry)
    if len(own.inputs) > 1:
        events, _ = await services.io(_read, services.store, own, run_state.run)
        insert(siblings, events, own.visit + 1, registry)
    higher = (
        await _log_of(services, above, head.parent)
        if head.machine in services.machine._table.sharers
        else None
    )
    ancestors = higher._layers[:-1] if isinstance(higher, StackedLog) else ()
    return StackedLog(*ancestors, base, siblings, run_state.log, has_siblings=len(own.inputs) > 1)


async def _position_of(services: "Services", head: Head) -> RunState:
    """Another run's position, only to read. One that is in memory needs no replay."""
    driver = services.live.get(head.id)
    # A driver that does not own the run may have an older copy of it, or a future that will never be stored.
    if driver is not None and driver.loaded and not driver.closed and head.owner == driver.ledger.owner:
        return driver.run_state
    interpreter = await services.load(head)
    if head.id not in services.live and not interpreter.run_state.ended:
        services.keep(interpreter)
    return interpreter.run_state
