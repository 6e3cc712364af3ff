"""Performing the scheduler's actions for a run that is loaded in this process.

Hooks and activities run in the caller's own task, under one cancel scope that lasts for many steps. The task that
brings an event or a timer has the scheduler take it at once, and cancels that scope if the run moves.
"""

import contextlib
import math
from collections.abc import Iterator

import anyio

from stateward.engine.core.errors import EventRefused
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.keys import derive_key
from stateward.engine.core.phases import StoredPhase
from stateward.engine.core.records import Status
from stateward.engine.core.scheduler import Action, Scheduler, phase_on_load
from stateward.engine.journal.store import Head
from stateward.engine.runtime.activity import children, execute
from stateward.engine.runtime.activity.environment import Environment
from stateward.engine.runtime.activity.run import RunContext
from stateward.engine.runtime.backend import ActivityHost, Backend, ChildJoin, Mode, current_host
from stateward.engine.runtime.budget import SharedBudget
from stateward.engine.runtime.commit_buffer import CommitBuffer
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.mailbox import Mailbox
from stateward.engine.runtime.services import Services
from stateward.engine.runtime.turn_timer import DeadlineTimer

UNLOAD_AFTER = 5.0
"""A run that no caller waits for is released if its next timer is further off than this many seconds."""
ACTIONS_PER_YIELD = 32
"""A run whose work never waits must still let other tasks run."""


