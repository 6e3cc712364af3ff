"""`run.memory`: the agent's memory, through the run's hooks."""

from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from stateward.engine.core.run import Memo
from stateward.engine.core.vocabulary import MemoryRead, MemoryWritten

if TYPE_CHECKING:
    from stateward.engine.runtime.context import RunContext


class HookedMemory:
    def __init__(self, run: "RunContext") -> None:
        self._run = run
        self._memory = run.driver.world.memory

    async def read(self, namespace: str, key: str) -> JsonValue:
        found = await self._recall(namespace, {"key": key})
        return found[0].value if found else None

    async def search(self, namespace: str, query: str, *, limit: int = 10) -> list[Memo]:
        return await self._recall(namespace, {"query": query, "limit": limit})

    async def write(self, namespace: str, key: str, value: JsonValue) -> None:
        run = self._run

        async def perform(memo: Memo) -> None:
            await self._memory.write(memo.namespace, memo.key, memo.value)
            run.emit(MemoryWritten(namespace=memo.namespace, key=memo.key))

        memo, (_, call) = (
            Memo(namespace=namespace, key=key, value=value),
            run.call_key("write", namespace, key),
        )
        await run.through("memory.write", namespace, memo, perform, call, repeatable=True)

    async def _recall(self, namespace: str, asked: dict[str, Any]) -> list[Memo]:
        async def perform(wanted: dict[str, Any]) -> list[Memo]:
            if "query" in wanted:
                return await self._memory.search(namespace, wanted["query"], limit=wanted["limit"])
            value = await self._memory.read(namespace, wanted["key"])
            return [] if value is None else [Memo(namespace=namespace, key=wanted["key"], value=value)]

        run, (_, call) = self._run, self._run.call_key("read", namespace, asked)
        found: list[Memo] = await run.through("memory.read", namespace, asked, perform, call, repeatable=True)
        run.emit(MemoryRead(namespace=namespace, keys=tuple(memo.key for memo in found)))
        return found
