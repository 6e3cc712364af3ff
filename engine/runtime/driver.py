"""The task that has a run: it performs what the run's `Course` decides, until the run rests.

A visit to a state goes: write, hooks, held and waiting events, then the activity or the wait. Activities run
in the driver's own task, under one cancel scope that lasts many steps. Whoever brings an event or a timer
decides it on the spot, and if it moves the run, cancels that scope.
"""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import anyio

from stateward.engine.core.course import Course
from stateward.engine.core.events import Event
from stateward.engine.core.position import Position
from stateward.engine.core.records import Record, Status
from stateward.engine.journal.store import Head, Phase
from stateward.engine.runtime import children, work
from stateward.engine.runtime.context import work_key
from stateward.engine.runtime.desk import Desk
from stateward.engine.runtime.ledger import Ledger
from stateward.engine.runtime.letters import Letter
from stateward.engine.runtime.world import World

if TYPE_CHECKING:
    from stateward.engine.runtime.budget import Pool

inside: contextvars.ContextVar["Driver | None"] = contextvars.ContextVar("stateward run", default=None)
"""The run whose work this is, so that one that sends to itself does not wait for itself."""

_NOBODY = object()
NAP = 60.0
"""The longest sleep, since the loop's clock stops while a host is suspended and deadlines do not."""
FAR = 5.0
"""A run that nobody waits for gives up its task when its timer is further off than this."""


def waiting_for_this_task(world: World) -> dict[str, "Driver"]:
    """Of this agent's runs: the one whose work this is, the one whose work called that, and so on."""
    found, driver = {}, inside.get()
    while driver is not None and not driver.closed:
        if driver.world is world:
            found[driver.id] = driver
        driver = driver.caller
    return found


