"""The Temporal backend: starting a run's workflow, sending it events, and waiting until the run is idle.

The store is the truth about a run, and its workflow always begins by reading it. So a run is started by writing
its first record, and a run from a fork, an import or a local agent is adopted in the same way.
"""

import contextlib
import secrets
import time
from dataclasses import replace

import anyio

from stateward.engine.core.errors import EventRefused, StatewardError, StoreError
from stateward.engine.core.records import ENDED
from stateward.engine.journal import calls, messages
from stateward.engine.journal.store import Entry, Head, not_found
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.backend import ActivityHost, Mode, StartRequest, refuse_to_wait_for_itself
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.heads import make_head
from stateward.engine.runtime.held_forks import releases
from stateward.engine.runtime.local import LocalBackend
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services
from stateward.engine.temporal import payloads
from stateward.engine.temporal.connection import Connection, Endpoint, Unreachable
from stateward.engine.temporal.wire import WireEnvelope
from stateward.engine.temporal.worker import Workers
from stateward.engine.temporal.writes import FencingToken, commit

ENDPOINTS = "temporal places"
"""The entry space that has each machine's last `Endpoint`, so that the command line can follow its runs there."""
LIVENESS_CHECK = 5.0
"""Seconds with no new record after which a waiting caller checks that the run still has a workflow."""
MAX_CHILD_WORKFLOWS = 20
"""The children of a wider `Each` get top-level workflows.

A workflow that passes the server's limit on pending children is stuck, and a client cannot ask what that limit is.
Each child workflow also costs its parent a signal, workflow tasks and room in its history.
"""
POLLS_PER_SECOND = 100
"""Of the store, by all the callers that wait in one process together. Each still polls at least once a second."""


