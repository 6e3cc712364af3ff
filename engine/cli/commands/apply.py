"""`stateward apply`."""

import dataclasses
import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

from stateward.engine.cli import formatting, options, terminal
from stateward.engine.cli.agents import reopen_agent, saved_target
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.events import event_class, parse, read_text
from stateward.engine.cli.filters import (
    STARTED_BY,
    STARTED_WITH,
    Children,
    Filters,
    is_of_children,
    unknown_state,
)
from stateward.engine.cli.stores import open_archive
from stateward.engine.console.unread import must_be_read
from stateward.engine.core.errors import StatewardError
from stateward.engine.core.records import ENDED
from stateward.engine.core.vocabulary import Approve
from stateward.engine.journal.cautions import Cautions
from stateward.engine.journal.filters import make_query
from stateward.engine.journal.starters import top_of
from stateward.engine.journal.status import current_heads
from stateward.engine.journal.store import Head
from stateward.engine.runtime.applying import Action, Applied, Seen, left_out
from stateward.engine.runtime.archive import Archive

_BY_NAME: dict[str, Action] = {"resume": "resume", "cancel": "cancel"}
_COLOURS = {
    "done": "green",
    "still_failing": "red",
    "moved": "yellow",
    "left_out": "yellow",
    "refused": "red",
    "error": "red",
}


@dataclasses.dataclass
class Selection(Filters):
    """The filters without the names --actor and --metadata, which here say who is acting."""

    started_by: Annotated[str | None, typer.Option("--started-by", metavar="NAME", help=STARTED_BY)] = None
    started_with: Annotated[str | None, typer.Option("--started-with", metavar="JSON", help=STARTED_WITH)] = (
        None
    )
    children: Children = False
    inbox: Annotated[bool, typer.Option("--inbox", help="Only runs that wait for a person.")] = False
    every: Annotated[
        bool, typer.Option("--all", help="Choose every run that has not ended, without a filter.")
    ] = False
    listed: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Choose the runs in a file that `runs --json` or `inbox --json` wrote.",
        ),
    ] = None

    def count(self, archive: Archive, actor: str | None) -> tuple[dict[str, Seen], list[Head]]:
        """What is known of each run, or was when it was listed; and the heads of those that exist."""
        store = archive._store
        if self.listed is not None:
            if dataclasses.replace(self, listed=None) != Selection():
                raise UsageError("--from takes no filters. Give them to the command that makes the list.")
            seen = _read_list(self.listed)
            return seen, list(filter(None, map(store.head, seen)))
        chosen = self.parse()
        if not (self.every or self.inbox or any(value not in (None, {}) for value in chosen.values())):
            raise UsageError(
                "no runs were chosen. Pass a filter, --from FILE, or --all for every run. Here --actor and --metadata "
                "say who is acting: for the runs that somebody started, "
                f"pass --started-by {shlex.quote(actor or 'NAME')}."
            )
        children = self.children or is_of_children(archive, self.state)
        heads = current_heads(store, make_query(None, **chosen, children=children, inbox=self.inbox))
        if not heads and (unknown := unknown_state(archive, self.state)):
            raise UsageError(unknown)
        heads = [head for head in heads if head.status not in ENDED]
        return {head.id: Seen(head.seq) for head in heads}, heads


