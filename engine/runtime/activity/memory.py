"""`run.memory`: the agent's memory, through the run's hooks and its journal.

Other runs can change the memory at any time. Work that is done again must see what it saw before, or it would
make different calls. So a finished read is answered from the journal, and a finished write is not repeated.
"""

from typing import Any

from pydantic import JsonValue

from stateward.engine.core.run import Memo
from stateward.engine.core.vocabulary import MemoryRead, MemoryWritten
from stateward.engine.runtime.activity.awaiting import Made, watched
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.tools.memory import memo_of


class HookedMemory:
    """The `Memory` that a run sees. `bare` is the agent's own, without hooks or records."""

    def __init__(self, run: ActivityContext) -> None:
        self._run = run
        self.bare = run.host.services.memory

    async def read(self, namespace: str, key: str) -> JsonValue:
        found = await self._look_up(namespace, {"key": key})
        return found[0].value if found else None

    async def search(self, namespace: str, query: str, *, limit: int = 10) -> list[Memo]:
        return await self._look_up(namespace, {"query": query, "limit": limit})

    async def write(self, namespace: str, key: str, value: JsonValue) -> None:
        run, given = self._run, memo_of(namespace, key, value)
        _, call = run.call_key("memory.write", given.model_dump_json())
        if isinstance(run.work.calls.get(call), MemoryWritten):
            return

        async def perform(memo: Memo) -> None:
            if fence := run.host.journal.fence:
                await fence()
            await run.host.journal.save()  # first, the reads that this write may depend on
            await self.bare.write(memo.namespace, memo.key, memo.value)
            run.note(MemoryWritten(call=call, namespace=memo.namespace, key=memo.key))
            await run.host.journal.save()

        await run.call_with_hooks("memory.write", namespace, given, perform, call, repeatable=True)

    write = watched("run.memory.write", write)

    @property
    def calls_made(self) -> Made:
        return self._run.calls_made

    async def _look_up(self, namespace: str, asked: dict[str, Any]) -> list[Memo]:
        async def perform(wanted: dict[str, Any]) -> list[Memo]:
            if "query" in wanted:
                return await self.bare.search(namespace, wanted["query"], limit=wanted["limit"])
            value = await self.bare.read(namespace, wanted["key"])
            return [] if value is None else [Memo(namespace=namespace, key=wanted["key"], value=value)]

        run = self._run
        _, call = run.call_key("memory.read", namespace, asked)
        read = run.work.calls.get(call)
        if not isinstance(read, MemoryRead):
            found = await run.call_with_hooks("memory.read", namespace, asked, perform, call, repeatable=True)
            keys, values = tuple(memo.key for memo in found), tuple(memo.value for memo in found)
            run.emit(read := MemoryRead(call=call, namespace=namespace, keys=keys, values=values))
        # Making a Memo copies its value, so the caller cannot change the log's.
        pairs = zip(read.keys, read.values, strict=True)
        return [Memo(namespace=namespace, key=key, value=value) for key, value in pairs]
