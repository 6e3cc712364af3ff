"""The options that choose among runs, which `runs`, `inbox`, `apply` and `eval` share."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Annotated, Any, get_args

import typer

from stateward.diagrams.graph import Graph, Node
from stateward.engine.cli import options, terminal
from stateward.engine.cli.errors import UsageError, did_you_mean
from stateward.engine.core.records import Status
from stateward.engine.journal.store import GRAPHS
from stateward.engine.runtime.archive import Archive

PAGE = 50
STARTED_BY = "Only runs that this actor started."
STARTED_WITH = """Only runs started with this metadata, such as '{"customer": 17}'."""
_STATUSES: tuple[Status, ...] = get_args(Status)

Limit = Annotated[
    int | None,
    typer.Option(
        "--limit",
        "-n",
        min=1,
        max=10**9,
        metavar="N",
        help=f"List only the newest N. Default: {PAGE}, or all with --json.",
    ),
]
After = Annotated[
    str | None,
    typer.Option(
        "--after", metavar="CURSOR", help="List the next page. The page before it gives the cursor."
    ),
]
Children = Annotated[bool, typer.Option("--children", help="Include child runs.")]


@dataclasses.dataclass
class InboxFilters:
    """The group of options that choose among the runs that wait."""

    state: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs in this state.")] = None
    started_by: Annotated[
        str | None, typer.Option("--started-by", "--actor", metavar="NAME", help=STARTED_BY)
    ] = None
    started_with: Annotated[
        str | None, typer.Option("--started-with", "--metadata", metavar="JSON", help=STARTED_WITH)
    ] = None
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Only runs last changed since this date or time, or within a period such as 2h.",
        ),
    ] = None
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only runs last changed before this time.")
    ] = None

    def parse(self) -> dict[str, Any]:
        """As arguments of `Archive.inbox`."""
        start, end = (None if time is None else options.moment(time) for time in (self.since, self.before))
        metadata = options.metadata(self.started_with, "--started-with")
        return {
            "state": self.state,
            "actor": self.started_by,
            "metadata": metadata,
            "since": start,
            "before": end,
        }


@dataclasses.dataclass
class Filters(InboxFilters):
    """The group of options that choose among all runs."""

    status: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help=f"Only runs with this status: {', '.join(_STATUSES)}. May be repeated.",
        ),
    ] = None

    def parse(self) -> dict[str, Any]:
        """As arguments of `Archive.runs`."""
        statuses = [_status(word.strip()) for given in self.status or () for word in given.split(",")]
        return super().parse() | {"status": statuses or None}


def is_of_children(archive: Archive, state: str | None) -> bool:
    """Whether only children can be meant by this --state, since no top-level run is in it."""
    return state is not None and not archive.runs(state=state, limit=1)


def unknown_state(archive: Archive, state: str | None) -> str:
    """If no stored machine has this --state: a sentence that says so, with the nearest. Otherwise nothing."""
    graphs = () if state is None else archive._store.entries(GRAPHS).values()
    nodes = [node for graph in graphs for node in _nodes(json.loads(graph))]
    names = sorted({node["name"] for node in nodes if node["kind"] != "group"})
    if state is None or not names or state in names:
        return ""
    if members := sorted({node["name"] for node in nodes if node["parent"] == state}):
        return f"{state!r} is a group, and --state takes one of its states: {', '.join(members)}."
    return f"No machine in this store has a state {state!r}.{did_you_mean(state, names)}"


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in graph["states"]:
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def limit_to_read(limit: int | None, as_json: bool) -> int | None:
    """For a table, one more than is shown, to know whether there are more. A script relies on getting all."""
    return limit if as_json else (limit or PAGE) + 1


def say_if_more(found: int, limit: int | None, cursor: str | None) -> None:
    if found > (limit or PAGE):
        terminal.warn(
            f"These are the newest {limit or PAGE}. Pass --limit N for more, or --json for all. "
            f"For the next page, add --after {cursor}."
        )


def _status(word: str) -> Status:
    if word not in _STATUSES:
        raise UsageError(
            f"{word!r} is not a status.{did_you_mean(word, _STATUSES)} Use {', '.join(_STATUSES)}."
        )
    return word