class LocalHost:
    """The local backend's `ActivityHost`: a loop that asks the scheduler for the next action, and performs it."""

    __slots__ = (
        "_action", "_environment", "_interrupted", "_join", "_mailbox", "_mode", "_news", "_scheduler", "_scope",
        "_stopping", "_timer", "backend", "budget", "caller", "closed", "final_head", "id", "interpreter", "journal",
        "parent", "services",
    )  # fmt: skip

    def __init__(
        self,
        services: Services,
        backend: Backend,
        interpreter: Interpreter,
        journal: CommitBuffer,
        mailbox: Mailbox,
        parent: ActivityHost | None,
        mode: Mode,
    ) -> None:
        self.services, self.backend, self.interpreter, self.journal = services, backend, interpreter, journal
        self.id, self.parent, self.caller = mailbox.run, parent, current_host.get()
        self.budget = parent.budget if parent else None
        if self.budget is None and services.machine._table.spawns:
            from stateward.engine.runtime.family_budget import FamilyBudget

            self.budget = FamilyBudget(services, backend, interpreter.run_state, journal.parent)
        self._news: anyio.Event | None = None
        """While children are tended beside an activity: set when there is more to hear of them."""
        self.final_head: Head | None = None
        """The head that released the run, once that is durable."""
        self._mailbox, self._mode, self._environment = mailbox, mode, Environment(self)
        self.closed = self._stopping = False
        self._interrupted = False
        """Whether this host has cancelled its own scope, as opposed to the time limit."""
        self._action: Action | None = None
        """The action in progress, if it is one that an input or the time limit may cut short."""
        self._scope: anyio.CancelScope | None = None
        self._join: ChildJoin | None = None
        self._timer, head = DeadlineTimer(services.loop, services.definitions.turn_seconds), journal.head
        # An owner that died may have read that a child had ended, and not have acted on it.
        recheck = head is not None and (
            mode is Mode.RECHECK or head.phase != "settled" or head.owner is not None
        )
        phase = phase_on_load(interpreter, head.phase if head else "ready", recheck)
        visit, woken = interpreter.run_state.entry_record.seq, None if recheck else ()
        self._scheduler = Scheduler(
            interpreter, mailbox, self._timer, services.machine.name, visit, phase, woken, woken
        )
        journal.on_error(self._interrupt)
        mailbox.open(journal, interpreter.run_state.table.registry, self._on_arrival)

    async def run(self) -> None:
        """Perform actions until the run has been released."""
        while True:
            self._interrupted = False
            scope = self._scope = self.services.loop.scope()
            try:
                with scope:
                    self._timer.attach(scope)
                    if await self._perform_actions():
                        return
            finally:
                self._timer.detach()
                cut_short, self._action, self._scope = self._action, None, None
            if self.journal.error is not None:
                raise self.journal.error
            if not self._interrupted:  # so it was the deadline that cancelled the scope
                self._timer.expire()
                if cut_short in ("run hooks", "run activity"):
                    self._scheduler.timed_out(self.services.now())

    async def run_inside_hooks(self, envelope: Envelope | None) -> None:
        """`run`, inside the hooks at the point "run". `envelope` is the caller's."""
        run_state, errors, has_run = self.interpreter.run_state, list[Exception](), False

        async def proceed(context: RunContext) -> Status | None:
            nonlocal has_run
            has_run = True
            try:
                await self.run()
            except Exception as error:  # a store's error is for the caller, whatever a hook makes of it
                errors.append(error)
                raise
            context.catch_up(derive_key(self.id, run_state.entry_record.seq, "after"))
            head, self.final_head = self.final_head, None
            return head.status if head else None

        event, loaded = envelope.event if envelope else run_state.event, self.journal.head
        failure = await execute.inside_run_hooks(self._environment, event, "before", proceed)
        if errors:
            raise errors[0]
        if failure and not has_run:  # a later failure has nothing left to stop, and is only recorded
            is_new = self.journal.head is None
            if envelope is not None and envelope in self._mailbox.waiting and not is_new:
                refusal = EventRefused(f"run {self.id!r} did not take the event: {failure.message}")
                self._mailbox.resolve(envelope, refusal)
                if loaded and loaded.phase == "held" and await self.release("held", loaded.status):
                    return
            elif is_new or run_state.ended is None:
                self.interpreter.fail(failure, self.services.now())
        await self.run()  # to store what the hooks have noted, and to take what they have sent

    async def release(self, phase: StoredPhase, status: Status) -> bool:
        """Store the run with no owner. Returns False if something came up meanwhile that needs more work."""
        journal = self.journal
        journal.enqueue(phase, status, release=True)
        head = journal.head
        await journal.flush()
        if self._interrupted or self.interpreter.unsaved or journal.head is not head:
            return False
        if self._mailbox.waiting and status != "running":
            return False
        self.final_head = head
        return True

    def release_without_waiting(self) -> None:
        """The task is being cancelled, or has failed. Queue a write that leaves the run as a crash would, unowned."""
        interpreter, phase = self.interpreter, self._scheduler.stored_phase
        if self.final_head is not None:
            return
        status: Status = "running"
        if phase == "settled" and interpreter.run_state.ended:
            status = interpreter.run_state.ended
        elif phase == "settled" and interpreter.awaits_external:
            status = "waiting"
        elif phase == "settled" and interpreter.deadline is None:
            phase = "busy"  # or no worker would ever look at it again
        self.journal.enqueue(phase, status, release=True)

    @property
    def is_asleep(self) -> bool:
        return self._action == "sleep"

    def stop(self) -> None:
        """Release the run at the next point where no work is in progress."""
        self._stopping = True
        if self._action == "sleep":
            self._interrupt()

    def close(self) -> None:
        self.closed = True
        # It refers to this host, and the cycle would keep the whole run in memory until the next collection.
        del self._environment

    @contextlib.contextmanager
    def joining(self, join: ChildJoin) -> Iterator[None]:
        inherited = self.budget
        self._join, self.budget = join, inherited or SharedBudget(self.interpreter.run_state.turn_usage)
        join.wake(self._scheduler.take_woken())
        try:
            with self._timer.paused():  # each child has a time limit of its own, and may be only waiting
                yield
        finally:
            self._join, self.budget = None, inherited
            if join.was_cut_short:
                self._scheduler.wake(None)

    async def wait_until_sent(self, envelope: Envelope) -> None:
        if self._action in ("run activity", "sleep"):
            return await envelope.answered()
        while not (self.closed or envelope.done or self._mailbox.holds(envelope)):
            await envelope.changed()
        await self.journal.save()

    async def _perform_actions(self) -> bool:
        """Returns True once the run has been released, and False if the scope has been cancelled."""
        scheduler, journal, now, count = self._scheduler, self.journal, self.services.now, 0
        while not self._interrupted:
            count += 1
            if count % ACTIONS_PER_YIELD == 0:
                await anyio.lowlevel.checkpoint()
                continue
            action = scheduler.next_action(now(), self._is_stopping())
            if action == "run activity":
                journal.enqueue("busy")
                if journal.needs_flush:
                    await journal.flush()
                if not self._interrupted:
                    await self._run_activity()
            elif action == "run hooks":
                await self._run_hooks()
            elif action == "cancel children":
                await children.cancel_abandoned(self)
                scheduler.children_cancelled()
            elif action == "tend children":
                journal.enqueue(scheduler.stored_phase)
                await self._tend()
            elif action == "sleep" and not self._is_worth_unloading():
                await self._sleep()
            elif action != "continue":
                status = "waiting" if action == "suspend" else self.interpreter.run_state.ended or "running"
                if await self.release(scheduler.stored_phase, status):
                    return True
        return False

    def _is_stopping(self) -> bool:
        # A caller whose event was refused should hear so at once, and not go on to do the run's work.
        return self._stopping or self.backend.stopping or self._mailbox.caller_was_refused

    def _is_worth_unloading(self) -> bool:
        deadline = self.interpreter.deadline or math.inf
        is_far_off = self._mode is Mode.BACKGROUND and deadline > self.services.now() + UNLOAD_AFTER
        # With a message that waits for a later state, a worker would only load the run again at once.
        return is_far_off and not any(item.kind == "message" for item in self._mailbox.waiting)

    async def _run_hooks(self) -> None:
        self.journal.enqueue("busy")
        await self.journal.flush()
        if self._interrupted:
            return
        self._action = "run hooks"
        await children.cancel_abandoned(self)
        failures = await execute.run_hooks(self._environment)
        self._action = None
        if self.journal.error is None:
            self._scheduler.hooks_done(failures, self.services.now())

    async def _run_activity(self) -> None:
        scheduler = self._scheduler
        scheduler.work_started()
        if self._mailbox.waiting and scheduler.interject(self.services.now()):  # they came during the write
            return
        if self.journal.has_answers or self.interpreter.unsaved:
            self.journal.save_soon()
        self._action = "run activity"
        run_state = self.interpreter.run_state
        has_queue = run_state.spawned is not None and run_state.spawned.has_queue
        if not (run_state.timers or has_queue):
            return self._report(await execute.run_activity(self._environment))
        async with anyio.create_task_group() as group:
            group.start_soon(self._fire_timers)
            if has_queue:
                group.start_soon(self._keep_queue_moving)
            self._report(await execute.run_activity(self._environment))
            group.cancel_scope.cancel()

    async def _tend(self) -> None:
        from stateward.engine.runtime.activity.tending import tend

        unread = news = self._scheduler.take_news()
        try:
            await tend(self._environment, news)
            unread = ()
        finally:
            self._scheduler.tending_stopped(unread)

    async def _keep_queue_moving(self) -> None:
        """Spawned children that wait for a place must not also wait for the run's own work."""
        while self._action == "run activity":
            self._news = anyio.Event()
            if self._scheduler.news == ():
                await self._news.wait()
            else:
                await self._tend()

    def _report(self, result: object) -> None:
        self._action = None
        if self.journal.error is not None:
            return
        if result is children.SUSPENDED:
            self._scheduler.children_suspended()
        else:
            self._scheduler.work_done(result, self.services.now())

    async def _fire_timers(self) -> None:
        while self._action == "run activity" and (deadline := self.interpreter.deadline) is not None:
            if deadline > self.services.now():
                await anyio.sleep(self.services.loop.seconds_to_sleep(deadline))
            else:
                self._interject()

    async def _sleep(self) -> None:
        self.journal.enqueue("settled")
        await self.journal.flush()
        # An input that is to be retried when idle has had its look at this state.
        has_new_input = not all(self._mailbox.waiting.values())
        deadline = self.interpreter.deadline
        if self._interrupted or self._is_stopping() or has_new_input or deadline is None:
            return
        if self.interpreter.run_state.node.role != "retry":
            self._timer.stop()  # only a backoff counts towards the time limit
        self._action = "sleep"
        await anyio.sleep(self.services.loop.seconds_to_sleep(deadline))
        self._action = None

    def _on_arrival(self, envelope: Envelope) -> None:
        if self._action == "sleep":
            self._interrupt()
        elif self._action == "run activity" or envelope.is_cancellation:
            self._interject()

    def _interject(self) -> None:
        scheduler = self._scheduler
        if scheduler.interject(self.services.now()):
            self._interrupt()
        elif self._join is not None:
            self._join.wake(scheduler.take_woken())
        if self._news is not None:
            self._news.set()
        self.journal.save_soon()

    def _interrupt(self) -> None:
        """Cancel the action in progress, so that `run` asks the scheduler again."""
        self._interrupted, self._action = True, None
        if self._scope is not None:
            self._scope.cancel()
