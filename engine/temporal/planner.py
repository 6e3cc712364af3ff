"""The scheduler's backend inside a workflow: it turns what has come in into the next `Plan`, with no I/O.

All that it remembers can be rebuilt from the journal and from the last plan's `Progress`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stateward.engine.core.errors import EventRefused, MachineChanged
from stateward.engine.core.events import Event, Failed
from stateward.engine.core.inbox import Inbox, Input, InputKind
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.phases import Phase, StoredPhase
from stateward.engine.core.records import Sender, Status
from stateward.engine.core.scheduler import Scheduler, phase_on_load
from stateward.engine.journal.store import Head, addressee
from stateward.engine.runtime.definitions import Definitions
from stateward.engine.runtime.envelope import read_message
from stateward.engine.runtime.heads import gives_up_place, make_head, snapshot_if_due
from stateward.engine.temporal.wire import (
    ActivityResult,
    Job,
    Packed,
    Plan,
    Progress,
    WireEnvelope,
    WriteCommand,
    WriteResult,
)


class Planner:
    """Keeps a copy of the run, from the records that the workflow's writes and activities report."""

    def __init__(self, definitions: Definitions, run: str) -> None:
        self._definitions, self._run = definitions, run
        self._interpreter: Interpreter | None = None
        self._head: Head | None = None
        """The head in the store, or in the last plan if that is still to be written."""
        self._seen_keys: set[tuple[str, str | None]] = set()
        self._resumed = False

    def decide(
        self,
        now: float,
        progress: Progress | None,
        writes: Sequence[WriteResult],
        result: ActivityResult | None,
        envelopes: Sequence[WireEnvelope],
        renew: bool,
    ) -> Plan:
        """`result` is that of the job in `progress`, if it has ended. `renew` asks to continue as new if possible."""
        for write in writes:
            self._read(write)
        interpreter, head = self._interpreter, self._head
        if interpreter is None or head is None or interpreter.run_state.seq < head.seq:
            read = WriteCommand(self._run, after=interpreter.run_state.seq if interpreter else None)
            return Plan(self._run, progress, read, reading=True)
        if not self._resumed:
            interpreter.resume()
            self._resumed = True
        if progress is None:
            phase = phase_on_load(interpreter, head.phase, recheck_children=True)
            progress = Progress.of(interpreter.run_state.entry_record.seq, phase, woken=None)
            progress = replace(progress, news=None)
        inbox = _WorkflowInbox(interpreter, envelopes, self._seen_keys)
        plan = _Decision(interpreter, head, progress, inbox, now, renew, self._definitions.turn_seconds).plan(
            result
        )
        self._head = plan.order.head if plan.order else head
        return plan

    def _read(self, write: WriteResult) -> None:
        """Bring the copy of the run up to date with a page of its records."""
        if write.whole:
            self._interpreter = self._definitions.new_interpreter(
                self._definitions.machine_of(write.head), self._run
            )
            self._head, self._seen_keys, self._resumed = None, set(), False
            if write.snapshot:
                self._interpreter.restore(write.snapshot, write.after)
        if self._interpreter is None:
            return
        if self._head is None or write.head.seq >= self._head.seq:
            self._head = write.head
        for record in write.records:
            if record.seq == self._interpreter.run_state.seq + 1:
                self._interpreter.replay(record)
                if record.key is not None:
                    self._seen_keys.add((addressee(record), record.key))


