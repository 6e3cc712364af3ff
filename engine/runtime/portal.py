"""The one event loop that an agent belongs to, and the ways into it from blocking code and other loops."""

import atexit
import functools
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stateward.engine.core.errors import StatewardError
from stateward.engine.journal import calls
from stateward.engine.loop.loops import (
    AsyncLibrary,
    Loop,
    PortalCall,
    background_loop,
    current_loop,
    in_a_task,
)
from stateward.engine.runtime.group_commit import GroupCommitter
from stateward.engine.runtime.services import Services
from stateward.engine.runtime.worker import drain

T = TypeVar("T")

EXIT_GRACE = 5.0
_on_engine_loops: weakref.WeakSet["Portal"] = weakref.WeakSet()


class Portal:
    def __init__(self, services: Services, backend: AsyncLibrary) -> None:
        if backend not in ("trio", "asyncio"):
            raise ValueError(f'loop={backend!r} must be "trio" or "asyncio".')
        self._services = services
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
        if not loop.is_background:
            raise _elsewhere()
        return PortalCall(loop, work).join()

    def block(self, work: Callable[[], Awaitable[T]], name: str) -> T:
        services, loop = self._services, self.loop
        if loop is None and in_a_task() and (here := current_loop()).is_background:
            loop = here  # an activity of another agent
        if loop is not None and loop.thread == threading.get_ident() and in_a_task():
            # A notebook awaits in one cell and blocks in the next. With no client tied to the loop, that is safe.
            if loop.is_background or services.live or services.deps is not None or services.watcher.listeners:
                raise StatewardError(
                    f"agent.{name}() would block the event loop that it is called on. "
                    f"Write `await agent.a{name}(...)`."
                )
            loop = self.loop = None
        if loop is not None and not loop.is_background and not loop.is_running:
            raise _elsewhere()
        job = PortalCall(loop or self._bind(background_loop(self._backend)), work)
        if not job.accepted:
            raise _elsewhere()
        return job.wait()

    async def finish(self, grace: float) -> None:
        """Let work under way and subscribers finish, and belong to no loop."""
        services = self._services
        try:
            await drain(services, grace)
            await services.bus.catch_up(grace, everyone=True)
        finally:
            await services.bus.abandon()
        if all(driver.closed for driver in services.live.values()):
            await calls.read(services.store, services.retire)
            self.loop = None

    def _bind(self, loop: Loop) -> Loop:
        with self._binding:
            if self.loop is None:
                self._services.loop, self._services.now, self.loop = loop, loop.now, loop
                # An earlier loop may have ended in the middle of a commit.
                self._services.committer = GroupCommitter(self._services.store)
                self._services.live = {
                    id: driver for id, driver in self._services.live.items() if not driver.closed
                }
                if loop.is_background:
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
        services = home._services
        if (
            home.loop
            and home.loop.is_background
            and (services.live or any(s._idle for s in services.bus.subscriptions))
        ):
            PortalCall(home.loop, functools.partial(home.finish, EXIT_GRACE)).wait()
