"""Carrying out a workflow's orders, and who may write to a run meanwhile.

A run's records have one sequence and two writers: the workflow, and the job under way, which notes its calls.
The head's owner says whose turn it is, and every write expects the owner that it last saw. Before the workflow
decides anything beside a job, it holds the journal and reads the job's notes. Its next order lets the job
write again, after what was decided. An order that does not name the job fences it for good.
"""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.records import ENDED, Record
from stateward.engine.journal import calls
from stateward.engine.journal.store import REMOTE, Entry, Head, Write
from stateward.engine.runtime.group_commit import PendingWrite, WriteConflict
from stateward.engine.runtime.services import Services
from stateward.engine.temporal import payloads
from stateward.engine.temporal.wire import ActivityResult, WriteCommand, WriteResult

PAGE = 1_000
"""Records in one report. Temporal gives a workflow two seconds to deal with it."""

_ENDINGS = "temporal endings"


@dataclass(frozen=True)
class FencingToken:
    """The owner of a run that Temporal drives. Each order has a later epoch than the one before."""

    epoch: int = 0
    pen: int = 0
    """The job that may add notes."""
    begun: int = 0
    """The last job that started."""
    held: int = 0

    @classmethod
    def of(cls, head: Head) -> "FencingToken":
        return cls(*map(int, (head.owner or "").split(":")[1:])) if head.is_remote else cls()

    def __str__(self) -> str:
        return f"{REMOTE}{self.epoch}:{self.pen}:{self.begun}:{self.held}"


async def carry_out(services: Services, order: WriteCommand) -> WriteResult | None:
    """None if there is no such run."""
    while (head := await services.io(services.store.head, order.run)) is not None:
        mark = FencingToken.of(head)
        if not head.is_remote or mark.epoch >= order.epoch:
            break
        if written := await advance(
            services, head, order, FencingToken(order.epoch, order.pen, mark.begun, +order.hold)
        ):
            head = written
            break
    if head is None:
        return None
    if order.after is not None:
        return page(
            head, order.after, await _recover_result(services, head, order.lost) if order.lost else None
        )
    return await services.io(_from_the_start, services, head)


async def advance(services: Services, old: Head, order: WriteCommand, mark: FencingToken) -> Head | None:
    """Write what the store lacks of an order. None if someone else wrote first."""
    records = [record for record in order.records if record.seq > old.seq]
    head = order.head if order.head is not None and order.head.seq >= old.seq else old
    head = replace(head, owner=None if head.status in ENDED else str(mark))
    return head if await commit(services, old, head, records, order.snapshot) else None


async def commit(
    services: Services, old: Head | None, head: Head, records: Sequence[Record], snapshot: str | None = None
) -> bool:
    """Write, unless the run is no longer as `old` says, and tell this process's subscribers and watchers."""

    definitions = services.definitions

    def tell(error: Exception | None) -> None:
        if error is None:
            for record in records if services.bus.subscriptions else ():
                with contextlib.suppress(MachineChanged):  # a newer worker's event, which none here awaits
                    services.bus.publish(record, definitions.decode(record, definitions.machine_of(head)))
            services.watcher.notify(head.id)

    ticket = PendingWrite(Write(head, records, old, snapshot), tell)
    services.committer.add(ticket)
    await services.committer.wait(ticket)
    if ticket.error is not None and not isinstance(ticket.error, WriteConflict):
        raise ticket.error
    return ticket.error is None


def page(head: Head, after: int, ending: ActivityResult | None = None) -> WriteResult:
    return WriteResult(head.id, head, after, min(head.seq, after + PAGE), ending=ending)


async def store_result(services: Services, order: WriteCommand, ending: ActivityResult) -> None:
    """So that finished work is not taken for lost if Temporal is away when the activity reports it."""
    entry = Entry(order.run, payloads.dump([order.epoch, ending]).decode(), run=order.run)
    await calls.write(services.store, lambda: services.store.put(_ENDINGS, [entry]))


async def _recover_result(services: Services, head: Head, job: int) -> ActivityResult:
    for text in (await services.io(services.store.entries, _ENDINGS, head.id)).values():
        epoch, ending = payloads.load(text, tuple[int, ActivityResult])
        if epoch == job:
            kept: ActivityResult = ending
            return kept
    return ActivityResult("cut" if FencingToken.of(head).begun == job else "unbegun")


def _from_the_start(services: Services, head: Head) -> WriteResult:
    # A snapshot of a whole log, which a local agent may have left, is too large to pass through a workflow.
    saved = services.store.snapshot(head.id) if services.definitions.machine_of(head)._table.keep else None
    report = page(head, json.loads(saved)["seq"] if saved else 0)
    return replace(report, whole=True, snapshot=saved)
