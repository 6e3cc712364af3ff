"""Whether a run is about to be cancelled, because an ancestor has left the scope that it belongs to.

A cancellation takes several round trips to the server for each generation, and longer under load. The record that
causes it is in the store first, so a child reads that before it begins anything.
"""

from collections import OrderedDict
from dataclasses import dataclass, field

from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import visit_of
from stateward.engine.core.joins import ChildrenStarted
from stateward.engine.core.records import ENDED
from stateward.engine.journal.store import Head
from stateward.engine.runtime.services import Services

MAX_REMEMBERED = 1_000
"""Parents in one worker, and visits of one parent. One that has been forgotten is read again."""

_THE_RUN, _THE_VISIT = ("run", ""), ("visit", "")
_Scope = tuple[str, str]
"""One of those two, or ("group", its name)."""


@dataclass
class _Parent:
    """What the records of one run say of its scopes, from the one after `first` up to `last`."""

    first: int
    last: int
    left_at: dict[_Scope, int] = field(default_factory=dict)
    """The `seq` of the last record that left each."""
    scopes: dict[int, _Scope] = field(default_factory=dict)
    """What the children of each visit belong to."""

    def add(self, after: int, upto: int, left_at: dict[_Scope, int]) -> None:
        """Several children may have read the same records at once, and finish in any order."""
        self.first, self.last = min(after, self.first), max(upto, self.last)
        self.left_at |= {scope: max(seq, self.left_at.get(scope, 0)) for scope, seq in left_at.items()}


class Scopes:
    """One worker's knowledge of its runs' ancestors. It reads their records once, and then only the new ones."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._parents = OrderedDict[tuple[str, float], _Parent]()

    async def is_abandoned(self, child: Head) -> bool:
        services = self._services
        while child.parent is not None:
            head = await services.io(services.store.head, child.parent)
            if head is None or head.status in ENDED:
                return False  # it will cancel nobody
            if await self._has_left(head, visit_of(child.id)):
                return True
            child = head
        return False

    async def _has_left(self, head: Head, visit: int) -> bool:
        """Whether the run has left the scope of the children that it started in that visit."""
        services, key = self._services, (head.id, head.created)
        self._parents[key] = parent = self._parents.pop(key, None) or _Parent(visit, visit)
        if len(self._parents) > MAX_REMEMBERED:
            self._parents.popitem(last=False)
        for after, upto in ((visit, parent.first), (parent.last, head.seq)):
            if after < upto:
                parent.add(after, upto, await services.io(self._exits, head, after, upto))
        if (scope := parent.scopes.get(visit)) is None:
            if len(parent.scopes) >= MAX_REMEMBERED:
                parent.scopes.clear()
            scope = parent.scopes[visit] = await services.io(self._scope_of, head, visit)
        return any(parent.left_at.get(each, 0) > visit for each in (scope, _THE_RUN))

    def _exits(self, head: Head, after: int, upto: int) -> dict[_Scope, int]:
        left_at: dict[_Scope, int] = {}
        for record in self._services.store.read(head.id, after, upto):
            if record.kind == "move":
                left_at[_THE_VISIT] = record.seq
                left_at |= {self._group(head, name): record.seq for name in record.detail.get("exits", ())}
            if record.kind == "end" or (record.kind == "move" and "status" in record.detail):
                left_at[_THE_RUN] = record.seq
        return left_at

    def _scope_of(self, head: Head, visit: int) -> _Scope:
        for record in self._services.store.read(head.id, visit, head.seq):
            if holds(record, ChildrenStarted):
                started = record.data
                if not started.get("spawn"):
                    return _THE_VISIT
                return self._group(head, started["scope"]) if started.get("scope") else _THE_RUN
        return _THE_RUN

    def _group(self, head: Head, recorded: str) -> _Scope:
        return "group", self._services.definitions.machine_of(head)._table.name_now(recorded)
