"""Seeing a run through to its next rest when Temporal drives it.

The store is the truth about a run, and its workflow always begins by reading it. So a run is started by writing
its first record, and a run from a fork, an import or a local agent is taken up in the same way.
"""

import contextlib
import secrets
import time
from dataclasses import replace

import anyio

from stateward.engine.core.errors import EventRefused, StatewardError, StoreError
from stateward.engine.core.events import Cancelled
from stateward.engine.core.records import ENDED
from stateward.engine.journal import calls
from stateward.engine.journal.store import Entry, Head
from stateward.engine.loop.loops import logger
from stateward.engine.runtime.attend import Opening, _require_same_start
from stateward.engine.runtime.driver import Driver, waiting_for_this_task
from stateward.engine.runtime.letters import Letter
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.world import World, not_found
from stateward.engine.temporal import payloads
from stateward.engine.temporal.connection import Connection, Place, Unreachable
from stateward.engine.temporal.orders import Mark, commit
from stateward.engine.temporal.shift import Shift
from stateward.engine.temporal.wire import Post
from stateward.engine.temporal.worker import Workers

PLACES = "temporal places"
"""Where each machine's runs are driven, for the command line to follow them there."""
DOUBT = 5.0
"""Seconds with no new record after which it checks that the run still has a workflow."""


