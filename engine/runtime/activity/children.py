"""Driving the children of an `Each`. They are ordinary runs; the parent records how each one ended."""

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from stateward.engine.core import fanout
from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.codec import encode
from stateward.engine.core.errors import EventRefused, MachineChanged, StoreError
from stateward.engine.core.events import Cancelled, Event
from stateward.engine.core.joins import Child, ChildEnded, ChildrenStarted
from stateward.engine.core.messages import NOTHING_USED, Usage
from stateward.engine.core.records import UNFINISHED, Sender
from stateward.engine.core.states import Each
from stateward.engine.journal.store import Query
from stateward.engine.runtime.activity import child_retries, log_sharing
from stateward.engine.runtime.activity.budget import SharedBudget
from stateward.engine.runtime.envelope import Envelope

if TYPE_CHECKING:
    from stateward.engine.runtime.activity.context import RunContext
    from stateward.engine.runtime.outcome import Outcome
    from stateward.engine.runtime.runner import Runner

WAITING: Any = object()
"""In place of a result: every child that has not ended waits for the outside."""


async def join(driver: "Runner", run: "RunContext", event: Event) -> Any:
    run_state, each = driver.run_state, run.node.state
    assert isinstance(each, Each)
    if run_state.child_count is None:
        started = fanout.plan(each, run_state, event, driver.services.limits.payload)
        already_done = await _done_in_earlier_tries(driver, run, each, started)
        for note in (started, *already_done):
            run.note(note)
        await driver.ledger.save()
        driver.woken = None
    driver.join, shared = Join(driver, run, each), driver.pool
    driver.pool = shared or SharedBudget(run_state.turn_usage)
    try:
        with driver.untimed():  # each child has a time limit of its own, and may be only waiting
            return await driver.join.run()
    finally:
        driver.join, driver.pool = None, shared


async def _done_in_earlier_tries(
    driver: "Runner", run: "RunContext", each: Each[Any], started: ChildrenStarted
) -> list[ChildEnded]:
    """In a retry: the ends of the children that need not run again."""
    from stateward.engine.runtime.outcome import Outcome

    services = driver.services
    matches = child_retries.match(each, started.inputs, run.work.batches)

    def look() -> Iterator[ChildEnded]:
        for index, tries in enumerate(matches):
            batch, ended, head = child_retries.last_try(services.store, tries) or (None, None, None)
            if batch is None or batch.refused:
                continue
            if ended is not None and ended.status == "done":  # its usage has been counted
                yield ChildEnded(child=ended.model_copy(update={"index": index}))
            elif ended is None and head is not None and head.status == "done":
                outcome = Outcome(services.store, head, services.machines)
                yield ChildEnded(child=_child(outcome, index), usage=outcome.usage)

    if not matches:
        return []
    with log_sharing.stopping_on_error(driver):
        return await services.io(lambda: list(look()))


def _child(outcome: "Outcome", index: int) -> Child:
    assert outcome.status != "running" and outcome.status != "waiting"
    last = outcome._last_taken()
    return Child(
        id=outcome.id, index=index, status=outcome.status, state=outcome.state, degraded=outcome.degraded,
        type=last.type, payload=last.payload, event_class=outcome._registry().class_path_of(last),
    )  # fmt: skip


