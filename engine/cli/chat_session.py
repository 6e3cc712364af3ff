"""A conversation with a run, in a terminal."""

import contextlib
import sys
from collections.abc import Awaitable, Callable

import anyio

from stateward.engine.cli import answering, formatting, reporting, terminal
from stateward.engine.cli.agents import OpenAgent
from stateward.engine.cli.errors import UsageError
from stateward.engine.cli.events import takes_query
from stateward.engine.cli.withholding import Withholding
from stateward.engine.core.builtin import holds
from stateward.engine.core.errors import EventRefused, NotStorable, RunNotFound
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.messages import Chunk
from stateward.engine.core.records import ENDED, Record
from stateward.engine.core.vocabulary import (
    Approve,
    FinalResponseReady,
    Respond,
    ToolCallRequested,
    UserQueryReceived,
)
from stateward.engine.journal.status import RETRY_TURN
from stateward.engine.runtime.outcome import Outcome

RECAP = 6
"""How many of the latest messages are shown when a chat is resumed."""

_RETRY = "/retry"


def _warn_if_degraded(event: Event) -> None:
    if note := reporting.degraded_note(event):
        terminal.say((note, "yellow"))


class ChatSession:
    """Reads the user's queries and approvals, sends them to one run, and streams its answers."""

    def __init__(self, opened: OpenAgent, id: str, actor: str | None) -> None:
        self.opened, self.agent, self.id, self.actor = opened, opened.agent, id, actor
        self.seen = 0
        self.streamed = ""
        """The text streamed so far on the current line."""
        self.stream: tuple[str, int] | None = None
        self.withholding = Withholding.of_machine(self.agent, self.agent.machine.fingerprint)
        self.state: str | None = None

    def run(self, known: bool) -> int:
        """Chat until the user leaves or the run ends, and return the exit status. `known`: the run exists."""
        first = self.agent.machine._table.first
        if not (known or takes_query(first, by_send=first.kind == "waiting")):
            name = self.opened.target.name
            raise UsageError(f"{name} does not start with a query. Use `stateward run` for it.")
        if sys.stdin.isatty():
            with contextlib.suppress(ImportError):
                import readline  # noqa: F401 (it gives input() editing and history)
            terminal.say((f"{self.id}: Ctrl-C stops an answer, Ctrl-D leaves.", "dim"))
        outcome = self._resume() if known else None
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            while outcome is None or outcome.status == "waiting":
                if (event := self._read_event(outcome)) is None:
                    break
                outcome = self._send(event)
        return self._leave() if outcome else 0

    def _resume(self) -> Outcome | None:
        outcome = self.agent.get(self.id)
        if outcome.parent is not None:
            raise UsageError(f"run {self.id!r} is part of {outcome.parent!r}. Pass that as --id.")
        self.seen, self.state = len(outcome.records), outcome.state
        said = [e for e in outcome.log.all(Event) if isinstance(e, UserQueryReceived | FinalResponseReady)]
        for event in said[-RECAP:]:
            terminal.say((("> " if isinstance(event, UserQueryReceived) else "") + event.content, "dim"))
            _warn_if_degraded(event)
        return self._follow(lambda: self.agent.aresume(self.id))

    def _read_event(self, outcome: Outcome | None) -> Event | None:
        """Ask the user for an approval, an answer or a query. None if the run waits for some other event."""
        for asking in outcome.pending if outcome else ():
            if Approve.__tag__ in asking.takes and (answer := self._ask_approval(asking)):
                return answer
            if Respond.__tag__ in asking.takes:
                return answering.ask_question(asking)
        retry, can_retry = self._retry_turn(outcome)
        if outcome is not None and UserQueryReceived.__tag__ not in outcome.takes and not can_retry:
            return None
        if can_retry:
            terminal.warn((f"Type {_RETRY} to try that turn again.", "dim"))
        while True:
            line = answering.read_line("> ")
            if line == _RETRY and retry is not None:
                if can_retry:
                    return retry()
                terminal.warn("There is no turn to try again.")
            elif line:
                return UserQueryReceived(content=line)

    def _retry_turn(self, outcome: Outcome | None) -> tuple[type[Event] | None, bool]:
        """The machine's `RetryTurn`, if it has one, and whether the run takes it now.

        That is asked of today's table, since the head may have been stored before the machine had the row.
        """
        table = self.agent.machine._table
        kind = next((k for k in table.events if k.__tag__ == RETRY_TURN and not k.model_fields), None)
        node = table.nodes.get(table.name_now(outcome.state)) if outcome else None
        return kind, node is not None and kind in node.takes

    def _ask_approval(self, asking: Outcome) -> Event | None:
        """None if it is somebody else's to answer."""
        answering.show_approval(asking)
        if answering.approver_of(asking) and not asking.event.may_answer(self.actor):
            return None
        # Read again, to have the queries that came while an earlier question was on the screen.
        reporting.warn_of_newer_queries(self.agent.get(asking.id))
        return answering.read_approval(asking)

    def _send(self, event: Event) -> Outcome | None:
        with self.opened.starting(self.id):
            return self._follow(
                lambda: self.agent.asend(self.id, event, actor=self.actor, start=not self.seen)
            )

    def _follow(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome | None:
        """Do the work while streaming its output. None if no run was started."""
        before = self.seen
        try:
            outcome = self.opened.block(lambda: self._run_and_stream(work))
        except (EventRefused, NotStorable) as error:
            terminal.error(str(error))
            return self.agent.get(self.id) if before else None
        except KeyboardInterrupt:
            self._end_line()
            return self._interrupt()
        self._end_line()
        if self.seen > before and not outcome.pending and not isinstance(outcome.event, FinalResponseReady):
            for line in reporting.describe(self.opened, outcome):
                terminal.say((line, "yellow"))
        return outcome

    def _interrupt(self) -> Outcome:
        """Stop the turn, if the machine has a row for that. If not, leave the run for `resume`."""
        table = self.agent.machine._table
        for stop in (kind for kind in table.events if kind.__tag__ == "Interrupt"):
            with contextlib.suppress(EventRefused, RunNotFound):
                outcome = self.agent.send(self.id, stop(), actor=self.actor)
                self.seen = outcome._seq
                terminal.say(("Stopped.", "yellow"))
                return outcome
        with contextlib.suppress(RunNotFound):
            return self.agent.get(self.id)
        raise KeyboardInterrupt

    async def _run_and_stream(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        async def watch() -> None:
            with contextlib.suppress(RunNotFound):
                async for item in self.agent.watch(self.id, after=self.seen):
                    if isinstance(item, Chunk):
                        self._show_chunk(item)
                    else:
                        self._show_record(item)

        failure = None
        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await anyio.lowlevel.checkpoint()
            try:
                outcome = await work()
            except Exception as error:  # raised below, so that the task group does not wrap it
                failure = error
            group.cancel_scope.cancel()
        if failure is not None:
            raise failure
        for record in self.agent._store.read(self.id, self.seen, outcome._seq):
            self._show_record(record)
        return outcome

    def _show_chunk(self, chunk: Chunk) -> None:
        if chunk.kind != "text" or self.withholding.covers(self.state):  # a check's own model may stream
            return
        if self.stream != (chunk.call, chunk.attempt):
            self._end_line()
        self.stream, self.streamed = (chunk.call, chunk.attempt), self.streamed + chunk.text
        terminal.say(chunk.text, end="")

    def _show_record(self, record: Record) -> None:
        self.seen, self.state = record.seq, record.target or self.state
        record = self.withholding.shown(record)
        if "withheld" in record.detail and not holds(record, Failed):
            return
        if holds(record, ToolCallRequested):
            self._show_note(terminal.one_line(answering.call_line(record.data), terminal.width() - 2))
        elif holds(record, Failed) and record.kind == "move" and "chosen" not in record.detail:
            self._show_note(f"{formatting.summary(record, 200)} -> {record.target}")
        elif record.kind == "move" and record.origin == "activity":
            event = self.agent._services.definitions.decode(record, self.agent.machine)
            if isinstance(event, FinalResponseReady):
                if not event.content.startswith(self.streamed):  # a hook has changed it
                    self._end_line()
                terminal.say(event.content[len(self.streamed) :])
                self.streamed = ""
                _warn_if_degraded(event)

    def _show_note(self, text: str) -> None:
        self._end_line()
        terminal.say((f"  {text}", "dim"))

    def _end_line(self) -> None:
        if self.streamed:
            terminal.say()
        self.streamed, self.stream = "", None

    def _leave(self) -> int:
        outcome = self.agent.get(self.id)
        if outcome.status in ENDED:
            terminal.say((outcome.id, "bold"), ": ", *reporting.headline(outcome))
            return reporting.exit_status(outcome)
        if any(Approve.__tag__ not in run.takes or answering.approver_of(run) for run in outcome.pending):
            reporting.suggest_commands(outcome, self.opened.store, self.agent.machine)
        again = formatting.command("chat", store=self.opened.store, options=("--id", self.id))
        terminal.warn("Carry on with: ", (again, "cyan"))
        return 3 if outcome.pending else 0
