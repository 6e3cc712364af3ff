"""Memory across runs, kept in the agent's store."""

import json

from pydantic import JsonValue

from stateward.engine.core.run import Memo
from stateward.engine.journal.store import SEARCHED, Entry, Store
from stateward.engine.loop.threads import in_thread


class StoreMemory:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, namespace: str, key: str) -> JsonValue:
        found = await in_thread(lambda: self._store.entries(SEARCHED + namespace, key))
        value: JsonValue = json.loads(found.get(key, "null"))
        return value

    async def write(self, namespace: str, key: str, value: JsonValue) -> None:
        entry = Entry(key, None if value is None else json.dumps(value))
        await in_thread(lambda: self._store.put(SEARCHED + namespace, [entry]))

    async def search(self, namespace: str, query: str, *, limit: int = 10) -> list[Memo]:
        found = await in_thread(lambda: self._store.search(SEARCHED + namespace, query, limit))
        return [Memo(namespace=namespace, key=key, value=json.loads(value)) for key, value in found.items()]
