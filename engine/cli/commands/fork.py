"""`stateward fork`."""

import secrets
from typing import Annotated

import typer

from stateward.engine.cli import options, terminal
from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.reporting import run_and_report
from stateward.engine.core.arguments import check_id
from stateward.engine.runtime.outcome import Outcome


def command(
    id: options.RunId,
    at: Annotated[
        int | None,
        typer.Option(metavar="N", help="The last record to copy, as `show` numbers them. Else all."),
    ] = None,
    new_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Name the fork.")] = None,
    store: options.Store = None,
    target: options.RunTarget = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Copy a run up to a record, and carry on from there.

    The original is left as it was. A fork that would do an effect again says which, and waits for `resume`.
    """
    new = f"{id}-fork-{secrets.token_hex(3)}" if new_id is None else new_id
    with reopen_agent(id, store, target, model, base_url, settings, save_target=False) as opened:

        def work() -> Outcome:
            with opened.starting(check_id(new, "--id")):
                fork = opened.agent.fork(id, at=at, new_id=new)
            if fork.repeats:
                terminal.say(
                    (f"After that point {id} had these effects, which the fork may do again:", "yellow")
                )
            for effect in fork.repeats:
                terminal.say(f"  {effect}")
            return fork

        run_and_report(opened, new, as_json, work)
