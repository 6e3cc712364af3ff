"""Running the children of an `Each`. They are ordinary runs, and the parent records how each one ended."""

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import anyio
from anyio.abc import TaskGroup

from stateward.engine.core import fanout, withdrawal
from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.errors import EventRefused, MachineChanged, StoreError
from stateward.engine.core.events import Cancelled, Event
from stateward.engine.core.joins import Child, ChildEnded, ChildrenStarted
from stateward.engine.core.records import UNFINISHED, Sender
from stateward.engine.core.states import Each
from stateward.engine.journal.store import Query
from stateward.engine.runtime.activity import abandoned, chat_calls, child_retries, log_sharing, rules
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.relatives import child_head, stopping_on_error
from stateward.engine.runtime.activity.withdrawing import withdraw_below, withdraw_forbidden
from stateward.engine.runtime.backend import ActivityHost, Mode, StartRequest
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.runtime.outcome import Outcome

SUSPENDED: Any = object()
"""In place of a result: every child that has not ended is waiting for the outside."""


async def join(run: ActivityContext, event: Event) -> Any:
    """The activity of an `Each`. Returns `Joined` or `SUSPENDED`."""
    host, each, is_new = run.host, run.node.state, run.run_state.child_count is None
    assert isinstance(each, Each)
    if is_new:
        started = fanout.plan(each, run.run_state, event, host.services.limits.payload)
        for note in (started, *await _done_in_earlier_attempts(run, each, started)):
            run.note(note)
        await host.journal.save()
    if host.budget is not None:
        with stopping_on_error(host):
            await host.budget.open_turn()
    joining = Join(run, each, is_new)
    with host.joining(joining):
        if is_new:
            joining.wake(None)
        return await joining.run()


