"""`stateward chat`."""

import secrets
from typing import Annotated

import typer

from stateward.engine.cli import options, stores
from stateward.engine.cli.agents import open_agent, reopen_agent
from stateward.engine.cli.chat_session import ChatSession
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.targets import Target


def command(
    target: Annotated[
        str | None,
        typer.Argument(metavar="TARGET", help="A machine that takes queries. Default: assistant."),
    ] = None,
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="The id of a chat to continue, or for the new one."),
    ] = None,
    *,
    settings: options.Settings,
    store: options.Store = None,
    actor: options.Actor = None,
) -> None:
    """Talk to an assistant in the terminal.

    Answers are streamed, and you are asked about approvals and tools' questions. Ctrl-C stops the answer under
    way. Ctrl-D leaves, and --id continues the chat later.
    """
    known = id is not None and stores.has_run(store, id)
    given = Target(target or "assistant", settings.parse())
    if not known and given.name == "assistant" and "model" not in given.settings:
        absent = "" if id is None else f"the store has no run {id!r}, and "
        raise UsageError(f"{absent}a new chat needs a model. Pass one, such as --model ollama:qwen3.")
    id = id or f"chat-{secrets.token_hex(3)}"
    with reopen_agent(id, store, target, given.settings) if known else open_agent(given, store) as opened:
        raise typer.Exit(ChatSession(opened, id, actor).run(known))
