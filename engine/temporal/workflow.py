"""A run's workflow: it asks the planner what to do, and does it with Temporal's own means.

Temporal rebuilds a workflow by running it again over its history, which asks the guards again, and they may have
changed. So every plan is pinned in the history before it is acted on, and the workflow acts on the pinned plan
alone. A planner that now decides otherwise is dropped, and rebuilt from the journal.

The first read and the last write are local activities, which saves a short run half of its workflow tasks. Temporal
may lose a task after its local activities have run. That does the read no harm, but it means that a workflow can find
its run already ended: see `_EndedAlready`.
"""

import asyncio
import contextlib
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from stateward.engine.core.events import Cancelled
from stateward.engine.core.records import ENDED
from stateward.engine.temporal import wire
from stateward.engine.temporal.planner import Planner
from stateward.engine.temporal.wire import (
    ActivityResult,
    Answer,
    Mail,
    Plan,
    Spawn,
    Start,
    WireEnvelope,
    WriteCommand,
    WriteResult,
)
from stateward.engine.temporal.writes import FencingToken

LONGEST_HISTORY = 2_000
"""Events after which a workflow continues as new. Joins in flight replay against it: change it with a patch."""
EPOCH_SKIP = 1_000
"""Epochs skipped when a run gets a new workflow, since the old one's last commands may still be on their way."""

_ONCE = RetryPolicy(maximum_attempts=1)
_UNTIL_DONE = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10))
_YEAR = timedelta(days=365)


class _EndedAlready(Exception):
    """A workflow task that Temporal lost had ended the run, and its retry decided otherwise. The store stands."""


