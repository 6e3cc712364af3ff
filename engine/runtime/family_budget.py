"""What a family with spawned children has used. It is counted in the store, since any process may run each of them."""

import json
from collections.abc import Callable

from stateward.engine.core.messages import NOTHING_USED, Usage
from stateward.engine.core.run_state import RunState
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry
from stateward.engine.runtime.backend import Backend, root_of
from stateward.engine.runtime.budget import SharedBudget
from stateward.engine.runtime.services import Services

_SPACE = "family budgets"


class FamilyBudget(SharedBudget):
    """One run's way to the entry of its top-level run, which starts afresh with each turn of that run.

    A child that has been answered from outside has begun a turn of its own, and so has an entry of its own.
    """

    def __init__(self, services: Services, backend: Backend, run_state: RunState, parent: str | None) -> None:
        self._services, self._backend, self._run_state, self._parent = services, backend, run_state, parent
        self._root: str | None = None
        self._opened_for: int | None = None

    async def open_turn(self) -> None:
        """If this run keeps the entry, make sure that it is this turn's. Call it before children may spend."""
        run_state, store = self._run_state, self._services.store
        turn = run_state.spawned.turn_began if run_state.spawned else run_state.turn
        if not self._keeps_entry or turn == self._opened_for:
            return

        def renew() -> None:
            stored = store.entries(_SPACE, run_state.run).get(run_state.run)
            if stored is None or json.loads(stored)[0] != turn:
                value = json.dumps([turn, run_state.turn_used])
                store.put(_SPACE, [Entry(run_state.run, value, run=run_state.run)])

        await calls.write(store, renew)
        self._opened_for = turn

    async def spend(self, usage: Usage, check: Callable[[Usage], None] | None = None) -> None:
        def add(text: str | None) -> str | None:
            turn, data = json.loads(text) if text else (0, None)
            used = Usage(**data) if data else NOTHING_USED
            if check is not None:
                check(used)
            return text and json.dumps([turn, (used + usage).model_dump()])

        services, run = self._services, self._run_state.run
        await self.open_turn()
        if not self._keeps_entry:
            run = self._root = self._root or await root_of(services, self._backend, self._parent or run)
        await calls.write(services.store, lambda: services.store.update(_SPACE, run, add))

    @property
    def _keeps_entry(self) -> bool:
        return self._parent is None or self._run_state.turn > 0
