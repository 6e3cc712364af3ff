"""A new run that shares another's past, and may differ from it in one event."""

import os

from stateward.engine.core.arguments import check_id
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.records import Sender
from stateward.engine.journal.starters import top_of
from stateward.engine.journal.store import Head, not_found
from stateward.engine.runtime.forks.point import NOTHING, Point
from stateward.engine.runtime.services import Services

__all__ = ["NOTHING", "fork", "top_of"]


def fork(
    services: Services, id: str, at: int | None, new: str | None, replacement: object, hold: bool, by: Sender
) -> Head:
    """Write the fork. If it has work that would repeat an effect, it is held until someone resumes it."""
    from stateward.engine.runtime.forks.copying import Copy  # only a program that forks loads it

    store, original = services.store, services.store.head(id)
    if original is None:
        raise not_found(id)
    replaces = replacement is not NOTHING
    if replaces and at is None:
        raise TypeError("say which record to replace. Pass at=, with its seq from outcome.records.")
    at = original.seq if at is None else at
    if not isinstance(at, int) or not 1 <= at <= original.seq:
        raise ValueError(f"run {id!r} has records 1 to {original.seq}, so it cannot be forked at {at!r}.")
    top = top_of(store, original) if replaces else original
    new = check_id(new or f"{top.id}-fork-{os.urandom(3).hex()}")
    taken = f"run {new!r} already exists. Give the fork another id."
    if store.head(new) is not None:
        raise EventRefused(taken)
    point = Point(id, at, store.records(id, at - 1, at)[0].time, replacement, by)
    writes = Copy(services, point, top, new).writes(hold)
    services.register_graphs()
    if not all(store.commit(writes)):
        raise EventRefused(taken)
    return writes[0].head