class Join:
    """Runs the children that can work, up to the limit of the `Each` at once, until the join is decided."""

    def __init__(self, run: ActivityContext, each: Each[Any], is_new: bool) -> None:
        self._is_new = is_new
        self._run, self._each, self._host, self._run_state = run, each, run.host, run.run_state
        self._prefix = fanout.prefix(run.run_state)
        self._inputs = run.run_state.log.last(ChildrenStarted).inputs
        self._todo: deque[int] = deque()
        self._running: set[int] = set()
        self._workers = 0
        self._group: TaskGroup | None = None
        ended = run.run_state.children.values()
        self._done = sum(child.status == "done" for child in ended) if each._quorum else 0
        self.was_cut_short = False

    @functools.cached_property
    def _earlier(self) -> list[list[child_retries.EarlierChild]]:
        """In a retry: each child's earlier attempts. A join that only records a child's end does not need them."""
        return child_retries.match(self._each, self._inputs, self._run.work.batches[:-1])

    @property
    def has_suspended_children(self) -> bool:
        return len(self._run_state.children) + len(self._running) + len(self._todo) < len(self._inputs)

    def is_suspended(self, child: str) -> bool:
        if not child.startswith(self._prefix):
            return False
        index = self._index(child)
        return not (index in self._run_state.children or index in self._running or index in self._todo)

    def wake(self, children: Iterable[str] | None) -> None:
        if children is None:
            self._todo = deque(range(len(self._inputs)))
        for child in children or ():
            self._todo.append(self._index(child))
            if self._group is not None and 0 < self._workers < self._each._limit:
                self._start_worker(self._group)

    async def run(self) -> Any:
        await self._withdraw()
        while self._todo and not self._is_decided():
            async with anyio.create_task_group() as self._group:
                for _ in range(min(len(self._todo), self._each._limit)):
                    self._start_worker(self._group)
            self._group = None
            await self._withdraw()
        if not self._is_decided():
            return SUSPENDED
        if self._takes_messages():  # what a child sent from another process goes before the result
            await self._host.backend.offer_messages(self._host.id)
        for outcome in await _cancel(self._host, spare=None):
            if outcome.id.startswith(self._prefix):
                with stopping_on_error(self._host):
                    self._record(await self._host.services.io(end_of, outcome, self._index(outcome.id)))
        if batch := self._run_state.uncopied.get(self._run.visit.seq):
            with stopping_on_error(self._host):
                await log_sharing.copy_logs(self._host, batch)
        if self._run_state.unreported:
            with stopping_on_error(self._host):
                await rules.copy_calls(self._host, decided=self._run.visit.seq)
        return fanout.joined(self._each, self._run_state)

    async def _withdraw(self) -> None:
        if withdrawal.is_due(self._run_state) and await withdraw_below(self._host):
            self.wake(None)
        elif self._each._refusal_of and (self._run_state.children or not self._is_new) and not self._todo:
            await self._withdraw_forbidden()

    async def _withdraw_forbidden(self) -> None:
        """A rule may have come to refuse a waiting call, after another call in the chat or a change of code."""
        if self._host.services.machine._table.rulebook is None:
            return
        unended = (index for index in range(len(self._inputs)) if index not in self._run_state.children)
        self.wake(await withdraw_forbidden(self._run, [f"{self._prefix}{index}" for index in unended]))

    def _takes_messages(self) -> bool:
        node = self._run.node
        return any(edge.row.action != "defer" and edge.row.event in node.takes for edge in node.edges)

    def _index(self, child: str) -> int:
        return int(child.removeprefix(self._prefix))

    def _start_worker(self, group: TaskGroup) -> None:
        self._workers += 1
        group.start_soon(self._work, group)

    async def _work(self, group: TaskGroup) -> None:
        try:
            while self._todo:
                index = self._todo.popleft()
                if index in self._run_state.children:
                    continue
                if self._host.backend.stopping:
                    self.was_cut_short = True
                    continue
                self._running.add(index)
                await self._run_child(index)
                self._running.discard(index)
                if self._is_decided():
                    return group.cancel_scope.cancel()
        finally:
            self._workers -= 1

    async def _run_child(self, index: int) -> None:
        host, services, id = self._host, self._host.services, f"{self._prefix}{index}"
        machine, ended = fanout.machine_for(self._run.node, index), list[ChildEnded]()

        async def perform(event: Event) -> Child | None:
            earlier_work = None
            if len(self._run.work.batches) > 1 and await services.io(services.store.head, id) is None:
                attempts = self._earlier[index]
                earlier_work = await services.io(
                    child_retries.earlier_work, services.store, machine, attempts
                )
            inherited = None
            if self._run_state.rounds is not None:
                from stateward.engine.runtime.activity import feedback

                inherited = await services.io(feedback.for_child, self._run, self._inputs[index], index)
            metadata, ancestors = self._run_state.metadata, fanout.ancestors_of_children(self._run_state)
            sender = Sender(
                self._run.actor,
                None,
                metadata,
                earlier_work=earlier_work,
                ancestors=ancestors,
                round=inherited,
                chain=self._run_state.chain_of_children,
            )
            start = StartRequest(event, sender, machine, host.id)
            outcome = await host.backend.run_until_idle(id, start=start, parent=host, mode=Mode.RECHECK)
            self.was_cut_short |= outcome.status == "running"
            if outcome.status in UNFINISHED:
                return None
            ended.append(await services.io(end_of, outcome, index))
            return ended[-1].child

        try:
            event = machine._table.registry.decode(id, *self._inputs[index])
            child = await self._run.call_with_hooks("handoff", machine.name, event, perform, id)
        except (StoreError, MachineChanged) as error:
            # This is not the child's failure: stop, and lose nothing.
            return host.journal.fail(error)
        except Exception as error:
            failure = self._run.to_failed(
                error, "engine" if isinstance(error, EventRefused) else "hook", machine.name
            )
            child = failed_to_start(id, index, failure)
        if child is not None:  # a hook may have replaced it
            await chat_calls.note_doubts_of_children(host, self._each, [end.child for end in ended])
            self._record(ChildEnded(child=child, usage=ended[-1].usage) if ended else ChildEnded(child=child))

    def _record(self, ended: ChildEnded) -> None:
        if ended.child.index not in self._run_state.children and not self._run.is_stale:
            self._done += ended.child.status == "done"
            self._run.emit(ended)

    def _is_decided(self) -> bool:
        return fanout.is_decided(self._each, len(self._inputs), len(self._run_state.children), self._done)