class Join:
    def __init__(self, driver: "Runner", run: "RunContext", each: Each[Any]) -> None:
        self.driver, self.context, self.each = driver, run, each
        self.run_state = run_state = driver.run_state
        self.prefix = fanout.prefix(run_state)
        self.inputs = run_state.log.last(ChildrenStarted).inputs
        self.earlier = child_retries.match(each, self.inputs, run.work.batches[:-1])
        """In a retry: each child's earlier tries."""
        self.todo: deque[int] = deque()
        self.workers = 0
        self.done = (
            sum(child.status == "done" for child in run_state.children.values()) if each._quorum else 0
        )
        self.group: TaskGroup | None = None
        self.unfinished = False
        """Whether a child was stopped in mid-work, because the agent is stopping."""

    async def run(self) -> Any:
        driver = self.driver
        woken, driver.woken = driver.woken, []
        if woken is None:
            self.todo.extend(range(len(self.inputs)))
        for child in woken or ():
            self.look_at(child)
        while self.todo and not self._is_decided():
            async with anyio.create_task_group() as self.group:
                for _ in range(min(len(self.todo), self.each._limit)):
                    self._hire()
            self.group = None
        if not self._is_decided():
            driver.woken = None if self.unfinished else []
            return WAITING
        for outcome in await cancel_all(driver, now=True):
            self._note(_child(outcome, int(outcome.id.removeprefix(self.prefix))), outcome.usage)
        if batch := self.run_state.uncopied.get(self.context.visit.seq):
            with log_sharing.stopping_on_error(driver):
                await log_sharing.copy_logs(driver, batch)
        return fanout.joined(self.each, self.run_state)

    def look_at(self, child: str) -> None:
        index = child.removeprefix(self.prefix)
        if child.startswith(self.prefix) and index.isdigit():
            self.todo.append(int(index))
            if self.group is not None and 0 < self.workers < self.each._limit:
                self._hire()

    def _hire(self) -> None:
        assert self.group is not None
        self.workers += 1
        self.group.start_soon(self._work)

    async def _work(self) -> None:
        try:
            while self.todo:
                index = self.todo.popleft()
                if index in self.run_state.children:
                    continue
                if self.driver.services.stopping:
                    self.unfinished = True
                    continue
                await self._attend(index)
                if self._is_decided() and self.group is not None:
                    self.group.cancel_scope.cancel()
                    return
        finally:
            self.workers -= 1

    async def _attend(self, index: int) -> None:
        from stateward.engine.runtime.local import (  # it makes drivers, so it stands above
            StartRequest,
            attend,
        )

        driver, services, id = self.driver, self.driver.services, f"{self.prefix}{index}"
        machine, used = fanout.machine_for(self.each, index), NOTHING_USED

        async def perform(event: Event) -> Child | None:
            nonlocal used
            sender = Sender(self.run_state.requester, None, self.run_state.metadata)
            if self.earlier and await services.io(services.store.head, id) is None:
                tries = self.earlier[index]
                sender.earlier_work = await services.io(
                    child_retries.earlier_work, services.store, machine, tries
                )
            start = StartRequest(event, sender, machine, driver.id)
            outcome = await attend(services, id, start=start, above=driver, examine=True)
            self.unfinished = self.unfinished or outcome.status == "running"
            if outcome.status in UNFINISHED:
                return None
            used = outcome.usage
            return _child(outcome, index)

        try:
            event = machine._table.registry.decode(id, *self.inputs[index])
            child = await self.context.call_with_hooks("handoff", machine.name, event, perform, id)
        except (StoreError, MachineChanged) as error:  # not the child's failure: stop, and lose nothing
            driver.ledger.fail(error)
            return
        except Exception as error:
            failure = self.context.to_failed(
                error, "engine" if isinstance(error, EventRefused) else "hook", machine.name
            )
            child = Child(
                id=id, index=index, status="failed", type=failure.__tag__, payload=failure.model_dump_json()
            )
        if child is not None:
            self._note(child, used)

    def _note(self, child: Child, used: Usage) -> None:
        if child.index not in self.run_state.children and not self.context.is_stale:
            self.done += child.status == "done"
            self.context.emit(ChildEnded(child=child, usage=used))

    def _is_decided(self) -> bool:
        return fanout.is_decided(self.each, len(self.inputs), len(self.run_state.children), self.done)


def _are_left(driver: "Runner") -> bool:
    """Whether the run has left an `Each`, or halted in one."""
    run_state, exits = driver.run_state, driver.interpreter.hooks_due[0]
    return bool(exits and exits[0].kind == "each") or (run_state.node.kind == "each" and run_state.aborted)


async def cancel_all(driver: "Runner", now: bool = False) -> "list[Outcome]":
    """If the run has left an `Each`, or `now`: cancel its children that have not ended."""
    if not now and not _are_left(driver):
        return []
    from stateward.engine.runtime.local import attend

    run_state, services = driver.run_state, driver.services
    await driver.ledger.save()
    event = Cancelled(reason=f"its parent {driver.id!r} no longer needs it")
    outcomes: list[Outcome] = []

    async def cancel(id: str) -> None:
        envelope = Envelope(event, encode(event, services.limits.payload), Sender())
        try:
            outcomes.append(await attend(services, id, envelope=envelope, above=driver))
        except (StoreError, MachineChanged) as error:
            driver.ledger.fail(error)

    current = fanout.prefix(run_state)
    await (
        services.committer.wait_for_all()
    )  # a child that was cut short as it started may not be in the store yet
    with log_sharing.stopping_on_error(driver):
        heads = await services.io(services.store.heads, Query(parent=driver.id, status=UNFINISHED))
    async with anyio.create_task_group() as group:
        for head in heads:
            if now or run_state.ended or not head.id.startswith(current):
                group.start_soon(cancel, head.id)
    if not (now or run_state.ended or run_state.aborted or driver.ledger.error):
        with log_sharing.stopping_on_error(driver):
            await _share_ends(driver)
    return [outcome for outcome in outcomes if outcome.id.startswith(current)]


async def _share_ends(driver: "Runner") -> None:
    """The run has just left an `Each` that shares its log. Add to that how far the children had got."""
    from stateward.engine.runtime.outcome import Outcome

    services, run_state = driver.services, driver.run_state

    def unheard_ends(batch: ChildBatch) -> tuple[Child, ...]:
        unheard = (index for index in range(len(batch.inputs)) if index not in batch.ended)
        return tuple(
            _child(Outcome(services.store, head, services.machines), index)
            for index in unheard
            if (head := log_sharing.child_head(services.store, batch, index))
            and head.status not in UNFINISHED
        )

    for batch in list(run_state.uncopied.values()):
        if batch.left_at == run_state.entry_record.seq:
            await log_sharing.copy_logs(driver, batch, await services.io(unheard_ends, batch))