class _WorkflowInbox(Inbox[Input]):
    """The workflow's envelopes, decoded, and the answers to go in the plan."""

    def __init__(
        self,
        interpreter: Interpreter,
        envelopes: Sequence[WireEnvelope],
        seen_keys: set[tuple[str, str | None]],
    ) -> None:
        super().__init__(interpreter.run_state.run, seen_keys)
        self.answers: dict[str, str | None] = {}
        self.is_awaited = False
        """Whether a sender is waiting to hear that this decision is durable."""
        self.mail: list[int] = []
        """The messages that this decision has dealt with."""
        self._envelopes: dict[Input, WireEnvelope] = {}
        for envelope in envelopes:
            if envelope.event is None and envelope.kind == "message":
                self._answer(envelope, None)
                continue
            if envelope.event is None:
                item = Input(Event(), "", Sender(), "wake", envelope.child)
            elif envelope.kind == "message":
                event = read_message(interpreter.run_state.table.registry, self.run, envelope.event)
                item = Input(event, envelope.event[1], Sender(**envelope.sender), "message")
            else:
                try:
                    event = _unpack(interpreter, envelope.event)
                except MachineChanged as error:
                    self._answer(envelope, error)
                    continue
                kind: InputKind = "late" if envelope.kind == "late" else "event"
                item = Input(event, envelope.event[1], Sender(**envelope.sender), kind)
            self._envelopes[item], self.waiting[item] = envelope, envelope.patient

    def resolve(self, item: Input, refusal: EventRefused | None) -> None:
        super().resolve(item, refusal)
        self._answer(self._envelopes[item], refusal)

    def _answer(self, envelope: WireEnvelope, refusal: Exception | None) -> None:
        self.answers[envelope.id] = None if refusal is None else str(refusal)
        self.is_awaited |= envelope.awaited
        if envelope.stored_id is not None:
            self.is_awaited = True  # so that its record and its removal are not left for a job to write
            self.mail.append(envelope.stored_id)


@dataclass
class _SummingTimer:
    """A `TurnTimer` that adds up the seconds that jobs report, and the backoffs."""

    allowed: float
    spent: float
    has_expired: bool

    @property
    def expired(self) -> bool:
        if self.spent >= self.allowed:
            self.expire()
        return self.has_expired

    def expire(self) -> None:
        """The states that degrade or escalate get as long again."""
        self.spent, self.has_expired = 0.0, True

    def restart(self) -> None:
        self.spent, self.has_expired = 0.0, False

    def add(self, seconds: float) -> None:
        self.spent += seconds

    add_backoff = add


