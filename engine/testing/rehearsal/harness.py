"""Injects faults into a run: in its activities and calls, its commits, and its answers."""

import contextlib
import copy
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NoReturn, cast

import anyio

from stateward.engine.core.durations import in_seconds
from stateward.engine.core.errors import EventRefused, Failure, FailureKind, StoreError
from stateward.engine.core.events import Event
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import ENDED
from stateward.engine.core.run_state import RunState
from stateward.engine.core.verdicts import Verdict
from stateward.engine.correction.refining import vary_verdicts
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.store import Query, Write
from stateward.engine.loop import clock
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.backend import current_host
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.testing.rehearsal.choices import output_asked_of, with_choice
from stateward.engine.testing.rehearsal.faults import (
    CALL_FAULTS,
    HANG,
    INJECTED_CODE,
    LOST_REPLY,
    Fault,
    Script,
    Site,
)
from stateward.engine.testing.rehearsal.scenario import Scenario, with_sender
from stateward.engine.testing.rehearsal.variations import Variations
from stateward.engine.testing.rehearsal.verdicts import faults_for, varied

RUN = "rehearsal"
MAX_RECORDS = 50_000
_HANG_SECONDS = 7 * 86_400.0
_TEN_YEARS = 10 * 365 * 86_400.0


class TrialHarness:
    """Runs a scenario once, injecting a script's faults, and starts a new agent after each crash."""

    agent: Agent

    def __init__(self, scenario: Scenario, script: Script, variations: Variations | None = None) -> None:
        self.scenario, self.script, self._variations = scenario, script, variations
        self.deps: Any = None
        self.candidates: list[Fault] = []
        """Every single fault that could have been injected, in order."""
        self.injected: set[Fault] = set()
        self.records = 0
        self.hung_work: str | None = None
        """Work that hung, with no timer or limit to end it."""
        self._calls = Counter[tuple[str, str]]()
        self._unused = dict(enumerate(scenario.answers, 1))
        self._refusals: dict[int, str] = {}
        self._sending: tuple[int, str] | None = None
        """The last answer sent and its run, to tell after a crash whether it was stored."""
        self._pause_ends = -math.inf
        self._store = _CrashableStore(self._crash_points)
        self._process_scope = anyio.CancelScope()

    @property
    def unaccepted(self) -> dict[int, str | None]:
        """By number: the answers that no run took. Each has its last refusal by a run that waited for its kind."""
        events = (n for n, answer in self._unused.items() if not isinstance(answer, int | float | timedelta))
        return {number: self._refusals.get(number) for number in events}

    async def play(self) -> Outcome:
        scenario = self.scenario
        self.deps = scenario.deps()
        ends = anyio.current_time() + (_TEN_YEARS if scenario.lasts is None else in_seconds(scenario.lasts))
        while True:
            self.agent = self._new_agent()
            try:
                with anyio.CancelScope(deadline=ends + 1e-6) as self._process_scope:
                    await self._run_to_end()
            except StoreError:
                if not self._store.is_dead:
                    raise
            crashed, outcome = self._store.is_dead, self.agent.get(RUN) if self._store.head(RUN) else None
            self._store.crash()  # so that the work which closing cancels leaves no record
            await self.agent.aclose(grace=0)
            if outcome is not None and (not crashed or self.records > MAX_RECORDS):
                return outcome
            self._store = self._store.restarted()

    @contextlib.contextmanager
    def _crash_points(self, writes: Sequence[Write]) -> Iterator[None]:
        """Crash before or after a commit if the script says so. Its records are all stored or all lost."""
        first, self.records = self.records + 1, self.records + sum(len(write.records) for write in writes)
        sites = [Site("record", "", nth) for nth in range(first, self.records + 1)]
        if sites:
            self.candidates += [Fault(sites[0], "crash-before"), Fault(sites[-1], "crash-after")]
        if any(self._inject(site, "crash-before") for site in sites):
            self._crash()
        yield
        if any(self._inject(site, "crash-after") for site in sites) or self.records > MAX_RECORDS:
            self._crash()

    def _crash(self) -> None:
        self._store.crash()
        self._process_scope.cancel()
        raise StoreError("the process crashed, as the rehearsal's script says.")

    def _inject(self, site: Site, *kinds: str) -> Fault | None:
        """Return the script's fault of one of these kinds for this site, if any, and note it as injected."""
        for fault in self.script:
            if fault.kind in kinds and fault.applies_to(site):
                self.injected.add(fault)
                return fault
        return None

    def _new_agent(self) -> Agent:
        scenario = self.scenario
        machine = scenario.machine if isinstance(scenario.machine, Machine) else scenario.machine(self.deps)
        hooks = scenario.hooks(self.deps) if callable(scenario.hooks) else scenario.hooks
        agent = Agent(machine, deps=self.deps, store=self._store, hooks=hooks, limits=scenario.limits)
        if machine._table.keep and scenario.lasts is None:
            raise ValueError(
                f"machine {machine.name!r} lives for ever. Say how long to play it: Scenario(lasts=...)."
            )
        agent._services.inject_faults(self._call_with_faults)
        return agent

    async def _call_with_faults(self, point: str, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        if self._store.is_dead:  # a task not yet cancelled by the crash must have no more effects
            await anyio.sleep_forever()
        host = current_host.get()
        if point == "state" and host and host.interpreter.run_state.node.kind == "each":
            return await work()  # its children's work is what can fail
        self._calls[point, name] += 1
        site = Site(point, name, self._calls[point, name])
        self.candidates += [Fault(site, what) for what in CALL_FAULTS]
        run_state = host.interpreter.run_state if host else None
        coded = self._variations.failures(run_state, site) if self._variations and run_state else []
        if point != "state":
            self.candidates += coded
        if fault := self._inject(site, *CALL_FAULTS):
            await self._fail(fault, work)
        if point == "model" and run_state:
            return await self._ask(run_state, site, work)
        token = vary_verdicts.set(self._vary_verdict)
        try:
            return await work()
        finally:
            vary_verdicts.reset(token)
            if point == "state" and self._variations:
                self.candidates += self._variations.left_to_the_activity(coded)

    async def _ask(self, run_state: RunState, site: Site, work: Callable[[], Awaitable[Any]]) -> Any:
        """The fake model's reply, with the script's choices made in it."""
        output, reply = output_asked_of(run_state.log), await work()
        if output is None:
            return reply
        for fault in self.script:
            if (
                fault.choice
                and fault.applies_to(site)
                and (other := with_choice(output, reply, fault.choice))
            ):
                self.injected.add(fault)
                reply = other
        if self._variations:
            self.candidates += self._variations.choices(run_state, site, output, reply)
        return reply

    def _vary_verdict(self, work: str, found: Verdict, earlier: list[Verdict]) -> tuple[Verdict, bool | None]:
        self._calls["check", work] += 1
        site = Site("check", work, self._calls["check", work])
        self.candidates += [Fault(site, what) for what in faults_for(found)]
        fault = self._inject(site, *faults_for(found))
        return (found, None) if fault is None else varied(found, fault.what, earlier)

    async def _fail(self, fault: Fault, work: Callable[[], Awaitable[Any]]) -> NoReturn:
        name = fault.site.name
        if fault.kind == HANG:
            await anyio.sleep(_HANG_SECONDS)
            self.hung_work = name
            self._process_scope.cancel()
            await anyio.sleep_forever()
        if fault.kind == LOST_REPLY:
            await work()
        kind = "unknown" if fault.kind == LOST_REPLY else cast(FailureKind, fault.kind)
        message = f"{name} failed in rehearsal: {fault.what}."
        raise Failure(kind, message, code=fault.code or INJECTED_CODE, retry_after=fault.retry_after)

    async def _run_to_end(self) -> None:
        agent = self.agent
        if self._sending is not None and self._store.seen(self._sending[1], f"answer {self._sending[0]}"):
            self._unused.pop(self._sending[0], None)
        outcome = await agent.arun(self.scenario.event, id=RUN, actor=self.scenario.actor)
        while (outcome := await self._after_messages(outcome)).status not in ENDED:
            records = self.records
            if self._pause_ends > clock.now() or not await self._answer(outcome):
                heads = self._store.heads(Query(status=("running", "waiting")))
                times = [head.deadline for head in heads if head.deadline is not None]
                times += [self._pause_ends] if self._pause_ends > clock.now() else []
                if agent.machine._table.spawns and any(head.status == "running" for head in heads):
                    with agent._watcher.listening(RUN) as listener:  # spawned children are at work
                        await listener.wait(max(min(times, default=math.inf) - clock.now(), 1e-6))
                elif times:
                    await anyio.sleep(max(min(times) - clock.now(), 1e-6))
                # If there are new records, a refused answer has fired a timer, which may have left work to do.
                elif self.records == records:
                    return
            outcome = await agent.aresume(RUN)

    async def _after_messages(self, outcome: Outcome) -> Outcome:
        """Have the family's messages taken, as a worker would after a crash, and return the outcome then."""
        agent = self.agent
        while (waiting := self._store.newest_messages(agent.machine.name)) or agent._local.is_delivering:
            records = self.records
            for id in waiting:
                await agent.aresume(id)
            await agent._local.finish_deliveries(_HANG_SECONDS)
            outcome = await agent.aresume(RUN)
            if self.records == records:
                break
        return outcome

    async def _answer(self, outcome: Outcome) -> bool:
        """Use the first answer that fits, and say whether there was one."""
        waiting = {run.id: run for run in (*outcome.pending, outcome)}.values()
        for number, answer in list(self._unused.items()):
            if isinstance(answer, int | float | timedelta):
                self._pause_ends = clock.now() + in_seconds(answer)
                del self._unused[number]
                return True
            site, (sent, actor, metadata) = Site("answer", "", number), with_sender(answer)
            for run in () if self._inject(site, "silence") else waiting:
                event = sent if isinstance(sent, Event) else sent(run)
                if event is not None:
                    self._sending = (number, run.id)
                    try:
                        await self.agent.asend(
                            run.id, event, key=f"answer {number}", actor=actor, metadata=metadata
                        )
                    except EventRefused as refusal:
                        if event.__tag__ in run.takes:
                            self._refusals[number] = str(refusal)
                        continue
                    self.candidates.append(Fault(site, "silence"))
                    del self._unused[number]
                    return True
        return False


class _CrashableStore(MemoryStore):
    """One process's view of the store. After `crash` it refuses commits. `guard` wraps every other commit."""

    def __init__(self, guard: Callable[[Sequence[Write]], contextlib.AbstractContextManager[None]]) -> None:
        super().__init__()
        self._guard = guard
        self.is_dead = False

    def crash(self) -> None:
        self.is_dead = True

    def restarted(self) -> "_CrashableStore":
        """The next process's view: the same records, and no leases."""
        store = copy.copy(self)
        store.is_dead = False
        store._owners.clear()
        return store

    def commit(self, writes: Sequence[Write]) -> list[bool]:
        if self.is_dead:
            raise StoreError("the process has crashed.")
        with self._guard(writes):
            return super().commit(writes)
