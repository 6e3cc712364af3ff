"""What a run knows of the children that its `Spawn` states have started. It is part of the fold of its records.

A child goes through these stages, and is then forgotten:

queued    A `ChildrenStarted` note has its first event.
working   A `ChildrenChecked` note says that it is in the store. It has one of the places that `limit` counts.
resting   Another says that it has waited for the outside, and so has given up its place.
held      Another has its end, which is still to be offered to the rows.

A `ChildEnded` record, which is a row's or else a note, then puts the end in the log. The two kinds of note before it
are not in the log, so a guard sees each end once, and only after the earlier ones.

Records name a child by its step, "VISIT.INDEX", which is the same in a fork. Its id is "PARENT/STEP".
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.child_ids import visit_of
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import Event, Forked
from stateward.engine.core.joins import ChildEnded, ChildInput, ChildrenChecked, ChildrenStarted, SpawnedEnd
from stateward.engine.core.passes import WHOLE_RUN
from stateward.engine.core.records import Record

if TYPE_CHECKING:
    from stateward.engine.core.run_state import RunState

END_OF = "end_of"
"""In the `detail` of a `ChildEnded` record: the step of the spawned child whose end it puts in the log."""


@dataclass(slots=True)
class Launch:
    """What the children of one visit to a `Spawn` have in common."""

    actor: str | None
    metadata: dict[str, Any]
    chain: dict[str, Any] | None
    unended: int
    earlier: tuple[ChildBatch, ...] = ()
    """In a retry: the children of each try, oldest first. The last is this one."""


@dataclass(slots=True)
class Pool:
    """The children of one `Spawn`, from all its visits, each with its first event, by step."""

    scope: str | None
    """The group that they belong to, or None for the run."""
    is_left: bool = False
    """Whether the run has left that scope, so that they are to be cancelled."""
    size: int = 0
    """How many have no `ChildEnded` yet."""
    queued: OrderedDict[str, ChildInput] = field(default_factory=OrderedDict)
    working: dict[str, ChildInput] = field(default_factory=dict)
    resting: dict[str, ChildInput] = field(default_factory=dict)
    held: OrderedDict[str, SpawnedEnd] = field(default_factory=OrderedDict)
    deferred: OrderedDict[str, SpawnedEnd] = field(default_factory=OrderedDict)
    """The held ends that this visit has deferred. No record says so, and a run that is loaded offers them again."""

    @property
    def alive(self) -> int:
        return len(self.queued) + len(self.working) + len(self.resting)

    def steps(self) -> list[str]:
        """Of the children that are alive."""
        return [*self.working, *self.resting, *self.queued]

    def first_event(self, step: str) -> ChildInput | None:
        """None unless the child is alive."""
        return self.working.get(step) or self.resting.get(step) or self.queued.get(step)


class SpawnedChildren:
    """All the spawned children of one run whose ends are not in its log yet."""

    __slots__ = ("last_count", "last_visit", "launches", "pools", "steps_at_spawn", "turn_began")

    def __init__(self) -> None:
        self.pools: dict[str, Pool] = {}
        """By the name of the `Spawn`. None is empty."""
        self.launches: dict[int, Launch] = {}
        """By visit."""
        self.last_visit = self.last_count = 0
        """The last visit that asked `over=`, and how many events that gave."""
        self.steps_at_spawn = 0
        """The run's steps at that visit. Taking an end goes back to this count, so many children cannot use it up."""
        self.turn_began = 0
        """The `seq` of the last record that started the run's limits afresh."""

    @property
    def alive(self) -> int:
        return sum(pool.alive for pool in self.pools.values())

    @property
    def has_queue(self) -> bool:
        return any(pool.queued for pool in self.pools.values())

    def pool_of(self, run: str, child: str) -> Pool | None:
        """The pool in which the run with the id `child` is alive, if any."""
        step = child.removeprefix(f"{run}/")
        return next((pool for pool in self.pools.values() if pool.first_event(step)), None)

    def require_states(self, run_state: "RunState") -> None:
        """Raise `MachineChanged` unless today's table has the `Spawn` of each child."""
        table = run_state.table
        for name, pool in self.pools.items():
            if name not in table.nodes or table.nodes[name].kind != "spawn":
                raise MachineChanged(
                    f"run {run_state.run!r} has {pool.size:,} children from the Spawn {name!r}, which machine "
                    f'{table.name!r} no longer has. If it was renamed, pass Machine(renamed={{{name!r}: "new name"}}).'
                )

    def take_note(self, run_state: "RunState", record: Record, event: Event) -> bool:
        """Fold in a note. Returns whether that is all there is to do with it."""
        if type(event) is ChildrenStarted and event.spawn:
            self._queue(run_state, event)
        elif type(event) is ChildrenChecked:
            self._check(run_state, event)
        elif END_OF in record.detail and isinstance(event, ChildEnded):
            run_state.log._add(record.seq, record.time, event)
            self._forget(run_state.table.name_now(event.spawn), record.detail[END_OF])
        else:
            if type(event) is Forked:
                self._leave_ended_to(event.run, run_state)
            return False
        run_state.degraded = run_state.degraded or "degraded" in record.detail
        return True

    def take_row(self, run_state: "RunState", record: Record, event: Event) -> None:
        """Fold in a record of an event that the run acted on, which the rest of the run state has folded in."""
        detail, table = record.detail, run_state.table
        if END_OF in detail and isinstance(event, ChildEnded):
            self._forget(table.name_now(event.spawn), detail[END_OF])
            run_state.steps = min(run_state.steps, self.steps_at_spawn)
        elif (record.origin == "outside" and run_state.was_renewed_by(record)) or "rested" in detail:
            self.turn_began, self.steps_at_spawn = record.seq, 0
        if record.kind == "stay":
            return
        left = [*map(table.name_now, detail.get("exits", ()))]
        for pool in self.pools.values():
            pool.is_left = pool.is_left or run_state.ended is not None or pool.scope in left
            if pool.deferred:
                pool.deferred |= pool.held
                pool.held, pool.deferred = pool.deferred, OrderedDict()

    def _queue(self, run_state: "RunState", started: ChildrenStarted) -> None:
        table, visit = run_state.table, run_state.entry_record.seq
        self.last_visit, self.last_count = visit, len(started.inputs)
        self.steps_at_spawn = run_state.steps + 1
        if not started.inputs:
            return
        scope = started.scope and table.name_now(started.scope)
        pool = self.pools.setdefault(table.name_now(started.spawn), Pool(scope))
        pool.queued.update((f"{visit}.{index}", given) for index, given in enumerate(started.inputs))
        pool.size += len(started.inputs)
        work = run_state.work[run_state.state]
        if table.retries_groups or WHOLE_RUN in run_state.passes.open:
            work.batches += (ChildBatch(run_state.run, visit, started.inputs, {}, left_at=visit),)
        earlier = work.batches if len(work.batches) > 1 else ()
        self.launches[visit] = Launch(
            run_state.requester, run_state.metadata, run_state.chain_of_children, len(started.inputs), earlier
        )
        if run_state.ledger is not None:
            batch = ChildBatch(run_state.run, visit, started.inputs, {})
            run_state.unreported = {**run_state.unreported, visit: batch}

    def _check(self, run_state: "RunState", checked: ChildrenChecked) -> None:
        run_state.add_usage(checked.usage)
        if (pool := self.pools.get(run_state.table.name_now(checked.spawn))) is None:
            return
        for steps, source, target in (
            (checked.started, pool.queued, pool.working),
            (checked.resting, pool.working, pool.resting),
        ):
            target.update((step, source.pop(step)) for step in steps if step in source)
        for end in checked.ended:
            if any(stage.pop(end.step, None) for stage in (pool.working, pool.resting, pool.queued)):
                pool.held[end.step], visit = end, visit_of(end.step)
                self.launches[visit].unended -= 1
                if not self.launches[visit].unended:
                    del self.launches[visit]
                    if batch := run_state.unreported.get(visit):
                        batch.left_at = run_state.seq  # so their calls can be copied

    def _forget(self, spawn: str, step: str) -> None:
        pool = self.pools.get(spawn)
        if pool and (pool.held.pop(step, None) or pool.deferred.pop(step, None)):
            pool.size -= 1
            if not pool.size:
                del self.pools[spawn]

    def _leave_ended_to(self, original: str, run_state: "RunState") -> None:
        """A fork copies or restarts the children that are alive. Rules read the others' calls in the original's."""
        alive = {step for pool in self.pools.values() for step in pool.steps()}
        for visit, batch in run_state.unreported.items():
            for index in range(len(batch.inputs)) if visit in self.launches else ():
                if f"{visit}.{index}" not in alive:
                    batch.forked_from.setdefault(index, original)

    def to_data(self) -> dict[str, Any]:
        def launches() -> Iterator[list[Any]]:
            for visit, one in self.launches.items():
                yield [
                    visit,
                    one.actor,
                    one.metadata,
                    one.chain,
                    one.unended,
                    [b.to_data() for b in one.earlier],
                ]

        def of_pool(pool: Pool) -> list[Any]:
            ends = [end.model_dump() for end in (*pool.deferred.values(), *pool.held.values())]
            return [pool.scope, pool.is_left, pool.queued, pool.working, pool.resting, ends]

        return {
            "counts": [self.last_visit, self.last_count, self.steps_at_spawn, self.turn_began],
            "launches": list(launches()),
            "pools": {name: of_pool(pool) for name, pool in self.pools.items()},
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "SpawnedChildren":
        spawned = cls()
        spawned.last_visit, spawned.last_count, spawned.steps_at_spawn, spawned.turn_began = data["counts"]
        for visit, actor, metadata, chain, unended, earlier in data["launches"]:
            batches = tuple(map(ChildBatch.from_data, earlier))
            spawned.launches[visit] = Launch(actor, metadata, chain, unended, batches)
        for name, (scope, is_left, *stages, ends) in data["pools"].items():
            pool = spawned.pools[name] = Pool(scope, is_left)
            for stage, stored in zip((pool.queued, pool.working, pool.resting), stages, strict=True):
                stage.update((step, (tag, payload, hint)) for step, (tag, payload, hint) in stored.items())
            pool.held.update((end["step"], SpawnedEnd(**end)) for end in ends)
            pool.size = pool.alive + len(pool.held)
        return spawned
