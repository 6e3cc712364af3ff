"""The task that has a run: it performs what the run's `Interpreter` decides, until the run rests.

A visit to a state goes: write, hooks, held and waiting events, then the activity or the wait. Activities run
in the driver's own task, under one cancel scope that lasts many steps. Whoever brings an event or a timer
decides it on the spot, and if it moves the run, cancels that scope.
"""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import anyio

from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.records import Record, Status
from stateward.engine.core.run_state import RunState
from stateward.engine.journal.store import Head, Phase
from stateward.engine.runtime.activity import children, execute
from stateward.engine.runtime.activity.context import work_key
from stateward.engine.runtime.commit_buffer import CommitBuffer
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.mailbox import Mailbox
from stateward.engine.runtime.services import Services

if TYPE_CHECKING:
    from stateward.engine.runtime.activity.budget import SharedBudget

current_run: contextvars.ContextVar["Runner | None"] = contextvars.ContextVar("stateward run", default=None)
"""The run whose work this is, so that one that sends to itself does not wait for itself."""

_NOBODY = object()
MAX_SLEEP = 60.0
"""The longest sleep, since the loop's clock stops while a host is suspended and deadlines do not."""
UNLOAD_AFTER = 5.0
"""A run that nobody waits for gives up its task when its timer is further off than this."""


def waiting_for_this_task(services: Services) -> dict[str, "Runner"]:
    """Of this agent's runs: the one whose work this is, the one whose work called that, and so on."""
    found, driver = {}, current_run.get()
    while driver is not None and not driver.closed:
        if driver.services is services:
            found[driver.id] = driver
        driver = driver.caller
    return found


