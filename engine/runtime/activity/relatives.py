"""Reading the other runs of a family, from inside a run's own work."""

import contextlib
from collections.abc import Iterator

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.errors import MachineChanged, StoreError
from stateward.engine.core.run_state import RunState
from stateward.engine.journal.store import Head, Store
from stateward.engine.runtime.backend import ActivityHost


@contextlib.contextmanager
def stopping_on_error(host: ActivityHost) -> Iterator[None]:
    """Trouble with the store, or with another run's records, is no failure of this run's work."""
    try:
        yield
    except (StoreError, MachineChanged) as error:
        host.journal.fail(error)
        raise


def child_head(store: Store, batch: ChildBatch, index: int) -> Head | None:
    return next(filter(None, map(store.head, batch.ids(index))), None)


async def run_state_of(host: ActivityHost, head: Head) -> RunState:
    """Another run's state, only to read. One that is in memory needs no replay."""
    other = host.backend.host_of(head.id)
    # A host that does not own the run may have an older copy of it, or a future that will never be stored.
    if other is not None and head.owner == other.journal.owner:
        return other.interpreter.run_state
    return (await host.services.cache.peek(head)).run_state
