"""Running the runs that this agent's runs have sent messages to, so that a script needs no worker.

Nothing depends on it for safety. A message stays in the store until it is taken, and a worker looks for such mail too.
"""

import contextvars
import functools
from collections.abc import Mapping
from typing import Protocol

import anyio

from stateward.engine.core.errors import RunNotFound, StatewardError
from stateward.engine.core.records import ENDED
from stateward.engine.journal import messages
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.backend import Backend, Mode
from stateward.engine.runtime.runner import Runner
from stateward.engine.runtime.services import Services

PAUSES = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)
"""Seconds between tries at a run that another process owns, which may release it before it has seen the mail."""
POLL_SECONDS = 0.005


class _Local(Backend, Protocol):
    """What a courier needs of the local backend."""

    @property
    def runners(self) -> Mapping[str, Runner]: ...


class Courier:
    """Has one background task for each run that has been sent a message, until that run is idle."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.receivers: dict[str, bool] = {}
        """The runs that have a task, each with whether it has been sent more since the task last looked."""
        self._running: set[str] = set()
        """Those whose task is running them, or is running the parent that their end has woken."""

    def deliver_soon(self, backend: _Local, id: str) -> None:
        has_task, self.receivers[id] = id in self.receivers, True
        if not has_task:
            self._services.tasks.start(
                functools.partial(self._look_after, backend, id), contextvars.Context()
            )

    async def wait_for_rest(self, backend: _Local) -> None:
        """Until every receiver is idle, or only sleeps until a timer."""
        while self.receivers:
            runners = backend.runners
            all_sleep = runners and all(runner.host and runner.host.is_asleep for runner in runners.values())
            if all_sleep and all(id in runners or id in self._running for id in self.receivers):
                return
            await anyio.sleep(POLL_SECONDS)

    async def _look_after(self, backend: _Local, id: str) -> None:
        try:
            while self.receivers[id]:
                self.receivers[id] = False
                await self._services.committer.wait_for_all()  # a sender that was cancelled has not waited
                await self._deliver(backend, id)
        except RunNotFound:
            pass  # it has just been deleted
        except StatewardError as error:
            logger.warning("run %r has messages that it cannot take for now: %s", id, error)
        finally:
            del self.receivers[id]

    async def _deliver(self, backend: _Local, id: str) -> None:
        services, store = self._services, self._services.store
        for pause in PAUSES:
            if runner := backend.runners.get(id):
                runner.mailbox.fetch_soon()
                await runner.finished()
            if backend.stopping or not await services.io(messages.waiting_for, store, id):
                return
            head = await services.io(store.head, id)
            if head is None or head.root != services.machine.name or head.is_remote or head.phase == "held":
                return
            await anyio.sleep(pause)
            # As for `send(wait=False)`, the run stays here through its sleeps, since there may be no worker.
            stays = head.status not in ENDED and await services.io(services.lease.can_take, head)
            self._running.add(id)
            try:
                await backend.run_until_idle(id, mode=Mode.WAIT if stays else Mode.BACKGROUND)
            finally:
                self._running.discard(id)
