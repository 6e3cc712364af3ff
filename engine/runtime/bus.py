"""Subscribers: told of durable records, each through its own bounded queue, and never waited for long."""

import contextlib
import functools
import inspect
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio

from stateward.engine.core.arguments import takes
from stateward.engine.core.errors import StoreError
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.introspect import name_of
from stateward.engine.core.records import Record
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Store
from stateward.engine.loop import threads
from stateward.engine.loop.loops import current_loop, logger

GRACE = 0.25
"""How long a finished `run` lets subscribers catch up, so that a quick one has seen everything."""


class Transition(Event, internal=True):
    """For subscribers only: a run entered a state. `event` is the tag of what took it there."""

    source: str | None
    target: str
    row: str | None
    event: str


class SubscriberFailed(Event, internal=True):
    """For subscribers only: one raised an exception or fell behind, and a record became a dead letter."""

    subscriber: str
    run: str
    seq: int
    message: str
    traceback: str = ""


@dataclass(frozen=True)
class DeadLetter:
    """A record that a subscriber could not handle."""

    subscriber: str
    record: Record
    error: str


class Subscription:
    """One subscriber. `close` it to stop."""

    def __init__(self, bus: "Bus", event: type[Event], handler: Callable[..., object], name: str) -> None:
        self.name = name
        self._bus = bus
        self._event = event
        self._handler = handler
        self._wants_record = _wants_record(handler)
        self._queue: deque[tuple[Event, Record]] = deque()
        self._idle: anyio.Event | None = None
        """None unless a task is working through the queue."""
        self._lagging = False

    def close(self) -> None:
        self._bus.subscriptions = tuple(other for other in self._bus.subscriptions if other is not self)

    async def _handle(self, event: Event, record: Record) -> Failed | None:
        try:
            await threads.call(self._handler, *((event, record) if self._wants_record else (event,)))
        except (Exception, SystemExit) as error:
            return self._bus.blame(error, self.name)
        return None


