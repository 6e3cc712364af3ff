"""Telling work that failed from work that was cancelled, whose clean-up may raise any exception."""

import math

import anyio
import sniffio


def _is_cancelled() -> bool:
    """Whether this task is being cancelled, by a scope or by asyncio's own `Task.cancel`."""
    if anyio.current_effective_deadline() == -math.inf:
        return True
    if sniffio.current_async_library() != "asyncio":
        return False
    import asyncio

    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def is_from_clean_up(error: BaseException) -> bool:
    """Whether this was raised while handling a cancellation, and the task is still cancelled."""
    if not _is_cancelled():
        return False
    cancelled, chain, seen = anyio.get_cancelled_exc_class(), [error], {id(error)}
    for link in chain:
        if isinstance(link, cancelled):
            return True
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for other in (link.__context__, *members):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                chain.append(other)
    return False


async def failure_or_raise(error: BaseException, *, even_if_stopped: bool) -> BaseException:
    """Return the exception to record as the work's failure. A cancellation or an interrupt is raised again.

    If clean-up replaced a cancellation with another exception, the cancellation is raised, unless `even_if_stopped`.
    """
    import asyncio

    stopped = is_from_clean_up(error)
    # An `Exception` is left alone. A group of them holds no cancellation, and splitting it would lose what is
    # attached to it. And an `isinstance` that does not match reads `__class__`, on which an odd one may raise.
    if not isinstance(error, Exception):
        if isinstance(error, BaseExceptionGroup):
            error = error.split(anyio.get_cancelled_exc_class())[1] or error
        # Awaiting a future that someone else cancelled raises CancelledError too.
        is_foreign_cancellation = isinstance(error, asyncio.CancelledError) and not stopped
        if not (isinstance(error, Exception | SystemExit) or is_foreign_cancellation):
            raise error
    if stopped and not even_if_stopped:
        await anyio.lowlevel.checkpoint_if_cancelled()
        raise asyncio.CancelledError from error
    return error
