"""What a parent and its children have used, counted in the store because they work on many hosts."""

from collections.abc import Callable

from stateward.engine.core.messages import Usage
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Store
from stateward.engine.runtime.budget import SharedBudget

_SPACE = "temporal budgets"


class StoredBudget(SharedBudget):
    """A `SharedBudget` that is an entry in the store, under the id of the family's top-level run."""

    def __init__(self, store: Store, run: str) -> None:
        self._store, self._run = store, run

    async def start(self, used: Usage) -> None:
        """Count from what the parent has used."""
        entry = Entry(self._run, used.model_dump_json(), run=self._run)
        await calls.write(self._store, lambda: self._store.put(_SPACE, [entry]))

    async def spend(self, usage: Usage, check: Callable[[Usage], None] | None = None) -> None:
        def add(text: str | None) -> str | None:
            used = Usage.model_validate_json(text or "{}")
            if check is not None:
                check(used)
            return text and (used + usage).model_dump_json()

        await calls.write(self._store, lambda: self._store.update(_SPACE, self._run, add))