def command(
    action: Annotated[
        str, typer.Argument(metavar="ACTION", help="resume, cancel, or an event such as Approve.")
    ],
    fields: Annotated[
        str,
        typer.Argument(metavar="JSON", help="The event's fields, as a JSON object.", show_default=False),
    ] = "{}",
    *,
    selection: Selection,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="With cancel: why, for the journal.", show_default=False)
    ] = "",
    actor: options.Actor = None,
    metadata: options.Metadata = None,
    store: options.Store = None,
    target: options.RunTarget = None,
    settings: options.Settings,
    as_json: options.Json = False,
) -> None:
    """Send an event to many runs, or resume or cancel them.

    It counts the runs and asks for confirmation. A run that changes after it was counted is left alone. Approve
    leaves out a call that may repeat an effect, or whose user has written again. Every action but cancel leaves out
    a held fork that may repeat an effect.
    """
    known, given = options.metadata(metadata), settings.parse()
    if (reason and action != "cancel") or (fields != "{}" and action in _BY_NAME):
        raise UsageError("--reason is for `cancel`, and JSON is for an event.")
    with open_archive(store) as archive:
        seen, heads = selection.count(archive, actor)
        ready = [head for head in heads if head.seq == seen[head.id].seq and head.status not in ENDED]
        unread = {} if action == "cancel" else must_be_read(archive._store, ready, action == Approve.__tag__)
        groups = _by_target(archive, [head for head in heads if head.id not in unread])
    if not seen:
        terminal.warn("No runs that have not ended.")
        return
    _announce(action, ready, unread, len(seen) - len(ready))
    if len(ready) > len(unread):
        if actor is None:
            terminal.warn("The journal will name no actor for this. Pass --actor NAME to record who did it.")
        if not yes:
            _confirm()

    def results() -> Iterator[Applied]:
        for id in sorted(seen.keys() - {head.id for head in heads}):
            yield Applied(id, "error", f"there is no run {id!r} in this store.")
        yield from (left_out(id, found) for id, found in unread.items())
        for ids in groups:
            try:
                with reopen_agent(ids[0], store, target, given, save_target=False) as opened:
                    agent, what = opened.agent, _BY_NAME.get(action)
                    what = what or parse([event_class(agent.machine, action)], fields)
                    runs = {id: seen[id] for id in ids}
                    done = agent.apply(runs, what, actor=actor, metadata=known, reason=reason)
            except StatewardError as error:
                if len(groups) == 1:
                    raise
                done = [Applied(id, "error", str(error)) for id in ids]
            yield from done

    counts, to_read = Counter[str](), None
    with terminal.json_lines_if(as_json) as emit:
        for each in results():
            counts[each.result] += 1
            if each.result == "left_out":
                to_read = to_read or each.id
            if emit:
                emit(dataclasses.asdict(each))
            else:
                told = terminal.one_line(each.message or f"now {each.status} in {each.state}", 300)
                terminal.say(each.id, "  ", (_in_words(each.result), _COLOURS[each.result]), "  ", told)
    if to_read:
        show = formatting.command("show", to_read, store=store)
        terminal.warn(f"To read one that was left out, and see how to answer it singly: {show}")
    terminal.warn(", ".join(f"{count:,} {_in_words(result)}" for result, count in counts.items()) + ".")
    raise typer.Exit(1 if counts.keys() - {"done", "moved"} else 0)


def _in_words(result: str) -> str:
    return result.replace("_", " ")


def _announce(action: str, ready: list[Head], unread: dict[str, Cautions], stale: int) -> None:
    """Say how many runs it would act on, and apart from them how many it leaves out."""
    heads = [head for head in ready if head.id not in unread]
    terminal.warn(f"{action}: {formatting.count(len(heads), 'run')}{_where(heads)}.")
    warned = sum(bool(found.warning) for found in unread.values())
    for count, why in (
        (warned, "that may repeat an effect. Read each, and answer it singly"),
        (len(unread) - warned, "whose user has written since. Read each, and answer it singly"),
        (stale, "that moved after the list was made, ended or cannot be found"),
    ):
        if count:
            terminal.warn(f"Left out: {count:,} {why}.")


def _read_list(source: str) -> dict[str, Seen]:
    seen = {}
    for number, line in enumerate(read_text(source).splitlines(), 1):
        try:
            listed = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            listed = line
        match listed:
            case {"id": str(id), "seq": int(seq), "newer_queries": list(queries)}:
                seen[id] = Seen(seq, queries)
            case {"id": str(id), "seq": int(seq)}:
                seen[id] = Seen(seq)
            case _ if line.strip():
                raise UsageError(
                    f"line {number} of --from has no id and seq. Give it lines of `stateward runs --json`."
                )
    return seen


def _by_target(archive: Archive, heads: list[Head]) -> list[list[str]]:
    """The ids that one agent can act on together: their families were started from one target, on one backend."""
    groups = defaultdict(list)
    for head in heads:
        target = saved_target(archive._store, top_of(archive._store, head).id)
        groups[head.root, repr(target), head.is_remote].append(head.id)
    return list(groups.values())


def _where(heads: list[Head]) -> str:
    states = Counter(head.state for head in heads).most_common()
    parts = [f"{count:,} in {state}" for state, count in states[:5]] + ["..."] * (len(states) > 5)
    return f" ({', '.join(parts)})" if parts else ""


def _confirm() -> None:
    terminal.warn("Go ahead? [y/N]")
    try:
        answer = input().strip().lower()
    except (EOFError, UnicodeError):
        answer = ""
    if answer not in ("y", "yes"):
        raise UsageError("nothing was done. To go ahead without being asked, pass --yes.")
