"""Where records are kept: the store interface, and the stores."""

import os

from stateward.engine.core.errors import StoreError
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.postgres.address import EXAMPLE, means_postgres
from stateward.engine.journal.sqlite import SQLiteStore
from stateward.engine.journal.store import Store

Location = str | os.PathLike[str] | Store | None


def open_store(location: Location, *, create: bool = True) -> Store:
    """The store at a path or URL. None is a new one in memory."""
    if location is None or location == ":memory:":
        return MemoryStore()
    if isinstance(location, Store):
        return location
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise StoreError(f'store={location!r} is not a store. Pass a path, such as "runs.db".')
    if means_postgres(os.fspath(location)):
        from stateward.engine.journal.postgres.store import PostgresStore

        return PostgresStore(os.fspath(location), create=create)
    if isinstance(location, str) and "://" in location:
        scheme = location.partition("://")[0]
        raise StoreError(
            f'there is no store for {scheme}:// addresses. For SQLite, pass the path: "runs.db". '
            f"For PostgreSQL, write {EXAMPLE}."
        )
    return SQLiteStore(location, create=create)
