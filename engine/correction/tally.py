"""Getting samples into the store without a write for each call.

Samples wait in memory, and a thread writes them a second later. It is a thread and not a task because a
sleeping task would move a virtual clock. Whoever needs the whole history writes what is waiting first.
"""

import atexit
import contextlib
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


def add(store: Store, dependency: str, sample: Sample) -> None:
    """Never blocks. A store in memory has no reader but this process, so it needs no thread."""
    with _adding:
        waiting = _waiting.get(store) or _waiting.setdefault(store, _Waiting())
        samples = waiting.samples.setdefault(dependency, [])
        samples.append(sample)
        if waiting.timer is None and not store.volatile:
            waiting.timer = threading.Timer(DELAY, flush, (store,))
            waiting.timer.daemon = True
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting, and flushes then
                waiting.timer.start()
    if store.volatile and len(samples) >= _BATCH:
        flush(store)


def flush(store: Store) -> None:
    """Write what is waiting. If the store fails, counts are lost and nothing else is."""
    waiting = _waiting.get(store)
    if waiting is None:
        return
    with waiting.writing:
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


@atexit.register
def _flush_all() -> None:
    for store in list(_waiting):
        flush(store)