@workflow.defn(name=wire.WORKFLOW)
class RunWorkflow:
    """Collects envelopes and the results of activities for the planner, and carries out its plans."""

    @workflow.init
    def __init__(self, start: Start) -> None:
        self._definitions, self._lease = workflow.extern_functions()[wire.WORKFLOW]()
        self._id, self._epoch, self._progress = start.run, start.epoch, start.progress
        self._planner = Planner(self._definitions, start.run)
        self._envelopes = {envelope.id: envelope for envelope in start.posts}
        self._seen: set[str] = set()
        """The envelopes that the planner has seen, and has left for later."""
        self._answers: dict[str, Answer] = {}
        self._writes: list[WriteResult] = []
        self._result: ActivityResult | None = None
        self._job: tuple[WriteCommand, workflow.ActivityHandle[WriteResult]] | None = None
        self._unwritten: WriteCommand | None = None
        """The command of a job that may not have found a worker yet. If so, the next write stores its records."""
        self._seq = 0
        self._parent_to_wake: str | None = None
        self._has_mail = start.has_mail
        self._is_patched = self._job_cancelled = self._closing = False

    @workflow.run
    async def run(self, start: Start) -> None:
        planning = asyncio.create_task(self._follow_plans(start))
        while not planning.done():
            try:
                await asyncio.shield(planning)
            except asyncio.CancelledError:  # from Temporal's own tools: end the run as `cancel` would
                event = wire.pack(Cancelled(reason="its workflow was cancelled"), 1_000)
                self._envelopes["cancel"] = WireEnvelope(self._id, "cancel", "cancel", event, awaited=False)
        has_ended, self._closing = planning.result(), True
        if has_ended and self._parent_to_wake is not None:
            await self._wake_parent(self._parent_to_wake)
        await workflow.wait_condition(workflow.all_handlers_finished)
        if not has_ended:
            signals = [e for e in self._envelopes.values() if not e.awaited and e.stored_id is None]
            has_mail = self._has_mail or bool(self._mail_in_hand())
            workflow.continue_as_new(Start(self._id, self._epoch, self._progress, signals, has_mail=has_mail))

    @workflow.update(name=wire.SEND, unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def send(self, envelope: WireEnvelope) -> Answer:
        """It is answered once the event is in the store, or refused."""
        self._envelopes[envelope.id] = envelope
        await workflow.wait_condition(lambda: envelope.id in self._answers or self._closing)
        return self._answers.pop(envelope.id, Answer(self._id, again=True))

    @workflow.signal(name=wire.WAKE)
    def wake(self, child: str) -> None:
        self._envelopes[child] = WireEnvelope(self._id, child, "wake", child=child, awaited=False)

    @workflow.signal(name=wire.MAIL)
    def mail(self) -> None:
        self._has_mail = True

    @workflow.signal(name=wire.SPAWN)
    async def spawn(self, spawn: Spawn) -> None:
        with contextlib.suppress(FailureError):  # the child has a workflow already
            await workflow.start_child_workflow(
                wire.WORKFLOW,
                Start(spawn.child, by_join=True),
                id=spawn.child,
                task_timeout=workflow.info().task_timeout,
                memo={"created": spawn.created},
                # To Temporal, continuing as new closes the parent. A parent that does end cancels its own children.
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            )

    async def _follow_plans(self, start: Start) -> bool:
        """Returns True when the run has ended, and False when the workflow should continue as new."""
        self._is_patched = workflow.patched("local-writes")
        head = (await self._write(WriteCommand(self._id), local=True)).head
        # The join that started a child polls it until it ends or is suspended, and so far needs no signal.
        is_polled = self._is_patched and start.by_join and head.status == "running"
        # This write is never local: made by a lost task, it would fence the workflow itself.
        while (epoch := FencingToken.of(head).epoch) > self._epoch:
            self._epoch, is_polled = epoch + EPOCH_SKIP, False
            head = (await self._write(WriteCommand(self._id))).head
        with contextlib.suppress(_EndedAlready):
            while True:
                if self._has_mail:
                    await self._read_mail()
                plan = await self._decide()
                if plan.order and plan.order.head and plan.order.head.status == "waiting":
                    is_polled = False
                self._parent_to_wake = None if is_polled else head.parent
                await self._act(plan)
                if plan.then != "end" and plan.parent is not None:
                    await self._wake_parent(plan.parent)
                if plan.then in ("renew", "end"):
                    return plan.then == "end"
                if plan.then == "wait":
                    await self._wait(plan)
        return True

    async def _wake_parent(self, parent: str) -> None:
        """If the parent has no workflow, it has ended, or will look at its children when it is resumed."""
        pause = 1
        while True:
            try:
                return await workflow.get_external_workflow_handle(parent).signal(wire.WAKE, self._id)
            except FailureError as error:
                if not (self._is_patched and "limit" in error.message.lower()):
                    return
            await workflow.sleep(pause)  # the parent can take more signals once it has continued as new
            pause = min(2 * pause, 60)

    def _mail_in_hand(self) -> list[int]:
        return [e.stored_id for e in self._envelopes.values() if e.stored_id is not None]

    async def _read_mail(self) -> None:
        """Every message that has been dealt with is out of the store by now, so none is read twice."""
        self._has_mail = False
        found: Mail = await workflow.execute_activity(
            wire.MAIL,
            Mail(self._id, self._mail_in_hand()),
            result_type=Mail,
            start_to_close_timeout=self._lease,
            retry_policy=_UNTIL_DONE,
        )
        self._envelopes |= {envelope.id: envelope for envelope in found.envelopes}

    async def _decide(self) -> Plan:
        writes, self._writes, self._seen = self._writes, [], set(self._envelopes)
        envelopes = list(self._envelopes.values())
        try:
            with workflow.unsafe.imports_passed_through():
                plan = self._planner.decide(
                    workflow.time(), self._progress, writes, self._result, envelopes, self._is_long()
                )
        except Exception:
            if not workflow.unsafe.is_replaying():
                raise  # Temporal offers the task again, until a worker whose machine fits the run takes it
            plan = Plan(self._id, None)
        pinned: Plan = await workflow.execute_local_activity(
            wire.PIN, plan, result_type=Plan, start_to_close_timeout=self._lease
        )
        if pinned != plan:
            self._planner = Planner(self._definitions, self._id)
        return pinned

    async def _act(self, plan: Plan) -> None:
        command = plan.order
        if plan.reading and command is not None:
            await self._write(command, pause_job=True)
            return
        self._progress, self._result = plan.progress, None
        if command is not None and command.job is not None:
            self._start_job(command)
        elif command is not None:
            # A lost task must not have stored an event, since its sender would be told that it was not taken.
            await self._write(command, local=plan.then == "end" and not plan.answers)
        for id, refusal in plan.answers.items():
            self._seen.discard(id)
            if self._envelopes.pop(id).awaited:
                self._answers[id] = Answer(self._id, refusal)
        if plan.stop:
            self._cancel_job()

    def _start_job(self, command: WriteCommand) -> None:
        self._epoch += 1
        self._unwritten = command = replace(command, epoch=self._epoch, pen=self._epoch)
        self._seq, self._job_cancelled = command.after or 0, False
        assert command.job is not None and command.head is not None
        # A job that waits for children must not take a slot that they need.
        queue = workflow.info().task_queue + ("" if command.waits else wire.WORK_QUEUE)
        handle = workflow.start_activity(
            command.job,
            command,
            task_queue=queue,
            result_type=WriteResult,
            summary=command.head.state[:100],
            start_to_close_timeout=_YEAR,
            heartbeat_timeout=self._lease,
            retry_policy=_ONCE,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        self._job = (command, handle)

    def _cancel_job(self) -> None:
        if self._job is not None and not self._job_cancelled:
            self._job_cancelled = True
            self._job[1].cancel()

    async def _wait(self, plan: Plan) -> None:
        """Wait until there is something to decide."""

        def must_stop_join() -> bool:
            is_joining = self._job is not None and self._job[0].job == "join" and not self._job_cancelled
            return is_joining and self._is_long()

        def has_news() -> bool:
            if self._job is not None and (self._job[1].done() or must_stop_join()):
                return True
            if self._has_mail and not plan.deaf:
                return True
            unseen = (envelope for id, envelope in self._envelopes.items() if id not in self._seen)
            return any(
                self._job is None or e.kind == "cancel" or (e.awaited and not plan.deaf) for e in unseen
            )

        left = None if plan.deadline is None else max(plan.deadline - workflow.time(), 0.001)
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(has_news, timeout=left and min(left, _YEAR.total_seconds()))
        if must_stop_join():  # its children carry on, and it starts again in a new history
            self._cancel_job()
        if self._job is None:
            return
        command, handle = self._job
        if not handle.done():
            await self._write(WriteCommand(self._id, after=self._seq), pause_job=True)
            return
        self._job = None
        try:
            written = handle.result()
            self._writes.append(written)
            self._unwritten, self._seq = None, max(self._seq, written.head.seq)
        except (ActivityError, asyncio.CancelledError):
            written = await self._write(WriteCommand(self._id, after=self._seq, lost=command.epoch))
            if not self._job_cancelled:
                # A worker that cannot do the job must not be asked in a tight loop.
                await workflow.sleep(0.5)
        self._result = written.ending

    async def _write(
        self, command: WriteCommand, *, pause_job: bool = False, local: bool = False
    ) -> WriteResult:
        self._epoch += 1
        if (unwritten := self._unwritten) is not None:
            command = replace(
                command, head=unwritten.head, records=unwritten.records, snapshot=unwritten.snapshot
            )
        job, self._unwritten = self._job[0].epoch if self._job else 0, None
        command = replace(command, epoch=self._epoch, pen=job, hold=pause_job and job > 0)
        options: dict[str, Any] = {
            "result_type": WriteResult,
            "start_to_close_timeout": min(self._lease, timedelta(seconds=10)),
        }
        written: WriteResult | None = None
        if local and self._is_patched:
            # Retries are left to the server, so that the task can end.
            with contextlib.suppress(FailureError):
                written = await workflow.execute_local_activity(
                    wire.WRITE, command, retry_policy=_ONCE, **options
                )
        if written is None:
            written = await workflow.execute_activity(
                wire.WRITE, command, retry_policy=_UNTIL_DONE, **options
            )
        head, wanted = written.head, command.head
        is_other = wanted is not None and (head.seq, head.updated) != (wanted.seq, wanted.updated)
        if self._is_patched and head.status in ENDED and is_other:
            raise _EndedAlready
        self._writes.append(written)
        self._seq = head.seq
        return written

    def _is_long(self) -> bool:
        info = workflow.info()
        return info.is_continue_as_new_suggested() or info.get_current_history_length() > LONGEST_HISTORY
