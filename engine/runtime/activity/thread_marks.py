"""Keeping `verify` from looking while the work that it asks about is still going on in a thread.

A plain function cannot be stopped, so after a timeout or a cancellation its effect may yet land. A `verify` that
looked first would find nothing, and the retry would do it a second time. So in a state that is verified, the thread
of work that is not repeatable leaves a mark in the store until it ends, and `verify` waits for the mark to go.

The mark names a lease, so it means nothing once the thread's process has died. That lease is not the agent's, since
a thread may outlive its agent.
"""

import contextlib
import functools
import secrets
import threading
import weakref
from collections.abc import Iterator

import anyio

from stateward.engine.core.errors import Failure, StoreError
from stateward.engine.core.events import Failed
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Store
from stateward.engine.loop import forking, threads
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.lease import Lease

LONGEST_WAIT = 30.0
POLL = 0.05


@contextlib.contextmanager
def marking(run: ActivityContext, *keys: str) -> Iterator[None]:
    """Mark each thread that is started inside as being at work on these keys."""
    token = threads.around_thread.set(functools.partial(_marked, run.store, run.id, keys))
    try:
        yield
    finally:
        threads.around_thread.reset(token)


async def wait_for_threads(run: ActivityContext, failure: Failed) -> Failed | None:
    """Wait until no thread is at work on what failed. If that takes too long, return a failure to route."""
    store, deadline = run.store, anyio.current_time() + LONGEST_WAIT

    def is_at_work() -> bool:
        marks = store.entries(_space(run.id))
        return any((failure.key or "") in keys and store.alive(owner) for keys, owner in marks.items())

    while await calls.read(store, is_at_work):
        if anyio.current_time() >= deadline:
            problem = (
                f"{failure.name or failure.state} is still at work in its thread {LONGEST_WAIT:g} s after it was "
                "given up on, so it is too soon to verify it."
            )
            return Failed(
                kind="unknown", message=problem, source="engine", code="still_running", key=failure.key
            )
        with threads.real_time(POLL):
            await anyio.sleep(POLL)
    return None


class _SharedLease:
    """One lease for all the marked threads that use a store, held while there is any."""

    def __init__(self) -> None:
        self.after_fork()
        forking.register(self)

    def after_fork(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._lease: Lease | None = None

    @contextlib.contextmanager
    def held(self, store: Store) -> Iterator[Lease]:
        with self._lock:
            lease = self._lease = self._lease or Lease(store)
            self._users += 1
        try:
            yield lease
        finally:
            with self._lock:
                self._users -= 1
                self._lease = lease if self._users else None
                is_last = not self._users
            if is_last:
                lease.release()


_leases: weakref.WeakKeyDictionary[Store, _SharedLease] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _marked(store: Store, run: str, keys: tuple[str, ...]) -> Iterator[None]:
    name = " ".join((*keys, secrets.token_hex(4)))
    with (_leases.get(store) or _leases.setdefault(store, _SharedLease())).held(store) as lease:
        try:
            store.put(_space(run), [Entry(name, lease.acquire_blocking(), run=run)])
        except StoreError as error:
            raise Failure("transient", f"the work was not begun, because {error}") from None
        try:
            yield
        finally:
            try:
                store.put(_space(run), [Entry(name, None)])
            except StoreError as error:  # the mark goes with its lease
                logger.debug("cannot remove a thread's mark: %s", error)


def _space(run: str) -> str:
    return f"threads:{run}"
