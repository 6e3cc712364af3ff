"""Calling a store from async code, so that the event loop never waits for it."""

from collections.abc import Callable
from typing import TypeVar

from stateward.engine.journal.store import Busy, Store, without_waiting
from stateward.engine.loop import threads

T = TypeVar("T")


async def read(store: Store, work: Callable[[], T]) -> T:
    """Do quick work with a store: on the loop if it can answer at once, and otherwise in a thread.

    A hop to a thread costs more than a read of SQLite. `work` may be started twice, so only its last call may write.
    """
    if store.nonblocking:
        try:
            return without_waiting(work)
        except Busy:
            pass
    return await threads.in_store_thread(work)


async def write(store: Store, work: Callable[[], T]) -> T:
    """Do work that is slow, or must not be started twice, in a thread. A store in memory needs none."""
    return work() if store.in_memory else await threads.in_store_thread(work)
