"""The inside of a Temporal activity: one job of one run, done by the runtime's own code on the agent's loop."""

import math
from collections.abc import Mapping
from dataclasses import replace

import anyio

from stateward.engine.core import fanout
from stateward.engine.core.errors import NotStorable
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.records import ENDED
from stateward.engine.core.validation import not_an_event
from stateward.engine.journal.store import Head, Query
from stateward.engine.runtime.activity import children, execute
from stateward.engine.runtime.activity.context import RunContext, derive_key
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.runner import Runner, current_run
from stateward.engine.runtime.services import Services
from stateward.engine.temporal import payloads, writes
from stateward.engine.temporal.activity_journal import ActivityJournal
from stateward.engine.temporal.budget import StoredBudget
from stateward.engine.temporal.wire import ActivityResult, WriteCommand, WriteResult, pack
from stateward.engine.temporal.writes import FencingToken

POLL_INTERVAL = 0.25
"""Seconds between looks at the store, in a state where something may happen beside the work."""


class TemporalActivity(Runner):
    """A driver that decides nothing. Its course is a copy of the workflow's, for the work to read."""

    ledger: ActivityJournal

    def __init__(self, services: Services, order: WriteCommand, in_transit: Mapping[Envelope, str]) -> None:
        super().__init__(services, order.run, None, None)
        self.order, self._in_transit = order, in_transit
        self.woken = None if order.woken is None else list(order.woken)
        self.attending: set[str] = set()
        """The children that its join is waiting for."""
        self._ending = ActivityResult("unbegun")

    async def perform(self) -> WriteResult:
        order, services = self.order, self.services
        head = await self._claim()
        if not self._is_current():
            return writes.page(head, order.after or 0, ActivityResult("unbegun"))
        token, began = current_run.set(self), anyio.current_time()
        self._scope = anyio.CancelScope(deadline=began + (order.seconds or math.inf))
        self.ledger, self.loaded = (
            ActivityJournal(services, self.interpreter, head, order.epoch, self._changed),
            True,
        )
        try:
            await self._share_budget(head)
            async with anyio.create_task_group() as group:
                if order.job in ("activity", "join"):
                    group.start_soon(self._watch)
                with self._scope:
                    if not self.stopping:
                        await self._through_run_hooks()
                group.cancel_scope.cancel()
        finally:
            self.closed = True
            current_run.reset(token)
        await self.ledger.durable()
        ending = replace(self._ending, seconds=anyio.current_time() - began)
        if ending.how in ("cut", "unbegun") and not (self._interrupted or self.stopping):
            ending.how = "overtime"
        if order.job == "activity" and ending.how == "done":
            await self.ledger.catch_up()
            await self.ledger.durable()
            await writes.keep_ending(services, order, ending)
        if not self.ledger.renumbered:
            self.interpreter.to_failed = services.to_failed
            self.interpreter.resume()
            services.keep(self.interpreter)
        return writes.page(self.ledger.head, order.after or 0, ending)

    def stop(self) -> None:
        """Temporal has cancelled the activity, or the worker is closing."""

        async def cut_short() -> None:
            await self.ledger.catch_up()  # so that the work can see why
            self.interrupt()

        self.stopping = True
        if self.loaded and not self.closed:
            self.services.loop.spawn(cut_short)

    async def _claim(self) -> Head:
        """Write the order's records and that this job has begun, once it is clear that this worker can do it."""
        order, services = self.order, self.services
        while True:
            old = await services.io(services.store.head, order.run)
            if old is None:
                raise payloads.missing(order.run)
            mark = FencingToken.of(old)
            if not old.is_remote or (mark.epoch >= order.epoch and mark.pen != order.epoch):
                raise WriteConflict(f"run {order.run!r} no longer needs this job.")
            self.interpreter = await services.load(old)
            self.run_state = self.interpreter.run_state
            for record in order.records:
                if record.seq > old.seq:
                    self.run_state.replay(record)
            self.interpreter.resume()
            await services.io(services.register_graphs)
            if mark.epoch < order.epoch:
                head = await writes.advance(
                    services, old, order, FencingToken(order.epoch, order.epoch, order.epoch)
                )
            else:  # a later order has written the records
                head = await writes.advance(
                    services, old, WriteCommand(order.run), replace(mark, begun=order.epoch)
                )
            if head is not None:
                self._visit = (
                    self.run_state.entry_record if self.run_state.entry_record.seq == order.visit else None
                )
                return head

    def _is_current(self) -> bool:
        run_state = self.run_state
        return run_state.entry_record is self._visit and (
            self.order.job == "dismiss" or not run_state.aborted
        )

    def _changed(self) -> None:
        if self.ledger.error is not None or not self._is_current():
            self.interrupt()

    async def _share_budget(self, head: Head) -> None:
        services, run_state = self.services, self.run_state
        if head.parent is not None and run_state.turn == 0:
            while head.parent is not None and (parent := await services.io(services.store.head, head.parent)):
                head = parent
            self.pool = StoredBudget(services.store, head.id)
        elif head.parent is None and self.order.job == "join":
            self.pool = pool = StoredBudget(services.store, head.id)
            await pool.start(run_state.turn_usage)

    async def _watch(self) -> None:
        run_state = self.run_state
        while run_state.timers or run_state.node.takes or self.order.job == "join":
            await anyio.sleep(POLL_INTERVAL)
            await self.ledger.catch_up()
            if self.join is not None and self.ledger.error is None:
                await self._look_at_children(self.join)

    async def _look_at_children(self, join: children.Join) -> None:
        """One that waited for the outside may end while its siblings work, and that may decide the join."""
        run_state, prefix = self.run_state, fanout.prefix(self.run_state)
        if len(run_state.children) + len(self.attending) + len(join.todo) >= len(join.inputs):
            return
        for head in await self.services.io(self.services.store.heads, Query(parent=self.id, status=ENDED)):
            if head.id.startswith(prefix) and head.id not in self.attending and self.join is join:
                index = int(head.id.removeprefix(prefix))
                if index not in run_state.children and index not in join.todo:
                    join.look_at(head.id)

    async def _through_run_hooks(self) -> None:
        run_state = self.run_state
        if "run" not in self.services.points or self.order.job == "dismiss":
            await self._do(run_state.event)
            return
        run = RunContext(
            self, run_state.node, derive_key(self.id, run_state.entry_record.seq, self.order.job)
        )
        try:
            await run.call_with_hooks("run", run_state.table.name, run_state.event, self._do, self.id)
        except Exception as error:
            failure = pack(run.to_failed(error, "hook", run_state.table.name), 0)
            self._ending = replace(self._ending, how="done", failures=[*self._ending.failures, failure])

    async def _do(self, event: Event) -> str:
        job, self._ending = self.order.job, ActivityResult("cut")
        try:
            if job in ("hooks", "dismiss"):
                await children.cancel_all(self)
                failures = await execute.run_hooks(self) if job == "hooks" else []
                self._ending = ActivityResult("done", failures=[pack(failure, 0) for failure in failures])
                await self._let_letters_arrive()
            else:
                self.desk.open = True
                self._ending = self._ending_of(await execute.perform(self))
        except Exception as error:  # the store's trouble is not the work's, whatever a hook makes of it
            self.ledger.error = self.ledger.error or error
        return "running"

    async def _let_letters_arrive(self) -> None:
        """What a hook has sent to its own run must reach the workflow before that decides to rest."""
        with anyio.move_on_after(5):
            await anyio.sleep(0.001)  # the task that carries it has only just been made
            while self.id in list(self._in_transit.values()):
                await anyio.sleep(0.01)

    def _ending_of(self, result: object) -> ActivityResult:
        state = self.run_state.state
        if result is children.WAITING:
            return ActivityResult("waiting")
        if not isinstance(result, Event):
            result = Failed(kind="bug", message=not_an_event(state, result), source="engine")
        try:
            return ActivityResult("done", pack(result, self.services.limits.payload))
        except NotStorable as error:
            return ActivityResult("done", pack(self.interpreter.to_failed(error, "activity", state), 0))
