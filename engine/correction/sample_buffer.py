"""Buffering the samples of calls, so that the store is not written for each one.

A timer thread writes them a second later. It is not a task because a sleeping task would move a virtual clock.
"""

import atexit
import contextlib
import functools
import threading
import weakref
from typing import TYPE_CHECKING

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.store import Store
from stateward.engine.loop import forking
from stateward.engine.loop.loops import logger

if TYPE_CHECKING:
    from stateward.engine.correction.history import History, Sample

DELAY = 1.0
_BATCH = 500


class _Buffer:
    """The samples for one store that have not been written yet, by dependency."""

    def __init__(self) -> None:
        self.samples: dict[str, list[Sample]] = {}
        self.flush_lock = threading.Lock()
        self.timer: threading.Timer | None = None


_buffers: weakref.WeakKeyDictionary[Store, _Buffer] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def add(store: Store, dependency: str, sample: "Sample") -> bool:
    """Buffer a sample, with no I/O. Returns whether the caller should `flush`.

    Only this process reads a store in memory, so that gets no timer, and is flushed in batches.
    """
    with _lock:
        buffer = _buffers.get(store) or _buffers.setdefault(store, _Buffer())
        samples = buffer.samples.setdefault(dependency, [])
        samples.append(sample)
        if buffer.timer is None and not store.in_memory:
            buffer.timer = threading.Timer(DELAY, flush, (store,))
            buffer.timer.daemon = True
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting, and flushes then
                buffer.timer.start()
    return store.in_memory and len(samples) >= _BATCH


def flush(store: Store) -> None:
    """Write the buffered samples. If the store fails, they are dropped with a warning."""
    buffer = _buffers.get(store)
    if buffer is None:
        return
    from stateward.engine.correction.history import History  # whoever added a sample has loaded it

    # The lock makes a reader wait for samples that another thread is writing. A store in memory is flushed
    # on the event loop, which must not wait for a thread.
    with contextlib.nullcontext() if store.in_memory else buffer.flush_lock:
        with _lock:
            taken, timer, buffer.samples, buffer.timer = buffer.samples, buffer.timer, {}, None
        if timer is not None:
            timer.cancel()
        try:
            for dependency, samples in taken.items():
                History.edit(store, dependency, functools.partial(History.add, samples=samples))
        except StoreError as error:
            logger.warning("some calls were not counted: %s", error)


def history(store: Store, dependency: str) -> "History":
    """All the calls that this process has made, and that others have written."""
    from stateward.engine.correction.history import History

    flush(store)
    return History.load(store, dependency) or History()


def _reset() -> None:
    """After a fork the buffered samples are the parent's to write, and its threads are gone."""
    global _lock
    _lock = threading.Lock()
    _buffers.clear()


def _flush_all() -> None:
    for store in list(_buffers):
        flush(store)


forking.in_child(_reset)
atexit.register(_flush_all)
