"""Looking after runs that nobody is waiting for: due timers, crashed owners, and mail."""

import functools
import math

import anyio

from stateward.engine.core.errors import MachineChanged, RunNotFound, StoreError
from stateward.engine.loop.loops import Waker, logger
from stateward.engine.runtime.attend import PAUSE, attend
from stateward.engine.runtime.driver import NAP
from stateward.engine.runtime.world import World

CLEAN_UP = 10.0
"""How long to wait for work that has been cut short."""


class Server:
    def __init__(self, world: World, concurrency: int) -> None:
        self._world = world
        self._concurrency = concurrency
        self._attending: set[str] = set()
        self._beyond_us: set[str] = set()
        """Runs that this version of the machine cannot continue. They are left as they are."""
        self._scope = anyio.CancelScope()
        world.loop.spawn(self._serve)

    async def stop(self, grace: float) -> None:
        """Start nothing new, let work under way finish, and after `grace` seconds cut it short."""
        self._scope.cancel()
        await drain(self._world, grace)

    async def _serve(self) -> None:
        world = self._world
        with self._scope, world.pulse.listening(None) as listener:
            while True:
                try:
                    following = await self._round(listener)
                except StoreError as error:
                    logger.error("cannot look for runs: %s", error)
                    await anyio.sleep(PAUSE)
                    continue
                left = math.inf if following is None else max(following - world.now(), 1e-6)
                await listener.wait(left if world.loop.virtual else min(left, NAP))

    async def _round(self, waker: Waker) -> float | None:
        world = self._world
        most = self._concurrency + len(self._beyond_us) + len(world.live)
        due, following = await world.io(world.store.due, world.machine.name, world.now(), most)
        for id in due:
            if len(self._attending) >= self._concurrency:
                break
            if id not in self._attending and id not in world.live and id not in self._beyond_us:
                self._attending.add(id)
                world.in_background(functools.partial(self._attend, id, waker))
        return following

    async def _attend(self, id: str, waker: Waker) -> None:
        try:
            await attend(self._world, id, unattended=True)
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


async def drain(world: World, grace: float) -> None:
    """Have every run driven here let go as soon as its current activity is recorded.

    After `grace`, background work is cut short. A run that a caller is driving is that caller's to cancel.
    """
    world.stopping = True
    try:
        with anyio.move_on_after(grace):
            while world.live:
                for driver in list(world.live.values()):
                    driver.stop()
                await driver.gone()
            await anyio.lowlevel.checkpoint()  # those who waited on a run see that the agent is stopping
            await anyio.lowlevel.checkpoint()
        left = dict(world.background)
        for scope in left:
            scope.cancel()
        with anyio.move_on_after(CLEAN_UP):
            for stopped in left.values():
                await stopped.wait()
    finally:
        world.stopping = False
