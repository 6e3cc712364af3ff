"""The words that say which work is safe to repeat.

A picture marks either the states that are repeatable or those that are not, and its heading says which.
"""

from collections.abc import Sequence

from stateward.diagrams import labels
from stateward.diagrams.folding import is_large
from stateward.diagrams.table import State, Table


def is_implied(table: Table) -> bool:
    """Whether "repeatable" would fill so many boxes that the other states are marked instead.

    It depends on the machine alone, so that no option of a picture changes what an unmarked box means.
    """
    flags = [state.node["repeatable"] for state in table.states.values() if state.node["kind"] == "working"]
    return is_large(table) and sum(flags) >= 3 and 2 * sum(flags) > len(flags)


def convention(table: Table) -> list[str]:
    """The line for the heading, unless no state does work."""
    works = any(state.node["kind"] == "working" for state in table.states.values())
    return [f"unmarked work is {'' if is_implied(table) else 'not '}repeatable"] * works


def exceptions(state: State | None, hidden: Sequence[State] = (), limit: int = 1000) -> list[str]:
    """For a box that reads as repeatable, what in it is not: its state's tools, the `hidden` states and theirs."""
    found = [
        *((inner.name, inner.node["repeatable"]) for inner in hidden if inner.node["kind"] == "working"),
        *(tool for each in (state, *hidden) if each for tool in (each.tools | each.tools_in_doubt).items()),
    ]
    lines = []
    for words, flag in (("not repeatable", False), ("may not be repeatable", None)):
        if names := list(dict.fromkeys(name for name, is_repeatable in found if is_repeatable is flag)):
            lines.append(f"{words}: {labels.abridge(names, limit)}")
    return lines
