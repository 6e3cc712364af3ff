"""A user's filters on runs, checked and made into a `Query`."""

import json
import math
import numbers
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

from stateward.engine.core.arguments import check_id
from stateward.engine.core.records import Status
from stateward.engine.journal.store import Head, Query
from stateward.engine.loop import clock

Moment = datetime | timedelta | float
"""A time, a time ago, or seconds since 1970."""

_CURSOR = re.compile(r"c([0-9]{1,18})")
_MAX_NAMES = 20


def make_query(
    root: str | None,
    *,
    status: Status | Collection[Status] | None = None,
    state: str | None = None,
    machine: str | None = None,
    actor: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    since: Moment | None = None,
    before: Moment | None = None,
    children: bool = False,
    inbox: bool = False,
    limit: int | None = None,
    after: str | None = None,
) -> Query:
    """The inbox always has children. It reads the clock, so call it on the loop: a thread sees no virtual one."""
    if not isinstance(status, Iterable | None):
        raise _wrong_type("status", status, "status='waiting', or a list of statuses")
    if not isinstance(state, str | None):
        raise _wrong_type("state", state, "one name, as in state='handed_over'")
    if isinstance(children, str):
        raise _wrong_type("children", children, "children=True")
    statuses = None if status is None else [status] if isinstance(status, str) else list(status)
    if not set(statuses or ()) <= set(get_args(Status)):
        raise ValueError(f"status={status!r} is not among: {', '.join(get_args(Status))}.")
    return Query(
        root,
        statuses,
        state,
        top_level=not (children or inbox),
        since=_time(since, "since"),
        before=_time(before, "before"),
        limit=None if limit is None else _limit(limit),
        machine=machine,
        actor=None if actor is None else check_id(actor, "actor"),
        metadata=None if metadata is None else _as_stored(metadata) or None,
        inbox=inbox,
        below=None if after is None else _number(after),
    )


def cursor_of(head: Head) -> str | None:
    """Where a list goes on after this run, even if the run is deleted. None unless the head came from a list."""
    return f"c{head.number}" if head.number else None


def _number(cursor: str) -> int:
    if not (isinstance(cursor, str) and (found := _CURSOR.fullmatch(cursor))):
        raise ValueError(
            f"after={repr(cursor)[:60]} is not a cursor. Pass the `cursor` of the last run of the page before."
        )
    return int(found[1])


def _as_stored(metadata: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(metadata, Mapping) or len(metadata) > _MAX_NAMES:
        raise ValueError(
            f"metadata={repr(metadata)[:60]} must be a dict of up to {_MAX_NAMES} names, such as {{'customer': 17}}."
        )
    try:
        return dict(json.loads(json.dumps(dict(metadata), allow_nan=False)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"metadata= must be plain JSON data, as a run's is: {error}.") from None


def _wrong_type(name: str, value: object, right: str) -> TypeError:
    return TypeError(
        f"{name}={repr(value)[:60]} is of the wrong type, {type(value).__name__}. Write {right}."
    )


def _limit(limit: object) -> int:
    right = "limit=50, or leave it out for all"
    if isinstance(limit, bool) or not isinstance(limit, numbers.Integral):
        raise _wrong_type("limit", limit, right)
    if int(limit) < 0:
        raise ValueError(f"limit={limit} is negative. Write {right}.")
    return int(limit)


def _time(moment: object, name: str) -> float | None:
    if isinstance(moment, timedelta):
        return clock.now() - moment.total_seconds()
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if moment is None:
        return None
    right = f"{name}=timedelta(hours=2) for that long ago, {name}=datetime(2026, 3, 1), or seconds since 1970"
    if isinstance(moment, bool) or not isinstance(moment, numbers.Real):
        raise _wrong_type(name, moment, right)
    if math.isnan(moment):
        raise ValueError(f"{name}=nan is not a time. Write {right}.")
    return float(moment)
