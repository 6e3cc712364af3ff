"""Tending a run's spawned children: starting those that have a place, noting which have ended, and cancelling.

All of it follows from the run's state and the children's heads, and a child's id is fixed before it starts. So it may
be cut short anywhere and done again. It only adds notes: the scheduler offers the ends to the rows.
"""

import functools
import itertools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import anyio

from stateward.engine.core import fanout
from stateward.engine.core.child_ids import index_of, visit_and_index, visit_of
from stateward.engine.core.errors import EventRefused, MachineChanged, StoreError
from stateward.engine.core.events import Event
from stateward.engine.core.joins import Child, ChildrenChecked, SpawnedEnd
from stateward.engine.core.messages import NOTHING_USED
from stateward.engine.core.records import ENDED, Sender
from stateward.engine.core.refusals import id_is_taken
from stateward.engine.core.spawned import Pool
from stateward.engine.core.spawning import Spawner, free_places
from stateward.engine.core.states import Spawn
from stateward.engine.journal.store import Head
from stateward.engine.runtime.activity import child_retries, children, rules
from stateward.engine.runtime.activity.environment import Environment
from stateward.engine.runtime.activity.relatives import stopping_on_error
from stateward.engine.runtime.activity.run import context_for
from stateward.engine.runtime.backend import StartRequest
from stateward.engine.runtime.group_commit import WriteConflict
from stateward.engine.runtime.outcome import Outcome

AT_ONCE = 100
"""The most children that are started or cancelled together, and that one note tells of."""


async def tend(environment: Environment, news: Iterable[str] | None) -> None:
    """`news` has the ids of the children that have said that they ended or wait, or is None to look at them all.

    Trouble with the store stops the run, as it does when a write fails.
    """
    host = environment.host
    run_state = host.interpreter.run_state
    assert run_state.spawned is not None
    steps = None if news is None else dict.fromkeys(id.removeprefix(f"{host.id}/") for id in news)
    try:
        if host.budget is not None and run_state.spawned.has_queue:
            await host.budget.open_turn()
        pools = [
            (pool.is_left, _Tending(environment, name, pool))
            for name, pool in run_state.spawned.pools.items()
        ]
        await _together([functools.partial(tending.run, steps) for is_left, tending in pools if is_left])
        for tending in (tending for is_left, tending in pools if not is_left):
            await tending.run(steps)
        if any(pool.held for pool in run_state.spawned.pools.values()):
            await host.backend.offer_messages(host.id)  # what a child has sent goes before its end
        if run_state.unreported:
            await rules.copy_calls(host)
    except (StoreError, MachineChanged, WriteConflict) as error:
        return host.journal.fail(error)
    if not host.closed:
        Spawner(host.interpreter, ()).drop_unwanted(host.services.now())
    return None


