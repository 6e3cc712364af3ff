"""The inside of a Temporal activity: one job of one run, done by the runtime's own code on the agent's loop."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import anyio

from stateward.engine.core.errors import Failure, NotStorable
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.records import ENDED
from stateward.engine.core.validation import not_an_event
from stateward.engine.journal.store import Head, Query
from stateward.engine.runtime.activity import children, execute
from stateward.engine.runtime.activity.environment import Environment
from stateward.engine.runtime.activity.tending import tend
from stateward.engine.runtime.backend import ActivityHost, Backend, ChildJoin, current_host
from stateward.engine.runtime.budget import SharedBudget
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.family_budget import FamilyBudget
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.services import Services
from stateward.engine.temporal import payloads, writes
from stateward.engine.temporal.activity_journal import ActivityJournal
from stateward.engine.temporal.budget import StoredBudget
from stateward.engine.temporal.scopes import Scopes
from stateward.engine.temporal.wire import ActivityResult, WriteCommand, WriteResult, pack
from stateward.engine.temporal.writes import FencingToken

POLL_INTERVAL = 0.25
"""Seconds between looks at the store, in a state where something may happen while the activity runs."""


class TemporalHost:
    """Temporal's `ActivityHost`. It decides nothing: its interpreter is a copy of the workflow's, for the job to read.

    `in_transit` has the envelopes that this process has sent and no workflow has accepted yet, with their runs.
    """

    interpreter: Interpreter
    journal: ActivityJournal

    def __init__(
        self,
        services: Services,
        backend: Backend,
        command: WriteCommand,
        in_transit: Mapping[Envelope, str],
        scopes: Scopes,
    ) -> None:
        self.services, self.backend, self.command, self.id = services, backend, command, command.run
        self.parent: ActivityHost | None = None
        self.caller: ActivityHost | None = None
        self.budget: SharedBudget | None = None
        self.closed = self._stopping = self._interrupted = False
        self._in_transit, self._scopes = in_transit, scopes
        self._scope: anyio.CancelScope | None = None
        self._join: ChildJoin | None = None
        self._result = ActivityResult("unbegun")
        self._is_for_aborted_run = command.job == "dismiss"

    async def run(self) -> WriteResult:
        command, services = self.command, self.services
        head = await self._claim()
        self._is_for_aborted_run |= command.job == "tend" and self.interpreter.run_state.aborted
        if not self._is_current():
            return writes.page(head, command.after or 0, self._result)
        token, began = current_host.set(self), anyio.current_time()
        self.journal = ActivityJournal(
            services, self.interpreter, head, command.epoch, self._on_journal_change, self._fence
        )
        self._scope = anyio.CancelScope(deadline=began + (command.seconds or math.inf))
        try:
            await self._share_budget(head)
            async with anyio.create_task_group() as group:
                if command.job in ("activity", "join"):
                    group.start_soon(self._poll_store)
                    group.start_soon(self._keep_queue_moving)
                with self._scope:
                    if not self._stopping and not await self._waited_for_cancellation():
                        await self._run_job_inside_hooks()
                group.cancel_scope.cancel()
        finally:
            self.closed = True
            current_host.reset(token)
        await self.journal.flush()
        result = replace(self._result, seconds=anyio.current_time() - began)
        if result.how in ("cut", "unbegun") and not (self._interrupted or self._stopping):
            result = replace(result, how="overtime")
        if command.job == "activity" and result.how == "done":
            await self.journal.catch_up()
            await self.journal.flush()
            await writes.store_result(services, command, result)
        if not self.journal.renumbered:
            self.interpreter.resume()
            services.cache.put(self.interpreter)
        return writes.page(self.journal.head, command.after or 0, result)

    def stop(self) -> None:
        """Temporal has cancelled the activity, or the worker is closing."""

        async def cut_short() -> None:
            await self.journal.catch_up()  # so that the job can see why
            self._interrupt()

        self._stopping = True
        if self._scope is not None and not self.closed:
            self.services.loop.spawn(cut_short)

    @contextlib.contextmanager
    def joining(self, join: ChildJoin) -> Iterator[None]:
        self._join, self.budget = join, self.budget or SharedBudget(self.interpreter.run_state.turn_usage)
        join.wake(self.command.woken)
        try:
            yield
        finally:
            self._join = None

    async def wait_until_sent(self, envelope: Envelope) -> None:
        await (envelope.answered() if self.command.job in ("activity", "join") else self.journal.save())

    async def _claim(self) -> Head:
        """Store the command's records, and that this job has begun, once it is clear that this worker can do it."""
        command, services = self.command, self.services
        while True:
            old = await services.io(services.store.head, command.run)
            if old is None:
                raise payloads.missing(command.run)
            token, epoch = FencingToken.of(old), command.epoch
            if not old.is_remote or (token.epoch >= epoch and token.writer != epoch):
                raise WriteConflict(f"run {command.run!r} no longer needs this job.")
            self.interpreter = await services.cache.take(old)
            for record in command.records:
                if record.seq > old.seq:
                    self.interpreter.replay(record)
            self.interpreter.resume()
            await services.io(services.register_graphs)
            if token.epoch < epoch:
                head = await writes.advance(services, old, command, FencingToken(epoch, epoch, epoch))
            else:  # a later command has stored the records
                head = await writes.advance(
                    services, old, WriteCommand(command.run), replace(token, begun=epoch)
                )
            if head is not None:
                return head

    def _is_current(self) -> bool:
        run_state = self.interpreter.run_state
        is_same_visit = run_state.entry_record.seq == self.command.visit
        return is_same_visit and (self._is_for_aborted_run or not run_state.aborted)

    async def _fence(self) -> None:
        if await self._waited_for_cancellation():  # only work that shields itself gets this far
            raise Failure(
                "denied", f"run {self.id!r} is being cancelled, so its work may make no more calls."
            )

    async def _waited_for_cancellation(self) -> bool:
        """If an ancestor has left this run's scope, wait until the job is interrupted."""
        # The ancestor waits for a run that has ended to finish its hooks, and to cancel its own children.
        if self.interpreter.run_state.ended or self.command.job == "tend" or self.journal.parent is None:
            return False
        try:
            if not await self._scopes.is_abandoned(self.journal.head):
                return False
        except Exception as error:
            self.journal.fail(error)
        while not self._interrupted:
            await anyio.sleep(POLL_INTERVAL)
            await self.journal.catch_up()
        await anyio.lowlevel.checkpoint_if_cancelled()
        return True

    def _on_journal_change(self) -> None:
        if self.journal.error is not None or not self._is_current():
            self._interrupt()

    def _interrupt(self) -> None:
        self._interrupted = True
        if self._scope is not None:
            self._scope.cancel()

    async def _share_budget(self, head: Head) -> None:
        services, run_state = self.services, self.interpreter.run_state
        if services.machine._table.spawns:
            self.budget = FamilyBudget(services, self.backend, run_state, head.parent)
        elif head.parent is not None and run_state.turn == 0:
            while head.parent is not None and (parent := await services.io(services.store.head, head.parent)):
                head = parent
            self.budget = StoredBudget(services.store, head.id)
        elif head.parent is None and self.command.job == "join":
            self.budget = budget = StoredBudget(services.store, head.id)
            await budget.start(run_state.turn_usage)

    async def _poll_store(self) -> None:
        services, run_state = self.services, self.interpreter.run_state
        while run_state.timers or run_state.node.takes or self.command.job == "join":
            await anyio.sleep(POLL_INTERVAL)
            await self.journal.catch_up()
            # A suspended child may end while its siblings work, and that may decide the join.
            if (join := self._join) and self.journal.error is None and join.has_suspended_children:
                ended = await services.io(services.store.heads, Query(parent=self.id, status=ENDED))
                if self._join is join:
                    join.wake([head.id for head in ended if join.is_suspended(head.id)])

    async def _keep_queue_moving(self) -> None:
        """Spawned children that wait for a place must not also wait for the run's own work."""
        spawned = self.interpreter.run_state.spawned
        while spawned is not None and spawned.has_queue and self.journal.error is None:
            await anyio.sleep(POLL_INTERVAL)
            await tend(Environment(self), [step for pool in spawned.pools.values() for step in pool.working])
            self.journal.save_soon()

    async def _run_job_inside_hooks(self) -> None:
        job, environment = self.command.job, Environment(self)
        if "run" not in self.services.points or job in ("dismiss", "tend"):
            await self._run_job(environment)
            return
        failure = await execute.inside_run_hooks(
            environment, self.interpreter.run_state.event, str(job), lambda _: self._run_job(environment)
        )
        if job == "activity" and self._result.how == "cut":
            self._interrupted = True  # by a hook. Routing the hook's failure could get the work repeated
        elif failure:
            self._result = replace(
                self._result, how="done", failures=[*self._result.failures, pack(failure, 0)]
            )

    async def _run_job(self, environment: Environment) -> str:
        """Returns the run's status, for the hooks around the run."""
        job, self._result = self.command.job, ActivityResult("cut")
        try:
            if job in ("hooks", "dismiss"):
                await children.cancel_abandoned(self)
                failures = await execute.run_hooks(environment) if job == "hooks" else []
                self._result = ActivityResult("done", failures=[pack(failure, 0) for failure in failures])
                await self._wait_for_own_envelopes()
            elif job == "tend":
                await tend(environment, self.command.woken)
                self._result = ActivityResult("done")
            else:
                self._result = self._result_of(await execute.run_activity(environment))
        except Exception as error:  # a store's error is not the job's failure, whatever a hook makes of it
            self.journal.fail(error)
        return "running"

    async def _wait_for_own_envelopes(self) -> None:
        """What a hook has sent to its own run must reach the workflow before that decides to suspend the run."""
        with anyio.move_on_after(5):
            await anyio.sleep(0.001)  # the task that carries it has only just been made
            while self.id in list(self._in_transit.values()):
                await anyio.sleep(0.01)

    def _result_of(self, result: object) -> ActivityResult:
        state = self.interpreter.run_state.state
        if result is children.SUSPENDED:
            return ActivityResult("waiting")
        if not isinstance(result, Event):
            result = Failed(kind="bug", message=not_an_event(state, result), source="engine")
        try:
            return ActivityResult("done", pack(result, self.services.limits.payload))
        except NotStorable as error:
            return ActivityResult("done", pack(self.interpreter.to_failed(error, "activity", state), 0))
