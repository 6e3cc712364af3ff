"""Which store a command means."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from stateward.engine.cli.mistakes import Mistake
from stateward.engine.runtime.archive import Archive

DEFAULT = "stateward.db"


def location(store: str | None) -> str:
    """The path or URL that --store, the environment or the default names."""
    if store == "":
        raise Mistake("--store is empty. Give it a path, such as runs.db.")
    named = store or os.environ.get("STATEWARD_STORE") or DEFAULT
    return os.path.expanduser(named) if is_file(named) else named


def is_file(where: str) -> bool:
    return "://" not in where and where != ":memory:"


@contextlib.contextmanager
def open_archive(store: str | None) -> Iterator[Archive]:
    """A store that exists already. `archive._store` is the store itself."""
    where = location(store)
    if is_file(where) and not Path(where).exists():
        raise Mistake(
            f"there is no store at {where!r}. `stateward run` makes one; "
            "name another with --store or STATEWARD_STORE."
        )
    with contextlib.closing(Archive(where)) as archive:
        yield archive