async def _together(tasks: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """Run them all to their ends, and then raise the first error."""
    errors = list[Exception]()

    async def guarded(task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except Exception as error:
            errors.append(error)

    if tasks:
        async with anyio.create_task_group() as group:
            for task in tasks:
                group.start_soon(guarded, task)
    if errors:
        raise errors[0]


class _Tending:
    """One look at the children of one `Spawn`."""

    def __init__(self, environment: Environment, name: str, pool: Pool) -> None:
        self._environment, self._name, self._pool = environment, name, pool
        self._host = host = environment.host
        self._services, self._run_state = host.services, host.interpreter.run_state
        self._started: list[str] = []
        self._resting: list[str] = []
        self._ended: list[SpawnedEnd] = []
        self._matches: dict[int, list[list[child_retries.EarlierChild]]] = {}

    async def run(self, news: Iterable[str] | None) -> None:
        pool = self._pool
        if pool.is_left:
            await self._host.journal.save()
            await self._services.committer.wait_for_all()  # a start that was cut short may be on its way
            return await self._for_each(pool.steps(), self._cancel)
        under_way = [*pool.working, *pool.resting] if news is None else news
        steps = [step for step in under_way if step in pool.working or step in pool.resting]
        await self._for_each(steps, functools.partial(self._look, carries_on=news is None))
        while pool.queued and not pool.is_left and (places := free_places(self._run_state, self._name, pool)):
            await self._host.journal.save()
            await self._for_each(list(itertools.islice(pool.queued, places)), self._start)
        return None

    async def _for_each(
        self, steps: Sequence[str], work: Callable[[str, Head | None], Awaitable[None]]
    ) -> None:
        """Call `work` with each child's step and head, and note what it finds."""
        store = self._services.store

        def read(some: Sequence[str]) -> list[Head | None]:
            return [store.head(self._id(step)) for step in some]

        for at in range(0, len(steps), AT_ONCE):
            some = steps[at : at + AT_ONCE]
            heads = await self._services.io(read, some)
            await _together([functools.partial(work, *child) for child in zip(some, heads, strict=True)])
            self._note()

    def _note(self) -> None:
        started, resting, ended = self._started, self._resting, self._ended
        self._started, self._resting, self._ended = [], [], []
        if self._host.closed or self._host.journal.error is not None:
            raise self._host.journal.error or WriteConflict()
        if started or resting or ended:
            checked = ChildrenChecked(
                spawn=self._name,
                started=tuple(sorted(started, key=visit_and_index)),
                resting=tuple(sorted(resting, key=visit_and_index)),
                ended=tuple(sorted(ended, key=lambda end: (end.time, visit_and_index(end.step)))),
                usage=sum((end.usage for end in ended), NOTHING_USED),
            )
            detail = {"degraded": True} if any(end.child.degraded for end in ended) else None
            self._host.interpreter.note_any_size(checked, self._services.now(), detail)

    def _id(self, step: str) -> str:
        return f"{self._host.id}/{step}"

    async def _look(self, step: str, head: Head | None, *, carries_on: bool) -> None:
        """With `carries_on`, a child that a crash or a fork has left with nobody running it is set going again."""
        if head is None:  # it is the child of a fork, which starts it afresh
            return await self._create(step)
        if head.status in ENDED:
            return await self._read_end(step, head)
        if head.status == "waiting" and head.phase != "held" and step not in self._pool.resting:
            self._resting.append(step)
        is_due = head.deadline is not None and head.deadline <= self._services.now()
        if carries_on and (head.status == "running" or head.phase == "held" or head.awaits or is_due):
            await self._host.backend.run_in_background(head)
        return None

    async def _start(self, step: str, head: Head | None) -> None:
        if head is not None and head.parent != self._host.id:
            taken = id_is_taken(head.id)
            return self._end(step, self._failed(step, self._host.interpreter.to_failed(taken, "engine", "")))
        self._started.append(step)
        return await self._look(step, head, carries_on=True)

    async def _cancel(self, step: str, head: Head | None) -> None:
        if head is None or head.parent != self._host.id:
            never_started = Child(id=self._id(step), index=index_of(step), status="cancelled")
            return self._end(step, never_started, is_dismissed=True)
        if head.status in ENDED:
            return await self._read_end(step, head)
        outcome = await children.cancel_child(self._host, head.id)
        # It has not ended if the agent is stopping, and the child has children of its own to cancel.
        if outcome.status not in ENDED:
            raise StoreError(f"the agent stopped before run {self._host.id!r} had cancelled {head.id!r}.")
        return await self._read_end(step, outcome._head, is_dismissed=True)

    async def _read_end(self, step: str, head: Head, *, is_dismissed: bool = False) -> None:
        ended = await self._services.io(children.end_of, self._outcome(head), index_of(step))
        self._end(step, ended.child, usage=ended.usage, time=head.updated, is_dismissed=is_dismissed)

    def _outcome(self, head: Head) -> Outcome:
        return Outcome(self._services.store, head, self._services.machines)

    def _end(self, step: str, child: Child, **more: Any) -> None:
        self._ended.append(SpawnedEnd(step=step, child=child, **{"time": self._services.now(), **more}))

    def _failed(self, step: str, failure: Event) -> Child:
        return children.failed_to_start(self._id(step), index_of(step), failure)

    async def _create(self, step: str) -> None:
        """Put the child in the store, by way of the "handoff" hooks, and leave it to the backend."""
        host, services, run_state, id = self._host, self._services, self._run_state, self._id(step)
        assert run_state.spawned is not None
        node, launch = run_state.table.nodes[self._name], run_state.spawned.launches[visit_of(step)]
        machine, attempts = fanout.machine_for(node, index_of(step)), self._earlier_attempts(step)
        earlier_work, was_created = None, False
        if attempts:
            last = await services.io(child_retries.last_attempt, services.store, attempts)
            if last and not last[0].refused and last[2] and last[2].status == "done":
                done = await services.io(children.end_of, self._outcome(last[2]), index_of(step))
                return self._end(step, done.child)  # its usage has been counted
            earlier_work = await services.io(child_retries.earlier_work, services.store, machine, attempts)

        async def perform(event: Event) -> None:
            nonlocal was_created
            ancestors = fanout.ancestors_of_children(run_state)
            sender = Sender(
                launch.actor,
                None,
                launch.metadata,
                earlier_work=earlier_work,
                ancestors=ancestors,
                chain=launch.chain,
                is_spawned=True,
            )
            with stopping_on_error(host):
                await host.backend.spawn(id, StartRequest(event, sender, machine, host.id), host)
            was_created = True

        run, given = context_for(self._environment, node), self._pool.first_event(step)
        assert given is not None
        try:
            if "handoff" in services.points:
                await self._prepare_for_hooks()
            event = machine._table.registry.decode(id, *given)
            child = await run.call_with_hooks("handoff", machine.name, event, perform, id)
        except (StoreError, MachineChanged, WriteConflict):
            raise
        except Exception as error:
            source: Any = "engine" if isinstance(error, EventRefused) else "hook"
            child = self._failed(step, run.to_failed(error, source, machine.name, key=id))
        if not was_created:  # once the child exists, only its own end counts
            skipped = Child(id=id, index=index_of(step), status="cancelled")
            self._end(step, child if isinstance(child, Child) else skipped)

    async def _prepare_for_hooks(self) -> None:
        if (parent := self._host.journal.parent) is not None:
            await self._environment.find_root(parent)
        await self._environment.update_deps()

    def _earlier_attempts(self, step: str) -> list[child_retries.EarlierChild]:
        """In a retry of the group: the children of its earlier tries that had the same first event."""
        assert self._run_state.spawned is not None
        visit, spawn = visit_of(step), self._run_state.table.nodes[self._name].state
        if not (tries := self._run_state.spawned.launches[visit].earlier):
            return []
        if visit not in self._matches:
            assert isinstance(spawn, Spawn)
            self._matches[visit] = child_retries.match(spawn, tries[-1].inputs, tries[:-1])
        return self._matches[visit][index_of(step)]
