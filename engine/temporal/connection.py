"""Calls to a Temporal server. Its client needs asyncio, so they are made on the engine's asyncio loop."""

import asyncio
import functools
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
    WorkflowUpdateStage,
)
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from stateward.engine.core.errors import EventRefused, StatewardError, StoreError
from stateward.engine.journal.store import Head, Store
from stateward.engine.loop.loops import PortalCall, background_loop
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.temporal import payloads, wire
from stateward.engine.temporal.wire import Answer, Spawn, Start, WireEnvelope
from stateward.engine.temporal.workflow import EPOCH_SKIP
from stateward.engine.temporal.writes import FencingToken

T = TypeVar("T")

RETRY_SECONDS = 60.0
"""How long a call is retried, if the server has answered before."""

_TRANSIENT = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.ABORTED,
    RPCStatusCode.UNKNOWN,
)


@dataclass(frozen=True)
class Endpoint:
    """Where a machine's workflows run."""

    address: str
    namespace: str | None
    queue: str


class Unreachable(StoreError):
    """The server did not answer in time."""


_first_process = functools.cache(os.getpid)
"""The id of the process that first used Temporal. A forked child inherits the answer."""


class Connection:
    """One agent's client of a Temporal server. It connects at its first call."""

    def __init__(self, endpoint: Endpoint, store: Store, lease: float) -> None:
        self.endpoint, self.lease = endpoint, lease
        self.in_transit: dict[Envelope, str] = {}
        """The envelopes that no workflow has accepted yet, with their runs."""
        self._store = store
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    async def call(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Do `work` with the client, from any event loop. It must be safe to repeat, since it is retried."""
        if _first_process() != os.getpid():
            raise StatewardError(
                "Temporal's client does not survive os.fork, and this process was forked from one that had used it. "
                'Fork before the first call, or start the process with multiprocessing\'s "spawn" method.'
            )

        async def with_retries() -> T:
            client, failing_since = await self._connect(), None
            while True:
                try:
                    return await work(client)
                except RPCError as error:
                    problem = f"Temporal at {self.endpoint.address}"
                    if error.status not in _TRANSIENT:
                        raise StoreError(f"{problem} refused a call: {error.message}") from error
                    failing_since = failing_since or time.monotonic()
                    if time.monotonic() > failing_since + RETRY_SECONDS:
                        raise Unreachable(
                            f"{problem} does not answer ({error.message}). What the store holds is intact; "
                            "look at the run when it is back."
                        ) from error
                    await asyncio.sleep(0.2)

        return await PortalCall(background_loop("asyncio"), with_retries).join()

    async def verify(self) -> None:
        """Raise if there is no such server or namespace, before anything is written."""
        if self._client is None:
            await self.call(lambda client: asyncio.sleep(0))

    async def start(self, head: Head, *, by_join: bool = False) -> tuple[str, bool]:
        """The id of the run's current execution, and whether it had to be started."""

        async def start(client: Client) -> tuple[str, bool]:
            epoch = FencingToken.of(head).epoch
            try:
                handle = await client.start_workflow(
                    wire.WORKFLOW,
                    Start(head.id, epoch and epoch + EPOCH_SKIP, by_join=by_join),
                    id=head.id,
                    task_queue=self.endpoint.queue,
                    task_timeout=timedelta(seconds=min(self.lease, 10)),
                    memo={"created": head.created},
                )
            except WorkflowAlreadyStartedError as error:
                return error.run_id or "", False
            return handle.result_run_id or "", True

        return await self.call(start)

    async def spawn(self, child: Head) -> None:
        """Have the workflow of the run's parent start a child workflow for it."""
        parent = child.parent or ""
        spawn = Spawn(parent, child.id, child.created)
        await self.call(lambda client: client.get_workflow_handle(parent).signal(wire.SPAWN, spawn))

    async def signal_mail(self, run: str) -> bool:
        """Tell the run's workflow that it has messages. False if it has no workflow."""

        async def signal(client: Client) -> bool:
            try:
                await client.get_workflow_handle(run).signal(wire.MAIL)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return False
            return True

        return await self.call(signal)

    async def send(self, execution: str, envelope: WireEnvelope, on_accepted: Callable[[], object]) -> Answer:
        """Send an Update to one execution. It remembers the envelope's id, so a retry delivers nothing twice."""

        async def send(client: Client) -> Answer | None:
            handle = client.get_workflow_handle(envelope.run, run_id=execution)
            try:
                update = await handle.start_update(
                    wire.SEND,
                    envelope,
                    id=envelope.id,
                    result_type=Answer,
                    wait_for_stage=WorkflowUpdateStage.ACCEPTED,
                )
                on_accepted()
                answer: Answer = await update.result()
            except WorkflowUpdateRPCTimeoutOrCancelledError:
                return None
            except WorkflowUpdateFailedError as error:
                raise StoreError(
                    f"the workflow of run {envelope.run!r} was closed before it answered. Look whether the run took "
                    "the event, or send it again with the same key."
                ) from error
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return Answer(envelope.run, again=True)
            return answer

        while (answer := await self.call(send)) is None:
            pass
        return answer

    async def is_open(self, head: Head) -> bool:
        """Whether the run's workflow is running. Raises if it has failed, or if another workflow has its id."""

        async def describe(client: Client) -> bool:
            handle = client.get_workflow_handle(head.id)
            try:
                found = await handle.describe()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return False
            is_ours = (
                found.workflow_type == wire.WORKFLOW and await found.memo_value("created", 0) == head.created
            )
            running = found.status == WorkflowExecutionStatus.RUNNING
            if running and not is_ours:
                raise EventRefused(
                    f"namespace {client.namespace!r} has another workflow with the id {head.id!r}. "
                    "Use another id, or a namespace for each store."
                )
            if is_ours and found.status == WorkflowExecutionStatus.FAILED:
                try:
                    await client.get_workflow_handle(head.id, run_id=found.run_id).result()
                except WorkflowFailureError as error:
                    cause = error.cause.__cause__ or error.cause
                    raise StoreError(f"a workflow failed: {getattr(cause, 'message', cause)}") from error
            return running

        return await self.call(describe)

    async def _connect(self) -> Client:
        async with self._connecting:
            if self._client is None:
                self._client = await self._new_client()
            return self._client

    async def _new_client(self) -> Client:
        endpoint, config = self.endpoint, ClientConfig.load_client_connect_config()
        config["target_host"] = endpoint.address
        config["namespace"] = namespace = endpoint.namespace or config.get("namespace") or "default"
        try:
            client = await Client.connect(**config, data_converter=payloads.converter(self._store))
        except (RuntimeError, ValueError) as error:
            raise Unreachable(
                f"cannot connect to Temporal at {endpoint.address!r}. Give a running server's HOST:PORT; "
                "`temporal server start-dev` starts one at localhost:7233."
            ) from error
        try:
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise StoreError(
                    f"Temporal at {endpoint.address} has no namespace {namespace!r}. Create it, or name another."
                ) from error
        return client
