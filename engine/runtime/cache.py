"""Loading runs from the store, and keeping suspended ones in memory so that their next event needs no replay."""

from collections import OrderedDict

from stateward.engine.core import snapshot
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.journal import calls
from stateward.engine.journal.store import Head, Store, not_found
from stateward.engine.runtime.definitions import Definitions

MAX_RUNS = 1_000
MAX_RECORDS = 200_000


class RunCache:
    """The interpreters of suspended runs. The least recently used are dropped first."""

    def __init__(self, store: Store, definitions: Definitions) -> None:
        self._store, self._definitions = store, definitions
        self._runs: OrderedDict[str, tuple[Interpreter, int]] = OrderedDict()
        """Each with the number of records that it counts for."""
        self._records = 0

    async def take(self, head: Head) -> Interpreter:
        """The run as of this head. It is the caller's to change, until the caller gives it to `put`."""
        machine, cached = self._definitions.machine_of(head), self.pop(head.id)
        if cached and (cached.run_state.created != head.created or cached.run_state.seq > head.seq):
            cached = None
        if cached and cached.run_state.seq == head.seq:
            return cached
        interpreter = cached or self._definitions.new_interpreter(machine, head.id)
        return await calls.read(self._store, lambda: replay(self._store, interpreter, head))

    async def peek(self, head: Head) -> Interpreter:
        """The run as of this head, only to read."""
        self.put(interpreter := await self.take(head))
        return interpreter

    def put(self, interpreter: Interpreter) -> None:
        """Keep a run whose records are all in the store. One that has ended is not worth keeping."""
        run_state = interpreter.run_state
        self.pop(run_state.run)
        if run_state.ended:
            return
        interpreter.classify_with(self._definitions.to_failed)  # so as not to keep the run's own deps alive
        records = min(run_state.seq, run_state.table.keep or run_state.seq)
        self._runs[run_state.run] = (interpreter, records)
        self._records += records
        while len(self._runs) > MAX_RUNS or (self._records > MAX_RECORDS and len(self._runs) > 1):
            self.pop(next(iter(self._runs)))

    def pop(self, run: str) -> Interpreter | None:
        interpreter, records = self._runs.pop(run, (None, 0))
        self._records -= records
        return interpreter


def replay(store: Store, interpreter: Interpreter, head: Head) -> Interpreter:
    """Bring an interpreter up to this head, by way of the run's snapshot if that saves work."""
    table, behind = interpreter.run_state.table, head.seq - interpreter.run_state.seq
    if behind >= snapshot.interval(table, head.seq) and (saved := store.snapshot(head.id)):
        interpreter.restore(saved, head.seq)
    for record in store.read(head.id, interpreter.run_state.seq, head.seq):
        interpreter.replay(record)
    if interpreter.run_state.seq != head.seq:
        raise not_found(head.id)
    interpreter.resume()
    return interpreter
