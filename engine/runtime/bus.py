"""Delivers durable records to subscribers. Each has a bounded queue of its own, so a slow one holds up no run."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import StoreError
from stateward.engine.core.events import Event, Failed, is_event
from stateward.engine.core.introspect import name_of
from stateward.engine.core.records import Record, adds_event
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Store
from stateward.engine.loop import threads
from stateward.engine.loop.loops import current_loop, logger

CATCH_UP_SECONDS = 0.25
"""How long a finished `run` lets subscribers catch up, so that a quick one has seen everything."""


class Transition(Event, internal=True):
    """For subscribers only: a run entered a state. `event` is the tag of what took it there."""

    source: str | None
    """The state that it left, or None at the start of the run."""
    target: str
    """The state that it entered."""
    row: str | None
    """The label of the row that it took, or None at the start of the run."""
    event: str
    """The tag of the event that moved it."""


class SubscriberFailed(Event, internal=True):
    """For subscribers only: one raised an exception or fell behind, and a record became a dead letter."""

    subscriber: str
    """The name of the subscriber that failed."""
    run: str
    """The id of the run that the record belongs to."""
    seq: int
    """The record's number in that run."""
    message: str
    """What went wrong."""
    traceback: str = ""
    """The exception's traceback, if there was an exception."""


@dataclass(frozen=True)
class DeadLetter:
    """A record that a subscriber could not handle. `Agent.dead_letters` lists them.

    Attributes:
        subscriber: The subscriber's name.
        record: The record.
        error: What went wrong.
    """

    subscriber: str
    record: Record
    error: str


class _DeadLetters:
    """One machine's dead letters. Each is kept in memory until a background task has stored it."""

    def __init__(self, store: Store, machine: str) -> None:
        self._store, self._space = store, f"dead:{machine}"
        self._unsaved: dict[str, Entry] = {}
        self.flushed: anyio.Event | None = None
        """None unless a task is storing them."""

    def add(self, subscriber: str, record: Record, error: str) -> None:
        entry = _entry(subscriber, record, error)
        self._unsaved[entry.key] = entry

    async def replace(self, subscriber: str, record: Record, error: str | None) -> None:
        """Store the error of another delivery, or with None remove the dead letter."""
        entry = _entry(subscriber, record, error)
        await calls.write(self._store, lambda: self._store.put(self._space, [entry]))

    def all(self) -> list[DeadLetter]:
        entries = self._store.entries(self._space)
        entries |= {key: entry.value or "" for key, entry in dict(self._unsaved).items()}
        found = [
            DeadLetter(subscriber, record, json.loads(error))
            for (subscriber, run, seq), error in ((json.loads(key), error) for key, error in entries.items())
            for record in self._store.records(run, seq - 1, seq)
        ]
        return sorted(found, key=lambda letter: (letter.record.time, letter.record.seq))

    def flush(self) -> None:
        """Safe from any thread, since storing an entry twice does no harm."""
        if batch := dict(self._unsaved):
            self._store.put(self._space, list(batch.values()))
            for key in batch:
                self._unsaved.pop(key, None)

    async def aflush(self) -> None:
        if self._unsaved:
            with anyio.CancelScope(shield=True):
                await calls.read(self._store, self.flush)

    def flush_soon(self) -> None:
        if self.flushed is None:
            self.flushed = anyio.Event()
            current_loop().spawn(self._flush_in_background)

    async def _flush_in_background(self) -> None:
        try:
            while self._unsaved:
                await calls.write(self._store, self.flush)
        except StoreError as error:
            logger.warning("dead letters are kept in memory until the store is back: %s", error)
        except BaseException:  # the loop is ending
            self.flush()
            raise
        finally:
            flushed, self.flushed = self.flushed, None
            if flushed is not None:
                flushed.set()

    def after_fork(self) -> None:
        self._unsaved, self.flushed = {}, None


