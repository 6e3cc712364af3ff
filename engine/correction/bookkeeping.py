"""Store writes that follow a call. They outlast a cancellation, but only briefly if the store is away."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import anyio

from stateward.engine.core.errors import StoreError
from stateward.engine.correction.run_internals import writing
from stateward.engine.journal.store import Store
from stateward.engine.loop.loops import logger

T = TypeVar("T")

GRACE = 0.5
"""The most seconds for which one write holds up a cancellation."""
_POLL = 0.02


async def shielded_write(store: Store, work: Callable[[], T], *, wait: bool = True) -> T:
    """Do `work` once, even in a task that is cancelled.

    Raises `StoreError` if it is not done within `GRACE` of a cancellation, or with `wait=False` within `GRACE`
    in any case. Its thread then carries on alone.
    """
    running, results = threading.Lock(), list[T]()

    def once() -> None:
        if running.acquire(blocking=False):
            try:
                if not results:
                    results.append(work())
            finally:
                running.release()

    while True:
        with anyio.move_on_after(GRACE, shield=True):
            while not results:
                await (anyio.sleep(_POLL) if running.locked() else writing(store, once))
        if results:
            return results[0]
        if not wait or anyio.current_effective_deadline() == -math.inf:
            raise StoreError("the store did not answer in time.")


@contextlib.contextmanager
def logging_store_errors() -> Iterator[None]:
    """Once a call has been made, trouble with the store must not hide how it went."""
    try:
        yield
    except StoreError as error:
        logger.warning("a breaker was not updated: %s", error)
