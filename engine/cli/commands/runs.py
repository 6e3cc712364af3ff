"""`stateward runs`."""

import contextlib
from typing import Any

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.filters import (
    PAGE,
    After,
    Children,
    Filters,
    Limit,
    is_of_children,
    limit_to_read,
    say_if_more,
    unknown_state,
)
from stateward.engine.cli.stores import open_archive
from stateward.engine.core.errors import RunNotFound
from stateward.engine.core.vocabulary import Approve
from stateward.engine.runtime.outcome import Outcome

_FIELDS = (
    "id", "machine", "status", "state", "degraded", "parent", "created", "updated", "deadline", "takes", "actor",
    "metadata", "cursor",
)  # fmt: skip


def command(
    *,
    filters: Filters,
    children: Children = False,
    limit: Limit = None,
    after: After = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """List the runs in a store, newest first."""
    chosen = filters.parse()
    with open_archive(store) as archive:
        children = children or is_of_children(archive, filters.state)
        runs = archive.runs(**chosen, children=children, limit=limit_to_read(limit, as_json), after=after)
        if not runs and (unknown := unknown_state(archive, filters.state)):
            terminal.warn(unknown)
        if as_json:
            with terminal.json_lines() as emit:
                for run in runs:
                    with contextlib.suppress(RunNotFound):  # it has been deleted since it was listed
                        emit(_data(run))
        elif shown := runs[: limit or PAGE]:
            terminal.table(("ID", "MACHINE", "STATUS", "STATE", "CHANGED", "WAITS FOR"), map(_row, shown))
            say_if_more(len(runs), limit, shown[-1].cursor)
        else:
            terminal.warn("No runs.")


def _data(run: Outcome) -> dict[str, Any]:
    return {name: getattr(run, name) for name in _FIELDS} | {
        "held": run._head.phase == "held",
        "seq": run._seq,
    }


def _row(run: Outcome) -> list[terminal.Part]:
    state = (f"{run.state} (degraded)", "magenta") if run.degraded else run.state
    asking = (run.pending or [run]) if run.status == "waiting" else []
    tags = list(dict.fromkeys(tag for each in asking for tag in each.takes))
    takes = ", ".join(["resume (held)", *tags] if run._head.phase == "held" else tags)
    if any(Approve.__tag__ in each.takes and each.newer_queries for each in asking):
        takes += " (the user has written since)"
    changed = (formatting.local_time(run.updated), "dim")
    return [run.id, run.machine, formatting.status(run.status), state, changed, takes]
