"""Seeing a run through to its next rest when Temporal drives it.

The store is the truth about a run, and its workflow always begins by reading it. So a run is started by writing
its first record, and a run from a fork, an import or a local agent is taken up in the same way.
"""

import contextlib
import secrets
import time
from dataclasses import replace

import anyio

from stateward.engine.core.errors import EventRefused, StoreError
from stateward.engine.core.events import Cancelled
from stateward.engine.core.records import ENDED
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Head, not_found
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.backend import ActivityHost, Mode, StartRequest, refuse_to_wait_for_itself
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.heads import make_head
from stateward.engine.runtime.local import LocalBackend
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import Services
from stateward.engine.temporal import payloads
from stateward.engine.temporal.connection import Connection, Endpoint, Unreachable
from stateward.engine.temporal.wire import WireEnvelope
from stateward.engine.temporal.worker import Workers
from stateward.engine.temporal.writes import FencingToken, commit

ENDPOINTS = "temporal places"
"""Where each machine's runs are driven, for the command line to follow them there."""
LIVENESS_CHECK = 5.0
"""Seconds with no new record after which it checks that the run still has a workflow."""


class TemporalBackend:
    """The `Backend` whose runs are workflows. A run that has ended needs none, and is left to the `local` backend."""

    def __init__(self, services: Services, local: LocalBackend, endpoint: Endpoint, lease: float) -> None:
        self.services, self._local = services, local
        self.connection = Connection(endpoint, services.store, lease)
        self._introduced = self._warned = False

    @property
    def stopping(self) -> bool:
        return self._local.stopping

    def is_running_here(self, id: str) -> bool:
        return False

    def host_of(self, id: str) -> None:
        """A job's copy of its run is never ahead of the store by more than its own notes."""

    async def serve(self, concurrency: int) -> Workers:
        await self._introduce()
        workers = Workers(self.services, self, self.connection)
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
            head = await self._run_workflow(id, start, envelope, parent is not None, mode is Mode.RECHECK)
        finally:
            self._arrived(envelope)
        if head is None:
            outcome = await self._local.run_until_idle(
                id, envelope=envelope, parent=parent, mode=mode, wake_parent=False
            )
        else:
            outcome = Outcome(self.services.store, head, self.services.machines)
        if parent is None and (envelope is None or envelope.awaited):
            await self._tell_ancestors(outcome._head)
        return outcome

    async def _run_workflow(
        self, id: str, start: StartRequest | None, envelope: Envelope | None, as_child: bool, examine: bool
    ) -> Head | None:
        """Returns None if the run has ended without looking at the envelope."""
        head, is_new = await self._take_up(id, start)
        if head.status in ENDED:
            return None
        if envelope is not None and not (is_new and start and start.envelope is envelope):
            await self._require_fit(head)
            kind = "cancel" if isinstance(envelope.event, Cancelled) else envelope.kind
            patient = head.phase == "ready" or head.status == "waiting"
            post = WireEnvelope(id, _new_id(), kind, envelope.packed, envelope.sender.to_dict(), patient)
            if not await self._deliver(head, post, is_new, envelope):
                return None
        elif as_child:
            if FencingToken.of(head).epoch == 0:
                await self.connection.spawn(head)
        elif examine and head.status == "waiting":
            await self._require_fit(head)
            await self._deliver(head, WireEnvelope(id, _new_id(), "wake"), is_new)
        else:
            await self._require_fit(head)
            await self._start(head, is_new)
        if envelope is not None:
            self._arrived(envelope)
            envelope.answer()
        return await (self._rest(id) if envelope is None or envelope.awaited else self._head(id))

    async def _take_up(self, id: str, start: StartRequest | None) -> tuple[Head, bool]:
        """The run's head once it is Temporal's or has ended, and whether this call began it."""
        services = self.services
        while True:
            head = await services.io(services.store.head, id)
            if head is None:
                if start is None:
                    raise not_found(id)
                if begun := await self._begin(id, start):
                    return begun, True
                continue
            services.definitions.machine_of(head)
            if start is not None:
                await start.check_existing(services, head)
            if head.is_remote or head.status in ENDED:
                return head, False
            if await services.io(services.lease.can_take, head):
                await self._require_fit(head)
                await self._introduce()
                await commit(services, head, replace(head, owner=str(FencingToken())), [])
            else:
                await anyio.sleep(0.1)  # a local agent is in the middle of it

    async def _begin(self, id: str, start: StartRequest) -> Head | None:
        services = self.services
        interpreter = services.definitions.new_interpreter(start.machine, id)
        interpreter.start(start.event, now := services.now(), start.sender)
        await self._introduce()
        head = make_head(
            interpreter, services.machine.name, start.parent, "running", "ready", str(FencingToken()), now
        )
        return (
            head
            if await commit(services, None, head, [record for record, _ in interpreter.unsaved])
            else None
        )

    async def _introduce(self) -> None:
        services = self.services
        if not self._introduced:
            await self.connection.verify()
            entry = Entry(services.machine.name, payloads.dump(self.connection.place).decode())
            await calls.write(services.store, lambda: services.store.put(ENDPOINTS, [entry]))
            await calls.write(services.store, services.register_graphs)
            self._introduced = True

    async def _require_fit(self, head: Head) -> None:
        """Raise `MachineChanged` here, where a caller can see it, rather than wait for a worker that fits."""
        services = self.services
        for last in await services.io(services.store.records, head.id, head.seq - 1, head.seq):
            if last.fingerprint != services.definitions.machine_of(head).fingerprint:
                await services.cache.peek(head)

    async def _start(self, head: Head, is_new: bool) -> str:
        """The id of the run's execution, which is started if there is none."""
        for patience in range(10, -1, -1):
            execution, started = await self.connection.start(head)
            try:
                if started or FencingToken.of(head).epoch > 0 or await self.connection.is_open(head):
                    break
            except EventRefused:
                if not patience:
                    if is_new:
                        await calls.write(self.services.store, lambda: self.services.store.delete([head]))
                    raise
                await anyio.sleep(0.2)  # the workflow of a run that has just been deleted closes in a moment
        return execution

    async def _deliver(
        self, head: Head, post: WireEnvelope, is_new: bool = False, envelope: Envelope | None = None
    ) -> bool:
        """False if the run has ended without looking at the letter."""
        services, key = self.services, post.sender.get("key")
        while head.status not in ENDED:
            execution = await self._start(head, is_new)
            # After the execution is known: it remembers every key that it has taken itself.
            if key is not None and await services.io(services.store.seen, post.sender["via"] or head.id, key):
                return True
            try:
                answer = await self.connection.send(execution, post, lambda: self._arrived(envelope))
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

    def _arrived(self, envelope: Envelope | None) -> None:
        if envelope is not None:
            self.connection.in_transit.pop(envelope, None)

    async def _rest(self, id: str) -> Head:
        """It watches the store, which outlasts restarts of the server and renewals of the workflow."""
        began, doubt = anyio.current_time(), LIVENESS_CHECK
        with self.services.watcher.listening(id) as listener:
            while (head := await self._head(id)).status == "running":
                if time.time() > head.updated + LIVENESS_CHECK and anyio.current_time() > began + doubt:
                    await self._check_on(head)
                    doubt = anyio.current_time() - began + min(doubt, 12 * LIVENESS_CHECK)
                # A change to any run wakes every listener, so one that has waited long looks less often.
                await anyio.sleep(min((anyio.current_time() - began) / 20, 0.25))
                await listener.wait(LIVENESS_CHECK)
        return head

    async def _check_on(self, head: Head) -> None:
        with contextlib.suppress(Unreachable), anyio.move_on_after(LIVENESS_CHECK):
            if not await self.connection.is_open(head) and await self._head(head.id) == head:
                await self.connection.start(head)
        if FencingToken.of(head).epoch == 0 and not self._warned:
            self._warned, queue = True, self.connection.place.queue
            logger.warning("run %r waits for a worker on task queue %r.", head.id, queue)

    async def _tell_ancestors(self, head: Head) -> None:
        """A child tells its parent itself. This is so that the caller finds the parent at its next rest."""
        while head.parent is not None and head.status in ENDED:
            if await self.services.io(self.services.store.head, head.parent) is None:
                return
            parent, _ = await self._take_up(head.parent, None)
            await self._deliver(parent, WireEnvelope(parent.id, _new_id(), "wake", child=head.id))
            head = await self._rest(parent.id)

    async def _head(self, id: str) -> Head:
        head = await self.services.io(self.services.store.head, id)
        if head is None:
            raise not_found(id)
        return head


def _new_id() -> str:
    return secrets.token_hex(12)