class TemporalBackend:
    """The `Backend` whose runs are workflows. A run that has ended needs none, and is left to the `local` backend."""

    def __init__(self, services: Services, local: LocalBackend, endpoint: Endpoint, lease: float) -> None:
        self.services, self._local = services, local
        self.connection = Connection(endpoint, services.store, lease)
        self._registered = self._warned = False

    @property
    def stopping(self) -> bool:
        return self._local.stopping

    def is_running_here(self, id: str) -> bool:
        return False

    def host_of(self, id: str) -> None:
        """A job's copy of its run is never ahead of the store by more than its own notes."""

    def deliver_soon(self, id: str) -> None:
        """The workers poll for the messages whose senders did not get as far as `offer_messages`."""

    async def offer_messages(self, id: str) -> None:
        services = self.services
        with contextlib.suppress(StatewardError), anyio.move_on_after(LIVENESS_CHECK):
            if await services.io(messages.waiting_for, services.store, id):
                await self._tell_of_messages(id)

    async def _tell_of_messages(self, id: str) -> None:
        head = await self._head(id)
        if head.root != self.services.machine.name or head.phase == "held":
            return
        if not head.is_remote and head.owner is not None:
            if not await self.services.io(self.services.lease.can_take, head):
                return  # a local agent has the run, and reads its mail
        head, _ = await self._adopt(id, None)
        if head.status in ENDED:
            await self._local.run_until_idle(id, mode=Mode.BACKGROUND, wake_parent=False)
        elif not (FencingToken.of(head).epoch > 0 and await self.connection.signal_mail(id)):
            await self._start(head, False)
            await self.connection.signal_mail(id)

    async def spawn(self, id: str, start: StartRequest, parent: ActivityHost) -> None:
        """The child's workflow is a top-level one, since it must outlast its parent's continuing as new."""
        head, is_new = await self._adopt(id, start)
        if head.status not in ENDED:
            await self._start(head, is_new)

    async def run_in_background(self, head: Head) -> None:
        head, _ = await self._adopt(head.id, None)
        if head.status not in ENDED:
            await self._start(head, False)

    async def serve(self, concurrency: int) -> Workers:
        await self._register()
        workers = Workers(self.services, self, self.connection, self._tell_of_messages)
        await workers.start(concurrency)
        return workers

    async def run_until_idle(
        self,
        id: str,
        *,
        start: StartRequest | None = None,
        envelope: Envelope | None = None,
        parent: ActivityHost | None = None,
        mode: Mode = Mode.WAIT,
    ) -> Outcome:
        if envelope is None and parent is None:
            refuse_to_wait_for_itself(self.services, id)
        if envelope is not None:
            self.connection.in_transit[envelope] = id
        try:
            head = await self._run_workflow(id, start, envelope, parent, mode)
        finally:
            self._mark_accepted(envelope)
        if head is None:
            outcome = await self._local.run_until_idle(
                id, envelope=envelope, parent=parent, mode=mode, wake_parent=False
            )
        else:
            outcome = Outcome(self.services.store, head, self.services.machines)
        if parent is None and (envelope is None or envelope.awaited):
            await self._wake_ancestors(outcome._head)
        return outcome

    async def _run_workflow(
        self,
        id: str,
        start: StartRequest | None,
        envelope: Envelope | None,
        parent: ActivityHost | None,
        mode: Mode,
    ) -> Head | None:
        """Returns None if the run has ended without looking at the envelope."""
        if envelope is not None and (held := await self.services.io(self.services.store.head, id)):
            is_held = held.phase == "held" and held.owner is None
            if is_held and not await releases(self.services, held, envelope):
                envelope.answer()
                return held
        head, is_new = await self._adopt(id, start)
        if head.status in ENDED:
            return None
        if envelope is not None and not (is_new and start and start.envelope is envelope):
            await self._require_fit(head)
            kind = "cancel" if envelope.is_cancellation else envelope.kind
            patient = head.phase == "ready" or head.status == "waiting"
            message = WireEnvelope(id, _new_id(), kind, envelope.packed, envelope.sender.to_dict(), patient)
            if not await self._deliver(head, message, is_new, envelope):
                return None
        elif parent is not None:
            await self._start_child(head, parent.interpreter.run_state.child_count or 0)
        elif mode is Mode.RECHECK and head.status == "waiting":
            await self._require_fit(head)
            await self._deliver(head, WireEnvelope(id, _new_id(), "wake"), is_new)
        else:
            await self._require_fit(head)
            await self._start(head, is_new)
        if envelope is not None:
            self._mark_accepted(envelope)
            envelope.answer()
        return await (self._wait_until_idle(id) if envelope is None or envelope.awaited else self._head(id))

    async def _adopt(self, id: str, start: StartRequest | None) -> tuple[Head, bool]:
        """The run's head once it is Temporal's or has ended, and whether this call created it."""
        services = self.services
        while True:
            head = await services.io(services.store.head, id)
            if head is None:
                if start is None:
                    raise not_found(id)
                if created := await self._create(id, start):
                    return created, True
                continue
            services.definitions.machine_of(head)
            if start is not None:
                await start.check_existing(services, head)
            if head.is_remote or head.status in ENDED:
                return head, False
            if await services.io(services.lease.can_take, head):
                await self._require_fit(head)
                await self._register()
                await commit(services, head, replace(head, owner=str(FencingToken())), [])
            else:
                await anyio.sleep(0.1)  # a local agent is in the middle of it

    async def _create(self, id: str, start: StartRequest) -> Head | None:
        services = self.services
        interpreter = services.definitions.new_interpreter(start.machine, id)
        interpreter.start(start.event, now := services.now(), start.sender)
        await self._register()
        head = make_head(
            interpreter, services.machine.name, start.parent, "running", "ready", str(FencingToken()), now
        )
        records = [record for record, _ in interpreter.unsaved]
        return head if await commit(services, None, head, records) else None

    async def _register(self) -> None:
        """Before the first write: check the server, and store the endpoint and the machines' graphs."""
        services = self.services
        if not self._registered:
            await self.connection.verify()
            entry = Entry(services.machine.name, payloads.dump(self.connection.endpoint).decode())
            await calls.write(services.store, lambda: services.store.put(ENDPOINTS, [entry]))
            await calls.write(services.store, services.register_graphs)
            self._registered = True

    async def _require_fit(self, head: Head) -> None:
        """Raise `MachineChanged` here, where a caller can see it, rather than wait for a worker that fits."""
        services = self.services
        for last in await services.io(services.store.records, head.id, head.seq - 1, head.seq):
            if last.fingerprint != services.definitions.machine_of(head).fingerprint:
                await services.cache.peek(head)

    async def _start(self, head: Head, is_new: bool) -> str:
        """The id of the run's execution, which is started if there is none."""
        for retries_left in range(10, -1, -1):
            execution, started = await self.connection.start(head)
            try:
                if started or FencingToken.of(head).epoch > 0 or await self.connection.is_open(head):
                    break
            except EventRefused:
                if not retries_left:
                    if is_new:
                        await calls.write(self.services.store, lambda: self.services.store.delete([head]))
                    raise
                await anyio.sleep(0.2)  # the workflow of a run that has just been deleted closes in a moment
        return execution

    async def _start_child(self, head: Head, width: int) -> None:
        if FencingToken.of(head).epoch > 0:  # it has had a workflow
            return
        if width <= MAX_CHILD_WORKFLOWS:
            await self.connection.spawn(head)
        else:
            await self.connection.start(head, by_join=True)

    async def _deliver(
        self, head: Head, message: WireEnvelope, is_new: bool = False, envelope: Envelope | None = None
    ) -> bool:
        """False if the run has ended without looking at the envelope."""
        services, key = self.services, message.sender.get("key")
        while head.status not in ENDED:
            execution = await self._start(head, is_new)
            # This must follow `_start`: from then on, the execution itself remembers the keys that it takes.
            if key is not None and await services.io(
                services.store.seen, message.sender["via"] or head.id, key
            ):
                return True
            try:
                answer = await self.connection.send(execution, message, lambda: self._mark_accepted(envelope))
            except StoreError as error:
                if not isinstance(error, Unreachable):
                    await self.connection.is_open(head)  # if the workflow failed, this says why
                raise
            if answer.refusal is not None:
                raise EventRefused(answer.refusal)
            if not answer.again:
                return True
            await self.connection.is_open(head)
            head = await self._head(head.id)
        return False

    def _mark_accepted(self, envelope: Envelope | None) -> None:
        if envelope is not None:
            self.connection.in_transit.pop(envelope, None)

    async def _wait_until_idle(self, id: str) -> Head:
        """Watch the store, which outlasts restarts of the server and executions of the workflow."""
        began, check_after = anyio.current_time(), LIVENESS_CHECK
        with self.services.watcher.listening(id) as listener:
            # A fork's head says "held" until the workflow that has just been started for it first writes.
            while (head := await self._head(id)).status == "running" or head.phase == "held":
                if time.time() > head.updated + LIVENESS_CHECK and anyio.current_time() > began + check_after:
                    await self._restart_if_lost(head)
                    check_after = anyio.current_time() - began + min(check_after, 12 * LIVENESS_CHECK)
                # A change to any run wakes every listener, so poll less often after long, or with many others.
                others = len(self.services.watcher.listeners) - 1
                pause = min((anyio.current_time() - began) / 20, 0.25)
                await anyio.sleep(max(pause, min(others / POLLS_PER_SECOND, 1)))
                await listener.wait(LIVENESS_CHECK)
        return head

    async def _restart_if_lost(self, head: Head) -> None:
        with contextlib.suppress(Unreachable), anyio.move_on_after(LIVENESS_CHECK):
            if not await self.connection.is_open(head) and await self._head(head.id) == head:
                await self.connection.start(head)
        if FencingToken.of(head).epoch == 0 and not self._warned:
            self._warned, queue = True, self.connection.endpoint.queue
            logger.warning("run %r waits for a worker on task queue %r.", head.id, queue)

    async def _wake_ancestors(self, head: Head) -> None:
        """A child's workflow signals its parent too. This also waits, so that the caller finds the ancestors idle."""
        while head.parent is not None and head.status in ENDED:
            if await self.services.io(self.services.store.head, head.parent) is None:
                return
            parent, _ = await self._adopt(head.parent, None)
            await self._deliver(parent, WireEnvelope(parent.id, _new_id(), "wake", child=head.id))
            if self.services.definitions.machine_of(parent)._table.spawns and await self._is_spawned(head):
                return await self._wait_until_heard(parent.id)
            head = await self._wait_until_idle(parent.id)

    async def _is_spawned(self, head: Head) -> bool:
        first = await self.services.io(self.services.store.records, head.id, 0, 1)
        return any("spawned" in record.detail for record in first)

    async def _wait_until_heard(self, parent: str) -> None:
        """Wait for the parent of a spawned child to be idle, or asleep: a monitor is never idle."""
        while (head := await self._head(parent)).status == "running":
            if head.phase == "settled" and not FencingToken.of(head).writer:
                return None
            await anyio.sleep(0.05)
        return await self._wake_ancestors(head)

    async def _head(self, id: str) -> Head:
        head = await self.services.io(self.services.store.head, id)
        if head is None:
            raise not_found(id)
        return head


def _new_id() -> str:
    return secrets.token_hex(12)