class Link:
    def __init__(self, world: World, place: Place, lease: float) -> None:
        self.world = world
        self.connection = Connection(place, world.store, lease)
        self._introduced = self._warned = False

    async def serve(self, concurrency: int) -> Workers:
        await self._introduce()
        workers = Workers(self.world, self.connection)
        await workers.start(concurrency)
        return workers

    async def attend(
        self, id: str, opening: Opening | None, letter: Letter | None, above: Driver | None, examine: bool
    ) -> Outcome | None:
        if letter is None and above is None and id in waiting_for_this_task(self.world):
            raise StatewardError(f"run {id!r} cannot wait for its own work. Use another id, or `send` to it.")
        attending = above.attending if isinstance(above, Shift) else set()
        attending.add(id)
        if letter is not None:
            self.connection.in_transit[letter] = id
        try:
            head = await self._attend(id, opening, letter, above is not None, examine)
            if head is not None and above is None and (letter is None or letter.awaited):
                await self._tell_ancestors(head)
        finally:
            attending.discard(id)
            self._arrived(letter)
        return None if head is None else Outcome(self.world.store, head, self.world.machines)

    async def _attend(
        self, id: str, opening: Opening | None, letter: Letter | None, as_child: bool, examine: bool
    ) -> Head | None:
        head, is_new = await self._take_up(id, opening)
        if head.status in ENDED:
            return None
        if letter is not None and not (is_new and opening and opening.letter is letter):
            await self._require_fit(head)
            kind = "cancel" if isinstance(letter.event, Cancelled) else letter.kind
            patient = head.phase == "ready" or head.status == "waiting"
            post = Post(id, _new_id(), kind, letter.packed, letter.sender.to_dict(), patient)
            if not await self._deliver(head, post, is_new, letter):
                return None
        elif as_child:
            if Mark.of(head).epoch == 0:
                await self.connection.spawn(head)
        elif examine and head.status == "waiting":
            await self._require_fit(head)
            await self._deliver(head, Post(id, _new_id(), "wake"), is_new)
        else:
            await self._require_fit(head)
            await self._start(head, is_new)
        if letter is not None:
            self._arrived(letter)
            letter.answer()
        return await (self._rest(id) if letter is None or letter.awaited else self._head(id))

    async def _take_up(self, id: str, opening: Opening | None) -> tuple[Head, bool]:
        """The run's head once it is Temporal's or has ended, and whether this call began it."""
        world = self.world
        while True:
            head = await world.io(world.store.head, id)
            if head is None:
                if opening is None:
                    raise not_found(id)
                if begun := await self._begin(id, opening):
                    return begun, True
                continue
            world.machine_of(head)
            if opening is not None:
                opening.require_same_parent(head)
            if opening is not None and opening.must_match:
                await _require_same_start(world, head, opening)
            if head.is_remote or head.status in ENDED:
                return head, False
            if await world.io(world.is_free, head):
                await self._require_fit(head)
                await self._introduce()
                await commit(world, head, replace(head, owner=str(Mark())), [])
            else:
                await anyio.sleep(0.1)  # a local agent is in the middle of it

    async def _begin(self, id: str, opening: Opening) -> Head | None:
        world = self.world
        course = world.new_course(opening.machine, id)
        course.start(opening.event, now := world.now(), opening.sender)
        position = course.position
        await self._introduce()
        head = Head(
            id, opening.machine.name, world.machine.name, opening.parent, "running", position.state, "ready",
            position.seq, str(Mark()), course.deadline, now, now, position.degraded,
        )  # fmt: skip
        return head if await commit(world, None, head, [record for record, _ in course.unsaved]) else None

    async def _introduce(self) -> None:
        world = self.world
        if not self._introduced:
            await self.connection.verify()
            entry = Entry(world.machine.name, payloads.dump(self.connection.place).decode())
            await calls.write(world.store, lambda: world.store.put(PLACES, [entry]))
            await calls.write(world.store, world.introduce)
            self._introduced = True

    async def _require_fit(self, head: Head) -> None:
        """Raise `MachineChanged` here, where a caller can see it, rather than wait for a worker that fits."""
        world = self.world
        for last in await world.io(world.store.records, head.id, head.seq - 1, head.seq):
            if last.fingerprint != world.machine_of(head).fingerprint:
                world.keep(await world.load(head))

    async def _start(self, head: Head, is_new: bool) -> str:
        """The id of the run's execution, which is started if there is none."""
        for patience in range(10, -1, -1):
            execution, started = await self.connection.start(head)
            try:
                if started or Mark.of(head).epoch > 0 or await self.connection.is_open(head):
                    break
            except EventRefused:
                if not patience:
                    if is_new:
                        await calls.write(self.world.store, lambda: self.world.store.delete([head]))
                    raise
                await anyio.sleep(0.2)  # the workflow of a run that has just been deleted closes in a moment
        return execution

    async def _deliver(
        self, head: Head, post: Post, is_new: bool = False, letter: Letter | None = None
    ) -> bool:
        """False if the run has ended without looking at the letter."""
        world, key = self.world, post.sender.get("key")
        while head.status not in ENDED:
            execution = await self._start(head, is_new)
            # After the execution is known: it remembers every key that it has taken itself.
            if key is not None and await world.io(world.store.seen, post.sender["via"] or head.id, key):
                return True
            try:
                answer = await self.connection.send(execution, post, lambda: self._arrived(letter))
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

    def _arrived(self, letter: Letter | None) -> None:
        if letter is not None:
            self.connection.in_transit.pop(letter, None)

    async def _rest(self, id: str) -> Head:
        """It watches the store, which outlasts restarts of the server and renewals of the workflow."""
        began, doubt = anyio.current_time(), DOUBT
        with self.world.pulse.listening(id) as listener:
            while (head := await self._head(id)).status == "running":
                if time.time() > head.updated + DOUBT and anyio.current_time() > began + doubt:
                    await self._check_on(head)
                    doubt = anyio.current_time() - began + min(doubt, 12 * DOUBT)
                # A change to any run wakes every listener, so one that has waited long looks less often.
                await anyio.sleep(min((anyio.current_time() - began) / 20, 0.25))
                await listener.wait(DOUBT)
        return head

    async def _check_on(self, head: Head) -> None:
        with contextlib.suppress(Unreachable), anyio.move_on_after(DOUBT):
            if not await self.connection.is_open(head) and await self._head(head.id) == head:
                await self.connection.start(head)
        if Mark.of(head).epoch == 0 and not self._warned:
            self._warned, queue = True, self.connection.place.queue
            logger.warning("run %r waits for a worker on task queue %r.", head.id, queue)

    async def _tell_ancestors(self, head: Head) -> None:
        """A child tells its parent itself. This is so that the caller finds the parent at its next rest."""
        while head.parent is not None and head.status in ENDED:
            if await self.world.io(self.world.store.head, head.parent) is None:
                return
            parent, _ = await self._take_up(head.parent, None)
            await self._deliver(parent, Post(parent.id, _new_id(), "wake", child=head.id))
            head = await self._rest(parent.id)

    async def _head(self, id: str) -> Head:
        head = await self.world.io(self.world.store.head, id)
        if head is None:
            raise not_found(id)
        return head


def _new_id() -> str:
    return secrets.token_hex(12)
