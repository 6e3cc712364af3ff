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
from stateward.engine.runtime.local import LocalBackend
from stateward.engine.runtime.services import Services

T = TypeVar("T")

EXIT_GRACE = 5.0
_on_background_loops: weakref.WeakSet["Portal"] = weakref.WeakSet()


class Portal:
    """Binds an agent to the loop that first uses it. For a blocking call that is a background loop of `library`."""

    def __init__(self, services: Services, local: LocalBackend, library: AsyncLibrary) -> None:
        if library not in ("trio", "asyncio"):
            raise ValueError(f'loop={library!r} must be "trio" or "asyncio".')
        self._services, self._local, self._library = services, local, library
        self.after_fork()

    def after_fork(self) -> None:
        self._binding = threading.Lock()
        self.loop: Loop | None = None

    def enter(self, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Do work on the agent's loop, from async code."""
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
        """Do work on the agent's loop, from blocking code. `name` is that of the agent's method, for an error."""
        services, loop = self._services, self.loop
        if loop is None and in_a_task() and (here := current_loop()).is_background:
            loop = here  # an activity of another agent
        if loop is not None and loop.thread == threading.get_ident() and in_a_task():
            # A notebook awaits in one cell and blocks in the next. The agent can then move to a background loop,
            # unless work, a listener or a client in its deps ties it to this one.
            if (
                loop.is_background
                or self._local.runners
                or services.deps is not None
                or services.watcher.is_watched
            ):
                raise StatewardError(
                    f"agent.{name}() would block the event loop that it is called on. "
                    f"Write `await agent.a{name}(...)`."
                )
            loop = self.loop = None
        if loop is not None and not loop.is_background and not loop.is_running:
            raise _elsewhere()
        call = PortalCall(loop or self._bind(background_loop(self._library)), work)
        if not call.accepted:
            raise _elsewhere()
        return call.wait()

    async def finish(self, grace: float) -> None:
        """Let work under way and subscribers finish. Then unbind the agent, so that another loop may use it."""
        services = self._services
        try:
            await self._local.drain(grace - await self._local.finish_deliveries(grace / 2))
            await services.bus.catch_up(grace, everyone=True)
        finally:
            await services.bus.abandon()
        if all(runner.closed for runner in self._local.runners.values()):
            await calls.read(services.store, self._local.release_lease)
            self.loop = None

    def close(self, grace: float) -> None:
        """`finish`, blocking."""
        if self.loop is not None and self.loop.is_running:
            self.block(lambda: self.finish(grace), "close")
        elif self.loop is not None:  # its loop has ended, and the work with it
            self._local.release_lease()
            self.loop = None

    def finish_at_exit(self) -> None:
        local = self._local
        has_work = (
            local.runners or local.is_delivering or any(s._idle for s in self._services.bus.subscriptions)
        )
        if self.loop and self.loop.is_background and has_work:
            PortalCall(self.loop, functools.partial(self.finish, EXIT_GRACE)).wait()

    def _bind(self, loop: Loop) -> Loop:
        with self._binding:
            if self.loop is None:
                self._services.bind(loop)
                self._local.forget_closed_runners()
                self.loop = loop
                if loop.is_background:
                    _on_background_loops.add(self)
            return self.loop


def _elsewhere() -> StatewardError:
    return StatewardError(
        "this agent belongs to another event loop, the one that first used it. Make an agent for each loop "
        "(they can share a store), or `await agent.aclose()` before leaving the first."
    )


@atexit.register
def _finish_all() -> None:
    """The background loop is a daemon thread, so give its work a moment before the interpreter ends it."""
    for portal in list(_on_background_loops):
        portal.finish_at_exit()
