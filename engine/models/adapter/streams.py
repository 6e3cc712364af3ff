"""Reading a stream on asyncio for a caller that may be on another loop, and may give up at any moment."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import anyio

from stateward.engine.core.messages import Chunk
from stateward.engine.loop.loops import current_loop

T = TypeVar("T")
OnChunk = Callable[[Chunk], None]

_MAX_STEPS = 1_000


async def cancelled_while_waiting(reading: Coroutine[Any, Any, T]) -> T:
    """Await `reading`, and hold back a cancellation until it waits for the network.

    Cancelled between two events, Google's SDK leaves the connection open, and so the model at work.
    """
    task = asyncio.create_task(reading)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            for _ in range(_MAX_STEPS):
                if task.done() or getattr(task, "_fut_waiter", True):
                    break
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        raise


@contextmanager
def relayed(on_chunk: OnChunk) -> Iterator[OnChunk]:
    """An `on_chunk` for any thread. It calls the real one on this loop, and never after the block has ended."""
    loop, waiting = current_loop(), deque[Chunk]()
    errors: list[Exception] = []

    def put(chunk: Chunk) -> None:
        waiting.append(chunk)
        loop.call_soon(deliver)

    def deliver() -> None:
        while waiting and not scope.cancel_called:
            try:
                on_chunk(waiting.popleft())
            except Exception as error:  # raised from a callback, it would end trio's loop
                errors.append(error)
                scope.cancel()

    with anyio.CancelScope() as scope:
        try:
            yield put
            deliver()
        finally:
            scope.cancel()
    if errors:
        raise errors[0]
