"""What a driver has made durable, and the writes that carry the rest.

A run's position moves the moment that a decision is made, so memory is ahead of the store. Each write expects
the one before it, so if one fails all that follow fail too, and the driver stops with nothing half recorded.
"""

import functools
from collections.abc import Callable

from stateward.engine.core import snapshot
from stateward.engine.core.events import Event
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.records import Record, Status
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.store import Head, Phase, Write
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.envelope import Envelope, wake_body
from stateward.engine.runtime.group_commit import PendingWrite, WriteConflict
from stateward.engine.runtime.services import Services


class CommitBuffer:
    __slots__ = (
        "_saving_soon",
        "answers",
        "closed",
        "envelopes",
        "error",
        "head",
        "interpreter",
        "last",
        "on_change",
        "owner",
        "parent",
        "services",
        "tells",
    )

    def __init__(
        self,
        services: Services,
        interpreter: Interpreter,
        head: Head | None,
        parent: str | None,
        owner: str,
        on_change: Callable[[], None],
    ) -> None:
        self.services = services
        self.interpreter = interpreter
        self.head = head
        """As of the last write, finished or not."""
        self.parent = parent
        self.owner = owner
        self.on_change = on_change
        """Called when a write fails. Once this is closed, it is called when the last write is finished instead."""
        self.last: PendingWrite | None = None
        """The newest write, until it is finished."""
        self.error: Exception | None = None
        self.envelopes: list[tuple[Envelope, BaseException | None]] = []
        """To be answered once the next write is durable."""
        self.answers: dict[int, str | None] = {}
        self.closed = self._saving_soon = False
        self.tells = parent is not None
        """Whether its end must wake its parent."""

    def seal(self, phase: Phase, status: Status = "running", *, release: bool = False) -> None:
        """Queue all that is unsaved."""
        interpreter, old = self.interpreter, self.head
        run_state, unsaved, owner = (
            interpreter.run_state,
            interpreter.unsaved,
            None if release else self.owner,
        )
        if self.error is not None or self.closed:  # a call may outlive its activity, and the driver with it
            return
        deadline = interpreter.deadline if run_state.timers else None
        if old and not (unsaved or self.envelopes or self.answers):
            if (old.owner, old.phase, old.status, old.deadline) == (owner, phase, status, deadline):
                return
        takes, awaits = waits_for(interpreter) if status == "waiting" else ((), 0)
        updated = unsaved[-1][0].time if unsaved or not old else old.updated
        services, store = self.services, self.services.store
        self.head = head = Head(
            run_state.run, interpreter.machine.name, services.machine.name, self.parent, status, run_state.state, phase,
            run_state.seq, owner, deadline, run_state.created, updated, run_state.degraded, takes, awaits,
        )  # fmt: skip
        interpreter.unsaved = []
        records = [unsaved[0][0]] if len(unsaved) == 1 else [record for record, _ in unsaved]
        is_bare = not (self.envelopes or self.answers or self.tells or run_state.table.keep)
        # Not a subclass, such as rehearsal's, which must see every commit.
        if type(store) is MemoryStore and is_bare and store.advance(old, head, records):
            if services.bus.subscriptions or services.watcher.listeners:
                self._announce(head, unsaved)
        else:
            self._submit(self._write(old, head, records), unsaved)

    def _write(self, old: Head | None, head: Head, records: list[Record]) -> Write:
        interpreter, run_state = self.interpreter, self.interpreter.run_state
        write = Write(head, records, old, by=self.owner)
        if self.answers:
            write.answers, self.answers = self.answers, {}
        if self.tells and head.status == run_state.ended and not (old and old.status == head.status):
            write.wake = wake_body(run_state.run)
        write.snapshot = snapshot_if_due(interpreter)
        return write

    def _submit(self, write: Write, unsaved: list[tuple[Record, Event]]) -> None:
        envelopes, self.envelopes, store = self.envelopes, [], self.services.store
        if not store.in_memory:
            self.last = PendingWrite(write, functools.partial(self._written, write, unsaved, envelopes))
            self.services.committer.add(self.last)
            return
        error: Exception | None
        try:
            error = None if store.commit((write,))[0] else WriteConflict()
        except Exception as failure:
            error = failure
        self._written(write, unsaved, envelopes, error)

    def seal_as_is(self) -> None:
        """Queue what is unsaved in the middle of a visit, claiming nothing about how far it got."""
        head, entry = self.head, self.interpreter.run_state.entry_record
        if head is not None and head.status == self.interpreter.run_state.ended:
            self.seal("settled", head.status, release=True)  # it must not seem to come back to life
            return
        same_visit = head is not None and head.seq >= entry.seq and not self.interpreter.run_state.ended
        self.seal(head.phase if head and same_visit and head.phase != "held" else "busy")

    def close(self, then: Callable[[], None] = lambda: None) -> None:
        """Seal no more, and call `then` once all that has been sealed has succeeded or failed."""
        self.closed, self.on_change = True, then
        self._finish_closing()

    def fail(self, error: Exception) -> None:
        """Stop the driver with nothing more written, as when a write fails."""
        self.error = self.error or error
        if not self.closed:
            self.on_change()

    def _finish_closing(self) -> None:
        if self.closed and self.last is None:
            then, self.on_change = self.on_change, _nothing
            then()

    async def durable(self) -> None:
        """Wait for all that has been sealed."""
        if self.last is not None:
            await self.services.committer.wait(self.last)
        if self.error is not None:
            raise self.error

    async def save(self) -> None:
        self.seal_as_is()
        await self.durable()

    def save_soon(self) -> None:
        """Save in the background, unless the driver's next write comes first."""
        if not self._saving_soon:
            self._saving_soon = True
            self.services.loop.spawn(self._save_now)

    async def _save_now(self) -> None:
        self._saving_soon = False
        if self.interpreter.unsaved or self.envelopes or self.answers:
            self.seal_as_is()
        if self.last is not None:
            await self.services.committer.wait(self.last)

    def _written(
        self,
        write: Write,
        saved: list[tuple[Record, Event]],
        envelopes: list[tuple[Envelope, BaseException | None]],
        error: Exception | None,
    ) -> None:
        services, head = self.services, write.head
        if self.last is not None and self.last.write is write:
            self.last = None
        if error is None:
            self._announce(head, saved)
            for envelope, refusal in envelopes:
                envelope.answer(refusal)
            if write.wake and (parent := services.live.get(head.parent or "")):
                parent.desk.collect_soon()
        else:
            if not isinstance(
                error, WriteConflict
            ):  # it may have been made all the same, so they must not be offered again
                for envelope, _ in envelopes:
                    envelope.answer(error)
            self.fail(error)
        self._finish_closing()

    def _announce(self, head: Head, saved: list[tuple[Record, Event]]) -> None:
        services = self.services
        if services.bus.subscriptions:
            for record, event in saved:
                services.bus.publish(record, event)
        if services.watcher.listeners:
            services.watcher.notify(head.id)
            if head.owner is None and self.tells:  # its ancestors may have come to rest with it
                services.watcher.notify_all()
            elif head.owner is None:
                services.watcher.notify(None)


def waits_for(interpreter: Interpreter) -> tuple[tuple[str, ...], int]:
    """For a run at rest: the tags of the outside events that it takes, and how many children it waits for."""
    run_state = interpreter.run_state
    children = (
        run_state.child_count - len(run_state.children)
        if run_state.child_count and interpreter.has_work
        else 0
    )
    return tuple(event.__tag__ for event in run_state.node.takes), children


def snapshot_if_due(interpreter: Interpreter) -> str | None:
    run_state = interpreter.run_state
    if (
        not run_state.table.keep
        or run_state.ended
        or run_state.seq < interpreter.snapshot_seq + snapshot.EVERY
    ):
        return None
    interpreter.snapshot_seq = run_state.seq
    try:
        return snapshot.dump(run_state)
    except Exception as error:  # a fold is the user's code; the journal is whole without it
        logger.warning("run %r has no snapshot, and will be slow to resume: %s", run_state.run, error)
        return None


def _nothing() -> None:
    pass
