"""`stateward fork`."""

import secrets
from typing import Annotated

import typer

from stateward.engine.cli import terminal
from stateward.engine.cli.agents import reopen_agent
from stateward.engine.cli.options import (
    BaseUrlOption,
    IdArgument,
    JsonOption,
    ModelOption,
    SetOption,
    StoreOption,
    TargetOption,
)
from stateward.engine.cli.outcomes import drive
from stateward.engine.runtime.archive import check_id
from stateward.engine.runtime.outcome import Outcome


def command(
    id: IdArgument,
    at: Annotated[
        int | None,
        typer.Option(metavar="N", help="The last record to copy, as `show` numbers them. Else all."),
    ] = None,
    new_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Name the fork.")] = None,
    store: StoreOption = None,
    target: TargetOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a run up to a record, and carry on from there.

    The original is left as it was. A fork that would do an effect again says which, and waits for `resume`.
    """
    new = f"{id}-fork-{secrets.token_hex(3)}" if new_id is None else new_id
    with reopen_agent(id, store, target, model, base_url, settings, remember=False) as opened:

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

        drive(opened, new, as_json, work)
