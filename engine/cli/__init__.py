"""The `stateward` command. Only the subcommand that is asked for is imported."""

import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from stateward.engine.cli import options, terminal
from stateward.engine.cli.errors import explain_error

_INTERRUPTED = 130

_COMMANDS = {
    "demo": "demo:command",
    "run": "run:command",
    "chat": "chat:command",
    "send": "control:send",
    "runs": "runs:command",
    "inbox": "inbox:command",
    "show": "show:command",
    "draw": "draw:command",
    "diff": "diff:command",
    "check": "check:command",
    "rehearse": "rehearse:command",
    "eval": "evaluation:command",
    "serve": "serving:serve",
    "apply": "apply:command",
    "cancel": "control:cancel",
    "compare": "compare:command",
    "delete": "manage:delete",
    "export": "manage:export",
    "fork": "control:fork",
    "health": "health:command",
    "import": "manage:import_",
    "make-test": "make_test:command",
    "prune": "manage:prune",
    "resume": "control:resume",
    "worker": "serving:worker",
}
"""Each subcommand's function in the `commands` package, in the order that `--help` lists them."""
_EPILOG = "Start with `stateward demo`. Exit status: 0 done, 1 failed, 2 bad usage or input, 3 waiting."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with terminal.opened():
        try:
            typer.main.get_command(_program(words[0])).main(words, prog_name="stateward")
        except SystemExit as stop:
            if isinstance(stop.code, str):
                terminal.error(stop.code)
                return 1
            return stop.code or 0
        except KeyboardInterrupt:
            return _INTERRUPTED
        except (Exception, BaseExceptionGroup) as error:
            if os.environ.get("STATEWARD_TRACEBACK"):
                raise
            message, status = explain_error(error)
            terminal.error(message)
            return status
    return 0


def _program(wanted: str) -> typer.Typer:
    program = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    program.callback(epilog=_EPILOG)(_top)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        command = pkgutil.resolve_name(f"{__name__}.commands.{_COMMANDS[name]}")
        program.command(name)(options.expand_groups(command))
    return program


def _version(asked: bool) -> None:
    if asked:
        terminal.say(f"stateward {metadata.version('stateward')}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run, inspect and draw agents that are explicit state machines."""
