"""Transitions, shown as they happen."""

from collections.abc import Callable

from stateward.engine.cli import formatting, terminal
from stateward.engine.core.records import Record
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.bus import Transition

_ROLE_STYLES = {"retry": "yellow", "degraded": "magenta", "escalate": "red"}


def show_transitions(agent: Agent, prefix: Callable[[Record], str]) -> None:
    """Show each state that the agent's runs enter, after the text that `prefix` gives for its record."""
    tables = {machine.fingerprint: machine._table for machine in agent._machines.values()}
    column = min(max(len(node.name) for table in tables.values() for node in table.leaves), 24)

    # Async, so that it runs on the loop: a quick machine cannot outrun it and overflow its queue.
    async def show_transition(move: Transition, record: Record) -> None:
        role = tables[record.fingerprint].nodes[move.target].role
        before, state = prefix(record), terminal.one_line(move.target).ljust(column)
        room = terminal.width() - len(f"{before}-> {state}  {move.event} ")
        terminal.say(
            (f"{before}-> ", "dim"),
            (state, _ROLE_STYLES.get(role or "", "bold")),
            f"  {move.event}",
            (f" {formatting.summary(record, max(room, 20))}".rstrip(), "dim"),
        )

    agent.subscribe(Transition, show_transition)


def indent_under(id: str) -> Callable[[Record], str]:
    """The prefix for the lines of one run: an indent, and for a child the rest of its id."""
    return lambda record: "  " if record.run == id else f"  {record.run.removeprefix(id + '/')} "
