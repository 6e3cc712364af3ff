"""Looking after the runs that no caller is waiting for: those with a due timer, a dead owner, or mail."""

import functools
import math
from collections.abc import Sized
from typing import Protocol

import anyio

from stateward.engine.core.errors import MachineChanged, RunNotFound, StoreError
from stateward.engine.loop.loops import Waker, logger
from stateward.engine.runtime.backend import Backend, Mode
from stateward.engine.runtime.services import Services

RETRY_SECONDS = 1.0
"""How long to wait after the store has failed."""


class _Drainable(Backend, Protocol):
    """What a worker needs of the local backend."""

    @property
    def runners(self) -> Sized: ...
    async def drain(self, grace: float) -> None: ...


class Worker:
    """Polls the store for runs that are due, and runs up to `concurrency` of them at once. It starts when made."""

    def __init__(self, services: Services, backend: _Drainable, concurrency: int) -> None:
        self._services, self._backend, self._concurrency = services, backend, concurrency
        self._running: set[str] = set()
        self._incompatible: set[str] = set()
        """The runs that this version of the machine cannot continue. They are left as they are."""
        self._scope = anyio.CancelScope()
        services.loop.spawn(self._poll)

    def stop_polling(self) -> None:
        self._scope.cancel()

    async def stop(self, grace: float) -> None:
        """Start nothing new, let work in progress finish, and after `grace` seconds cancel it."""
        self.stop_polling()
        await self._backend.drain(grace)

    async def _poll(self) -> None:
        services = self._services
        with self._scope, services.watcher.listening(None) as listener:
            while True:
                try:
                    next_due = await self._start_due_runs(listener)
                except StoreError as error:
                    logger.error("cannot look for runs: %s", error)
                    await anyio.sleep(RETRY_SECONDS)
                    continue
                await listener.wait(
                    services.loop.seconds_to_sleep(math.inf if next_due is None else next_due)
                )

    async def _start_due_runs(self, waker: Waker) -> float | None:
        """Returns when the next timer is due."""
        services, backend = self._services, self._backend
        limit = self._concurrency + len(self._incompatible) + len(backend.runners)
        due, next_due = await services.io(services.store.due, services.machine.name, services.now(), limit)
        for id in due:
            if len(self._running) >= self._concurrency:
                break
            if not (id in self._running or id in self._incompatible or backend.is_running_here(id)):
                self._running.add(id)
                services.tasks.start(functools.partial(self._run, id, waker))
        return next_due

    async def _run(self, id: str, waker: Waker) -> None:
        try:
            await self._backend.run_until_idle(id, mode=Mode.BACKGROUND)
        except RunNotFound:
            pass  # it has just been deleted
        except StoreError as error:
            logger.error("run %r cannot go on for now: %s", id, error)
            await anyio.sleep(RETRY_SECONDS)
        except Exception as error:
            self._incompatible.add(id)
            logger.error(
                "run %r is left as it is: %s", id, error, exc_info=not isinstance(error, MachineChanged)
            )
        finally:
            self._running.remove(id)
            waker.wake()
