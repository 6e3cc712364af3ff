"""Inputs for shop.py, and what the store then holds."""

from tests.support.cli import stateward

PEN = '{"item": "pen"}'
PIANO = '{"item": "piano", "price": 900}'  # waits for approval
ANVIL = '{"item": "anvil"}'  # fails
SLOW = '{"item": "slow"}'  # works from when it makes the file "begun" until there is a file "go on"


def shown(id, *options):
    return stateward("show", id, "--json", *options).lines[0]


def listed(*options):
    return [run["id"] for run in stateward("runs", "--json", *options).lines]
