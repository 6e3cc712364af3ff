"""A run's workflow: it asks the planner what to do, and does it with Temporal's own means.

Temporal rebuilds a workflow by running it again over its history, which asks the guards again, and they may have
changed. So every plan is pinned in the history before it is acted on, and the workflow acts on the pinned plan
alone. A planner that now decides otherwise is dropped, and rebuilt from the journal.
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
from stateward.engine.temporal import wire
from stateward.engine.temporal.planner import Planner
from stateward.engine.temporal.wire import (
    ActivityResult,
    Answer,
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
"""Epochs skipped when a run is taken up again, since its last workflow's final orders may still be on their way."""

_ONCE = RetryPolicy(maximum_attempts=1)
_UNTIL_DONE = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10))
_YEAR = timedelta(days=365)


@workflow.defn(name=wire.WORKFLOW)
class RunWorkflow:
    @workflow.init
    def __init__(self, start: Start) -> None:
        self._definitions, self._lease = workflow.extern_functions()[wire.WORKFLOW]()
        self._id, self._epoch, self._progress = start.run, start.epoch, start.progress
        self._planner = Planner(self._definitions, start.run)
        self._posts = {post.id: post for post in start.posts}
        self._shown: set[str] = set()
        self._answers: dict[str, Answer] = {}
        self._reports: list[WriteResult] = []
        self._ending: ActivityResult | None = None
        self._job: tuple[WriteCommand, workflow.ActivityHandle[WriteResult]] | None = None
        self._unwritten: WriteCommand | None = None
        """The order of a job that may not have found a worker yet."""
        self._seq = 0
        self._stopped = self._closing = False

    @workflow.run
    async def run(self, start: Start) -> None:
        driving = asyncio.create_task(self._drive())
        while not driving.done():
            try:
                await asyncio.shield(driving)
            except asyncio.CancelledError:  # from Temporal's own tools: end the run as `cancel` would
                event = wire.pack(Cancelled(reason="its workflow was cancelled"), 1_000)
                self._posts["cancel"] = WireEnvelope(self._id, "cancel", "cancel", event, awaited=False)
        last = driving.result()
        self._closing = True
        if last.parent is not None:
            with contextlib.suppress(FailureError):  # the parent has ended, or will look when it is resumed
                await workflow.get_external_workflow_handle(last.parent).signal(wire.WAKE, self._id)
        await workflow.wait_condition(workflow.all_handlers_finished)
        if last.then == "renew":
            unasked = [post for post in self._posts.values() if not post.awaited]
            workflow.continue_as_new(Start(self._id, self._epoch, self._progress, unasked))

    @workflow.update(name=wire.SEND, unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)
    async def send(self, post: WireEnvelope) -> Answer:
        """It is answered once the event is in the store, or refused."""
        self._posts[post.id] = post
        await workflow.wait_condition(lambda: post.id in self._answers or self._closing)
        return self._answers.pop(post.id, Answer(self._id, again=True))

    @workflow.signal(name=wire.WAKE)
    def wake(self, child: str) -> None:
        self._posts[child] = WireEnvelope(self._id, child, "wake", child=child, awaited=False)

    @workflow.signal(name=wire.SPAWN)
    async def spawn(self, spawn: Spawn) -> None:
        with contextlib.suppress(FailureError):  # it has one already
            await workflow.start_child_workflow(
                wire.WORKFLOW,
                Start(spawn.child),
                id=spawn.child,
                task_timeout=workflow.info().task_timeout,
                memo={"created": spawn.created},
                # Continuing as new closes the parent. It cancels its children itself.
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            )

    async def _drive(self) -> Plan:
        while (mark := FencingToken.of((await self._write(WriteCommand(self._id))).head)).epoch > self._epoch:
            self._epoch = mark.epoch + EPOCH_SKIP
        while True:
            plan = await self._decide()
            await self._act(plan)
            if plan.then in ("renew", "end"):
                return plan
            if plan.then == "wait":
                await self._wait(plan)

    async def _decide(self) -> Plan:
        reports, self._reports, self._shown = self._reports, [], set(self._posts)
        posts = list(self._posts.values())
        try:
            with workflow.unsafe.imports_passed_through():
                plan = self._planner.decide(
                    workflow.time(),
                    self._progress,
                    reports,
                    self._ending,
                    posts,
                    self._is_long(),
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
        order = plan.order
        if plan.reading and order is not None:
            await self._write(order, hold=True)
            return
        self._progress, self._ending = plan.progress, None
        if order is not None and order.job is not None:
            self._begin(order)
        elif order is not None:
            await self._write(order)
        for id, refusal in plan.answers.items():
            self._shown.discard(id)
            if self._posts.pop(id).awaited:
                self._answers[id] = Answer(self._id, refusal)
        if plan.stop:
            self._stop()

    def _begin(self, order: WriteCommand) -> None:
        self._epoch += 1
        self._unwritten = order = replace(order, epoch=self._epoch, pen=self._epoch)
        self._seq, self._stopped = order.after or 0, False
        assert order.job is not None and order.head is not None
        # A job that waits for children must not take the place that they need.
        queue = workflow.info().task_queue + ("" if order.waits else wire.WORK_QUEUE)
        handle = workflow.start_activity(
            order.job,
            order,
            task_queue=queue,
            result_type=WriteResult,
            summary=order.head.state[:100],
            start_to_close_timeout=_YEAR,
            heartbeat_timeout=self._lease,
            retry_policy=_ONCE,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        self._job = (order, handle)

    def _stop(self) -> None:
        if self._job is not None and not self._stopped:
            self._stopped = True
            self._job[1].cancel()

    async def _wait(self, plan: Plan) -> None:
        """Until there is something to decide."""

        def crowded() -> bool:
            return (
                self._job is not None and self._job[0].job == "join" and not self._stopped and self._is_long()
            )

        def stirred() -> bool:
            if self._job is not None and (self._job[1].done() or crowded()):
                return True
            return any(self._matters(p, plan) for id, p in self._posts.items() if id not in self._shown)

        left = None if plan.deadline is None else max(plan.deadline - workflow.time(), 0.001)
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(stirred, timeout=left and min(left, _YEAR.total_seconds()))
        if crowded():  # its children carry on, and it is taken up again in a new history
            self._stop()
        if self._job is None:
            return
        order, handle = self._job
        if not handle.done():
            await self._write(WriteCommand(self._id, after=self._seq), hold=True)
            return
        self._job = None
        try:
            report = handle.result()
            self._reports.append(report)
            self._unwritten, self._seq = None, max(self._seq, report.head.seq)
        except (ActivityError, asyncio.CancelledError):
            report = await self._write(WriteCommand(self._id, after=self._seq, lost=order.epoch))
            if not self._stopped:
                await workflow.sleep(0.5)  # a worker that cannot do the job is not asked in a tight loop
        self._ending = report.ending

    def _matters(self, post: WireEnvelope, plan: Plan) -> bool:
        if self._job is None or post.kind == "cancel":
            return True
        return post.awaited and not plan.deaf

    async def _write(self, order: WriteCommand, *, hold: bool = False) -> WriteResult:
        self._epoch += 1
        owed: dict[str, Any] = {}
        if self._unwritten is not None:
            owed = {name: getattr(self._unwritten, name) for name in ("head", "records", "snapshot")}
        pen, self._unwritten = self._job[0].epoch if self._job else 0, None
        report: WriteResult = await workflow.execute_activity(
            wire.WRITE,
            replace(order, epoch=self._epoch, pen=pen, hold=hold and pen > 0, **owed),
            result_type=WriteResult,
            start_to_close_timeout=min(self._lease, timedelta(seconds=10)),
            retry_policy=_UNTIL_DONE,
        )
        self._reports.append(report)
        self._seq = report.head.seq
        return report

    def _is_long(self) -> bool:
        info = workflow.info()
        return info.is_continue_as_new_suggested() or info.get_current_history_length() > LONGEST_HISTORY
