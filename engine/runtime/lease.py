"""The name under which an agent owns runs. The store counts it as alive for as long as the agent is."""

import os
import threading
import weakref
from concurrent.futures import Future

import anyio

from stateward.engine.journal import calls
from stateward.engine.journal.store import Head, Store
from stateward.engine.loop.loops import in_a_task


class Lease:
    """Gets that name from the store when it is first needed, and a new one if it lapses."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.owner: str | None = None
        """The latest name, which may have lapsed."""
        self._finalizer: weakref.finalize[[Store, str, int], Lease] | None = None
        self._swapping = threading.Lock()
        self._renewal: tuple[anyio.Event, Future[str]] | None = None

    async def acquire(self) -> str:
        """A name that is alive. Tasks that need a new one at the same time share one call to the store."""
        while self.owner is None or not self._store.is_fresh(self.owner):
            if self._renewal is None:
                return await self._renew()
            finished, result = self._renewal
            await finished.wait()
            if result.done():  # otherwise the task that was asking has been cancelled
                return result.result()
        return self.owner

    def acquire_blocking(self) -> str:
        old = self.owner
        if old is not None and (self._store.is_fresh(old) or self._store.alive(old)):
            return old
        new = self._store.acquire_lease()
        with self._swapping:
            if (current := self.owner) is None or current == old:
                self._forget()
                self._finalizer = weakref.finalize(self, _release_unclosed, self._store, new, os.getpid())
                self.owner = current = new
        if current != new:  # another thread was quicker
            self._store.release_lease(new)
        return current

    def can_take(self, head: Head) -> bool:
        """Whether a run that no task of this agent is running is free to take. It may block."""
        return head.owner is None or head.owner == self.owner or not self._store.alive(head.owner)

    def release(self) -> None:
        """Any run that it still owns looks crashed from now on. It may block."""
        with self._swapping:
            old = self._forget()
        if old is not None:
            self._store.release_lease(old)

    def _forget(self) -> str | None:
        if self._finalizer is not None:
            self._finalizer.detach()
        old, self.owner = self.owner, None
        return old

    async def _renew(self) -> str:
        finished, result = self._renewal = anyio.Event(), Future[str]()
        try:
            result.set_result(await calls.read(self._store, self.acquire_blocking))
        except Exception as error:
            result.set_exception(error)
        finally:
            self._renewal = None
            finished.set()
        return result.result()


def _release_unclosed(store: Store, owner: str, process: int) -> None:
    """Release the lease of an agent that was never closed.

    The garbage collector may call this anywhere, even on an event loop.
    """
    if process != os.getpid():  # the lease is that of the process from which this one was forked
        return
    if in_a_task() and not store.nonblocking:
        threading.Thread(target=store.release_lease, args=(owner,), daemon=True).start()
    else:
        store.release_lease(owner)
