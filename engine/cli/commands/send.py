"""`stateward send`."""

from typing import Annotated

import typer

from stateward.engine.cli import options
from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.events import event_class, parse, read_text
from stateward.engine.cli.reporting import exit_status, run_and_report
from stateward.engine.loop import clock
from stateward.engine.runtime.outcome import Outcome


def command(
    id: options.RunId,
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The event's name, such as Approve.")],
    fields: Annotated[
        str,
        typer.Argument(
            metavar="[JSON]", help="Its fields; or @FILE, or - for standard input.", show_default=False
        ),
    ] = "{}",
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="KEY", help="Do nothing if the run has had an event with this key."),
    ] = None,
    actor: options.Actor = None,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Record the event, and leave the work to `serve` or `resume`.")
    ] = False,
    store: options.Store = None,
    target: options.RunTarget = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Give a run an event, such as an approval."""
    text = read_text(fields.removeprefix("@")) if fields == "-" or fields.startswith("@") else fields
    with reopen_agent(id, store, target, model, base_url, settings) as opened:
        agent = opened.agent
        given = parse([event_class(agent.machine, event)], text)

        def work() -> Outcome:
            before = agent.get(id)
            overdue = before.deadline is not None and before.deadline <= clock.now()
            suspended = before.status == "waiting" and bool(before.takes or before.pending) and not overdue
            if no_wait and suspended:
                # Record the event but start no activity, which this process would abandon as it exits.
                agent._local.begin_stopping()
            return agent.send(id, given, key=key, actor=actor, wait=not no_wait)

        run_and_report(opened, id, as_json, work, lambda outcome: 0 if no_wait else exit_status(outcome))