class Runner:
    __slots__ = (
        "_begun",
        "_crashed",
        "_entered",
        "_interrupted",
        "_out_of_time",
        "_parked",
        "_scope",
        "_stuck",
        "_timed",
        "_until",
        "_visit",
        "above",
        "caller",
        "closed",
        "deps",
        "deps_actor",
        "desk",
        "envelope",
        "finished",
        "id",
        "interpreter",
        "join",
        "keys_made",
        "ledger",
        "loaded",
        "pool",
        "rested",
        "run_state",
        "scrub",
        "services",
        "stopping",
        "unattended",
        "woken",
    )  # fmt: skip

    interpreter: Interpreter
    run_state: RunState
    ledger: CommitBuffer

    def __init__(
        self, services: Services, id: str, envelope: Envelope | None, above: "Runner | None"
    ) -> None:
        self.services = services
        self.id = id
        self.envelope = envelope
        self.above = above
        """The parent's driver, if it is the parent that drives this run."""
        self.caller = current_run.get()
        """The run whose work is waiting for this one."""
        self.pool: SharedBudget | None = above.pool if above else None
        self.desk = Mailbox(self)
        self.loaded = self.closed = self.stopping = False
        self.unattended = False
        self.finished: anyio.Event | None = None
        self.rested: Head | None = None
        self.deps: Any = services.deps
        self.scrub = services.scrub
        self.deps_actor: object = _NOBODY
        """Whose deps `deps_for` last made."""
        self.keys_made: tuple[str, ...] = ()
        """Of the calls made before a crash, those that the activity has made again."""
        self.join: children.Join | None = None
        self.woken: list[str] | None = []
        """Children to look at, or None for all of them."""
        self._visit: Record | None = None
        self._entered = self._begun = self._crashed = self._parked = self._interrupted = self._stuck = False
        self._timed = self._out_of_time = False
        self._until = math.inf
        self._scope: anyio.CancelScope | None = None

    def take_up(self, interpreter: Interpreter, head: Head | None, parent: str | None, owner: str) -> None:
        self.interpreter, self.run_state = interpreter, interpreter.run_state
        self.ledger = CommitBuffer(self.services, interpreter, head, parent, owner, self.interrupt)
        self.ledger.tells = parent is not None and self.above is None
        self._visit = self.run_state.entry_record
        if head is not None:
            self._entered = self._begun = self._parked = head.phase == "settled"
            self._crashed = head.phase == "busy"
        self.loaded = True
        self.begin_turn()

    async def drive(self) -> None:
        """Until the run has ended, waits for the outside, or is told to stop."""
        while True:
            self._interrupted = False
            scope = self._scope = self.services.loop.scope()
            try:
                with scope:
                    self.services.loop.deadlines.set(scope, self._until)
                    if await self._steps():
                        return
            finally:
                self._scope = None
                self.services.loop.deadlines.drop(scope)
            self.desk.open = False
            if self.ledger.error is not None:
                raise self.ledger.error
            if not self._interrupted:
                self._time_ran_out()
            self._timed = False

    def let_go(self) -> None:
        """The task is being cancelled, or has failed: leave the run as a crash would, but free."""
        self.desk.open = False
        if self.loaded and self.rested is None and (self.ledger.head or self.interpreter.unsaved):
            phase = self._phase()
            waits = phase == "settled" and self.interpreter.awaits_external
            if phase == "settled" and not waits and self.interpreter.deadline is None:
                phase = "busy"  # or no server would look at it again
            self.ledger.seal(phase, "waiting" if waits else "running", release=True)

    async def gone(self) -> None:
        """Until it has closed and its writes are finished, so that the store says how it left the run."""
        if self.services.live.get(self.id) is self:
            self.finished = self.finished or anyio.Event()
            await self.finished.wait()

    def interrupt(self) -> None:
        self._interrupted, self.desk.open = True, False
        if self._scope is not None:
            self._scope.cancel()

    def stop(self) -> None:
        """Let go at the next point where no work is under way."""
        self.stopping = True
        if self.loaded and self.desk.open and not self.interpreter.has_work:
            self.interrupt()

    def begin_turn(self) -> None:
        self._out_of_time = False
        self._allow_time()

    def fire(self) -> None:
        node = self.run_state.node
        self.interpreter.fire_timer(self.services.now())
        if node.kind == "waiting" and node.role != "retry":
            self.begin_turn()

    def child_ended(self, child: str) -> None:
        if self.join is not None:
            self.join.look_at(child)
        elif self.woken is not None:
            self.woken.append(child)

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        left = self._until - self.services.loop.time()
        self._work_until(math.inf)
        try:
            yield
        finally:
            self._work_until(self.services.loop.time() + left)

    def _allow_time(self) -> None:
        if self.services.seconds is not None and self.join is None:
            self._work_until(self.services.loop.time() + self.services.seconds)

    def _work_until(self, deadline: float) -> None:
        self._until = deadline
        if self._scope is not None:
            self.services.loop.deadlines.set(self._scope, deadline)

    def _time_ran_out(self) -> None:
        self._out_of_time = True
        self._allow_time()
        if self._timed:
            self._entered = True
            self.interpreter.exhaust_time(self.services.now())

    def _phase(self) -> Phase:
        """How far this visit has really got, which may be less far than the store was told."""
        if self._visit is not self.run_state.entry_record:
            return "ready"
        if self._entered and not self.run_state.ended and not self._has_work():
            return "settled"
        return "busy" if self._begun or self._crashed else "ready"

    async def _steps(self) -> bool:
        """False when the scope has been cancelled and must be renewed."""
        interpreter, run_state, desk, ledger, services = (
            self.interpreter,
            self.run_state,
            self.desk,
            self.ledger,
            self.services,
        )
        if desk.envelopes and not run_state.ended:
            desk.take(only_urgent=True)
        while not self._interrupted:
            if self._visit is not run_state.entry_record:
                self._visit = run_state.entry_record
                self._entered = self._begun = self._crashed = self._parked = False
                if not run_state.seq & 31:
                    await anyio.lowlevel.checkpoint()  # work that never waits must still let other runs work
                    continue
            if (self.stopping or services.stopping) and not run_state.ended and not self._has_only_to_rest():
                return await self.rest(self._phase(), "running")
            if not self._entered and not run_state.aborted:
                if interpreter.has_hooks or run_state.deferred:
                    await self._enter()
                    continue
                self._entered = True
            if run_state.ended:
                await children.cancel_all(self)
                if desk.envelopes:
                    desk.take()
                if await self.rest("settled", run_state.ended):
                    return True
            elif self._crashed and interpreter.has_work:
                self._crashed = False
                key = work_key(services.machine.name, self.id, run_state.work[run_state.state])
                interpreter.interrupted(key, services.now())
            elif desk.envelopes and desk.take():
                continue
            elif run_state.timers and (interpreter.deadline or math.inf) <= services.now():
                self.fire()
            elif self._has_work():
                if interpreter.out_of_steps:
                    interpreter.exhaust_steps(services.now())
                elif self._out_of_time and run_state.node.role is None:
                    interpreter.exhaust_time(services.now())
                else:
                    ledger.seal("busy")
                    if ledger.last or ledger.error:
                        await ledger.durable()
                    await self._work()
            elif await self._wait():
                return True
        return False

    def _has_only_to_rest(self) -> bool:
        return not self._has_work() and bool(self.run_state.node.takes or self.interpreter.has_work)

    def _has_work(self) -> bool:
        """Children that all wait for the outside are no work until one of them ends."""
        return self.interpreter.has_work and not (self._parked and self.woken == [])

    async def _enter(self) -> None:
        interpreter, run_state, visit = self.interpreter, self.run_state, self._visit
        if interpreter.has_hooks:
            self.ledger.seal("busy")
            await self.ledger.durable()
            if self._interrupted:
                return
            self._timed = True
            await children.cancel_all(self)
            failures = await execute.run_hooks(self)
            self._timed = False
            if self.ledger.error is not None or run_state.aborted:
                return
            interpreter.hooks_failed(failures, self.services.now(), self._crashed)
        self._entered = True
        if run_state.deferred and run_state.entry_record is visit:
            interpreter.dispatch_deferred(self.services.now())

    async def _work(self) -> None:
        run_state, desk, visit = self.run_state, self.desk, self._visit
        if self._interrupted or (desk.envelopes and desk.take()):
            return
        if self.ledger.envelopes or self.ledger.answers:
            self.ledger.save_soon()
        self._begun = self._timed = desk.open = True
        self._parked = False
        if run_state.timers:
            async with anyio.create_task_group() as group:
                group.start_soon(self._fire_timers)
                result = await execute.perform(self)
                desk.open = False
                self._settle(result, visit)
                group.cancel_scope.cancel()
        else:
            result = await execute.perform(self)
            desk.open = False
            self._settle(result, visit)

    def _settle(self, result: object, visit: Record | None) -> None:
        self._timed = False
        if self.ledger.error is not None:
            return
        if result is children.WAITING:
            self._parked = self.run_state.entry_record is visit
        elif self.run_state.entry_record is visit and not self.run_state.ended:
            self.interpreter.complete_activity(result, self.services.now())
        elif isinstance(result, Event):
            self.interpreter.record_unhandled(result, self.services.now(), "activity")

    async def _fire_timers(self) -> None:
        visit = self._visit
        while (deadline := self.interpreter.deadline) is not None:
            if deadline > self.services.now():
                await self._sleep_until(deadline)
                continue
            self.fire()
            if self.run_state.entry_record is not visit or self.run_state.ended:
                self.interrupt()
            self.ledger.save_soon()
            if self._interrupted:
                return

    async def _sleep_until(self, deadline: float) -> None:
        left = max(deadline - self.services.now(), 1e-6)
        await anyio.sleep(left if self.services.loop.virtual else min(left, MAX_SLEEP))

    async def _wait(self) -> bool:
        """There is nothing to do in this state. Returns whether the driver is finished."""
        interpreter, node, desk, services = self.interpreter, self.run_state.node, self.desk, self.services
        at_rest, deadline = interpreter.awaits_external, interpreter.deadline
        if desk.envelopes and (desk.take(at_rest=at_rest or node.role != "retry") or self._has_work()):
            return False
        if at_rest:
            return await self.rest("settled", "waiting")
        if deadline is None:
            interpreter.on_deadlock(services.now(), self._stuck)
            self._stuck = self.run_state.entry_record is self._visit
            return False
        if self.stopping or (self.unattended and deadline > services.now() + UNLOAD_AFTER):
            return await self.rest("settled", "running")
        self.ledger.seal("settled")
        await self.ledger.durable()
        if not (
            self._interrupted or self.stopping or any(not envelope.patient for envelope in desk.envelopes)
        ):
            if node.role != "retry":
                self._work_until(math.inf)
            desk.open = True
            await self._sleep_until(deadline)
            desk.open = False
        return False

    async def rest(self, phase: Phase, status: Status) -> bool:
        """Let go of the run. False if something has happened meanwhile that needs more driving."""
        self.ledger.seal(phase, status, release=True)
        head = self.ledger.head
        await self.ledger.durable()
        if self._interrupted or self.interpreter.unsaved or self.ledger.head is not head:
            return False
        if self.desk.envelopes and status != "running":
            return False
        self.rested = self.ledger.head
        return True
