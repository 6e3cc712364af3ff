"""Carrying out a workflow's commands, and who may write to a run meanwhile.

A run's records have one sequence and two writers: the workflow, and the job in progress, which notes its calls.
The head's owner says whose turn it is, and every write expects the owner that it last saw. Before the workflow
decides anything beside a job, it pauses the job's writes and reads the job's notes. Its next command lets the job
write again, after what was decided. A command that does not name the job fences it for good.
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
"""Records in one `WriteResult`. Temporal gives a workflow two seconds to deal with it."""

_RESULTS = "temporal endings"


@dataclass(frozen=True)
class FencingToken:
    """The owner of a run on Temporal. Each command has a later epoch than the one before."""

    epoch: int = 0
    writer: int = 0
    """The epoch of the job that may add notes."""
    begun: int = 0
    """The epoch of the last job that started."""
    paused: int = 0
    """1 while that writer must wait for the workflow's next command."""

    @classmethod
    def of(cls, head: Head) -> "FencingToken":
        return cls(*map(int, (head.owner or "").split(":")[1:])) if head.is_remote else cls()

    def __str__(self) -> str:
        return f"{REMOTE}{self.epoch}:{self.writer}:{self.begun}:{self.paused}"


async def carry_out(services: Services, command: WriteCommand) -> WriteResult | None:
    """Make the write, unless a later command has been carried out. None if there is no such run."""
    while (head := await services.io(services.store.head, command.run)) is not None:
        token = FencingToken.of(head)
        if not head.is_remote or token.epoch >= command.epoch:
            break
        if written := await advance(
            services, head, command, FencingToken(command.epoch, command.pen, token.begun, +command.hold)
        ):
            head = written
            break
    if head is None:
        return None
    if command.after is not None:
        return page(
            head, command.after, await _recover_result(services, head, command.lost) if command.lost else None
        )
    return await services.io(_from_the_start, services, head)


async def advance(services: Services, old: Head, command: WriteCommand, token: FencingToken) -> Head | None:
    """Write what the store lacks of a command. None if someone else wrote first."""
    records = [record for record in command.records if record.seq > old.seq]
    head = command.head if command.head is not None and command.head.seq >= old.seq else old
    head = replace(head, owner=None if head.status in ENDED else str(token))
    return head if await commit(services, old, head, records, command.snapshot, taken=command.mail) else None


async def commit(
    services: Services,
    old: Head | None,
    head: Head,
    records: Sequence[Record],
    snapshot: str | None = None,
    *,
    taken: Sequence[int] = (),
    posts: Sequence[tuple[str, str]] = (),
) -> bool:
    """Write, unless the run is no longer as `old` says, and notify this process's subscribers and watchers.

    The same write removes the messages that are `taken`, and makes the `posts`.
    """

    definitions = services.definitions

    def announce(error: Exception | None) -> None:
        if error is None:
            for record in records if services.bus.subscriptions else ():
                with contextlib.suppress(MachineChanged):  # a newer worker's event, which none here awaits
                    services.bus.publish(record, definitions.decode(record, definitions.machine_of(head)))
            services.watcher.notify(head.id)

    write = PendingWrite(Write(head, records, old, snapshot, dict.fromkeys(taken), posts=posts), announce)
    services.committer.add(write)
    await services.committer.wait(write)
    if write.error is not None and not isinstance(write.error, WriteConflict):
        raise write.error
    return write.error is None


def page(head: Head, after: int, result: ActivityResult | None = None) -> WriteResult:
    return WriteResult(head.id, head, after, min(head.seq, after + PAGE), ending=result)


async def store_result(services: Services, command: WriteCommand, result: ActivityResult) -> None:
    """Keep a job's result, so that it is not taken for lost if Temporal is away when the activity reports it."""
    entry = Entry(command.run, payloads.dump([command.epoch, result]).decode(), run=command.run)
    await calls.write(services.store, lambda: services.store.put(_RESULTS, [entry]))


async def _recover_result(services: Services, head: Head, job: int) -> ActivityResult:
    for text in (await services.io(services.store.entries, _RESULTS, head.id)).values():
        stored: tuple[int, ActivityResult] = payloads.load(text, tuple[int, ActivityResult])
        if stored[0] == job:
            return stored[1]
    return ActivityResult("cut" if FencingToken.of(head).begun == job else "unbegun")


def _from_the_start(services: Services, head: Head) -> WriteResult:
    # A snapshot of a whole log, which a local agent may have left, is too large to pass through a workflow.
    machine = services.definitions.machines.get(head.machine)
    saved = services.store.snapshot(head.id) if machine and machine._table.keep else None
    return replace(page(head, json.loads(saved)["seq"] if saved else 0), whole=True, snapshot=saved)
