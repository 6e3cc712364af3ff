"""Work that goes on with no caller waiting for it."""

import contextvars
from collections.abc import Awaitable, Callable

import anyio

from stateward.engine.loop.loops import current_loop

CLEAN_UP_SECONDS = 10.0
"""How long to wait for a task that has been cancelled."""


class BackgroundTasks:
    """An agent's background tasks, which are cancelled when it stops."""

    def __init__(self) -> None:
        self._running: dict[anyio.CancelScope, anyio.Event] = {}
        """Each task's scope, and an event that is set when the task has finished."""

    def start(
        self, work: Callable[[], Awaitable[object]], context: contextvars.Context | None = None
    ) -> None:
        scope = anyio.CancelScope()
        self._running[scope] = anyio.Event()

        async def cancellable() -> None:
            try:
                with scope:
                    await work()
            finally:
                self._running.pop(scope).set()

        current_loop().spawn(cancellable, context)

    async def cancel_all(self) -> None:
        running = dict(self._running)
        for scope in running:
            scope.cancel()
        with anyio.move_on_after(CLEAN_UP_SECONDS):
            for finished in running.values():
                await finished.wait()
