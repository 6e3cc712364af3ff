"""In one family of runs, one call at a time is judged and put on record, in all processes.

The tasks of an agent queue on a semaphore. While the family has children, whoever has that also claims an entry in
the store. A claim is free once its lease has lapsed or its run has stopped running, so a crash cannot leave it held.
A holder may be taken for dead wrongly. So once its request is durable it confirms that the claim is still its own:
whoever takes the claim after that finds the request.
"""

import contextlib
import functools
import json
import secrets
import weakref
from contextvars import ContextVar

import anyio

from stateward.engine.core.errors import Failure, StoreError
from stateward.engine.journal import calls
from stateward.engine.runtime.backend import ActivityHost
from stateward.engine.runtime.services import Services

SPACE = "rule locks"
FIRST_POLL, LONGEST_POLL = 0.005, 0.25
RELEASE_WAIT = 0.25
"""How long a cancelled call waits for its claim to be removed. If the store is slower, that goes on without it."""


class _Queue:
    """The tasks that wait for one lock. It lasts as long as any of them."""

    def __init__(self) -> None:
        self.semaphore = anyio.Semaphore(1, fast_acquire=True)


_queues: "weakref.WeakValueDictionary[tuple[Services, str], _Queue]" = weakref.WeakValueDictionary()
_enclosing: ContextVar[tuple["FamilyLock", ...]] = ContextVar("the ruled calls under way", default=())


class FamilyLock:
    """One call's hold on the lock of the family below the run `top`."""

    def __init__(self, host: ActivityHost, top: str) -> None:
        self._host, self._family = host, (host.services, top)
        self._outer_locks = _enclosing.get()
        self._outer: FamilyLock | None = None
        """The holder that this call is made inside of."""
        self._queue: _Queue | None = None
        """While it is held: the queue that it is at the head of."""
        self._claim: str | None = None

    @functools.cached_property
    def _inner(self) -> _Queue:
        return _Queue()

    async def __aenter__(self) -> None:
        """While it is held, calls that are made inside this block take turns under it, and do not wait for it."""
        self._token = _enclosing.set((self, *self._outer_locks))

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not GeneratorExit:  # its event loop has gone
            _enclosing.reset(self._token)
            await self.release()

    async def acquire(self) -> None:
        """Only inside `async with`, which releases it."""
        if self._queue is not None:
            return
        outer = self._outer = next(
            (lock for lock in self._outer_locks if lock._queue and lock._family == self._family), None
        )
        if outer is not None:
            queue = outer._inner
        else:
            queue = _queues.get(self._family) or _queues.setdefault(self._family, _Queue())
        await queue.semaphore.acquire()
        self._queue = queue
        is_alone = self._host.id == self._family[1] and not self._host.interpreter.run_state.unreported
        if outer is None and not is_alone:
            await self._claim_in_store()

    async def confirm(self) -> None:
        """Raise if another process has taken the lock."""
        if self._outer is not None:
            return await self._outer.confirm()
        if self._claim is not None and await self._read() != self._claim:
            raise Failure("transient", "this process was taken for dead, so the call was not made.")
        return None

    async def release(self) -> None:
        queue, claim, self._queue, self._claim = self._queue, self._claim, None, None
        try:
            if claim is not None:
                await self._remove(claim)
        except StoreError as error:  # the run stops, which frees the claim
            self._host.journal.fail(error)
        finally:
            if queue is not None:
                queue.semaphore.release()

    async def _remove(self, claim: str) -> None:
        try:
            await self._replace(claim, None)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(RELEASE_WAIT, shield=True), contextlib.suppress(StoreError):
                await self._replace(claim, None)
            raise

    async def _claim_in_store(self) -> None:
        owner, pause = await self._host.services.lease.acquire(), FIRST_POLL
        claim = self._claim = json.dumps([owner, self._host.id, secrets.token_hex(8)])
        while True:
            seen = await self._read()
            if seen is not None and await self._is_held(seen, owner):
                await anyio.sleep(pause)
                pause = min(2 * pause, LONGEST_POLL)
            elif await self._replace(seen, claim):
                return

    async def _is_held(self, claim: str, own_lease: str) -> bool:
        services, (lease, run, _) = self._host.services, json.loads(claim)
        if lease == own_lease:  # it was left behind, since this task has the semaphore
            return False
        head = await services.io(services.store.head, run)
        is_running = head is not None and head.status == "running" and head.owner is not None
        return is_running and await services.io(services.store.alive, lease)

    async def _read(self) -> str | None:
        services, top = self._family
        return (await services.io(services.store.entries, SPACE, top)).get(top)

    async def _replace(self, old: str | None, new: str | None) -> bool:
        services, top = self._family
        store = services.store
        return new == await calls.write(
            store, lambda: store.update(SPACE, top, lambda now: new if now == old else now)
        )
