"""Running other libraries' asyncio-only code from a run, which may be on trio."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from stateward.engine.loop import threads
from stateward.engine.loop.loops import PortalCall, background_loop, current_loop

T = TypeVar("T")

CLEAN_UP = 10.0
"""Seconds that cancelled work has to finish its clean-up, after which nobody waits for it."""


async def on_asyncio(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work()` on this loop if it is asyncio's, and else on the background one. Cancelling cancels it.

    The background loop is the same for every call, so clients that are tied to a loop go on working. It has
    its own thread: `work` must go through `Loop.call_soon` to touch anything of the caller's loop.
    """
    if current_loop().library == "asyncio":
        return await _in_own_task(work)
    with threads.real_time(threads.STUCK_AFTER):
        return await PortalCall(background_loop("asyncio"), lambda: _in_own_task(work)).join()


async def _in_own_task(work: Callable[[], Awaitable[T]]) -> T:
    """asyncio's code expects to be cancelled once. A cancel scope would also cancel each await of its clean-up."""
    import asyncio

    async def guarded() -> T | BaseException:
        try:
            return await work()
        except BaseException as error:  # out of a task, SystemExit would stop the whole loop
            return error

    task = asyncio.create_task(guarded())
    try:
        outcome = await asyncio.shield(task)
    except asyncio.CancelledError:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task], timeout=CLEAN_UP)
        raise
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
