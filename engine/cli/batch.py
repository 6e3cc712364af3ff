"""Executes the inputs of `stateward run`."""

import contextlib
import secrets
from collections import Counter, deque
from collections.abc import Callable, Iterator

import anyio

from stateward.engine.cli import formatting, terminal
from stateward.engine.cli.agents import OpenAgent
from stateward.engine.cli.reporting import exit_status, is_idle_listener, report
from stateward.engine.cli.withholding import outcome_as_data
from stateward.engine.core.app import BadInput, Input
from stateward.engine.core.arguments import check_id
from stateward.engine.core.errors import EventRefused, MachineChanged, NotStorable
from stateward.engine.core.records import Record
from stateward.engine.loop import clock, threads
from stateward.engine.runtime.outcome import Outcome

_READ_AHEAD = 1_000
_ALREADY_RUN = "This run was in the store already, and nothing was done again."


class Batch:
    """Gives inputs to their runs, a few runs at a time, and reports and counts the outcomes."""

    def __init__(
        self,
        opened: OpenAgent,
        inputs_by_run: dict[str, list[Input]],
        actor: str | None,
        emit: terminal.Emit | None,
        bad: int,
    ) -> None:
        self.bad, self.finished = bad, 0
        self.active: dict[str, str] = {}
        """The ids of the runs in progress, each with the prefix of its lines, such as "[2] "."""
        self.exit_statuses = {2} if bad else set()
        self._opened, self._inputs_by_run, self._actor, self._emit = opened, inputs_by_run, actor, emit
        self._statuses = Counter[str]()
        self._unprinted: dict[int, Outcome | None] = {}
        self._printed = 0
        self._unstarted = sum(map(len, inputs_by_run.values()))
        self._started = clock.now()

    def prefix(self, record: Record) -> str:
        run = record.run
        while run not in self.active and "/" in run:
            run = run.rpartition("/")[0]
        child = record.run.removeprefix(run).removeprefix("/") if run in self.active else record.run
        return f"{self.active.get(run, '')}  {child}{' ' * bool(child)}"

    async def work(self, jobs: int, advance: Callable[[], None]) -> None:
        """Process the inputs that were read in advance, calling `advance` after each."""
        waiting = enumerate(self._inputs_by_run)

        async def worker() -> None:
            for number, id in waiting:
                await self._run(number, id, advance)

        async with anyio.create_task_group() as group:
            for _ in range(min(jobs, len(self._inputs_by_run))):
                group.start_soon(worker)

    async def follow(self, source: Iterator[Input | BadInput], named: str | None, jobs: int) -> None:
        """Process inputs as they arrive. A run that is sent events is reported once, when the source ends."""
        queues: dict[str, deque[Input]] = {}
        fed: dict[str, Outcome] = {}
        room, job_slots = anyio.Semaphore(_READ_AHEAD), anyio.Semaphore(jobs)

        async def drain(id: str) -> None:
            while queues[id]:
                async with job_slots:
                    item = queues[id].popleft()
                    self._unstarted -= 1
                    self.active[id] = terminal.one_line(id)
                    outcome = await self._submit(id, item, is_first=id not in fed)
                    del self.active[id]
                room.release()
                if outcome is not None and item.send:
                    fed[id] = outcome
                elif outcome is not None:
                    self._finish_run(self.finished, "", outcome)
            del queues[id]

        async with anyio.create_task_group() as group:
            while (item := await threads.in_thread(lambda: next(source, None))) is not None:
                if isinstance(item, BadInput):
                    self._reject_input(item.message)
                    continue
                await room.acquire()
                self._unstarted += 1
                id = named or item.id or secrets.token_hex(8)
                if id not in queues:
                    queues[id] = deque()
                    group.start_soon(drain, id)
                queues[id].append(item)
        for outcome in fed.values():
            self._finish_run(self.finished, "", outcome)

    def report_unfinished(self) -> None:
        """After an interruption, print the outcomes that were waiting their turn, and count unstarted inputs."""
        for _, outcome in sorted(self._unprinted.items()):
            if outcome is not None and self._emit is not None:
                self._emit(outcome_as_data(outcome))
        if self._unstarted:
            terminal.warn(f"  Not started: {formatting.count(self._unstarted, 'input')}.")

    def print_summary(self) -> None:
        counts = ", ".join(f"{n:,} {status}" for status, n in self._statuses.most_common())
        runs = f"{formatting.count(self._statuses.total(), 'run')}{': ' * bool(counts)}{counts}."
        bad = f" {formatting.count(self.bad, 'bad input')}." if self.bad else ""
        terminal.say("\n", (runs, "bold"), (bad, "red"))

    async def _run(self, number: int, id: str, advance: Callable[[], None]) -> None:
        inputs, outcome = self._inputs_by_run[id], None
        mark = self.active[id] = f"[{number + 1}] " if len(self._inputs_by_run) > 1 else ""
        if self._emit is None and inputs[0].label:
            terminal.say((mark, "dim"), terminal.one_line(inputs[0].label))
        for item in inputs:
            self._unstarted -= 1
            outcome = await self._submit(id, item, is_first=outcome is None) or outcome
            advance()
        del self.active[id]
        self._finish_run(number, mark, outcome)

    async def _submit(self, id: str, item: Input, *, is_first: bool) -> Outcome | None:
        agent = self._opened.agent
        try:
            with self._opened.starting(check_id(id)) if is_first else contextlib.nullcontext():
                if item.send:
                    return await agent.asend(id, item.event, key=item.key, actor=self._actor, start=True)
                return await agent.arun(item.event, id=id, actor=self._actor)
        except (EventRefused, MachineChanged, NotStorable, ValueError) as error:
            self._reject_input(f"{terminal.one_line(item.label)}: {error}".removeprefix(": "))
            return None

    def _reject_input(self, message: str) -> None:
        terminal.error(message)
        self.bad += 1
        self.exit_statuses.add(2)

    def _finish_run(self, number: int, mark: str, outcome: Outcome | None) -> None:
        """`number` is the run's place in the JSON output."""
        self.finished += 1
        if outcome is not None:
            self._statuses[outcome.status] += 1
            is_idle = is_idle_listener(outcome, self._opened.agent.machine)
            self.exit_statuses.add(0 if is_idle else exit_status(outcome))
        if self._emit is not None:
            self._unprinted[number] = outcome
            while self._printed in self._unprinted:  # in the order of the inputs
                if (ready := self._unprinted.pop(self._printed)) is not None:
                    self._emit(outcome_as_data(ready))
                self._printed += 1
        elif outcome is not None:
            if outcome.updated < self._started:
                terminal.say((f"{mark}  {_ALREADY_RUN}", "dim"))
            report(self._opened, outcome, mark)