class _Decision:
    """One plan: as many of the scheduler's steps as need no I/O."""

    def __init__(
        self,
        interpreter: Interpreter,
        head: Head,
        progress: Progress,
        inbox: _WorkflowInbox,
        now: float,
        renew: bool,
        turn_seconds: float,
    ) -> None:
        self._interpreter, self._head, self._inbox = interpreter, head, inbox
        self._now, self._renew = now, renew
        self._job = progress.job[0] if progress.job else None
        self._timer = _SummingTimer(turn_seconds, progress.spent, progress.out_of_time)
        self._scheduler = Scheduler(
            interpreter,
            inbox,
            self._timer,
            head.root,
            visit=progress.visit,
            phase=progress.phase,
            woken=progress.woken,
            news=progress.news,
        )

    def plan(self, result: ActivityResult | None) -> Plan:
        if result is not None:
            has_messages = any(item.kind == "message" for item in self._inbox.waiting)
            if has_messages and self._job in ("activity", "join"):
                # The work's own messages, and its children's, came before its result.
                self._scheduler.interject(self._now)
            self._report(result)
        elif self._job is not None:
            return self._interject()
        while (action := self._scheduler.next_action(self._now)) == "continue":
            pass
        run_state = self._interpreter.run_state
        if action == "run hooks":
            return self._start("hooks")
        if action == "run activity":
            return self._start("join" if run_state.node.kind == "each" else "activity")
        if action == "cancel children":
            return self._start("dismiss")
        if action == "tend children":
            return self._start("tend")
        if run_state.ended:
            return replace(
                self._plan(self._write("settled", run_state.ended)), then="end", parent=self._head.parent
            )
        write = self._write("settled", "waiting" if action == "suspend" else "running")
        has_come_to_wait = action == "suspend" and self._head.status != "waiting"
        return replace(
            self._plan(write),
            then="renew" if self._renew else "wait",
            deadline=self._interpreter.deadline,
            parent=self._head.parent if has_come_to_wait and gives_up_place(run_state, "waiting") else None,
        )

    def _report(self, result: ActivityResult) -> None:
        """Tell the scheduler how the job came out."""
        interpreter, scheduler, now = self._interpreter, self._scheduler, self._now
        job, self._job = self._job, None
        self._timer.add(0 if job in ("join", "tend") else result.seconds)  # each child has a limit of its own
        event = _unpack(interpreter, result.result) if result.result else None
        failures = [f for packed in result.failures if isinstance(f := _unpack(interpreter, packed), Failed)]
        if job == "tend":
            scheduler.tending_stopped(() if result.how == "done" else None)
        elif job == "dismiss":
            if result.how == "done":
                scheduler.children_cancelled()
        elif not scheduler.is_current:
            scheduler.work_done(event, now)
        elif result.how == "overtime":
            self._timer.expire()
            scheduler.timed_out(now)
        elif job == "hooks":
            if result.how == "done":
                scheduler.hooks_done(failures, now)
        elif result.how == "waiting":
            scheduler.children_suspended()
        else:  # here the failures are those of the hooks around the run
            if event is None:
                scheduler.work_stopped(had_begun=result.how == "cut")
            else:
                scheduler.work_done(event, now)
            while interpreter.run_state.ended and failures:  # they cannot undo the run's ending
                interpreter.record_unhandled(failures.pop(0), now, "engine")
            interpreter.hooks_failed(failures, now)

    def _interject(self) -> Plan:
        """Decide while a job is running. The workflow has paused the job's writes, and only a write resumes them."""
        scheduler = self._scheduler
        scheduler.interject(self._now)
        is_same_visit = scheduler.visit == self._interpreter.run_state.entry_record.seq
        at_work = scheduler.stored_phase if self._job == "tend" else "busy"
        write = self._write(at_work if is_same_visit else "ready")
        return self._wait_for_job(write, stop=self._job != "dismiss" and not scheduler.is_current)

    def _start(self, job: Job) -> Plan:
        scheduler, timer = self._scheduler, self._timer
        # A job writes the records that lead to it, which saves a write. But it may wait long for a worker, so if a
        # sender is waiting or the workflow is to be renewed, write them now and decide again.
        if self._inbox.is_awaited or self._renew:
            return replace(
                self._plan(self._write(scheduler.stored_phase)), then="renew" if self._renew else "decide"
            )
        self._job = job
        if job in ("activity", "join"):
            scheduler.work_started()
        is_timed = job in ("hooks", "activity") and timer.allowed < math.inf
        write = replace(
            self._write(scheduler.stored_phase if job == "tend" else "busy"),
            job=job,
            visit=scheduler.visit,
            waits=job in ("join", "dismiss", "tend")
            or (job == "hooks" and self._interpreter.has_children_to_cancel),
            woken=scheduler.take_woken() if job == "join" else scheduler.take_news() if job == "tend" else (),
            seconds=(max(timer.allowed - timer.spent, 0.0) or timer.allowed) if is_timed else None,
        )
        return self._wait_for_job(write, stop=False)

    def _wait_for_job(self, write: WriteCommand, stop: bool) -> Plan:
        deaf = stop or self._scheduler.phase is not Phase.WORKING  # to all but a cancellation
        deadline = None if deaf else self._interpreter.deadline
        return replace(self._plan(write), order=write, then="wait", stop=stop, deaf=deaf, deadline=deadline)

    def _write(self, phase: StoredPhase, status: Status = "running") -> WriteCommand:
        interpreter, old = self._interpreter, self._head
        records = [record for record, _ in interpreter.take_unsaved()]
        updated = records[-1].time if records else old.updated
        head = make_head(interpreter, old.root, old.parent, status, phase, None, updated)
        return WriteCommand(
            head.id, head, records, snapshot_if_due(interpreter), head.seq, mail=tuple(self._inbox.mail)
        )

    def _plan(self, write: WriteCommand) -> Plan:
        """A plan to make this write, unless it would change nothing."""
        scheduler, timer = self._scheduler, self._timer
        progress = Progress.of(scheduler.visit, scheduler.phase, scheduler.woken, self._job)
        return Plan(
            write.run,
            replace(progress, spent=timer.spent, out_of_time=timer.has_expired, news=scheduler.news),
            None if write.head == replace(self._head, owner=None) and not write.mail else write,
            answers=self._inbox.answers,
        )


def _unpack(interpreter: Interpreter, packed: Packed) -> Event:
    return interpreter.run_state.table.registry.decode(interpreter.run_state.run, *packed)
