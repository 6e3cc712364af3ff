"""Making calls side by side, so that the rules still judge them in a given order."""

from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from typing import Any

import anyio

from stateward.engine.runtime.activity.context import ActivityContext

_Call = Callable[[], Coroutine[Any, Any, None]]
_in_line: ContextVar[tuple[str, anyio.Event] | None] = ContextVar(
    "the call that the next awaits", default=None
)


async def side_by_side(run: ActivityContext, calls: Sequence[tuple[str, _Call]]) -> None:
    """Make these calls, each given with its tool's name.

    One that a rule holds begins when the one before it has the family's lock, or has ended. It waits before its
    hooks and not after, since a hook may hold something that the earlier call's hooks need.
    """
    book = run.host.services.machine._table.rulebook
    last: anyio.Event | None = None

    async def in_turn(before: anyio.Event | None, own: anyio.Event, tool: str, call: _Call) -> None:
        if before is not None:
            await before.wait()
        _in_line.set((tool, own))
        try:
            await call()
        finally:
            own.set()

    async with anyio.create_task_group() as group:
        for tool, call in calls:
            if book is None or tool not in book.held:
                group.start_soon(call)
            else:
                own = anyio.Event()
                group.start_soon(in_turn, last, own, tool, call)
                last = own


def let_next_begin(tool: str) -> None:
    """This task's call of the tool has the lock, or needs none."""
    if (own := _in_line.get()) is not None and own[0] == tool:
        own[1].set()