class Bus:
    def __init__(
        self, store: Store, machine: str, size: int, blame: Callable[[BaseException, str], Failed]
    ) -> None:
        self.subscriptions: tuple[Subscription, ...] = ()
        self.blame = blame
        self._store = store
        self._space = f"dead:{machine}"
        self._size = size
        self._unburied: dict[str, Entry] = {}
        self._burying: anyio.Event | None = None

    def subscribe(self, event: type[Event], handler: Callable[..., object], name: str | None) -> Subscription:
        if not (isinstance(event, type) and issubclass(event, Event)) or not (
            takes(handler, 1) or takes(handler, 2)
        ):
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

    def publish(self, record: Record, event: Event) -> None:
        for subscription in self.subscriptions:
            if seen := _view(subscription, record, event):
                self._enqueue(subscription, seen, record)

    async def catch_up(self, seconds: float, everyone: bool = False) -> None:
        """Wait for the queues to empty. One that was too slow last time is not waited for again."""
        with anyio.move_on_after(seconds):
            while busy := [s._idle for s in self.subscriptions if s._idle and (everyone or not s._lagging)]:
                await busy[0].wait()
            if self._burying is not None:
                await self._burying.wait()
            return
        for subscription in self.subscriptions:
            subscription._lagging = subscription._idle is not None

    def after_fork(self) -> None:
        """What is queued is the parent process's to deliver."""
        self._unburied, self._burying = {}, None
        for subscription in self.subscriptions:
            subscription._queue, subscription._idle, subscription._lagging = deque(), None, False

    async def abandon(self) -> None:
        """The agent is closing: what is still queued becomes dead letters."""
        for subscription in self.subscriptions:
            self._abandon(subscription)
        if self._unburied:
            with anyio.CancelScope(shield=True):
                await calls.read(self._store, self._bury_now)

    def dead_letters(self) -> list[DeadLetter]:
        entries = {
            **self._store.entries(self._space),
            **{e.key: e.value or "" for e in dict(self._unburied).values()},
        }
        found = [
            DeadLetter(subscriber, record, json.loads(error))
            for (subscriber, run, seq), error in ((json.loads(key), error) for key, error in entries.items())
            for record in self._store.records(run, seq - 1, seq)
        ]
        return sorted(found, key=lambda envelope: (envelope.record.time, envelope.record.seq))

    async def redeliver(self, decode: Callable[[Record], Event]) -> int:
        await self.catch_up(GRACE)
        delivered = 0
        for envelope in await calls.read(self._store, self.dead_letters):
            for subscription in (s for s in self.subscriptions if s.name == envelope.subscriber):
                event = _view(subscription, envelope.record, decode(envelope.record))
                failure = await subscription._handle(event, envelope.record) if event else None
                entry = _entry(subscription, envelope.record, failure.message if failure else None)
                await calls.write(self._store, functools.partial(self._store.put, self._space, [entry]))
                delivered += failure is None
        return delivered

    def _enqueue(self, subscription: Subscription, event: Event, record: Record) -> None:
        if len(subscription._queue) >= self._size:
            self._failed(subscription, event, record, f"its queue of {self._size:,} was full")
            return
        subscription._queue.append((event, record))
        if subscription._idle is None:
            subscription._idle = anyio.Event()
            current_loop().spawn(lambda: self._deliver(subscription))

    async def _deliver(self, subscription: Subscription) -> None:
        queue, idle = subscription._queue, subscription._idle
        try:
            while queue:
                item = queue[0]
                if failure := await subscription._handle(*item):
                    self._failed(subscription, *item, failure.message, failure.traceback)
                if queue and queue[0] is item:
                    queue.popleft()
                if len(queue) % 32 == 31:
                    await anyio.lowlevel.checkpoint()
        except BaseException:
            self._abandon(subscription)
            self._bury_now()
            raise
        finally:
            subscription._idle, subscription._lagging = None, False
            if idle is not None:
                idle.set()

    def _abandon(self, subscription: Subscription) -> None:
        while subscription._queue:
            event, record = subscription._queue.popleft()
            if not isinstance(event, SubscriberFailed):
                self._keep(_entry(subscription, record, "the agent stopped before it was handled"))

    def _failed(
        self, subscription: Subscription, event: Event, record: Record, why: str, trace: str = ""
    ) -> None:
        if trace:
            logger.warning(
                "subscriber %r failed on record %d of run %r: %s",
                subscription.name,
                record.seq,
                record.run,
                why,
            )
        if isinstance(event, SubscriberFailed):  # telling of this one too could go on for ever
            return
        self._keep(_entry(subscription, record, why))
        if self._burying is None:
            self._burying = anyio.Event()
            current_loop().spawn(self._bury)
        news = SubscriberFailed(
            subscriber=subscription.name, run=record.run, seq=record.seq, message=why, traceback=trace
        )
        for other in self.subscriptions:
            # News of another's trouble never takes more than half of a queue from a run's own events.
            if (
                other is not subscription
                and isinstance(news, other._event)
                and len(other._queue) <= self._size // 2
            ):
                self._enqueue(other, news, record)

    async def _bury(self) -> None:
        try:
            while self._unburied:
                await calls.write(self._store, self._bury_now)
        except StoreError as error:
            logger.warning("dead letters are kept in memory until the store is back: %s", error)
        except BaseException:  # the loop is ending
            self._bury_now()
            raise
        finally:
            buried, self._burying = self._burying, None
            if buried is not None:
                buried.set()

    def _bury_now(self) -> None:
        """From any thread. Storing an entry twice does no harm."""
        if batch := dict(self._unburied):
            self._store.put(self._space, list(batch.values()))
            for key in batch:
                self._unburied.pop(key, None)

    def _keep(self, entry: Entry) -> None:
        self._unburied[entry.key] = entry


def _entry(subscription: Subscription, record: Record, error: str | None) -> Entry:
    key = json.dumps([subscription.name, record.run, record.seq])
    return Entry(key, None if error is None else json.dumps(error), run=record.run)


def _view(subscription: Subscription, record: Record, event: Event) -> Event | None:
    """What this subscriber sees of a record, if anything."""
    if subscription._event is Transition:
        if record.target is None:
            return None
        return Transition(source=record.source, target=record.target, row=record.row, event=record.type)
    return event if record.kind not in ("late", "defer") and isinstance(event, subscription._event) else None


def _wants_record(handler: Callable[..., object]) -> bool:
    with contextlib.suppress(ValueError):
        parameters: list[Any] = list(inspect.signature(handler).parameters.values())
        return sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters) == 2
    return False
