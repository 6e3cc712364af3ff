"""The runs of one `stateward run`: a few at work at once, each reported on, and all counted."""

import contextlib
import secrets
from collections import Counter, deque
from collections.abc import Callable, Iterator

import anyio

from stateward.engine.cli import terminal, words
from stateward.engine.cli.agents import Opened
from stateward.engine.cli.outcomes import exit_status, only_listens, report
from stateward.engine.core.app import BadInput, Input
from stateward.engine.core.errors import EventRefused, MachineChanged, NotStorable
from stateward.engine.core.records import Record
from stateward.engine.loop import clock, threads
from stateward.engine.runtime.archive import check_id
from stateward.engine.runtime.outcome import Outcome

_READ_AHEAD = 1_000


class Batch:
    def __init__(
        self,
        opened: Opened,
        lanes: dict[str, list[Input]],
        actor: str | None,
        emit: Callable[[object], bool] | None,
        bad: int,
    ) -> None:
        self.bad, self.runs = bad, len(lanes)
        self.begun: dict[str, str] = {}
        """The runs at work, with the mark that their lines bear."""
        self.exits = {2} if bad else set()
        self._opened, self._lanes, self._actor, self._emit = opened, lanes, actor, emit
        self._statuses = Counter[str]()
        self._unprinted: dict[int, Outcome | None] = {}
        self._printed = 0
        self._untouched = sum(map(len, lanes.values()))
        self._started = clock.now()

    def prefix(self, record: Record) -> str:
        run = record.run
        while run not in self.begun and "/" in run:
            run = run.rpartition("/")[0]
        child = record.run.removeprefix(run).removeprefix("/") if run in self.begun else record.run
        return f"{self.begun.get(run, '')}  {child}{' ' * bool(child)}"

    async def work(self, jobs: int, advance: Callable[[], None]) -> None:
        waiting = enumerate(self._lanes)

        async def worker() -> None:
            for number, id in waiting:
                await self._run(number, id, advance)

        async with anyio.create_task_group() as group:
            for _ in range(min(jobs, len(self._lanes))):
                group.start_soon(worker)

    async def follow(self, source: Iterator[Input | BadInput], named: str | None, jobs: int) -> None:
        """Act on inputs as they arrive. A run that is sent events is reported on when they end."""
        queues: dict[str, deque[Input]] = {}
        fed: dict[str, Outcome] = {}
        room, turns = anyio.Semaphore(_READ_AHEAD), anyio.Semaphore(jobs)

        async def drain(id: str) -> None:
            while queues[id]:
                async with turns:
                    item = queues[id].popleft()
                    self._untouched -= 1
                    self.begun[id] = terminal.one_line(id)
                    outcome = await self._give(id, item, is_first=id not in fed)
                    del self.begun[id]
                room.release()
                if outcome is not None and item.send:
                    fed[id] = outcome
                elif outcome is not None:
                    conclude(outcome)
            del queues[id]

        def conclude(outcome: Outcome) -> None:
            self.runs += 1
            self._conclude(self.runs - 1, "", outcome)

        async with anyio.create_task_group() as group:
            while (item := await threads.in_thread(lambda: next(source, None))) is not None:
                if isinstance(item, BadInput):
                    self._complain(item.message)
                    continue
                await room.acquire()
                self._untouched += 1
                id = named or item.id or secrets.token_hex(8)
                if id not in queues:
                    queues[id] = deque()
                    group.start_soon(drain, id)
                queues[id].append(item)
        for outcome in fed.values():
            conclude(outcome)

    def tell_of_the_rest(self) -> None:
        """If the batch was cut short: the outcomes that were held back, and how much was not begun."""
        for _, outcome in sorted(self._unprinted.items()):
            if outcome is not None and self._emit is not None:
                self._emit(outcome.to_dict())
        if self._untouched:
            terminal.warn(f"  Not started: {words.count(self._untouched, 'input')}.")

    def sum_up(self) -> None:
        counts = ", ".join(f"{n:,} {status}" for status, n in self._statuses.most_common())
        runs = f"{words.count(self._statuses.total(), 'run')}{': ' * bool(counts)}{counts}."
        terminal.say(
            "\n", (runs, "bold"), (f" {words.count(self.bad, 'bad input')}." * bool(self.bad), "red")
        )

    async def _run(self, number: int, id: str, advance: Callable[[], None]) -> None:
        lane, outcome = self._lanes[id], None
        mark = self.begun[id] = f"[{number + 1}] " if len(self._lanes) > 1 else ""
        if self._emit is None and lane[0].label:
            terminal.say((mark, "dim"), terminal.one_line(lane[0].label))
        for item in lane:
            self._untouched -= 1
            outcome = await self._give(id, item, is_first=outcome is None) or outcome
            advance()
        del self.begun[id]
        self._conclude(number, mark, outcome)

    async def _give(self, id: str, item: Input, *, is_first: bool) -> Outcome | None:
        agent = self._opened.agent
        try:
            with self._opened.starting(check_id(id)) if is_first else contextlib.nullcontext():
                if item.send:
                    return await agent.asend(id, item.event, key=item.key, actor=self._actor, start=True)
                return await agent.arun(item.event, id=id, actor=self._actor)
        except (EventRefused, MachineChanged, NotStorable, ValueError) as error:
            self._complain(f"{terminal.one_line(item.label)}: {error}".removeprefix(": "))
            return None

    def _complain(self, message: str) -> None:
        terminal.complain(message)
        self.bad += 1
        self.exits.add(2)

    def _conclude(self, number: int, mark: str, outcome: Outcome | None) -> None:
        if outcome is not None:
            self._statuses[outcome.status] += 1
            self.exits.add(0 if only_listens(outcome, self._opened.agent.machine) else exit_status(outcome))
        if self._emit is not None:
            self._unprinted[number] = outcome
            while self._printed in self._unprinted:  # in the order of the inputs
                if (ready := self._unprinted.pop(self._printed)) is not None:
                    self._emit(ready.to_dict())
                self._printed += 1
        elif outcome is not None:
            if outcome.updated < self._started:
                terminal.say(
                    (f"{mark}  This run was in the store already, and nothing was done again.", "dim")
                )
            report(self._opened, outcome, mark)
