"""`stateward runs`."""

import dataclasses
from typing import Annotated, Any, get_args

import typer

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.errors import UsageError, did_you_mean
from stateward.engine.cli.stores import open_archive
from stateward.engine.core.records import Status
from stateward.engine.core.vocabulary import Approve
from stateward.engine.runtime.outcome import Outcome

_FIELDS = [
    "id",
    "machine",
    "status",
    "state",
    "degraded",
    "parent",
    "created",
    "updated",
    "deadline",
    "takes",
]
_PAGE = 50
_STATUSES: tuple[Status, ...] = get_args(Status)


@dataclasses.dataclass
class Filters:
    """The group of options that choose among runs."""

    status: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="STATUS", help=f"{', '.join(_STATUSES)}. May be repeated."),
    ] = None
    state: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs in this state.")] = None
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Last changed since a date, a time, or as long ago as 2h."),
    ] = None
    before: Annotated[str | None, typer.Option(metavar="TIME", help="Last changed before then.")] = None

    def parse(self) -> dict[str, Any]:
        """As arguments of `Archive.runs`."""
        statuses = [_status(word.strip()) for given in self.status or () for word in given.split(",")]
        start, end = (None if time is None else options.moment(time) for time in (self.since, self.before))
        return {"status": statuses or None, "state": self.state, "since": start, "before": end}


def command(
    *,
    filters: Filters,
    children: Annotated[bool, typer.Option("--children", help="List child runs too.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=1,
            max=10**9,
            metavar="N",
            help=f"The newest N. By default {_PAGE}, or all with --json.",
        ),
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """List the runs in a store, newest first."""
    chosen = filters.parse()
    paged = limit is None and not as_json  # a script that reads --json relies on getting every run
    limit = _PAGE + 1 if paged else limit
    with open_archive(store) as archive:
        runs = archive.runs(**chosen, children=children, limit=limit)
        rows = [] if as_json else [_row(run) for run in (runs[:_PAGE] if paged else runs)]
    if as_json:
        with terminal.json_lines() as emit:
            for run in runs:
                emit({name: getattr(run, name) for name in _FIELDS} | {"held": run._head.phase == "held"})
    elif runs:
        terminal.table(("ID", "MACHINE", "STATUS", "STATE", "CHANGED", "WAITS FOR"), rows)
        if len(rows) < len(runs):
            terminal.warn(f"These are the newest {_PAGE}. Pass --limit N for more, or --json for all.")
    else:
        terminal.warn("No runs.")


def _status(word: str) -> Status:
    if word not in _STATUSES:
        raise UsageError(
            f"{word!r} is not a status.{did_you_mean(word, _STATUSES)} Use {', '.join(_STATUSES)}."
        )
    return word


def _row(run: Outcome) -> list[terminal.Part]:
    state = (f"{run.state} (degraded)", "magenta") if run.degraded else run.state
    asking = (run.pending or [run]) if run.status == "waiting" else []
    tags = list(dict.fromkeys(tag for each in asking for tag in each.takes))
    takes = ", ".join(["resume (held)", *tags] if run._head.phase == "held" else tags)
    if any(Approve.__tag__ in each.takes and each.newer_queries for each in asking):
        takes += " (the user has written since)"
    changed = (formatting.local_time(run.updated), "dim")
    return [run.id, run.machine, formatting.status(run.status), state, changed, takes]
