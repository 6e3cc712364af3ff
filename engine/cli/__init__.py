"""The `stateward` command. Each module in `commands` defines one subcommand, as a function called `command`."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from stateward.engine.cli import commands, terminal
from stateward.engine.cli.errors import explain_error

_INTERRUPTED = 130

_FIRST = ("demo", "run", "chat", "send", "runs", "show", "draw", "diff", "check", "rehearse", "serve")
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
    modules = {found.name.rstrip("_"): found.name for found in pkgutil.iter_modules(commands.__path__)}
    names = [*(name for name in _FIRST if name in modules), *sorted(modules.keys() - _FIRST)]
    for name in [wanted] if wanted in modules else names:
        program.command(name)(importlib.import_module(f"{commands.__name__}.{modules[name]}").command)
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
