"""Temporal's workers for one agent: the workflow, its writes, and its jobs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any, get_args

import anyio
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    Interceptor,
    Worker,
    WorkflowInstance,
    WorkflowInstanceDetails,
    WorkflowInterceptorClassInput,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from stateward.engine.core.events import Event, subclasses
from stateward.engine.loop.loops import PortalCall, logger
from stateward.engine.runtime.backend import Backend
from stateward.engine.runtime.services import Services
from stateward.engine.temporal import mail, payloads, wire, writes
from stateward.engine.temporal.activity import TemporalHost
from stateward.engine.temporal.connection import Connection
from stateward.engine.temporal.scopes import Scopes
from stateward.engine.temporal.wire import Mail, Plan, WriteCommand, WriteResult
from stateward.engine.temporal.workflow import RunWorkflow

MAX_WAITING = 100_000
"""Writes and joins at once. They are not the user's work, and a join that waited for a slot could wait for ever."""
MAX_WORKFLOW_TASKS = 10
"""At once. A task's timeout runs from when it is taken, so a busy worker must leave the rest queued."""


class Workers:
    """The workers live on the engine's asyncio loop, and the user's code on the agent's own."""

    def __init__(
        self,
        services: Services,
        backend: Backend,
        connection: Connection,
        tell_of_messages: Callable[[str], Awaitable[None]],
    ) -> None:
        self._backend, self._tell_of_messages = backend, tell_of_messages
        self._polling = anyio.CancelScope()
        self._services, self._connection, self._lease = services, connection, connection.lease
        self._heartbeat = min(self._lease / 4, 1.0)
        self._workers: list[Worker] = []
        self._running: list[asyncio.Task[None]] = []
        self._hosts: set[TemporalHost] = set()
        self._scopes = Scopes(services)
        self._closing = False

    async def start(self, concurrency: int) -> None:
        async def start(client: Client) -> None:
            queue, beat = self._connection.endpoint.queue, timedelta(seconds=self._heartbeat)
            jobs = [activity.defn(name=name)(self._job()) for name in get_args(wire.Job)]
            shared: dict[str, Any] = {
                "max_heartbeat_throttle_interval": beat,
                "graceful_shutdown_timeout": timedelta(days=1),
            }
            self._workers = [
                Worker(
                    client,
                    task_queue=queue,
                    activities=[*jobs, self._write, self._read_mail, _pin],
                    max_concurrent_activities=MAX_WAITING,
                    max_concurrent_workflow_tasks=MAX_WORKFLOW_TASKS,
                    sticky_queue_schedule_to_start_timeout=timedelta(seconds=min(self._lease, 5)),
                    **workflow_options(self._services, self._lease),
                    **shared,
                ),
                Worker(
                    client,
                    task_queue=queue + wire.WORK_QUEUE,
                    activities=jobs,
                    max_concurrent_activities=concurrency,
                    **shared,
                ),
            ]
            self._running = [asyncio.create_task(_run(worker)) for worker in self._workers]
            await asyncio.sleep(0)

        # Events build their validators when first used, which must not happen in a workflow's thread.
        declared = {kind for machine in self._services.machines.values() for kind in machine._table.events}
        for kind in subclasses(Event):
            if kind in declared or kind.__module__.startswith("stateward.engine."):
                kind.model_rebuild(raise_errors=False)
        await self._connection.call(start)
        self._services.loop.spawn(self._poll_for_messages)

    async def stop(self, grace: float) -> None:
        """Take nothing new, let work in progress finish, and after `grace` seconds cut it short."""

        async def stop(client: Client) -> None:
            self._closing = True
            stopping = asyncio.gather(*(worker.shutdown() for worker in self._workers), *self._running)
            self._cut_short(host for host in self._hosts if host.command.job == "join")
            await asyncio.wait([stopping], timeout=grace)
            while not stopping.done():
                self._cut_short(self._hosts)
                await asyncio.wait([stopping], timeout=1)

        self._polling.cancel()
        await self._connection.call(stop)

    async def _poll_for_messages(self) -> None:
        with self._polling:
            await mail.poll(self._services, self._tell_of_messages)

    @activity.defn(name=wire.MAIL)
    async def _read_mail(self, known: Mail) -> Mail:
        return await PortalCall(self._services.loop, lambda: mail.read(self._services, known)).join()

    def _cut_short(self, hosts: Iterable[TemporalHost]) -> None:
        for host in hosts:
            self._services.loop.call_soon(host.stop)

    @activity.defn(name=wire.WRITE)
    async def _write(self, command: WriteCommand) -> WriteResult:
        result = await PortalCall(
            self._services.loop, lambda: writes.carry_out(self._services, command)
        ).join()
        if result is None:
            # Once a run is under way, one worker with the wrong store must not end its workflow.
            raise ApplicationError(str(payloads.missing(command.run)), non_retryable=command.epoch == 1)
        return result

    def _job(self) -> Callable[[WriteCommand], Awaitable[WriteResult]]:
        async def job(command: WriteCommand) -> WriteResult:
            host = TemporalHost(
                self._services, self._backend, command, self._connection.in_transit, self._scopes
            )
            if self._closing and command.job == "join":
                host.stop()
            self._hosts.add(host)
            working = asyncio.create_task(PortalCall(self._services.loop, host.run).join())
            try:
                while not working.done():
                    try:
                        if (await asyncio.wait([working], timeout=self._heartbeat))[1]:
                            activity.heartbeat()
                    except asyncio.CancelledError:
                        # It still reports, with the notes that it made on the way out.
                        self._cut_short([host])
            finally:
                self._hosts.discard(host)
            return working.result()

        return job


@activity.defn(name=wire.PIN)
async def _pin(plan: Plan) -> Plan:
    """Its result goes into the history, which is all that it is for."""
    return plan


async def _run(worker: Worker) -> None:
    try:
        await worker.run()
    except Exception:
        logger.exception("the worker of task queue %r has stopped", worker.task_queue)


class _Sandbox(SandboxedWorkflowRunner):
    """Temporal's sandbox, less a lookup that takes a sixth of a worker's time.

    For each payload the SDK enters the sandbox to ask for a serialization context, which payloads.py does not use.
    """

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        vars(instance)["get_serialization_context"] = lambda command: None
        return instance


def workflow_options(services: Services, lease: float) -> dict[str, Any]:
    """What a worker, or Temporal's replayer, needs in order to run this agent's workflows."""

    given = services.definitions, timedelta(seconds=lease)

    class GiveDefinitions(Interceptor):
        """Passes the machines and the lease into the sandbox."""

        def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
            input.unsafe_extern_functions[wire.WORKFLOW] = lambda: given

    # A machine is an object that the user has built, so the sandbox must not import second copies of its events.
    sandbox = _Sandbox(restrictions=SandboxRestrictions.default.with_passthrough_all_modules())
    return {"workflows": [RunWorkflow], "workflow_runner": sandbox, "interceptors": [GiveDefinitions()]}
