"""What a person is told when a run comes to rest, and the exit status that says the same."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

import typer

from stateward.engine.cli import formatting, terminal
from stateward.engine.cli.agents import OpenAgent
from stateward.engine.cli.errors import summarize
from stateward.engine.cli.events import event_class, example
from stateward.engine.cli.narration import indent_under, show_transitions
from stateward.engine.cli.stores import root_of
from stateward.engine.core.durations import roughly
from stateward.engine.core.events import Failed
from stateward.engine.core.machine import Machine
from stateward.engine.core.vocabulary import Approve, DraftResponseReady, FinalResponseReady, Reject
from stateward.engine.loop import clock
from stateward.engine.runtime.outcome import Outcome

_EXIT = {"done": 0, "running": 0, "failed": 1, "cancelled": 1, "waiting": 3}
_MAX_PENDING = 20
_MAX_SUMMARY = 2_000


def exit_status(outcome: Outcome) -> int:
    return _EXIT[outcome.status]


def is_idle_listener(outcome: Outcome, machine: Machine) -> bool:
    """Whether it is a run that lives for ever, resting between inputs with nobody to wait for."""
    node = machine._table.nodes.get(outcome.state)
    if outcome.status != "waiting" or not machine._table.keep or node is None or node.kind != "waiting":
        return False
    return node.role != "escalate" and not any(issubclass(kind, Approve | Reject) for kind in node.takes)


def headline(outcome: Outcome) -> list[terminal.Part]:
    parts: list[terminal.Part] = [formatting.status(outcome.status)]
    if outcome.state != outcome.status:
        parts.append(f" in {outcome.state}")
    if outcome.degraded:
        parts += [", ", ("degraded", "magenta")]
    if outcome.deadline is not None and outcome.status in ("waiting", "running"):
        left = outcome.deadline - clock.now()
        parts.append(f", timer due in {roughly(left)}" if left > 0 else ", timer overdue")
    return parts


def describe(opened: OpenAgent, outcome: Outcome) -> list[str]:
    """What a run has to show, in the target's own words if it has any."""
    try:
        return list((opened.app.describe or _default_description)(outcome))
    except Exception as error:
        return [f"(It cannot be described: {summarize(error)})"]


def report(opened: OpenAgent, outcome: Outcome, prefix: str = "") -> None:
    """Say where a run is, what it has to show, and which commands would take it on."""
    terminal.say((prefix, "dim"), (outcome.id, "bold"), ": ", *headline(outcome))
    for line in describe(opened, outcome):
        for piece in str(line).replace("\r\n", "\n").split("\n"):
            terminal.say(f"  {piece}".rstrip())
    if not opened.agent._store.in_memory and not is_idle_listener(outcome, opened.agent.machine):
        suggest_commands(outcome, opened.store, opened.agent.machine)


def suggest_commands(outcome: Outcome, store: str | None, machine: Machine | None = None) -> None:
    """The commands that would take a run on. With the machine, they include each event's fields."""

    def offer(*arguments: str) -> None:
        terminal.say("    ", (formatting.command(*arguments, store=store), "cyan"))

    pending = outcome.pending or ([outcome] if outcome.status == "waiting" and outcome.takes else [])
    for run in pending[:_MAX_PENDING]:
        if run.id == outcome.id:
            terminal.say(
                "  Answer it with" if outcome.pending else "  Go on with",
                " one of:" if len(run.takes) > 1 else ":",
            )
        else:
            last = run._last_taken()
            terminal.say(
                f"  {run.id} waits in {run.state}: {last.type} {formatting.summary(last, _MAX_SUMMARY)}"
            )
            if len(last.payload) > _MAX_SUMMARY // 2:
                terminal.say("  In full: ", (formatting.command("show", run.id, store=store), "cyan"))
        for tag in run.takes:
            fields = "{}" if machine is None else example(event_class(machine, tag))
            offer("send", run.id, tag, *([] if fields == "{}" else [fields]))
    if len(pending) > _MAX_PENDING:
        listing = formatting.command("runs", store=store, options=("--children", "--status", "waiting"))
        terminal.say(f"  And {len(pending) - _MAX_PENDING:,} more: ", (listing, "cyan"))
    if outcome.status == "running" or (outcome.status == "waiting" and not pending):
        terminal.say("  If no process is driving it, carry on with:")
        offer("resume", outcome.id)


def run_and_report(
    opened: OpenAgent,
    id: str,
    as_json: bool,
    work: Callable[[], Outcome],
    status: Callable[[Outcome], int] = exit_status,
) -> NoReturn:
    """Do `work` on a run in front of the user, report what came of it, and exit."""
    with contextlib.ExitStack() as stack:
        emit = stack.enter_context(terminal.json_lines()) if as_json else None
        if emit is None:
            show_transitions(opened.agent, indent_under(id))
        with interruptible(opened, [id]):
            outcome = root_of(opened.agent, work())
        if emit is None:
            report(opened, outcome)
        else:
            emit(outcome.to_dict())
        opened.agent.close()  # the user's subscribers may still print
    raise typer.Exit(status(outcome))


@contextlib.contextmanager
def interruptible(opened: OpenAgent, ids: Iterable[str]) -> Iterator[None]:
    """On Ctrl-C, say how to carry these runs on."""
    try:
        yield
    except KeyboardInterrupt:
        terminal.warn("\nInterrupted.")
        for id in ids:
            head = opened.agent._store.head(id)
            if head is not None and head.status == "running":
                terminal.warn(
                    "  Carry on with: ", (formatting.command("resume", id, store=opened.store), "cyan")
                )
        raise


def _default_description(outcome: Outcome) -> Iterator[str]:
    event = outcome.event
    if isinstance(event, Failed):
        yield f"{event.state} failed ({event.kind}): {event.message}"
    elif isinstance(event, FinalResponseReady | DraftResponseReady):
        yield event.content
    elif outcome.status != "waiting":
        last = outcome._last_taken()
        yield f"{last.type} {formatting.summary(last, _MAX_SUMMARY)}"
