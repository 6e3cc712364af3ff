"""Getting envelopes to the runs that this process owns, from its own senders and, through the store, from others'."""

import functools
from collections.abc import Callable

import anyio

from stateward.engine.core.codec import EventRegistry
from stateward.engine.core.errors import EventRefused, MachineChanged, StoreError
from stateward.engine.core.inbox import Inbox
from stateward.engine.journal.store import StoredEnvelope
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.commit_buffer import CommitBuffer
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.services import Services

_NONE: frozenset[int] = frozenset()  # shared, since an empty set for each of ten thousand runs adds up


class MailRouter:
    """Tells this agent's open mailboxes when the store has mail for them."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.mailboxes: dict[str, Mailbox] = {}
        self.posted: dict[int, Envelope] = {}
        """The envelopes that this agent's own senders have left in the store, by their ids there."""

    def remember_posted(self, envelope: Envelope, stored_id: int) -> None:
        envelope.mark_stored(stored_id)
        self.posted[stored_id] = envelope

    def forget_posted(self, stored_id: int) -> None:
        self.posted.pop(stored_id, None)

    def check(self, run: str) -> None:
        """Have the run fetch its mail, if it is loaded here."""
        if mailbox := self.mailboxes.get(run):
            mailbox.fetch_soon()

    def is_needed(self) -> bool:
        return bool(self.mailboxes)

    def on_change(self) -> None:
        """Called on the watcher's thread, when another process may have posted something."""
        services = self.services
        if (owner := services.lease.owner) is not None and (mail := services.store.mail(owner=owner)):
            for run in dict.fromkeys(stored.run for stored in mail):
                services.loop.call_soon(functools.partial(self.check, run))


