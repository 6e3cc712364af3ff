"""Looking after runs that nobody is waiting for: due timers, crashed owners, and mail."""

import functools
import math

import anyio

from stateward.engine.core.errors import MachineChanged, RunNotFound, StoreError
from stateward.engine.loop.loops import Waker, logger
from stateward.engine.runtime.local import PAUSE, attend
from stateward.engine.runtime.runner import MAX_SLEEP
from stateward.engine.runtime.services import Services

CLEAN_UP = 10.0
"""How long to wait for work that has been cut short."""


class Worker:
    def __init__(self, services: Services, concurrency: int) -> None:
        self._services = services
        self._concurrency = concurrency
        self._attending: set[str] = set()
        self._beyond_us: set[str] = set()
        """Runs that this version of the machine cannot continue. They are left as they are."""
        self._scope = anyio.CancelScope()
        services.loop.spawn(self._serve)

    async def stop(self, grace: float) -> None:
        """Start nothing new, let work under way finish, and after `grace` seconds cut it short."""
        self._scope.cancel()
        await drain(self._services, grace)

    async def _serve(self) -> None:
        services = self._services
        with self._scope, services.watcher.listening(None) as listener:
            while True:
                try:
                    following = await self._round(listener)
                except StoreError as error:
                    logger.error("cannot look for runs: %s", error)
                    await anyio.sleep(PAUSE)
                    continue
                left = math.inf if following is None else max(following - services.now(), 1e-6)
                await listener.wait(left if services.loop.virtual else min(left, MAX_SLEEP))

    async def _round(self, waker: Waker) -> float | None:
        services = self._services
        most = self._concurrency + len(self._beyond_us) + len(services.live)
        due, following = await services.io(services.store.due, services.machine.name, services.now(), most)
        for id in due:
            if len(self._attending) >= self._concurrency:
                break
            if id not in self._attending and id not in services.live and id not in self._beyond_us:
                self._attending.add(id)
                services.in_background(functools.partial(self._attend, id, waker))
        return following

    async def _attend(self, id: str, waker: Waker) -> None:
        try:
            await attend(self._services, id, unattended=True)
        except RunNotFound:
            pass  # it has just been deleted
        except StoreError as error:
            logger.error("run %r cannot go on for now: %s", id, error)
            await anyio.sleep(PAUSE)
        except Exception as error:
            self._beyond_us.add(id)
            logger.error(
                "run %r is left as it is: %s", id, error, exc_info=not isinstance(error, MachineChanged)
            )
        finally:
            self._attending.remove(id)
            waker.wake()


async def drain(services: Services, grace: float) -> None:
    """Have every run driven here let go as soon as its current activity is recorded.

    After `grace`, background work is cut short. A run that a caller is driving is that caller's to cancel.
    """
    services.stopping = True
    try:
        with anyio.move_on_after(grace):
            while services.live:
                for driver in list(services.live.values()):
                    driver.stop()
                await driver.gone()
            await anyio.lowlevel.checkpoint()  # those who waited on a run see that the agent is stopping
            await anyio.lowlevel.checkpoint()
        left = dict(services.background)
        for scope in left:
            scope.cancel()
        with anyio.move_on_after(CLEAN_UP):
            for stopped in left.values():
                await stopped.wait()
    finally:
        services.stopping = False
