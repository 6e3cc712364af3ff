"""A driven run's incoming letters, taken one at a time."""

from typing import TYPE_CHECKING, Any

import anyio

from stateward.engine.core.errors import EventRefused, MachineChanged, StoreError
from stateward.engine.core.events import Cancelled
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.envelope import Envelope, opened

if TYPE_CHECKING:
    from stateward.engine.runtime.runner import Runner

_NONE: frozenset[Any] = frozenset()  # an empty set for each of ten thousand runs adds up


class Mailbox:
    __slots__ = (
        "_collecting",
        "_look_ups",
        "_turn",
        "closed",
        "driver",
        "envelopes",
        "fetched",
        "handled",
        "open",
    )

    def __init__(self, driver: "Runner") -> None:
        self.driver = driver
        self.envelopes: list[Envelope] = []
        self.handled: list[Envelope] = []
        """Dealt with in memory. If the write fails, their senders must try again."""
        self.open = False
        """Whether the run can take an event now: not in the middle of a transition."""
        self.closed = False
        self.fetched: frozenset[int] = _NONE
        self._look_ups: tuple[Envelope, ...] = ()
        """Letters whose keys are being looked up in the store."""
        self._turn: anyio.Lock | None = None
        self._collecting: anyio.Lock | None = None

    async def receive(self, envelope: Envelope) -> None:
        """Queue a letter, and deal with it at once if the run is between steps. A closed desk ignores it."""
        if envelope.mail is not None:
            if envelope.mail in self.fetched:
                return
            self.fetched |= {envelope.mail}
        if envelope.sender.key is not None and self.driver.loaded:
            try:
                await self.look_up(envelope)
            except BaseException:
                self.fetched -= {envelope.mail}
                raise
        if not self.closed:
            self._queue(envelope)
            envelope.stir()

    async def look_up(self, envelope: Envelope) -> None:
        """Find out whether the run has taken this letter's key. The run must have been loaded.

        A key that another process records after that makes this driver's next write fail. One that this driver takes
        is either among those `handled` now, or is marked on the letter by `_take`.
        """
        driver, key = self.driver, envelope.sender.key
        if key is None:
            return
        envelope.repeated = any(other.repeated and other.sender.key == key for other in self.handled)
        self._look_ups += (envelope,)
        self._turn = self._turn or anyio.Lock(fast_acquire=True)
        try:
            async with self._turn:  # so that letters keep their order
                seen = await driver.services.io(
                    driver.services.store.seen, envelope.sender.via or driver.id, key
                )
            envelope.repeated = envelope.repeated or seen
        finally:
            self._look_ups = tuple(other for other in self._look_ups if other is not envelope)

    def _queue(self, envelope: Envelope) -> None:
        driver = self.driver
        if (
            len(self.envelopes) >= driver.services.limits.queue
            and envelope.mail is None
            and not _is_cancel(envelope)
        ):
            full = f"{len(self.envelopes):,} events are already waiting for run {driver.id!r}."
            envelope.answer(EventRefused(f"{full} Send fewer at once, or raise Limits(queue=...)."))
            return
        self.envelopes.append(envelope)
        # A cancellation does not wait for hooks, which may be what is stuck.
        if self.open or (driver.loaded and _is_cancel(envelope)):
            if self.take(only_urgent=not self.open):
                driver.interrupt()
            driver.ledger.save_soon()

    def collect_soon(self) -> None:
        async def collect() -> None:
            try:
                await self.collect()
            except StoreError as error:  # the mail stays in the store, where the pulse finds it again
                logger.debug("cannot fetch mail: %s", error)

        is_queued = self._collecting is not None and self._collecting.statistics().tasks_waiting
        if not self.closed and not is_queued:
            self.driver.services.loop.spawn(collect)

    async def collect(self, patient: bool = False) -> None:
        """Fetch the run's mail from the store.

        One fetch goes at a time. A slow one would otherwise hand over mail that a later one had long since dealt with.
        """
        self._collecting = self._collecting or anyio.Lock(fast_acquire=True)
        async with self._collecting:
            await self._collect(patient)

    async def _collect(self, patient: bool) -> None:
        if self.closed or not self.driver.loaded:
            return
        driver, services = self.driver, self.driver.services
        # Mail answered before this read is not in it. Mail answered during it is, and must not count as new.
        known = self.fetched
        found = await services.io(services.store.mail, run=driver.id)
        self.fetched -= known - {mail.id for mail in found}
        for mail in found:
            if mail.id in known or driver.closed:
                continue
            try:
                envelope = services.posted.get(mail.id) or opened(
                    mail.run, mail.body, driver.run_state.table.registry
                )
            except MachineChanged as error:
                self.fetched |= {mail.id}
                driver.ledger.answers[mail.id] = str(error)
                if self.open:
                    driver.ledger.save_soon()
                continue
            envelope.mail, envelope.patient = mail.id, patient
            await self.receive(envelope)

    def take(self, *, at_rest: bool = False, only_urgent: bool = False) -> bool:
        """Deal with letters in order until one moves the run, and say whether one did."""
        driver = self.driver
        interpreter, run_state = driver.interpreter, driver.run_state
        visit, ended, now = run_state.entry_record, run_state.ended, driver.services.now()
        self.handled = [envelope for envelope in self.handled if not envelope.done]
        waiting, self.envelopes = [envelope for envelope in self.envelopes if not envelope.done], []
        for index, envelope in enumerate(waiting):
            if only_urgent and not _is_cancel(envelope):
                self.envelopes.append(envelope)
                continue
            while not only_urgent and interpreter.deadline is not None and interpreter.deadline < now:
                driver.fire()
                if run_state.entry_record is not visit or run_state.ended != ended:
                    self.envelopes += waiting[index:]
                    return True
            self._take(envelope, now, at_rest or run_state.ended is not None, waiting)
            if run_state.entry_record is not visit or run_state.ended != ended:
                self.envelopes += waiting[index + 1 :]
                return True
        return False

    def holds(self, envelope: Envelope) -> bool:
        return envelope in self.envelopes or envelope in self.handled

    def close(self) -> None:
        self.open, self.closed = False, True
        del self.driver  # a cycle would keep the whole run in memory until the next collection
        for envelope in (*self.envelopes, *self.handled):
            envelope.stir()

    def _take(self, envelope: Envelope, now: float, at_rest: bool, waiting: list[Envelope]) -> None:
        driver, key, refusal = self.driver, envelope.sender.key, None
        interpreter = driver.interpreter
        if envelope.kind == "wake":
            driver.child_ended(envelope.woken)
        elif envelope.kind == "late":
            interpreter.record_unhandled(envelope.event, now, "activity")
        elif isinstance(envelope.event, Cancelled):
            interpreter.cancel(envelope.event, now, envelope.sender)
        elif not envelope.repeated:
            try:
                interpreter.dispatch_external(envelope.event, envelope.payload, now, envelope.sender)
            except EventRefused as error:
                if envelope.patient and not at_rest:
                    self.envelopes.append(envelope)
                    return
                interpreter.refuse(envelope.event, now, envelope.sender)
                refusal = error
            else:
                driver.begin_turn()
                if key is not None:
                    for other in (*waiting, *self._look_ups):
                        other.repeated = other.repeated or other.sender.key == key
        self._answer(envelope, refusal)

    def turn_away(self, envelope: Envelope, why: str) -> None:
        self.envelopes.remove(envelope)
        self._answer(envelope, EventRefused(f"run {self.driver.id!r} did not take the event: {why}"))

    def _answer(self, envelope: Envelope, refusal: EventRefused | None) -> None:
        driver = self.driver
        if envelope.mail is not None:
            is_ours = driver.services.posted.get(envelope.mail) is envelope
            driver.ledger.answers[envelope.mail] = None if refusal is None or is_ours else str(refusal)
        if refusal is not None and envelope is driver.envelope:
            driver.stopping = True  # its sender has no more business here
        self.handled.append(envelope)
        driver.ledger.envelopes.append((envelope, refusal))


def _is_cancel(envelope: Envelope) -> bool:
    return isinstance(envelope.event, Cancelled)
