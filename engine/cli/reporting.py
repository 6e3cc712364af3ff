"""Reports on a run: its transitions as they happen, then its outcome, the next commands and the exit status."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

import typer

from stateward.engine.cli import answering, formatting, terminal
from stateward.engine.cli.agents import OpenAgent
from stateward.engine.cli.errors import summarize
from stateward.engine.cli.events import blank_for, event_class, example
from stateward.engine.cli.stores import root_of
from stateward.engine.cli.withholding import Withholding, last_shown, outcome_as_data
from stateward.engine.core.durations import roughly
from stateward.engine.core.errors import failure_message
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.joins import Joined
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import Approve, DraftResponseReady, FinalResponseReady, Reject, Respond
from stateward.engine.loop import clock
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.bus import Transition
from stateward.engine.runtime.outcome import Outcome

_EXIT = {"done": 0, "running": 0, "failed": 1, "cancelled": 1, "waiting": 3}
_ROLE_STYLES = {"retry": "yellow", "degraded": "magenta", "escalate": "red"}
_MAX_PENDING = 20
_MAX_CHILDREN = 50
_MAX_CHILD_SUMMARY = 160
_MAX_QUERIES = 5
_MAX_SUMMARY = 2_000


def exit_status(outcome: Outcome) -> int:
    return _EXIT[outcome.status]


def is_idle_listener(outcome: Outcome, machine: Machine) -> bool:
    """Whether the run lives for ever and is only waiting for more input, not for a person."""
    node = machine._table.nodes.get(outcome.state)
    if outcome.status != "waiting" or not machine._table.keep or node is None or node.kind != "waiting":
        return False
    return node.role != "escalate" and not any(issubclass(kind, Approve | Reject) for kind in node.takes)


def show_transitions(agent: Agent, prefix: Callable[[Record], str]) -> None:
    """Show each state that the agent's runs enter, after the text that `prefix` gives for its record."""
    tables = {machine.fingerprint: machine._table for machine in agent._machines.values()}
    withholding = {fingerprint: Withholding.of_machine(agent, fingerprint) for fingerprint in tables}
    column = min(max(len(node.name) for table in tables.values() for node in table.leaves), 24)

    # Async, so that it runs on the event loop, where a fast machine cannot outrun it and overflow its queue.
    async def show_transition(move: Transition, record: Record) -> None:
        role = tables[record.fingerprint].nodes[move.target].role
        record = withholding[record.fingerprint].shown(record)
        before, state = prefix(record), terminal.one_line(move.target).ljust(column)
        room = terminal.width() - len(f"{before}-> {state}  {move.event} ")
        terminal.say(
            (f"{before}-> ", "dim"),
            (state, _ROLE_STYLES.get(role or "", "bold")),
            f"  {move.event}",
            (f" {formatting.summary(record, max(room, 20))}".rstrip(), "dim"),
        )

    agent.subscribe(Transition, show_transition)


def headline(outcome: Outcome) -> list[terminal.Part]:
    parts: list[terminal.Part] = [formatting.status(outcome.status)]
    if outcome.state != outcome.status:
        parts.append(f" in {outcome.state}")
    if outcome._head.phase == "held":
        parts += [", ", ("held until it is resumed", "yellow")]
    if outcome.degraded:
        parts += [", ", ("degraded", "magenta")]
    if outcome.deadline is not None and outcome.status in ("waiting", "running"):
        left = outcome.deadline - clock.now()
        parts.append(f", timer due in {roughly(left)}" if left > 0 else ", timer overdue")
    return parts


def describe(opened: OpenAgent, outcome: Outcome) -> list[str]:
    """Lines that describe a run's result, from the app's `describe` if it has one."""
    try:
        return list((opened.app.describe or _default_description)(outcome))
    except Exception as error:
        return [f"(It cannot be described: {summarize(error)})"]


def report(opened: OpenAgent, outcome: Outcome, prefix: str = "") -> None:
    """Print a run's status, its result, and the commands that would continue it."""
    terminal.say((prefix, "dim"), (outcome.id, "bold"), ": ", *headline(outcome))
    for line in describe(opened, outcome):
        for piece in str(line).replace("\r\n", "\n").split("\n"):
            terminal.say(f"  {piece}".rstrip())
    if not opened.agent._store.in_memory and not is_idle_listener(outcome, opened.agent.machine):
        suggest_commands(outcome, opened.store, opened.agent.machine)


