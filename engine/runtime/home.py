"""The one event loop that an agent belongs to, and the ways into it from blocking code and other loops."""

import atexit
import functools
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stateward.engine.core.errors import StatewardError
from stateward.engine.journal import calls
from stateward.engine.loop.loops import Backend, Job, Loop, current_loop, engine_loop, in_a_task
from stateward.engine.runtime.serving import drain
from stateward.engine.runtime.world import World
from stateward.engine.runtime.writer import Writer

T = TypeVar("T")

EXIT_GRACE = 5.0
_on_engine_loops: weakref.WeakSet["Home"] = weakref.WeakSet()


class Home:
    def __init__(self, world: World, backend: Backend) -> None:
        if backend not in ("trio", "asyncio"):
            raise ValueError(f'loop={backend!r} must be "trio" or "asyncio".')
        self._world = world
        self._backend = backend
        self.after_fork()

    def after_fork(self) -> None:
        self._binding = threading.Lock()
        self.loop: Loop | None = None

    def enter(self, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        if self.loop is not None and self.loop.is_current():
            return work()
        here = current_loop()
        loop = self.loop or self._bind(here)
        if loop is here:
            return work()
        if not loop.is_engines:
            raise _elsewhere()
        return Job(loop, work).join()

    def block(self, work: Callable[[], Awaitable[T]], name: str) -> T:
        world, loop = self._world, self.loop
        if loop is None and in_a_task() and (here := current_loop()).is_engines:
            loop = here  # an activity of another agent
        if loop is not None and loop.thread == threading.get_ident() and in_a_task():
            # A notebook awaits in one cell and blocks in the next. With no client tied to the loop, that is safe.
            if loop.is_engines or world.live or world.deps is not None or world.pulse.listeners:
                raise StatewardError(
                    f"agent.{name}() would block the event loop that it is called on. "
                    f"Write `await agent.a{name}(...)`."
                )
            loop = self.loop = None
        if loop is not None and not loop.is_engines and not loop.is_running:
            raise _elsewhere()
        job = Job(loop or self._bind(engine_loop(self._backend)), work)
        if not job.accepted:
            raise _elsewhere()
        return job.wait()

    async def finish(self, grace: float) -> None:
        """Let work under way and subscribers finish, and belong to no loop."""
        world = self._world
        try:
            await drain(world, grace)
            await world.bus.catch_up(grace, everyone=True)
        finally:
            await world.bus.abandon()
        if all(driver.closed for driver in world.live.values()):
            await calls.read(world.store, world.retire)
            self.loop = None

    def _bind(self, loop: Loop) -> Loop:
        with self._binding:
            if self.loop is None:
                self._world.loop, self._world.now, self.loop = loop, loop.now, loop
                # An earlier loop may have ended in the middle of a commit.
                self._world.writer = Writer(self._world.store)
                self._world.live = {
                    id: driver for id, driver in self._world.live.items() if not driver.closed
                }
                if loop.is_engines:
                    _on_engine_loops.add(self)
            return self.loop


def _elsewhere() -> StatewardError:
    return StatewardError(
        "this agent belongs to another event loop, the one that first used it. Make an agent for each loop "
        "(they can share a store), or `await agent.aclose()` before leaving the first."
    )


@atexit.register
def _finish_all() -> None:
    """The engine's loop is a daemon thread, so give its work a moment before the interpreter ends it."""
    for home in list(_on_engine_loops):
        world = home._world
        if (
            home.loop
            and home.loop.is_engines
            and (world.live or any(s._idle for s in world.bus.subscriptions))
        ):
            Job(home.loop, functools.partial(home.finish, EXIT_GRACE)).wait()
