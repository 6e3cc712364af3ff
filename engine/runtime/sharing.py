"""Keeping `run.log` whole for a run and the children of its `Each(share_log=True)`. See core/shared_log.py."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.errors import MachineChanged, StoreError
from stateward.engine.core.joins import Child
from stateward.engine.core.log import Log
from stateward.engine.core.position import Position
from stateward.engine.core.records import ENDED
from stateward.engine.core.shared_log import ChildLogsCopied, Copied, StackedLog, insert, shared_events
from stateward.engine.journal.store import Head, Store

if TYPE_CHECKING:
    from stateward.engine.runtime.driver import Driver
    from stateward.engine.runtime.world import World


def is_due(driver: "Driver") -> bool:
    """Whether the run may have relatives' events to read before the user's code runs."""
    return bool(driver.position.uncopied) or driver.position.table.name in driver.world.machine._table.sharers


async def refresh(driver: "Driver") -> None:
    """Bring `run.log` up to date. If that fails the driver stops, since a guard must not judge half a log."""
    position = driver.position
    with stopping_on_error(driver):
        for batch in list(position.uncopied.values()):
            if batch.left_at is not None:
                await copy_logs(driver, batch)
        if position.table.name in driver.world.machine._table.sharers:
            driver.course.shared_log = await _log_of(driver.world, position, driver.ledger.parent)


@contextlib.contextmanager
def stopping_on_error(driver: "Driver") -> Iterator[None]:
    """Trouble with the store, or with another run's records, is no failure of this run's work."""
    try:
        yield
    except (StoreError, MachineChanged) as error:
        driver.ledger.fail(error)
        raise


async def copy_logs(driver: "Driver", batch: ChildBatch, ends: tuple[Child, ...] = ()) -> None:
    """Copy what these children noted into the run's own journal, if they have all ended."""
    world, position = driver.world, driver.position
    events, have_ended = await world.io(_read, world.store, batch)
    can_write = not (driver.closed or driver.rested or position.halted)
    if have_ended and can_write and batch.visit in position.uncopied:
        for _, tag, payload, hint in events:  # a record that cannot be read back must not be written
            position.table.catalog.decode(position.run, tag, payload, hint)
        copied = ChildLogsCopied(visit=batch.visit, events=tuple(events), ends=ends)
        driver.course.note_any_size(copied, world.now())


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


async def _log_of(world: "World", position: Position, parent: str | None) -> Log | None:
    """A child's log on top of its parent's and its siblings', or None if it shares none."""
    head = None if parent is None else await world.io(world.store.head, parent)
    if head is None:
        return None
    above = await _position_of(world, head)
    if not above.uncopied:
        return None
    *older, own = above.uncopied.values()
    if not position.run.startswith(f"{own.run}/{own.visit}."):
        return None
    catalog, base, siblings = above.table.catalog, above.log, Log(head.id)
    # Older batches are those of a run stored before its `Each` shared a log. It copies them when it next works.
    if older and not above.table.keep:
        base = base._copy()
    for batch in older:
        events, _ = await world.io(_read, world.store, batch)
        insert(siblings if above.table.keep else base, events, batch.left_at or own.visit, catalog)
    if len(own.inputs) > 1:
        events, _ = await world.io(_read, world.store, own, position.run)
        insert(siblings, events, own.visit + 1, catalog)
    higher = (
        await _log_of(world, above, head.parent) if head.machine in world.machine._table.sharers else None
    )
    ancestors = higher._layers[:-1] if isinstance(higher, StackedLog) else ()
    return StackedLog(*ancestors, base, siblings, position.log, has_siblings=len(own.inputs) > 1)


async def _position_of(world: "World", head: Head) -> Position:
    """Another run's position, only to read. One that is in memory needs no replay."""
    driver = world.live.get(head.id)
    # A driver that does not own the run may have an older copy of it, or a future that will never be stored.
    if driver is not None and driver.loaded and not driver.closed and head.owner == driver.ledger.owner:
        return driver.position
    course = await world.load(head)
    if head.id not in world.live and not course.position.ended:
        world.keep(course)
    return course.position