class Subscription:
    """One subscriber, as `Agent.subscribe` returns it.

    Attributes:
        name: The name that its dead letters are kept under. If another subscriber had it, it ends in a number.
    """

    def __init__(self, bus: "Bus", event: type[Event], handler: Callable[..., object], name: str) -> None:
        self.name = name
        self._bus, self._event, self._handler = bus, event, handler
        self._wants_record = not takes(handler, 1)
        self._reset()

    def close(self) -> None:
        """Stop telling the subscriber of new events. It still gets those that are already in its queue."""
        self._bus.unsubscribe(self)

    def _reset(self) -> None:
        self._queue: deque[tuple[Event, Record]] = deque()
        self._idle: anyio.Event | None = None
        """None unless a task is working through the queue."""
        self._lagging = False

    def _mark_if_lagging(self) -> None:
        self._lagging = self._idle is not None

    def _view(self, event: Event, record: Record) -> Event | None:
        """What this subscriber sees of a record, if anything."""
        if self._event is not Transition:
            return event if adds_event(record) and isinstance(event, self._event) else None
        if record.target is None:
            return None
        return Transition(source=record.source, target=record.target, row=record.row, event=record.type)

    def _enqueue(self, event: Event, record: Record) -> None:
        if len(self._queue) >= self._bus.size:
            self._bus.report_failure(self, event, record, f"its queue of {self._bus.size:,} was full")
            return
        self._queue.append((event, record))
        if self._idle is None:
            self._idle = anyio.Event()
            current_loop().spawn(self._deliver)

    async def _deliver(self) -> None:
        queue, idle = self._queue, self._idle
        try:
            while queue:
                item = queue[0]  # it stays queued while it is handled, so that `_abandon` finds it
                if failure := await self._handle(*item):
                    self._bus.report_failure(self, *item, failure.message, failure.traceback)
                if queue and queue[0] is item:
                    queue.popleft()
                if len(queue) % 32 == 31:
                    await anyio.lowlevel.checkpoint()
        except BaseException:
            self._abandon()
            self._bus.dead.flush()
            raise
        finally:
            self._idle, self._lagging = None, False
            if idle is not None:
                idle.set()

    async def _handle(self, event: Event, record: Record) -> Failed | None:
        try:
            await threads.call(self._handler, *((event, record) if self._wants_record else (event,)))
        except (Exception, SystemExit) as error:
            return self._bus.to_failed(error, self.name)
        return None

    def _abandon(self) -> None:
        while self._queue:
            event, record = self._queue.popleft()
            if not isinstance(event, SubscriberFailed):
                self._bus.dead.add(self.name, record, "the agent stopped before it was handled")


class Bus:
    """An agent's subscriptions, each with a queue of up to `size` records, and their dead letters."""

    def __init__(
        self, store: Store, machine: str, size: int, to_failed: Callable[[BaseException, str], Failed]
    ) -> None:
        self.subscriptions: tuple[Subscription, ...] = ()
        self.size, self.to_failed = size, to_failed
        self.dead = _DeadLetters(store, machine)
        self._store = store

    def subscribe(self, event: type[Event], handler: Callable[..., object], name: str | None) -> Subscription:
        if not is_event(event) or not (takes(handler, 1) or takes(handler, 2)):
            raise TypeError(
                "write agent.subscribe(EventType, handler), where handler takes (event) or (event, record). "
                "For every event, pass Event."
            )
        wanted, taken, copy = name or name_of(handler), {other.name for other in self.subscriptions}, 1
        name = wanted
        while name in taken:
            copy += 1
            name = f"{wanted} ({copy})"
        subscription = Subscription(self, event, handler, name)
        self.subscriptions = (*self.subscriptions, subscription)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        self.subscriptions = tuple(other for other in self.subscriptions if other is not subscription)

    def publish(self, record: Record, event: Event) -> None:
        for subscription in self.subscriptions:
            if seen := subscription._view(event, record):
                subscription._enqueue(seen, record)

    async def catch_up(self, seconds: float, everyone: bool = False) -> None:
        """Wait for the queues to empty. Unless `everyone`, skip a subscriber that was too slow last time."""
        with anyio.move_on_after(seconds):
            while busy := [s._idle for s in self.subscriptions if s._idle and (everyone or not s._lagging)]:
                await busy[0].wait()
            if self.dead.flushed is not None:
                await self.dead.flushed.wait()
            return
        for subscription in self.subscriptions:
            subscription._mark_if_lagging()

    def after_fork(self) -> None:
        """What is queued is the parent process's to deliver."""
        self.dead.after_fork()
        for subscription in self.subscriptions:
            subscription._reset()

    async def abandon(self) -> None:
        """The agent is closing: what is still queued becomes dead letters."""
        for subscription in self.subscriptions:
            subscription._abandon()
        await self.dead.aflush()

    async def redeliver(self, decode: Callable[[Record], Event]) -> int:
        await self.catch_up(CATCH_UP_SECONDS)
        delivered = 0
        for letter in await calls.read(self._store, self.dead.all):
            for subscription in (s for s in self.subscriptions if s.name == letter.subscriber):
                event = subscription._view(decode(letter.record), letter.record)
                failure = await subscription._handle(event, letter.record) if event else None
                await self.dead.replace(
                    subscription.name, letter.record, failure.message if failure else None
                )
                delivered += failure is None
        return delivered

    def report_failure(
        self, failed: Subscription, event: Event, record: Record, why: str, trace: str = ""
    ) -> None:
        """Make the record a dead letter, and tell the other subscribers."""
        name, run, seq = failed.name, record.run, record.seq
        if trace:
            logger.warning("subscriber %r failed on record %d of run %r: %s", name, seq, run, why)
        if isinstance(event, SubscriberFailed):  # reporting this one too could go on for ever
            return
        self.dead.add(name, record, why)
        self.dead.flush_soon()
        report = SubscriberFailed(subscriber=name, run=run, seq=seq, message=why, traceback=trace)
        for other in self.subscriptions:
            # Reports fill at most half of a queue, which leaves room for the runs' own events.
            if (
                other is not failed
                and isinstance(report, other._event)
                and len(other._queue) <= self.size // 2
            ):
                other._enqueue(report, record)


def _entry(subscriber: str, record: Record, error: str | None) -> Entry:
    key = json.dumps([subscriber, record.run, record.seq])
    return Entry(key, None if error is None else json.dumps(error), run=record.run)
