"""What a driver has made durable, and the writes that carry the rest.

A run's position moves the moment that a decision is made, so memory is ahead of the store. Each write expects
the one before it, so if one fails all that follow fail too, and the driver stops with nothing half recorded.
"""

import functools
from collections.abc import Callable

from stateward.engine.core import snapshot
from stateward.engine.core.course import Course
from stateward.engine.core.events import Event
from stateward.engine.core.records import Record, Status
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.journal.store import Head, Phase, Write
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.letters import Letter, wake_body
from stateward.engine.runtime.world import World
from stateward.engine.runtime.writer import Lost, Ticket


class Ledger:
    __slots__ = (
        "_saving_soon",
        "answers",
        "closed",
        "course",
        "error",
        "head",
        "last",
        "letters",
        "on_change",
        "owner",
        "parent",
        "tells",
        "world",
    )

    def __init__(
        self,
        world: World,
        course: Course,
        head: Head | None,
        parent: str | None,
        owner: str,
        on_change: Callable[[], None],
    ) -> None:
        self.world = world
        self.course = course
        self.head = head
        """As of the last write, finished or not."""
        self.parent = parent
        self.owner = owner
        self.on_change = on_change
        """Called when a write fails. Once this is closed, it is called when the last write is finished instead."""
        self.last: Ticket | None = None
        """The newest write, until it is finished."""
        self.error: Exception | None = None
        self.letters: list[tuple[Letter, BaseException | None]] = []
        """To be answered once the next write is durable."""
        self.answers: dict[int, str | None] = {}
        self.closed = self._saving_soon = False
        self.tells = parent is not None
        """Whether its end must wake its parent."""

    def seal(self, phase: Phase, status: Status = "running", *, release: bool = False) -> None:
        """Queue all that is unsaved."""
        course, old = self.course, self.head
        position, unsaved, owner = course.position, course.unsaved, None if release else self.owner
        if self.error is not None or self.closed:  # a call may outlive its activity, and the driver with it
            return
        deadline = course.deadline if position.timers else None
        if old and not (unsaved or self.letters or self.answers):
            if (old.owner, old.phase, old.status, old.deadline) == (owner, phase, status, deadline):
                return
        takes, awaits = waits_for(course) if status == "waiting" else ((), 0)
        updated = unsaved[-1][0].time if unsaved or not old else old.updated
        world, store = self.world, self.world.store
        self.head = head = Head(
            position.run, course.machine.name, world.machine.name, self.parent, status, position.state, phase,
            position.seq, owner, deadline, position.created, updated, position.degraded, takes, awaits,
        )  # fmt: skip
        course.unsaved = []
        records = [unsaved[0][0]] if len(unsaved) == 1 else [record for record, _ in unsaved]
        is_bare = not (self.letters or self.answers or self.tells or position.table.keep)
        # Not a subclass, such as rehearsal's, which must see every commit.
        if type(store) is MemoryStore and is_bare and store.advance(old, head, records):
            if world.bus.subscriptions or world.pulse.listeners:
                self._announce(head, unsaved)
        else:
            self._submit(self._write(old, head, records), unsaved)

    def _write(self, old: Head | None, head: Head, records: list[Record]) -> Write:
        course, position = self.course, self.course.position
        write = Write(head, records, old, by=self.owner)
        if self.answers:
            write.answers, self.answers = self.answers, {}
        if self.tells and head.status == position.ended and not (old and old.status == head.status):
            write.wake = wake_body(position.run)
        write.snapshot = snapshot_if_due(course)
        return write

    def _submit(self, write: Write, unsaved: list[tuple[Record, Event]]) -> None:
        letters, self.letters, store = self.letters, [], self.world.store
        if not store.volatile:
            self.last = Ticket(write, functools.partial(self._written, write, unsaved, letters))
            self.world.writer.add(self.last)
            return
        error: Exception | None
        try:
            error = None if store.commit((write,))[0] else Lost()
        except Exception as failure:
            error = failure
        self._written(write, unsaved, letters, error)

    def seal_as_is(self) -> None:
        """Queue what is unsaved in the middle of a visit, claiming nothing about how far it got."""
        head, entry = self.head, self.course.position.entry
        if head is not None and head.status == self.course.position.ended:
            self.seal("settled", head.status, release=True)  # it must not seem to come back to life
            return
        same_visit = head is not None and head.seq >= entry.seq and not self.course.position.ended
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
            await self.world.writer.wait(self.last)
        if self.error is not None:
            raise self.error

    async def save(self) -> None:
        self.seal_as_is()
        await self.durable()

    def save_soon(self) -> None:
        """Save in the background, unless the driver's next write comes first."""
        if not self._saving_soon:
            self._saving_soon = True
            self.world.loop.spawn(self._save_now)

    async def _save_now(self) -> None:
        self._saving_soon = False
        if self.course.unsaved or self.letters or self.answers:
            self.seal_as_is()
        if self.last is not None:
            await self.world.writer.wait(self.last)

    def _written(
        self,
        write: Write,
        saved: list[tuple[Record, Event]],
        letters: list[tuple[Letter, BaseException | None]],
        error: Exception | None,
    ) -> None:
        world, head = self.world, write.head
        if self.last is not None and self.last.write is write:
            self.last = None
        if error is None:
            self._announce(head, saved)
            for letter, refusal in letters:
                letter.answer(refusal)
            if write.wake and (parent := world.live.get(head.parent or "")):
                parent.desk.collect_soon()
        else:
            if not isinstance(
                error, Lost
            ):  # it may have been made all the same, so they must not be offered again
                for letter, _ in letters:
                    letter.answer(error)
            self.fail(error)
        self._finish_closing()

    def _announce(self, head: Head, saved: list[tuple[Record, Event]]) -> None:
        world = self.world
        if world.bus.subscriptions:
            for record, event in saved:
                world.bus.publish(record, event)
        if world.pulse.listeners:
            world.pulse.tell(head.id)
            if head.owner is None and self.tells:  # its ancestors may have come to rest with it
                world.pulse.tell_everyone()
            elif head.owner is None:
                world.pulse.tell(None)


def waits_for(course: Course) -> tuple[tuple[str, ...], int]:
    """For a run at rest: the tags of the outside events that it takes, and how many children it waits for."""
    position = course.position
    children = position.spawned - len(position.children) if position.spawned and course.has_work else 0
    return tuple(event.__tag__ for event in position.node.takes), children


def snapshot_if_due(course: Course) -> str | None:
    position = course.position
    if not position.table.keep or position.ended or position.seq < course.snapshot_seq + snapshot.EVERY:
        return None
    course.snapshot_seq = position.seq
    try:
        return snapshot.dump(position)
    except Exception as error:  # a fold is the user's code; the journal is whole without it
        logger.warning("run %r has no snapshot, and will be slow to resume: %s", position.run, error)
        return None


def _nothing() -> None:
    pass
