"""Memory across runs, kept in the agent's store."""

import json

from pydantic import JsonValue

from stateward.engine.core.arguments import check_id
from stateward.engine.core.errors import NotStorable
from stateward.engine.core.run import Memo
from stateward.engine.journal import calls
from stateward.engine.journal.store import SEARCHED, Entry, Store


class StoreMemory:
    """The `Memory` that keeps each namespace in a searchable space of the store. It runs no hooks."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, namespace: str, key: str) -> JsonValue:
        space, key = SEARCHED + _checked_name(namespace, "namespace"), _checked_name(key, "key")
        found = await calls.write(self._store, lambda: self._store.entries(space, key))
        value: JsonValue = json.loads(found.get(key, "null"))
        return value

    async def write(self, namespace: str, key: str, value: JsonValue) -> None:
        memo_of(namespace, key, value)
        entry = Entry(key, None if value is None else json.dumps(value))
        await calls.write(self._store, lambda: self._store.put(SEARCHED + namespace, [entry]))

    async def search(self, namespace: str, query: str, *, limit: int = 10) -> list[Memo]:
        space = SEARCHED + _checked_name(namespace, "namespace")
        if not isinstance(query, str) or not isinstance(limit, int) or limit < 1:
            raise ValueError('write memory.search(namespace, "some words", limit=n), where n is 1 or more.')
        found = await calls.write(self._store, lambda: self._store.search(space, query, limit))
        return [Memo(namespace=namespace, key=key, value=json.loads(value)) for key, value in found.items()]


def memo_of(namespace: str, key: str, value: JsonValue) -> Memo:
    """Check that an entry can be stored and read back unchanged, or raise an error that says why not."""
    namespace, key = _checked_name(namespace, "namespace"), _checked_name(key, "key")
    try:
        memo = Memo(namespace=namespace, key=key, value=value)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise NotStorable(
            f"the value for {key!r} is not JSON data: text, finite numbers, booleans, lists, and dicts with "
            'text keys. For a pydantic model, pass model_dump(mode="json").'
        ) from None
    return memo


def _checked_name(text: str, what: str) -> str:
    return check_id(text, f"a memory's {what}")
