"""What a run may read from memory, and what it overwrites."""

import operator
from collections.abc import Awaitable, Callable
from typing import Any, cast

from pydantic import JsonValue

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import Failure
from stateward.engine.core.run import Memo, Memory
from stateward.engine.hooks.events import MemoryConflict
from stateward.engine.hooks.hook import Call, Hook, Names, Proceed
from stateward.engine.loop import threads

_MAX_SEARCH_DEPTH = 10_000


class FilterMemory(Hook):
    """A hook that hides entries of the memory from a run's reads and searches.

    To fill the places of hidden entries, a search looks further down its ranking, up to 10,000 entries.

    Args:
        keep: A function of `(call, memo)`, plain or async, that returns whether the run may see that entry.
        only: Limits the hook to this namespace, or to any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        TypeError: `keep` does not take two arguments.
    """

    def __init__(
        self,
        keep: Callable[[Call, Memo], bool | Awaitable[bool]],
        *,
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        if not takes(keep, 2):
            raise TypeError("FilterMemory needs a function of (call, memo).")
        self._keep = keep
        self._set_scope(("memory.read",), only, id)

    async def wrap(self, call: Call, proceed: Proceed) -> list[Memo]:
        depth = limit = call.input.get("limit")
        found = await proceed()
        while True:
            kept = [memo for memo in found if await threads.resolved(self._keep(call, memo))]
            if limit is None or len(kept) >= limit or len(found) < depth or depth >= _MAX_SEARCH_DEPTH:
                return kept[:limit]
            depth = min(depth * 8, _MAX_SEARCH_DEPTH)
            found = await proceed(call.input | {"limit": depth})


class FlagConflicts(Hook):
    """A hook that logs a `MemoryConflict` when a write disagrees with the value already under its key.

    Removing an entry is never a conflict. The hook is not a lock: two runs that write a new key at the same moment
    may both pass.

    Args:
        conflicts: A function of `(stored, offered)`, plain or async, that returns whether the two values disagree.
            By default any difference is a conflict.
        deny: Whether to refuse the write too. It then fails as `"denied"`, with the code `"memory_conflict"`.
        only: Limits the hook to this namespace, or to any in a list.
        id: The hook's name in the journal and on diagrams.

    Raises:
        TypeError: `conflicts` does not take two arguments.
    """

    def __init__(
        self,
        conflicts: Callable[[Any, Any], bool | Awaitable[bool]] = operator.ne,
        *,
        deny: bool = False,
        only: Names | None = None,
        id: str | None = None,
    ) -> None:
        if not takes(conflicts, 2):
            raise TypeError("FlagConflicts needs a function of (stored, offered).")
        self._conflicts, self._deny = conflicts, deny
        self._set_scope(("memory.write",), only, id)

    async def before(self, call: Call) -> None:
        memo: Memo = call.input
        memory: Memory = cast(Any, call.run.memory).bare  # no hooks: a filter could hide the old value
        stored: JsonValue = None if memo.value is None else await memory.read(memo.namespace, memo.key)
        if stored is None or not await threads.resolved(self._conflicts(stored, memo.value)):
            return
        conflict = MemoryConflict(namespace=memo.namespace, key=memo.key, stored=stored, offered=memo.value)
        call.run.emit(conflict)
        if self._deny:
            problem = f"{memo.key!r} in {memo.namespace!r} already holds a value that disagrees."
            raise Failure("denied", problem, code="memory_conflict")
