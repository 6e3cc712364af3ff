"""Spawned children in this process: each runs in a task of its own, and its parent hears of it by mail."""

import functools
from collections.abc import Awaitable, Callable

import anyio

from stateward.engine.core.errors import RunNotFound, StoreError
from stateward.engine.core.records import ENDED
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.backend import ActivityHost, Backend, Mode, StartRequest
from stateward.engine.runtime.commit_buffer import CommitBuffer
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.services import Services
from stateward.engine.runtime.settling import settle
from stateward.engine.runtime.worker import RETRY_SECONDS


class Background:
    """The tasks that run spawned children, and those that wake their parents. A run has at most one of each."""

    def __init__(self, services: Services, backend: Backend) -> None:
        self._services, self._backend = services, backend
        self._running: set[str] = set()
        self._waking: dict[str, bool] = {}
        """Each parent that is being woken, and whether it must be woken once more."""
        self._errors: dict[str, Exception] = {}
        """Why a child could not be run, until somebody next asks for it to be."""

    async def create(self, id: str, start: StartRequest, parent: ActivityHost) -> None:
        """Store a child's first record, under its parent's lease, and set it going."""
        services, owner = self._services, parent.journal.owner
        assert owner is not None
        interpreter = services.definitions.new_interpreter(start.machine, id)
        interpreter.start(start.event, services.now(), start.sender)
        journal = CommitBuffer(services, interpreter, None, parent.id, owner, None)
        journal.enqueue("ready", release=True)
        try:
            await journal.flush()
        except WriteConflict as lost:  # the parent has another owner, who has started it or will
            parent.journal.fail(lost)
            raise
        services.cache.put(interpreter)
        self.run(id, Mode.WAIT)

    def run(self, id: str, mode: Mode = Mode.RECHECK) -> None:
        """Run a child until it is idle, unless that is being done. Raises what stopped the last such try."""
        if error := self._errors.pop(id, None):
            raise error
        if id not in self._running and not self._backend.stopping:
            self._running.add(id)
            self._services.tasks.start(functools.partial(self._run, id, mode))

    def wake(self, parent: str) -> None:
        """Have a parent read its mail. One task serves all its children, since the parent may never be idle."""
        is_new = parent not in self._waking
        self._waking[parent] = True
        if is_new:
            self._services.tasks.start(functools.partial(self._wake, parent))

    async def _run(self, id: str, mode: Mode) -> None:
        async def work() -> None:
            await settle(self._services, self._backend, await self._backend.run_until_idle(id, mode=mode))

        try:
            if error := await self._keep_trying(id, work):
                self._errors[id] = error
                self._services.watcher.notify_all()
        finally:
            self._running.discard(id)

    async def _wake(self, parent: str) -> None:
        services, backend = self._services, self._backend

        async def work() -> None:
            head = await services.io(services.store.head, parent)
            if head is None or head.phase == "held" or not await services.io(services.store.mail, run=parent):
                return
            outcome = await backend.run_until_idle(
                parent, mode=Mode.BACKGROUND if head.status in ENDED else Mode.WAIT
            )
            if outcome.status in ENDED and head.status not in ENDED:
                self._waking[parent] = True  # it may have ended with mail unread

        try:
            while self._waking[parent] and not backend.stopping:
                self._waking[parent] = False
                await self._keep_trying(parent, work)
        finally:
            del self._waking[parent]

    async def _keep_trying(self, id: str, work: Callable[[], Awaitable[None]]) -> Exception | None:
        """Wait out trouble with the store. Returns any other error."""
        while True:
            try:
                await work()
                return None
            except RunNotFound:  # it has just been deleted
                return None
            except StoreError as error:
                if self._backend.stopping:
                    return None
                logger.error("run %r cannot go on for now: %s", id, error)
                await anyio.sleep(RETRY_SECONDS)
            except Exception as error:
                logger.error("run %r is left as it is: %s", id, error)
                return error