async def cancel_abandoned(host: ActivityHost) -> None:
    """If the run has just left an `Each`, or was aborted in one, cancel the children that have not ended."""
    run_state = host.interpreter.run_state
    if host.interpreter.has_children_to_cancel:
        await _cancel(host, spare=None if run_state.ended else fanout.prefix(run_state))
        if not (run_state.ended or host.journal.error):
            with stopping_on_error(host):
                await _share_ends(host)
                await abandoned.count_usage(host)
                await rules.copy_calls(host)


async def _cancel(host: ActivityHost, spare: str | None) -> list[Outcome]:
    """Cancel the run's unfinished children, except those that it spawned and those whose ids begin with `spare`."""
    services, outcomes, spawned = host.services, list[Outcome](), host.interpreter.run_state.spawned

    async def cancel(id: str) -> None:
        try:
            outcomes.append(await cancel_child(host, id))
        except (StoreError, MachineChanged) as error:
            host.journal.fail(error)

    await host.journal.save()
    # A child that was cut short as it started may not be in the store yet.
    await services.committer.wait_for_all()
    with stopping_on_error(host):
        heads = await services.io(services.store.heads, Query(parent=host.id, status=UNFINISHED))
    async with anyio.create_task_group() as group:
        for head in heads:
            is_spawned = spawned is not None and spawned.pool_of(host.id, head.id) is not None
            if not is_spawned and (spare is None or not head.id.startswith(spare)):
                group.start_soon(cancel, head.id)
    return outcomes


async def cancel_child(host: ActivityHost, id: str) -> Outcome:
    event = Cancelled(reason=f"its parent {host.id!r} no longer needs it")
    envelope = Envelope.of(event, host.services.limits.payload)
    return await host.backend.run_until_idle(id, envelope=envelope, parent=host)


def failed_to_start(id: str, index: int, failure: Event) -> Child:
    return Child(id=id, index=index, status="failed", type=failure.__tag__, payload=failure.model_dump_json())


def end_of(outcome: Outcome, index: int) -> ChildEnded:
    """What a parent records of a child that has ended. It reads the store."""
    assert outcome.status != "running" and outcome.status != "waiting"
    last = outcome._last_taken()
    child = Child(
        id=outcome.id, index=index, status=outcome.status, state=outcome.state, degraded=outcome.degraded,
        type=last.type, payload=last.payload, event_class=outcome._registry().class_path_of(last),
    )  # fmt: skip
    return ChildEnded(child=child, usage=abandoned.usage_of(outcome))


async def _done_in_earlier_attempts(
    run: ActivityContext, each: Each[Any], started: ChildrenStarted
) -> list[ChildEnded]:
    """In a retry: the ends of the children that need not run again."""
    services = run.host.services
    matches = child_retries.match(each, started.inputs, run.work.batches)

    def read() -> Iterator[ChildEnded]:
        for index, attempts in enumerate(matches):
            batch, ended, head = child_retries.last_attempt(services.store, attempts) or (None, None, None)
            if batch is None or batch.refused:
                continue
            if ended is not None and ended.status == "done":  # its usage has been counted
                yield ChildEnded(child=ended.model_copy(update={"index": index}))
            elif ended is None and head is not None and head.status == "done":
                yield end_of(Outcome(services.store, head, services.machines), index)

    if not matches:
        return []
    with stopping_on_error(run.host):
        return await services.io(lambda: list(read()))


async def _share_ends(host: ActivityHost) -> None:
    """The run has just left an `Each` that shares its log. Add to the log how far the children had got."""
    services, run_state = host.services, host.interpreter.run_state

    def unrecorded_ends(batch: ChildBatch) -> tuple[Child, ...]:
        unrecorded = (index for index in range(len(batch.inputs)) if index not in batch.ended)
        return tuple(
            end_of(Outcome(services.store, head, services.machines), index).child
            for index in unrecorded
            if (head := child_head(services.store, batch, index)) and head.status not in UNFINISHED
        )

    for batch in list(run_state.uncopied.values()):
        if batch.left_at == run_state.entry_record.seq:
            ends, each = await services.io(unrecorded_ends, batch), host.interpreter.hooks_due[0][0].state
            await chat_calls.note_doubts_of_children(host, each, [*batch.ended.values(), *ends])
            await log_sharing.copy_logs(host, batch, ends)
