"""Which store a command means, and finding a run in it."""

import os
from pathlib import Path

from stateward.engine.cli.errors import UsageError
from stateward.engine.core.errors import RunNotFound, StoreError
from stateward.engine.runtime.archive import Archive
from stateward.engine.runtime.outcome import Outcome


def location(store: str | None) -> str:
    """The path or URL that --store, the environment or the default names."""
    if store == "":
        raise UsageError("--store is empty. Give it a path, such as runs.db.")
    named = store or os.environ.get("STATEWARD_STORE") or "stateward.db"
    return os.path.expanduser(named) if is_file(named) else named


def absolute_location(store: str | None) -> str:
    """A location that still names the same store after a change of directory."""
    return os.path.abspath(where) if is_file(where := location(store)) else where


def is_file(where: str) -> bool:
    return "://" not in where and where != ":memory:"


def open_archive(store: str | None) -> Archive:
    """Open a store that must exist already."""
    where = location(store)
    if is_file(where) and not Path(where).exists():
        raise UsageError(
            f"there is no store at {where!r}. `stateward run` makes one; "
            "name another with --store or STATEWARD_STORE."
        )
    return Archive(where)


def has_run(store: str | None, id: str) -> bool:
    """Also False if the store cannot be read. That error is reported later, when it is opened for writing."""
    try:
        with open_archive(store) as archive:
            archive.get(id)
    except (RunNotFound, StoreError, UsageError):
        return False
    return True


def root_of(archive: Archive, outcome: Outcome) -> Outcome:
    """The run itself, or the one that it descends from."""
    return outcome if outcome.parent is None else root_of(archive, archive.get(outcome.parent))
