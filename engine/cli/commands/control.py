"""The commands that act on one stored run: `send`, `resume`, `fork` and `cancel`."""

import secrets
from typing import Annotated

import typer

from stateward.engine.cli import options, terminal
from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.events import event_class, parse, read_text
from stateward.engine.cli.reporting import exit_status, run_and_report
from stateward.engine.core.arguments import check_id
from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.typed_text import TypedText
from stateward.engine.loop import clock
from stateward.engine.runtime.forks import NOTHING, top_of
from stateward.engine.runtime.outcome import Outcome


def send(
    id: options.RunId,
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The event's name, such as Approve.")],
    fields: Annotated[
        str,
        typer.Argument(
            metavar="JSON",
            help="Its fields as a JSON object, or @FILE, or - for standard input.",
            show_default=False,
        ),
    ] = "{}",
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="KEY", help="Do nothing if the run has had an event with this key."),
    ] = None,
    actor: options.Actor = None,
    metadata: options.Metadata = None,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Record the event, and leave the work to `serve` or `resume`.")
    ] = False,
    store: options.Store = None,
    target: options.RunTarget = None,
    *,
    settings: options.Settings,
    as_json: options.Json = False,
) -> None:
    """Send an event to a run, such as an approval."""
    text = read_text(fields.removeprefix("@")) if fields == "-" or fields.startswith("@") else fields
    known = options.metadata(metadata)
    with reopen_agent(id, store, target, settings.parse()) as opened:
        agent = opened.agent
        given = parse([event_class(agent.machine, event)], text)

        def work() -> Outcome:
            before = agent.get(id)
            overdue = before.deadline is not None and before.deadline <= clock.now()
            suspended = before.status == "waiting" and bool(before.takes or before.pending) and not overdue
            if no_wait and suspended:
                # Record the event but start no activity, which this process would abandon as it exits.
                agent._local.begin_stopping()
            after = agent.send(id, given, key=key, actor=actor, metadata=known, wait=not no_wait)
            # With a --key that the run has had, nothing is recorded.
            if isinstance(given, CallChecked) and not as_json and after._head.seq > before._head.seq:
                found = "happened" if given.happened else "did not happen"
                terminal.say(f"Recorded that the call {given.key} {found}.")
            return after

        run_and_report(opened, id, as_json, work, lambda outcome: 0 if no_wait else exit_status(outcome))


def resume(
    id: options.RunId,
    store: options.Store = None,
    target: options.RunTarget = None,
    *,
    settings: options.Settings,
    as_json: options.Json = False,
) -> None:
    """Continue a run after a crash, an overdue timer or a fork."""
    with reopen_agent(id, store, target, settings.parse()) as opened:
        run_and_report(opened, id, as_json, lambda: opened.agent.resume(id))


def fork(
    id: options.RunId,
    at: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The last record to copy, or the one to replace, as `show` numbers them. Default: copy all.",
        ),
    ] = None,
    new_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The id for the fork.")] = None,
    replace: Annotated[
        str | None,
        typer.Option(
            "--replace",
            metavar="VALUE",
            help="In place of record N: a reply's text, a result's JSON, or an event's name and JSON.",
        ),
    ] = None,
    hold: Annotated[bool, typer.Option("--hold", help="Do no work until `resume`.")] = False,
    actor: options.Actor = None,
    metadata: options.Metadata = None,
    store: options.Store = None,
    target: options.RunTarget = None,
    *,
    settings: options.Settings,
    as_json: options.Json = False,
) -> None:
    """Copy a run up to a record, and continue the copy from there.

    The original is left as it was. A fork that may repeat an effect lists it, and waits for `resume`.
    """
    if replace is not None and at is None:
        raise UsageError("--replace needs --at N, the record to replace. `stateward show` numbers them.")
    replacement = NOTHING if replace is None else TypedText(replace)
    known = options.metadata(metadata)
    with reopen_agent(id, store, target, settings.parse(), save_target=False) as opened:
        top = id if replace is None else top_of(opened.agent._store, opened.agent.get(id)._head).id
        new = f"{top}-fork-{secrets.token_hex(3)}" if new_id is None else new_id

        def work() -> Outcome:
            with opened.starting(check_id(new, "--id")):
                fork = opened.agent.fork(
                    id, at=at, new_id=new, replace=replacement, hold=hold, actor=actor, metadata=known
                )
            if fork.repeats:
                terminal.say(
                    (f"After that point {id} had these effects, which the fork may do again:", "yellow")
                )
            for effect in fork.repeats:
                terminal.say(f"  {effect}")
            return fork

        run_and_report(opened, new, as_json, work)


def cancel(
    id: options.RunId,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why, for the journal.", show_default=False)
    ] = "",
    actor: options.Actor = None,
    store: options.Store = None,
    target: options.RunTarget = None,
    as_json: options.Json = False,
) -> None:
    """End a run and its children.

    Their work stops, in whichever process it is. A run that has ended is left as it is.
    """
    with reopen_agent(id, store, target, {}) as opened:
        agent = opened.agent
        run_and_report(opened, id, as_json, lambda: agent.cancel(id, reason=reason, actor=actor), lambda _: 0)