class Driver:
    __slots__ = (
        "_begun", "_crashed", "_entered", "_interrupted", "_out_of_time", "_parked", "_scope", "_stuck",
        "_timed", "_until", "_visit", "above", "caller", "closed", "course", "deps", "deps_actor", "desk", "finished",
        "id", "join", "keys_made", "ledger", "letter", "loaded", "pool", "position", "rested", "scrub",
        "stopping", "unattended", "woken", "world",
    )  # fmt: skip

    course: Course
    position: Position
    ledger: Ledger

    def __init__(self, world: World, id: str, letter: Letter | None, above: "Driver | None") -> None:
        self.world = world
        self.id = id
        self.letter = letter
        self.above = above
        """The parent's driver, if it is the parent that drives this run."""
        self.caller = inside.get()
        """The run whose work is waiting for this one."""
        self.pool: Pool | None = above.pool if above else None
        self.desk = Desk(self)
        self.loaded = self.closed = self.stopping = False
        self.unattended = False
        self.finished: anyio.Event | None = None
        self.rested: Head | None = None
        self.deps: Any = world.deps
        self.scrub = world.scrub
        self.deps_actor: object = _NOBODY
        """Whose deps `deps_for` last made."""
        self.keys_made: tuple[str, ...] = ()
        """Of the calls made before a crash, those that the activity has made again."""
        self.join: children.Join | None = None
        self.woken: list[str] | None = []
        """Children to look at, or None for all of them."""
        self._visit: Record | None = None
        self._entered = self._begun = self._crashed = self._parked = self._interrupted = self._stuck = False
        self._timed = self._out_of_time = False
        self._until = math.inf
        self._scope: anyio.CancelScope | None = None

    def take_up(self, course: Course, head: Head | None, parent: str | None, owner: str) -> None:
        self.course, self.position = course, course.position
        self.ledger = Ledger(self.world, course, head, parent, owner, self.interrupt)
        self.ledger.tells = parent is not None and self.above is None
        self._visit = self.position.entry
        if head is not None:
            self._entered = self._begun = self._parked = head.phase == "settled"
            self._crashed = head.phase == "busy"
        self.loaded = True
        self.begin_turn()

    async def drive(self) -> None:
        """Until the run has ended, waits for the outside, or is told to stop."""
        while True:
            self._interrupted = False
            scope = self._scope = self.world.loop.scope()
            try:
                with scope:
                    self.world.loop.deadlines.set(scope, self._until)
                    if await self._steps():
                        return
            finally:
                self._scope = None
                self.world.loop.deadlines.drop(scope)
            self.desk.open = False
            if self.ledger.error is not None:
                raise self.ledger.error
            if not self._interrupted:
                self._time_ran_out()
            self._timed = False

    def let_go(self) -> None:
        """The task is being cancelled, or has failed: leave the run as a crash would, but free."""
        self.desk.open = False
        if self.loaded and self.rested is None and (self.ledger.head or self.course.unsaved):
            phase = self._phase()
            waits = phase == "settled" and self.course.at_rest
            if phase == "settled" and not waits and self.course.deadline is None:
                phase = "busy"  # or no server would look at it again
            self.ledger.seal(phase, "waiting" if waits else "running", release=True)

    async def gone(self) -> None:
        """Until it has closed and its writes are finished, so that the store says how it left the run."""
        if self.world.live.get(self.id) is self:
            self.finished = self.finished or anyio.Event()
            await self.finished.wait()

    def interrupt(self) -> None:
        self._interrupted, self.desk.open = True, False
        if self._scope is not None:
            self._scope.cancel()

    def stop(self) -> None:
        """Let go at the next point where no work is under way."""
        self.stopping = True
        if self.loaded and self.desk.open and not self.course.has_work:
            self.interrupt()

    def begin_turn(self) -> None:
        self._out_of_time = False
        self._allow_time()

    def fire(self) -> None:
        node = self.position.node
        self.course.fire(self.world.now())
        if node.kind == "waiting" and node.role != "retry":
            self.begin_turn()

    def child_ended(self, child: str) -> None:
        if self.join is not None:
            self.join.look_at(child)
        elif self.woken is not None:
            self.woken.append(child)

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        left = self._until - self.world.loop.time()
        self._work_until(math.inf)
        try:
            yield
        finally:
            self._work_until(self.world.loop.time() + left)

    def _allow_time(self) -> None:
        if self.world.seconds is not None and self.join is None:
            self._work_until(self.world.loop.time() + self.world.seconds)

    def _work_until(self, deadline: float) -> None:
        self._until = deadline
        if self._scope is not None:
            self.world.loop.deadlines.set(self._scope, deadline)

    def _time_ran_out(self) -> None:
        self._out_of_time = True
        self._allow_time()
        if self._timed:
            self._entered = True
            self.course.exhaust_time(self.world.now())

    def _phase(self) -> Phase:
        """How far this visit has really got, which may be less far than the store was told."""
        if self._visit is not self.position.entry:
            return "ready"
        if self._entered and not self.position.ended and not self._has_work():
            return "settled"
        return "busy" if self._begun or self._crashed else "ready"

    async def _steps(self) -> bool:
        """False when the scope has been cancelled and must be renewed."""
        course, position, desk, ledger, world = self.course, self.position, self.desk, self.ledger, self.world
        if desk.letters and not position.ended:
            desk.take(only_urgent=True)
        while not self._interrupted:
            if self._visit is not position.entry:
                self._visit = position.entry
                self._entered = self._begun = self._crashed = self._parked = False
                if not position.seq & 31:
                    await anyio.lowlevel.checkpoint()  # work that never waits must still let other runs work
                    continue
            if (self.stopping or world.stopping) and not position.ended and not self._has_only_to_rest():
                return await self.rest(self._phase(), "running")
            if not self._entered and not position.halted:
                if course.has_hooks or position.held:
                    await self._enter()
                    continue
                self._entered = True
            if position.ended:
                await children.cancel_all(self)
                if desk.letters:
                    desk.take()
                if await self.rest("settled", position.ended):
                    return True
            elif self._crashed and course.has_work:
                self._crashed = False
                key = work_key(world.machine.name, self.id, position.work[position.state])
                course.interrupted(key, world.now())
            elif desk.letters and desk.take():
                continue
            elif position.timers and (course.deadline or math.inf) <= world.now():
                self.fire()
            elif self._has_work():
                if course.out_of_steps:
                    course.exhaust_steps(world.now())
                elif self._out_of_time and position.node.role is None:
                    course.exhaust_time(world.now())
                else:
                    ledger.seal("busy")
                    if ledger.last or ledger.error:
                        await ledger.durable()
                    await self._work()
            elif await self._wait():
                return True
        return False

    def _has_only_to_rest(self) -> bool:
        return not self._has_work() and bool(self.position.node.takes or self.course.has_work)

    def _has_work(self) -> bool:
        """Children that all wait for the outside are no work until one of them ends."""
        return self.course.has_work and not (self._parked and self.woken == [])

    async def _enter(self) -> None:
        course, position, visit = self.course, self.position, self._visit
        if course.has_hooks:
            self.ledger.seal("busy")
            await self.ledger.durable()
            if self._interrupted:
                return
            self._timed = True
            await children.cancel_all(self)
            failures = await work.run_hooks(self)
            self._timed = False
            if self.ledger.error is not None or position.halted:
                return
            course.hooks_failed(failures, self.world.now(), self._crashed)
        self._entered = True
        if position.held and position.entry is visit:
            course.release_held(self.world.now())

    async def _work(self) -> None:
        position, desk, visit = self.position, self.desk, self._visit
        if self._interrupted or (desk.letters and desk.take()):
            return
        if self.ledger.letters or self.ledger.answers:
            self.ledger.save_soon()
        self._begun = self._timed = desk.open = True
        self._parked = False
        if position.timers:
            async with anyio.create_task_group() as group:
                group.start_soon(self._fire_timers)
                result = await work.perform(self)
                desk.open = False
                self._settle(result, visit)
                group.cancel_scope.cancel()
        else:
            result = await work.perform(self)
            desk.open = False
            self._settle(result, visit)

    def _settle(self, result: object, visit: Record | None) -> None:
        self._timed = False
        if self.ledger.error is not None:
            return
        if result is children.WAITING:
            self._parked = self.position.entry is visit
        elif self.position.entry is visit and not self.position.ended:
            self.course.settle(result, self.world.now())
        elif isinstance(result, Event):
            self.course.late(result, self.world.now(), "activity")

    async def _fire_timers(self) -> None:
        visit = self._visit
        while (deadline := self.course.deadline) is not None:
            if deadline > self.world.now():
                await self._sleep_until(deadline)
                continue
            self.fire()
            if self.position.entry is not visit or self.position.ended:
                self.interrupt()
            self.ledger.save_soon()
            if self._interrupted:
                return

    async def _sleep_until(self, deadline: float) -> None:
        left = max(deadline - self.world.now(), 1e-6)
        await anyio.sleep(left if self.world.loop.virtual else min(left, NAP))

    async def _wait(self) -> bool:
        """There is nothing to do in this state. Returns whether the driver is finished."""
        course, node, desk, world = self.course, self.position.node, self.desk, self.world
        at_rest, deadline = course.at_rest, course.deadline
        if desk.letters and (desk.take(at_rest=at_rest or node.role != "retry") or self._has_work()):
            return False
        if at_rest:
            return await self.rest("settled", "waiting")
        if deadline is None:
            course.stall(world.now(), self._stuck)
            self._stuck = self.position.entry is self._visit
            return False
        if self.stopping or (self.unattended and deadline > world.now() + FAR):
            return await self.rest("settled", "running")
        self.ledger.seal("settled")
        await self.ledger.durable()
        if not (self._interrupted or self.stopping or any(not letter.patient for letter in desk.letters)):
            if node.role != "retry":
                self._work_until(math.inf)
            desk.open = True
            await self._sleep_until(deadline)
            desk.open = False
        return False

    async def rest(self, phase: Phase, status: Status) -> bool:
        """Let go of the run. False if something has happened meanwhile that needs more driving."""
        self.ledger.seal(phase, status, release=True)
        head = self.ledger.head
        await self.ledger.durable()
        if self._interrupted or self.course.unsaved or self.ledger.head is not head:
            return False
        if self.desk.letters and status != "running":
            return False
        self.rested = self.ledger.head
        return True
