"""The inside of a Temporal activity: one job of one run, done by the runtime's own code on the agent's loop."""

import math
from collections.abc import Mapping
from dataclasses import replace

import anyio

from stateward.engine.core import fanout
from stateward.engine.core.errors import NotStorable
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.faults import not_an_event
from stateward.engine.core.records import ENDED
from stateward.engine.journal.store import Head, Query
from stateward.engine.runtime import children, work
from stateward.engine.runtime.context import RunContext, derive_key
from stateward.engine.runtime.driver import Driver, inside
from stateward.engine.runtime.letters import Letter
from stateward.engine.runtime.world import World
from stateward.engine.runtime.writer import Lost
from stateward.engine.temporal import orders, payloads
from stateward.engine.temporal.orders import Mark
from stateward.engine.temporal.pen import Pen
from stateward.engine.temporal.pools import SharedPool
from stateward.engine.temporal.wire import Ending, Order, Report, pack

GLANCE = 0.25
"""Seconds between looks at the store, in a state where something may happen beside the work."""


class Shift(Driver):
    """A driver that decides nothing. Its course is a copy of the workflow's, for the work to read."""

    ledger: Pen

    def __init__(self, world: World, order: Order, in_transit: Mapping[Letter, str]) -> None:
        super().__init__(world, order.run, None, None)
        self.order, self._in_transit = order, in_transit
        self.woken = None if order.woken is None else list(order.woken)
        self.attending: set[str] = set()
        """The children that its join is waiting for."""
        self._ending = Ending("unbegun")

    async def perform(self) -> Report:
        order, world = self.order, self.world
        head = await self._claim()
        if not self._is_current():
            return orders.page(head, order.after or 0, Ending("unbegun"))
        token, began = inside.set(self), anyio.current_time()
        self._scope = anyio.CancelScope(deadline=began + (order.seconds or math.inf))
        self.ledger, self.loaded = Pen(world, self.course, head, order.epoch, self._changed), True
        try:
            await self._share_budget(head)
            async with anyio.create_task_group() as group:
                if order.job in ("activity", "join"):
                    group.start_soon(self._watch)
                with self._scope:
                    if not self.stopping:
                        await self._through_run_hooks()
                group.cancel_scope.cancel()
        finally:
            self.closed = True
            inside.reset(token)
        await self.ledger.durable()
        ending = replace(self._ending, seconds=anyio.current_time() - began)
        if ending.how in ("cut", "unbegun") and not (self._interrupted or self.stopping):
            ending.how = "overtime"
        if order.job == "activity" and ending.how == "done":
            await self.ledger.catch_up()
            await self.ledger.durable()
            await orders.keep_ending(world, order, ending)
        if not self.ledger.renumbered:
            self.course.blame = world.blame
            self.course.resume()
            world.keep(self.course)
        return orders.page(self.ledger.head, order.after or 0, ending)

    def stop(self) -> None:
        """Temporal has cancelled the activity, or the worker is closing."""

        async def cut_short() -> None:
            await self.ledger.catch_up()  # so that the work can see why
            self.interrupt()

        self.stopping = True
        if self.loaded and not self.closed:
            self.world.loop.spawn(cut_short)

    async def _claim(self) -> Head:
        """Write the order's records and that this job has begun, once it is clear that this worker can do it."""
        order, world = self.order, self.world
        while True:
            old = await world.io(world.store.head, order.run)
            if old is None:
                raise payloads.missing(order.run)
            mark = Mark.of(old)
            if not old.is_remote or (mark.epoch >= order.epoch and mark.pen != order.epoch):
                raise Lost(f"run {order.run!r} no longer needs this job.")
            self.course = await world.load(old)
            self.position = self.course.position
            for record in order.records:
                if record.seq > old.seq:
                    self.position.replay(record)
            self.course.resume()
            await world.io(world.introduce)
            if mark.epoch < order.epoch:
                head = await orders.advance(world, old, order, Mark(order.epoch, order.epoch, order.epoch))
            else:  # a later order has written the records
                head = await orders.advance(world, old, Order(order.run), replace(mark, begun=order.epoch))
            if head is not None:
                self._visit = self.position.entry if self.position.entry.seq == order.visit else None
                return head

    def _is_current(self) -> bool:
        position = self.position
        return position.entry is self._visit and (self.order.job == "dismiss" or not position.halted)

    def _changed(self) -> None:
        if self.ledger.error is not None or not self._is_current():
            self.interrupt()

    async def _share_budget(self, head: Head) -> None:
        world, position = self.world, self.position
        if head.parent is not None and position.turn == 0:
            while head.parent is not None and (parent := await world.io(world.store.head, head.parent)):
                head = parent
            self.pool = SharedPool(world.store, head.id)
        elif head.parent is None and self.order.job == "join":
            self.pool = pool = SharedPool(world.store, head.id)
            await pool.start(position.turn_usage)

    async def _watch(self) -> None:
        position = self.position
        while position.timers or position.node.takes or self.order.job == "join":
            await anyio.sleep(GLANCE)
            await self.ledger.catch_up()
            if self.join is not None and self.ledger.error is None:
                await self._look_at_children(self.join)

    async def _look_at_children(self, join: children.Join) -> None:
        """One that waited for the outside may end while its siblings work, and that may decide the join."""
        position, prefix = self.position, fanout.prefix(self.position)
        if len(position.children) + len(self.attending) + len(join.todo) >= len(join.inputs):
            return
        for head in await self.world.io(self.world.store.heads, Query(parent=self.id, status=ENDED)):
            if head.id.startswith(prefix) and head.id not in self.attending and self.join is join:
                index = int(head.id.removeprefix(prefix))
                if index not in position.children and index not in join.todo:
                    join.look_at(head.id)

    async def _through_run_hooks(self) -> None:
        position = self.position
        if "run" not in self.world.points or self.order.job == "dismiss":
            await self._do(position.event)
            return
        run = RunContext(self, position.node, derive_key(self.id, position.entry.seq, self.order.job))
        try:
            await run.through("run", position.table.name, position.event, self._do, self.id)
        except Exception as error:
            failure = pack(run.blame(error, "hook", position.table.name), 0)
            self._ending = replace(self._ending, how="done", failures=[*self._ending.failures, failure])

    async def _do(self, event: Event) -> str:
        job, self._ending = self.order.job, Ending("cut")
        try:
            if job in ("hooks", "dismiss"):
                await children.cancel_all(self)
                failures = await work.run_hooks(self) if job == "hooks" else []
                self._ending = Ending("done", failures=[pack(failure, 0) for failure in failures])
                await self._let_letters_arrive()
            else:
                self.desk.open = True
                self._ending = self._ending_of(await work.perform(self))
        except Exception as error:  # the store's trouble is not the work's, whatever a hook makes of it
            self.ledger.error = self.ledger.error or error
        return "running"

    async def _let_letters_arrive(self) -> None:
        """What a hook has sent to its own run must reach the workflow before that decides to rest."""
        with anyio.move_on_after(5):
            await anyio.sleep(0.001)  # the task that carries it has only just been made
            while self.id in list(self._in_transit.values()):
                await anyio.sleep(0.01)

    def _ending_of(self, result: object) -> Ending:
        state = self.position.state
        if result is children.WAITING:
            return Ending("waiting")
        if not isinstance(result, Event):
            result = Failed(kind="bug", message=not_an_event(state, result), source="engine")
        try:
            return Ending("done", pack(result, self.world.limits.payload))
        except NotStorable as error:
            return Ending("done", pack(self.course.blame(error, "activity", state), 0))
