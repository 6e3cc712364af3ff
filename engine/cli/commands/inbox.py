"""`stateward inbox`."""

import dataclasses
from typing import Any

from stateward.engine.cli import answering, formatting, options, terminal
from stateward.engine.cli.filters import (
    PAGE,
    After,
    InboxFilters,
    Limit,
    limit_to_read,
    say_if_more,
    unknown_state,
)
from stateward.engine.cli.stores import open_archive
from stateward.engine.journal.inbox_items import InboxItem

_TRIED = 3
"""How many of the latest attempts are printed. --json has more."""


def command(
    *,
    filters: InboxFilters,
    limit: Limit = None,
    after: After = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """List the runs that wait for a person, newest first."""
    chosen = filters.parse()
    with open_archive(store) as archive:
        items = archive.inbox(**chosen, limit=limit_to_read(limit, as_json), after=after)
        if not items and (unknown := unknown_state(archive, filters.state)):
            terminal.warn(unknown)
    if as_json:
        with terminal.json_lines() as emit:
            for item in items:
                emit(dataclasses.asdict(item))
    elif items:
        shown = items[: limit or PAGE]
        for item in shown:
            _show(item)
        terminal.warn(
            f"To see one, and how to answer it: {formatting.command('show', shown[0].id, store=store)}"
        )
        say_if_more(len(items), limit, shown[-1].cursor)
    else:
        terminal.warn("Nothing waits for a person.")


def _of_doubt(call: dict[str, Any]) -> list[tuple[str, str]]:
    return [("in doubt", answering.call_line(call)), ("  because", call["why"]), ("  key", call["key"])]


def _show(item: InboxItem) -> None:
    whose = f" for {item.actor}" if item.actor else ""
    since = f"in {item.state}{whose}, since {formatting.local_time(item.updated)}"
    terminal.say(
        (item.id, "bold"),
        "  ",
        (item.kind.replace("_", " "), "yellow"),
        " ",
        (terminal.one_line(since), "dim"),
    )
    lines = [
        ("asks", item.asked),
        ("approvers", item.approvers),
        ("why", item.why),
        *(line for call in item.in_doubt for line in _of_doubt(call)),
        *(("tried", attempt) for attempt in item.tried[-_TRIED:]),
        *(("the user has since written", query) for query in item.newer_queries),
        ("until", "" if item.deadline is None else formatting.local_time(item.deadline)),
    ]
    for label, text in lines:
        if text:
            terminal.say((f"  {label}: ", "dim"), terminal.one_line(text, 300))
