"""docs/reference/cli.md describes the options that the commands really have."""

import re
from pathlib import Path

import typer

from stateward.engine import cli

PAGE = (Path(__file__).parents[3] / "docs/reference/cli.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^#{2,3} ([^\n]+)\n(.*?)(?=^#{2,3} |\Z)", PAGE, re.MULTILINE | re.DOTALL))
SHARED = ("Settings", "Common options", "Filters", "Drawing options")


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def described(command):
    """The flags in a command's section, and in the groups of options that it says it takes."""
    text = SECTIONS[command]
    groups = [name for name in SHARED if f"[{name.lower()}](#" in text]
    lent = described("runs") if "the options of [`runs`]" in text else set()
    return flags_in(text).union(lent, *(flags_in(SECTIONS[name]) for name in groups))


def test_each_option_is_described_under_its_command_and_no_other_is_named():
    commands = typer.main.get_command(cli._program("")).commands
    real = {
        name: flags_in(
            " ".join(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))
        )
        for name, command in commands.items()
    }
    assert {name: missing for name, flags in real.items() if (missing := flags - described(name))} == {}
    assert flags_in(PAGE) - set().union(*real.values()) == {"--help", "--version"}
