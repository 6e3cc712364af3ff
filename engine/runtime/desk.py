"""A driven run's incoming letters, taken one at a time."""

from typing import TYPE_CHECKING, Any

import anyio

from stateward.engine.core.errors import EventRefused, MachineChanged, StoreError
from stateward.engine.core.events import Cancelled
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.letters import Letter, opened

if TYPE_CHECKING:
    from stateward.engine.runtime.driver import Driver

_NONE: frozenset[Any] = frozenset()  # an empty set for each of ten thousand runs adds up


class Desk:
    __slots__ = (
        "_collecting",
        "_look_ups",
        "_turn",
        "closed",
        "driver",
        "fetched",
        "handled",
        "letters",
        "open",
    )

    def __init__(self, driver: "Driver") -> None:
        self.driver = driver
        self.letters: list[Letter] = []
        self.handled: list[Letter] = []
        """Dealt with in memory. If the write fails, their senders must try again."""
        self.open = False
        """Whether the run can take an event now: not in the middle of a transition."""
        self.closed = False
        self.fetched: frozenset[int] = _NONE
        self._look_ups: tuple[Letter, ...] = ()
        """Letters whose keys are being looked up in the store."""
        self._turn: anyio.Lock | None = None
        self._collecting: anyio.Lock | None = None

    async def receive(self, letter: Letter) -> None:
        """Queue a letter, and deal with it at once if the run is between steps. A closed desk ignores it."""
        if letter.mail is not None:
            if letter.mail in self.fetched:
                return
            self.fetched |= {letter.mail}
        if letter.sender.key is not None and self.driver.loaded:
            try:
                await self.look_up(letter)
            except BaseException:
                self.fetched -= {letter.mail}
                raise
        if not self.closed:
            self._queue(letter)
            letter.stir()

    async def look_up(self, letter: Letter) -> None:
        """Find out whether the run has taken this letter's key. The run must have been loaded.

        A key that another process records after that makes this driver's next write fail. One that this driver takes
        is either among those `handled` now, or is marked on the letter by `_take`.
        """
        driver, key = self.driver, letter.sender.key
        if key is None:
            return
        letter.repeated = any(other.repeated and other.sender.key == key for other in self.handled)
        self._look_ups += (letter,)
        self._turn = self._turn or anyio.Lock(fast_acquire=True)
        try:
            async with self._turn:  # so that letters keep their order
                seen = await driver.world.io(driver.world.store.seen, letter.sender.via or driver.id, key)
            letter.repeated = letter.repeated or seen
        finally:
            self._look_ups = tuple(other for other in self._look_ups if other is not letter)

    def _queue(self, letter: Letter) -> None:
        driver = self.driver
        if len(self.letters) >= driver.world.limits.queue and letter.mail is None and not _is_cancel(letter):
            full = f"{len(self.letters):,} events are already waiting for run {driver.id!r}."
            letter.answer(EventRefused(f"{full} Send fewer at once, or raise Limits(queue=...)."))
            return
        self.letters.append(letter)
        # A cancellation does not wait for hooks, which may be what is stuck.
        if self.open or (driver.loaded and _is_cancel(letter)):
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
            self.driver.world.loop.spawn(collect)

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
        driver, world = self.driver, self.driver.world
        # Mail answered before this read is not in it. Mail answered during it is, and must not count as new.
        known = self.fetched
        found = await world.io(world.store.mail, run=driver.id)
        self.fetched -= known - {mail.id for mail in found}
        for mail in found:
            if mail.id in known or driver.closed:
                continue
            try:
                letter = world.posted.get(mail.id) or opened(
                    mail.run, mail.body, driver.position.table.catalog
                )
            except MachineChanged as error:
                self.fetched |= {mail.id}
                driver.ledger.answers[mail.id] = str(error)
                if self.open:
                    driver.ledger.save_soon()
                continue
            letter.mail, letter.patient = mail.id, patient
            await self.receive(letter)

    def take(self, *, at_rest: bool = False, only_urgent: bool = False) -> bool:
        """Deal with letters in order until one moves the run, and say whether one did."""
        driver = self.driver
        course, position = driver.course, driver.position
        visit, ended, now = position.entry, position.ended, driver.world.now()
        self.handled = [letter for letter in self.handled if not letter.done]
        waiting, self.letters = [letter for letter in self.letters if not letter.done], []
        for index, letter in enumerate(waiting):
            if only_urgent and not _is_cancel(letter):
                self.letters.append(letter)
                continue
            while not only_urgent and course.deadline is not None and course.deadline < now:
                driver.fire()
                if position.entry is not visit or position.ended != ended:
                    self.letters += waiting[index:]
                    return True
            self._take(letter, now, at_rest or position.ended is not None, waiting)
            if position.entry is not visit or position.ended != ended:
                self.letters += waiting[index + 1 :]
                return True
        return False

    def holds(self, letter: Letter) -> bool:
        return letter in self.letters or letter in self.handled

    def close(self) -> None:
        self.open, self.closed = False, True
        del self.driver  # a cycle would keep the whole run in memory until the next collection
        for letter in (*self.letters, *self.handled):
            letter.stir()

    def _take(self, letter: Letter, now: float, at_rest: bool, waiting: list[Letter]) -> None:
        driver, key, refusal = self.driver, letter.sender.key, None
        course = driver.course
        if letter.kind == "wake":
            driver.child_ended(letter.woken)
        elif letter.kind == "late":
            course.late(letter.event, now, "activity")
        elif isinstance(letter.event, Cancelled):
            course.cancel(letter.event, now, letter.sender)
        elif not letter.repeated:
            try:
                course.offer(letter.event, letter.payload, now, letter.sender)
            except EventRefused as error:
                if letter.patient and not at_rest:
                    self.letters.append(letter)
                    return
                course.refuse(letter.event, now, letter.sender)
                refusal = error
            else:
                driver.begin_turn()
                if key is not None:
                    for other in (*waiting, *self._look_ups):
                        other.repeated = other.repeated or other.sender.key == key
        self._answer(letter, refusal)

    def turn_away(self, letter: Letter, why: str) -> None:
        self.letters.remove(letter)
        self._answer(letter, EventRefused(f"run {self.driver.id!r} did not take the event: {why}"))

    def _answer(self, letter: Letter, refusal: EventRefused | None) -> None:
        driver = self.driver
        if letter.mail is not None:
            is_ours = driver.world.posted.get(letter.mail) is letter
            driver.ledger.answers[letter.mail] = None if refusal is None or is_ours else str(refusal)
        if refusal is not None and letter is driver.letter:
            driver.stopping = True  # its sender has no more business here
        self.handled.append(letter)
        driver.ledger.letters.append((letter, refusal))


def _is_cancel(letter: Letter) -> bool:
    return isinstance(letter.event, Cancelled)