def suggest_commands(
    outcome: Outcome, store: str | None, machine: Machine | None = None, target: tuple[str, ...] = ()
) -> None:
    """Print the commands that would continue a run. Given the machine, they include each event's fields.

    `target` is added to the options of those that need the machine's code.
    """

    def offer(label: str, *words: str, options: tuple[str, ...] = ()) -> None:
        options += target if words[0] in ("send", "resume") else ()
        terminal.say(label, (formatting.command(*words, store=store, options=options), "cyan"))

    pending = outcome.pending or ([outcome] if outcome.status == "waiting" and outcome.takes else [])
    for run in pending[:_MAX_PENDING]:
        step, schema = answering.approver_of(run), run._last_taken().data.get("answer_schema")
        if run.id == outcome.id:
            warn_of_newer_queries(run)
            if step is None:
                verb = "Answer it" if outcome.pending else "Go on"
                terminal.say(f"  {verb} with", " one of:" if len(run.takes) > 1 else ":")
        else:
            last = run._last_taken()
            terminal.say(f"  {run.id} waits in {run.state}: {_event_line(last)}")
            if len(last.payload) > _MAX_SUMMARY // 2:
                offer("  In full: ", "show", run.id)
            warn_of_newer_queries(run)
        sender: tuple[str, ...] = ()
        if step is not None:
            terminal.say(f"  It is for {step} to answer:")
            known = ("--metadata", formatting.to_json(step.metadata)) if step.metadata else ()
            sender = ("--actor", "NAME", *known)
        for tag in run.takes:
            fields = "{}" if machine is None else example(event_class(machine, tag))
            if tag == Respond.__tag__ and isinstance(schema, dict):
                fields = formatting.to_json({"answer": blank_for(schema)})
            elif tag == Approve.__tag__ and (edited := answering.edited_arguments(run)) is not None:
                fields = formatting.to_json({"arguments": edited})
            words = ("send", run.id, tag, *([] if fields == "{}" else [fields]))
            offer("    ", *words, options=sender)
    if (more := len(pending) - _MAX_PENDING) > 0:
        offer(f"  And {more:,} more: ", "runs", options=("--children", "--status", "waiting"))
    if outcome._head.phase == "held":
        terminal.say("  It is a held fork, so nothing runs and no timer fires. Release it with:")
        offer("    ", "resume", outcome.id)
    elif outcome.status == "running" or (outcome.status == "waiting" and not pending):
        terminal.say("  If no process is driving it, carry on with:")
        offer("    ", "resume", outcome.id)
    elif outcome._head.awaits < 0 and any(child.status == "running" for child in outcome._unfinished):
        terminal.say("  It has spawned children with work to do. They go on while `stateward serve` runs.")


def warn_of_newer_queries(run: Outcome) -> None:
    """Show whoever is about to answer this run what its user has written since."""
    queries = run.newer_queries
    if (earlier := len(queries) - _MAX_QUERIES) > 0:
        terminal.say((f"  {earlier:,} more of the user's messages wait unread, before these.", "bold yellow"))
    for text in queries[-_MAX_QUERIES:]:
        terminal.say(("  The user has written since: ", "bold yellow"), terminal.one_line(text, _MAX_SUMMARY))


def run_and_report(
    opened: OpenAgent,
    id: str,
    as_json: bool,
    work: Callable[[], Outcome],
    status: Callable[[Outcome], int] = exit_status,
) -> NoReturn:
    """Call `work`, showing the run's transitions meanwhile. Then report the outcome and exit."""
    with terminal.json_lines_if(as_json) as emit:
        if emit is None:
            show_transitions(opened.agent, lambda record: _indent(record.run, id))
        with interruptible(opened, [id]):
            outcome = root_of(opened.agent, work())
        if emit is None:
            report(opened, outcome)
        else:
            emit(outcome_as_data(outcome))
        opened.agent.close()  # the user's subscribers may still print
    raise typer.Exit(status(outcome))


@contextlib.contextmanager
def interruptible(opened: OpenAgent, ids: Iterable[str]) -> Iterator[None]:
    """On Ctrl-C, print how to resume these runs."""
    try:
        yield
    except KeyboardInterrupt:
        terminal.warn("\nInterrupted.")
        for id in ids:
            head = opened.agent._store.head(id)
            if head is not None and head.status == "running":
                resume = formatting.command("resume", id, store=opened.store)
                terminal.warn("  Carry on with: ", (resume, "cyan"))
        raise


def _indent(run: str, root: str) -> str:
    return "  " if run == root else f"  {run.removeprefix(root + '/')} "


def degraded_note(event: Event) -> str | None:
    """What to say after an assistant's `DegradedAnswer`. The class is known by name, since it is on a higher floor."""
    if not any(kind.__name__ == "DegradedAnswer" for kind in type(event).__mro__):
        return None
    return f"That answer did not pass its check. {getattr(event, 'feedback', '')}".strip()


def _default_description(outcome: Outcome) -> Iterator[str]:
    event = outcome.event
    if isinstance(event, Failed):
        yield f"{event.state} failed ({event.kind}): {failure_message(last_shown(outcome).data)}"
    elif isinstance(event, FinalResponseReady | DraftResponseReady):
        yield event.content
        yield from filter(None, [degraded_note(event)])
    elif isinstance(event, Joined) and outcome.status != "waiting":
        yield _event_line(last_shown(outcome))
        yield from _child_lines(outcome, event)
    elif outcome.status != "waiting":
        yield _event_line(last_shown(outcome))


def _child_lines(outcome: Outcome, joined: Joined) -> Iterator[str]:
    """A line for each child, in order. Of too many, those that did not end "done" are the ones shown."""
    shown = sorted(joined.children, key=lambda child: child.status == "done")[:_MAX_CHILDREN]
    for child in sorted(shown, key=lambda child: child.index):
        where = f" in {child.state}" if child.state not in ("", child.status) else ""
        line = f"{child.id}: {child.status}{where}{', degraded' * child.degraded}"
        # The child's own records say what may be shown of its last event.
        if head := outcome._store.head(child.id):
            last = last_shown(Outcome(outcome._store, head, {}))
            line += f": {last.type} {formatting.summary(last, _MAX_CHILD_SUMMARY)}"
        yield line
    if more := len(joined.children) - len(shown):
        yield f"And {more:,} more, which `stateward runs --children` lists."


def _event_line(record: Record) -> str:
    return f"{record.type} {formatting.summary(record, _MAX_SUMMARY)}"