class Mailbox(Inbox[Envelope]):
    """The inbox of a run in this process. It exists while the run is still being loaded, and only queues until `open`.

    `caller_envelope` is that of the caller whose task runs the run, if it brought one.
    """

    __slots__ = (
        "_buffer", "_caller_envelope", "_fetch_lock", "_fetched", "_lookup_lock", "_lookups", "_on_arrival",
        "_registry", "_router", "_unanswered", "caller_was_refused", "closed",
    )  # fmt: skip

    _buffer: CommitBuffer
    _registry: EventRegistry

    def __init__(self, router: MailRouter, run: str, caller_envelope: Envelope | None) -> None:
        super().__init__(run)
        self._router, self._caller_envelope = router, caller_envelope
        self.closed = self.caller_was_refused = False
        self._on_arrival: Callable[[Envelope], None] | None = None
        self._unanswered: list[Envelope] = []
        """Taken or refused in memory. If that write loses to another, their senders must try again."""
        self._fetched = _NONE
        """The ids of the stored envelopes that have been read, and may still be in the store."""
        self._lookups = 0
        """How many keys are being looked up in the store."""
        self._lookup_lock: anyio.Lock | None = None
        self._fetch_lock: anyio.Lock | None = None

    @property
    def is_open(self) -> bool:
        return self._on_arrival is not None

    def open(
        self, buffer: CommitBuffer, registry: EventRegistry, on_arrival: Callable[[Envelope], None]
    ) -> None:
        """The run has been loaded."""
        self._buffer, self._registry, self._on_arrival = buffer, registry, on_arrival
        self._router.mailboxes[self.run] = self

    def close(self) -> None:
        if self.is_open:
            self._router.mailboxes.pop(self.run, None)
        self.abandon()
        for envelope in (*self.waiting, *self._unanswered):
            envelope.notify()

    def abandon(self) -> None:
        """Close without waking the senders. After a fork their tasks are gone."""
        self.closed, self._on_arrival = True, None

    def holds(self, envelope: Envelope) -> bool:
        """Whether it is queued here, or has been taken and is waiting for that to be durable."""
        return envelope in self.waiting or envelope in self._unanswered

    def has_fetched(self, envelope: Envelope) -> bool:
        return envelope.stored_id in self._fetched

    def put_first(self, envelope: Envelope) -> None:
        """Queue an envelope ahead of those that came while the run was being loaded."""
        self.waiting = {envelope: True} | self.waiting

    async def receive(self, envelope: Envelope, retry_when_idle: bool) -> None:
        """Queue an envelope, and let the run take it at once if it can. A closed mailbox ignores it."""
        if envelope.stored_id is not None:
            if envelope.stored_id in self._fetched:
                return
            self._fetched |= {envelope.stored_id}
        if self.is_open:
            try:
                await self._look_up_key(envelope)
            except BaseException:
                self._fetched -= {envelope.stored_id}
                raise
        if self.closed:
            return
        can_be_refused = envelope.stored_id is None and not envelope.is_cancellation
        if can_be_refused and len(self.waiting) >= self._router.services.limits.queue:
            full = f"{len(self.waiting):,} events are already waiting for run {self.run!r}."
            envelope.answer(EventRefused(f"{full} Send fewer at once, or raise Limits(queue=...)."))
            return
        self.waiting[envelope] = retry_when_idle
        if self._on_arrival:
            self._on_arrival(envelope)
        envelope.notify()

    async def catch_up(self) -> None:
        """For a run that has just been loaded: check the keys of what is queued, and fetch its mail."""
        for envelope in list(self.waiting):
            await self._look_up_key(envelope)
        await self.fetch(retry_when_idle=True)
        # What came through the store was sent first.
        self.waiting = dict(sorted(self.waiting.items(), key=lambda item: item[0].stored_id is None))

    def pending(self) -> list[Envelope]:
        self._unanswered = [envelope for envelope in self._unanswered if not _is_settled(envelope)]
        for envelope in [envelope for envelope in self.waiting if envelope.done]:  # another owner answered it
            del self.waiting[envelope]
        return list(self.waiting)

    def not_taken(self, sender: str | None, why: str) -> None:
        logger.warning("a message from run %r was not taken: %s", sender, why)

    def resolve(self, item: Envelope, refusal: EventRefused | None) -> None:
        self.waiting.pop(item, None)
        if item.kind == "message" and refusal is not None:  # the journal says so, and no sender waits
            self.not_taken(item.sender.run, str(refusal))
            refusal = None
        if item.stored_id is not None:
            is_ours = self._router.posted.get(item.stored_id) is item
            self._buffer.leave_receipt(item.stored_id, None if refusal is None or is_ours else str(refusal))
        self.caller_was_refused |= refusal is not None and item is self._caller_envelope
        self._unanswered.append(item)
        self._buffer.answer_when_durable(item, refusal)

    def fetch_soon(self) -> None:
        async def fetch() -> None:
            try:
                await self.fetch()
            except StoreError as error:  # the mail stays in the store, where the watcher finds it again
                logger.debug("cannot fetch mail: %s", error)

        is_queued = self._fetch_lock is not None and self._fetch_lock.statistics().tasks_waiting
        if not is_queued:
            self._router.services.loop.spawn(fetch)

    async def fetch(self, retry_when_idle: bool = False) -> None:
        """Receive the run's mail from the store.

        One fetch runs at a time. A slow one would otherwise deliver mail that a later one had already dealt with.
        """
        services = self._router.services
        self._fetch_lock = self._fetch_lock or anyio.Lock(fast_acquire=True)
        async with self._fetch_lock:
            if not self.is_open:
                return
            # Mail answered before this read is not in it. Mail answered during it is, and must not count as new.
            known = self._fetched
            found = await services.io(services.store.mail, run=self.run)
            self._fetched -= known - {stored.id for stored in found}
            for stored in found:
                if stored.id not in known and self.is_open and (envelope := self._unpack(stored)):
                    await self.receive(envelope, retry_when_idle)

    def _unpack(self, stored: StoredEnvelope) -> Envelope | None:
        """None, and a refusal for its sender, if this version of the machine cannot read it."""
        try:
            own = self._router.posted.get(stored.id)
            return own or Envelope.from_store(stored.id, stored.run, stored.body, self._registry)
        except MachineChanged as error:
            self._fetched |= {stored.id}
            self._buffer.leave_receipt(stored.id, str(error))
            self._buffer.save_soon()
            return None

    async def _look_up_key(self, envelope: Envelope) -> None:
        """Ask the store whether the run has taken an event with this key.

        If another process records the key after that, this owner's next write fails. If this owner takes it, the
        scheduler remembers it.
        """
        services, sender = self._router.services, envelope.sender
        if sender.key is None:
            return
        if not self._lookups:  # forget the keys that the store has by now, so that memory stays bounded
            unsettled = (other for other in (*self.waiting, *self._unanswered) if not _is_settled(other))
            if self._seen_keys:
                self._seen_keys &= {self._scoped_key(other.sender) for other in unsettled}
        self._lookups += 1
        self._lookup_lock = self._lookup_lock or anyio.Lock(fast_acquire=True)
        try:
            async with self._lookup_lock:  # so that envelopes keep their order
                if await services.io(services.store.seen, sender.via or self.run, sender.key):
                    self.remember_key(sender)
        finally:
            self._lookups -= 1


def _is_settled(envelope: Envelope) -> bool:
    """Whether it was durably taken, or refused. One whose sender gave up may still be on its way to the store."""
    return envelope.done and (envelope.error is None or isinstance(envelope.error, EventRefused))
