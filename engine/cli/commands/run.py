"""`stateward run`."""

import contextlib
import dataclasses
import secrets
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import anyio
import typer

from stateward.engine.cli import terminal, words
from stateward.engine.cli.agents import Opened, open_agent
from stateward.engine.cli.events import Reader
from stateward.engine.cli.mistakes import Mistake, in_brief
from stateward.engine.cli.narration import narrate
from stateward.engine.cli.options import (
    ActorOption,
    BaseUrlOption,
    JsonOption,
    ModelOption,
    SetOption,
    StoreOption,
    TargetArgument,
)
from stateward.engine.cli.outcomes import exit_status, interruptible, only_listens, report
from stateward.engine.cli.targets import Target, as_app
from stateward.engine.core.app import App, BadInput, Input
from stateward.engine.core.errors import EventRefused, MachineChanged, NotStorable
from stateward.engine.core.events import Started
from stateward.engine.core.faults import accepts
from stateward.engine.core.records import Record
from stateward.engine.loop import clock, threads
from stateward.engine.runtime.archive import check_id
from stateward.engine.runtime.outcome import Outcome

_WORST_FIRST = (2, 1, 3, 0)
_READ_AHEAD = 1_000
_NOTHING = "The input holds nothing to run."


def command(
    target: TargetArgument,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT...",
            help="What the target reads; or JSON for its first event, a JSON or JSONL file, -, or a query.",
        ),
    ] = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    settings: SetOption = None,
    store: StoreOption = None,
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Name the run. One that exists does not start again."),
    ] = None,
    actor: ActorOption = None,
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="How many runs work at once.")] = 4,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show outcomes, but not transitions.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a machine on each input.

    The exit status is 2 if any input was bad, else 1 if any run failed, else 3 if any waits, else 0.
    """
    chosen = Target.of(target, model, base_url, settings)
    built = chosen.build()
    if actor is not None:
        check_id(actor, "--actor")
    has_bar = not (as_json and sys.stdout.isatty())
    with contextlib.ExitStack() as stack:
        emit = stack.enter_context(terminal.json_lines()) if as_json else None
        source = _read(as_app(built), inputs or [])
        # A pipe may never end, and a target's own reader can give its inputs as they come.
        is_live = "-" in (inputs or ()) and as_app(built).read is not None and not sys.stdin.seekable()
        items = [] if is_live else list(source)
        lanes = _lanes([item for item in items if isinstance(item, Input)], id)
        bad = [item for item in items if isinstance(item, BadInput)]
        for item in bad:
            terminal.complain(item.message)
        if not lanes and not is_live:
            if not bad:
                terminal.warn(_NOTHING)
            raise typer.Exit(2 if bad else 0)
        opened = stack.enter_context(open_agent(chosen, store, built))
        batch = _Batch(opened, lanes, actor, emit, len(bad))
        if emit is None and not quiet:
            narrate(opened.agent, batch.prefix)
        total = sum(map(len, lanes.values())) if has_bar else 0
        try:
            with interruptible(opened, batch.begun), terminal.progress(total) as advance:
                opened.block(lambda: batch.follow(source, id, jobs) if is_live else batch.work(jobs, advance))
        finally:
            batch.tell_of_the_rest()
        if not batch.exits:
            terminal.warn(_NOTHING)
        if emit is None and batch.runs + batch.bad > 1:
            batch.sum_up()
    raise typer.Exit(next((status for status in _WORST_FIRST if status in batch.exits), 0))


def _read(app: App, arguments: Sequence[str]) -> Iterator[Input | BadInput]:
    reader = Reader(app.machine)
    if not arguments:
        if app.read is not None or not accepts(app.machine._table.first, Started):
            advice = "Name the files that it is to read." if app.read else reader.advice
            raise Mistake(f"machine {app.machine.name!r} needs an INPUT. {advice}")
        yield Input(Started())
    for argument in arguments:
        try:
            yield from (app.read or reader)(argument)
        except Mistake as mistake:
            yield BadInput(str(mistake))
        except Exception as error:
            yield BadInput(f"{terminal.one_line(argument)}: {in_brief(error)}")


def _lanes(inputs: Sequence[Input], id: str | None) -> dict[str, list[Input]]:
    """Each run's inputs, in order, by its id."""
    if id is not None:
        if len(inputs) > 1 and not all(item.send for item in inputs):
            raise Mistake(
                f"--id names one run, and there are {len(inputs):,} inputs. Give one, or leave it out."
            )
        inputs = [dataclasses.replace(item, id=check_id(id, "--id")) for item in inputs]
    lanes: dict[str, list[Input]] = {}
    for item in inputs:
        lanes.setdefault(secrets.token_hex(8) if item.id is None else item.id, []).append(item)
    return lanes


class _Batch:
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
