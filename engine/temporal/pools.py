"""What a parent and its children have used, counted in the store because they work on many hosts."""

from stateward.engine.core.messages import Usage
from stateward.engine.journal.store import Entry, Store
from stateward.engine.runtime.budget import Pool

_SPACE = "temporal budgets"


class SharedPool(Pool):
    def __init__(self, store: Store, run: str) -> None:
        self._store, self._run = store, run

    @property
    def used(self) -> Usage:
        return Usage.model_validate_json(self._store.entries(_SPACE, self._run).get(self._run, "{}"))

    @used.setter
    def used(self, usage: Usage) -> None:
        self._store.put(_SPACE, [Entry(self._run, usage.model_dump_json(), run=self._run)])

    def spend(self, usage: Usage) -> None:
        def add(text: str | None) -> str | None:
            return text and (Usage.model_validate_json(text) + usage).model_dump_json()

        self._store.update(_SPACE, self._run, add)
