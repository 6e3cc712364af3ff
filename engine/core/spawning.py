"""The decisions of a `Spawn`: which children it has, when they need attention, and what becomes of their ends.

An end is offered to the rows only while the run has nothing to do but wait, so it never interrupts work or a retry.
Until then it is held, for as long as a state that takes ends is within reach.
"""

import math

from stateward.engine.core import fanout
from stateward.engine.core.errors import Failure
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.joins import ChildEnded, Spawned, SpawnedEnd
from stateward.engine.core.recorder import GRACE_STEPS
from stateward.engine.core.run_state import RunState
from stateward.engine.core.spawned import END_OF, Pool, SpawnedChildren
from stateward.engine.core.states import Spawn
from stateward.engine.core.step import GuardRaised

MAX_ALIVE = 100_000
"""The most spawned children that one run may have without a `ChildEnded`, counting those that are still to start."""


class Spawner:
    """Takes the steps of one run that concern its spawned children. It is part of the run's `Scheduler`."""

    __slots__ = ("_interpreter", "_news", "_tended_in")

    def __init__(self, interpreter: Interpreter, news: tuple[str, ...] | None) -> None:
        self._interpreter = interpreter
        self._news = None if news is None else [*news]
        self._tended_in = 0
        """The last visit in which the children were tended."""

    @property
    def news(self) -> tuple[str, ...] | None:
        return None if self._news is None else tuple(self._news)

    def hear_of(self, child: str | None) -> None:
        if child is None:
            self._news = None
        elif self._news is not None and self._children.pool_of(self._interpreter.run_state.run, child):
            self._news.append(child)

    def take_news(self) -> tuple[str, ...] | None:
        news, self._news = self.news, []
        return news

    def tending_stopped(self, unread: tuple[str, ...] | None) -> None:
        self._tended_in = self._interpreter.run_state.entry_record.seq
        for child in (None,) if unread is None else unread:
            self.hear_of(child)

    def has_news(self) -> bool:
        if not self._children.alive:
            self._news = []
        return self._news != []

    def has_work(self) -> bool:
        """Whether there is anything to do for the children that no mail would call for again."""
        return self.has_news() or self._must_start_or_cancel() or self.next_end() is not None

    def must_tend_first(self) -> bool:
        """News goes first only once in a visit, or a stream of it would keep the run from its own work."""
        is_new_visit = self._tended_in != self._interpreter.run_state.entry_record.seq
        return (self.has_news() and is_new_visit) or self._must_start_or_cancel()

    @property
    def _children(self) -> SpawnedChildren:
        children = self._interpreter.run_state.spawned
        assert children is not None
        return children

    def spawn(self, now: float) -> None:
        """The whole of a visit to a `Spawn`: queue its children, and leave with `Spawned`."""
        interpreter, children = self._interpreter, self._children
        run_state = interpreter.run_state
        node, visit = run_state.node, run_state.entry_record.seq
        assert isinstance(node.state, Spawn)
        if interpreter.out_of_steps:
            return interpreter.exhaust_steps(now)
        if children.last_visit != visit:  # a fork may begin between the two records
            room = MAX_ALIVE - sum(pool.size for pool in children.pools.values())
            given = run_state.work[node.name].input
            try:
                started = fanout.plan(node.state, run_state, given, interpreter.limits.payload, room)
            except fanout.TooMany:
                why = (
                    f"{node.name!r} starts no child, since a run may have {MAX_ALIVE:,} spawned children at once, "
                    f"and there is room for {room:,}. Spawn fewer at a time, and wait for ChildEnded in between."
                )
                full = Failure("exhausted", why, code="children")
                return interpreter.fail(interpreter.to_failed(full, "activity", node.name), now, "activity")
            except Exception as error:
                return interpreter.fail(interpreter.to_failed(error, "activity", node.name), now, "activity")
            scope = node.parent.name if node.parent else None
            interpreter.note_any_size(started.model_copy(update={"spawn": node.name, "scope": scope}), now)
        ids = tuple(f"{fanout.prefix(run_state)}{index}" for index in range(children.last_count))
        return interpreter.complete_activity(Spawned(ids=ids), now)

    def _must_start_or_cancel(self) -> bool:
        run_state = self._interpreter.run_state
        return any(
            pool.alive if pool.is_left else pool.queued and free_places(run_state, name, pool)
            for name, pool in self._children.pools.items()
        )

    def drop_unwanted(self, now: float) -> None:
        """Put in the log the ends that no row can take any more."""
        run_state = self._interpreter.run_state
        for name, pool in list(self._children.pools.items()):
            if pool.held and (pool.is_left or run_state.node not in run_state.table.hears_ends_from(name)):
                for end in list(pool.held.values()):
                    self._drop(name, pool, end, now)

    def next_end(self) -> tuple[str, Pool, SpawnedEnd] | None:
        """The oldest end that is to be offered in this state, with the name of its `Spawn`."""
        if not self._interpreter.takes_ends:
            return None
        pools = self._children.pools.items()
        firsts = ((name, pool, next(iter(pool.held.values()))) for name, pool in pools if pool.held)
        return min(firsts, key=lambda first: first[2].time, default=None)

    def offer_end(self, now: float) -> bool:
        """Offer one end to the rows, unless a timer was due before that child ended. Returns whether it did."""
        interpreter, found = self._interpreter, self.next_end()
        if found is None or (interpreter.deadline or math.inf) < min(found[2].time, now):
            return False
        name, pool, end = found
        if interpreter.run_state.steps >= interpreter.limits.steps + GRACE_STEPS:
            interpreter.exhaust_steps(now)
            return True
        event = _event(name, pool, end)
        try:
            if interpreter.offer(event, now, {END_OF: end.step}):
                return True
        except GuardRaised as raised:
            self._drop(name, pool, end, now)
            interpreter.fail(interpreter.to_failed(raised.error, "guard", raised.name), now)
            return True
        may_defer = any(edge.row.action == "defer" for edge in interpreter.run_state.node.edges)
        if may_defer and interpreter.would_take(event, now):
            pool.deferred[end.step] = pool.held.pop(end.step)
        else:
            self._drop(name, pool, end, now)
        return True

    def _drop(self, name: str, pool: Pool, end: SpawnedEnd, now: float) -> None:
        """No row takes this end. If the child did not succeed, the run must not look as if it had."""
        status = end.child.status
        is_loss = status == "failed" or (status == "cancelled" and not end.is_dismissed)
        detail = {END_OF: end.step} | ({"degraded": True} if is_loss else {})
        self._interpreter.note_any_size(_event(name, pool, end), now, detail)


def free_places(run_state: RunState, name: str, pool: Pool) -> int:
    """How many more of this `Spawn`'s children may be at work."""
    spawn = run_state.table.nodes[name].state
    assert isinstance(spawn, Spawn)
    return max(spawn._limit - len(pool.working), 0)


def _event(name: str, pool: Pool, end: SpawnedEnd) -> ChildEnded:
    return ChildEnded(child=end.child, usage=end.usage, spawn=name, remaining=pool.size - 1)
