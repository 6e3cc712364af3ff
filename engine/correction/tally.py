"""Getting samples into the store without a write for each call.

Samples wait in memory, and a thread writes them a second later. It is a thread and not a task because a
sleeping task would move a virtual clock. Whoever needs the whole history writes what is waiting first.
"""

import atexit
import contextlib
import os
import threading
import weakref

from stateward.engine.core.errors import StoreError
from stateward.engine.correction.history import History, Sample
from stateward.engine.journal.store import Store
from stateward.engine.loop.loops import logger

SPACE = "calls"
DELAY = 1.0
_BATCH = 500


class _Waiting:
    def __init__(self) -> None:
        self.samples: dict[str, list[Sample]] = {}
        self.writing = threading.Lock()
        self.timer: threading.Timer | None = None


_waiting: weakref.WeakKeyDictionary[Store, _Waiting] = weakref.WeakKeyDictionary()
_adding = threading.Lock()


def add(store: Store, dependency: str, sample: Sample) -> bool:
    """Never calls the store. Returns whether the caller should `flush`.

    A store in memory has no reader but this process, so it gets no thread, and is flushed in batches.
    """
    with _adding:
        waiting = _waiting.get(store) or _waiting.setdefault(store, _Waiting())
        samples = waiting.samples.setdefault(dependency, [])
        samples.append(sample)
        if waiting.timer is None and not store.in_memory:
            waiting.timer = threading.Timer(DELAY, flush, (store,))
            waiting.timer.daemon = True
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting, and flushes then
                waiting.timer.start()
    return store.in_memory and len(samples) >= _BATCH


def flush(store: Store) -> None:
    """Write what is waiting. If the store fails, counts are lost and nothing else is."""
    waiting = _waiting.get(store)
    if waiting is None:
        return
    # The lock makes a reader wait for samples that another thread is writing. A store in memory is flushed
    # on the event loop, which must not wait for a thread.
    with contextlib.nullcontext() if store.in_memory else waiting.writing:
        with _adding:
            taken, timer, waiting.samples, waiting.timer = waiting.samples, waiting.timer, {}, None
        if timer is not None:
            timer.cancel()
        try:
            for dependency, samples in taken.items():
                _write(store, dependency, samples)
        except StoreError as error:
            logger.warning("some calls were not counted: %s", error)


def history(store: Store, dependency: str) -> History:
    """All the calls that this process has made, and that others have written."""
    flush(store)
    return _parsed(store.entries(SPACE, dependency).get(dependency))


def _write(store: Store, dependency: str, samples: list[Sample]) -> None:
    def change(text: str | None) -> str:
        known = _parsed(text)
        known.add(samples)
        return known.model_dump_json()

    store.update(SPACE, dependency, change)


def _parsed(text: str | None) -> History:
    return History.model_validate_json(text or "{}")


def _forget_in_child() -> None:
    """After a fork the waiting samples are the parent's to write, and its threads are gone."""
    global _adding
    _adding = threading.Lock()
    _waiting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)


@atexit.register
def _flush_all() -> None:
    for store in list(_waiting):
        flush(store)
