"""The pure step, as a workflow takes it: from what has come in to the next `Plan`.

It visits a state in the local driver's order: hooks, held and waiting events, timers, then the work or the wait.
All that it remembers can be rebuilt from the journal and the last plan's `Progress`.
"""

from collections.abc import Sequence
from dataclasses import replace

from stateward.engine.core import fanout, snapshot
from stateward.engine.core.durations import in_seconds
from stateward.engine.core.errors import EventRefused, MachineChanged
from stateward.engine.core.events import Cancelled, Event, Failed
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.records import Sender, Status
from stateward.engine.journal.store import Head, Phase, addressee
from stateward.engine.runtime.activity.context import work_key
from stateward.engine.runtime.commit_buffer import snapshot_if_due, waits_for
from stateward.engine.runtime.services import Services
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
    """It uses only the pure parts of its world: the machines, the limits and the blame."""

    def __init__(self, services: Services, run: str) -> None:
        self.services, self.run = services, run
        self.interpreter: Interpreter | None = None
        self.head: Head | None = None
        """As the store has it, or will."""
        self.keys: set[tuple[str, str]] = set()
        self._placed = False

    def decide(
        self,
        now: float,
        progress: Progress | None,
        reports: Sequence[WriteResult],
        ending: ActivityResult | None,
        posts: Sequence[WireEnvelope],
        renew: bool,
    ) -> Plan:
        for report in reports:
            self._read(report)
        interpreter, head = self.interpreter, self.head
        if interpreter is None or head is None or interpreter.run_state.seq < head.seq:
            return Plan(
                self.run,
                progress,
                WriteCommand(self.run, after=interpreter.run_state.seq if interpreter else None),
                reading=True,
            )
        if not self._placed:
            interpreter.resume()
            self._placed = True
        if progress is None:
            settled, visit = head.phase == "settled", interpreter.run_state.entry_record.seq
            progress = Progress(visit, entered=settled, crashed=head.phase == "busy", woken=None)
        turn = _Turn(self, interpreter, head, replace(progress), list(posts), now, renew)
        plan = turn.plan(ending)
        self.head = plan.order.head if plan.order else head
        return plan

    def _read(self, report: WriteResult) -> None:
        if report.whole:
            self.interpreter = self.services.new_interpreter(self.services.machine_of(report.head), self.run)
            self.head, self.keys, self._placed = None, set(), False
            table = self.interpreter.run_state.table
            if report.snapshot and (restored := snapshot.load(table, self.run, report.snapshot)):
                self.interpreter.run_state, self.interpreter.snapshot_seq = restored, restored.seq
        if self.interpreter is None:
            return
        if self.head is None or report.head.seq >= self.head.seq:
            self.head = report.head
        run_state = self.interpreter.run_state
        for record in report.records:
            if record.seq == run_state.seq + 1:
                run_state.replay(record)
                if record.key is not None:
                    self.keys.add((addressee(record), record.key))
                snapshot.compact_if_due(run_state, record)


class _Turn:
    """One decision: as many steps as need no I/O."""

    def __init__(
        self,
        planner: Planner,
        interpreter: Interpreter,
        head: Head,
        progress: Progress,
        posts: list[WireEnvelope],
        now: float,
        renew: bool,
    ) -> None:
        self.planner, self.interpreter, self.run_state, self.head = (
            planner,
            interpreter,
            interpreter.run_state,
            head,
        )
        self.progress, self.posts, self.now, self.renew = progress, posts, now, renew
        self.answers: dict[str, str | None] = {}
        self.awaited = False
        """Whether a sender is waiting to hear that this decision is durable."""
        seconds = interpreter.limits.seconds
        self.allowed = None if seconds is None else in_seconds(seconds)

    def plan(self, ending: ActivityResult | None) -> Plan:
        if ending is not None:
            self._settle(ending)
        elif self.progress.job is not None:
            return self._beside_the_job(*self.progress.job)
        if not self.run_state.ended:
            self._take(only_cancel=True)
        while (plan := self._step()) is None:
            pass
        return plan

    def _step(self) -> Plan | None:
        interpreter, run_state, progress = self.interpreter, self.run_state, self.progress
        if progress.visit != run_state.entry_record.seq:
            self.progress = Progress(
                run_state.entry_record.seq, spent=progress.spent, out_of_time=progress.out_of_time
            )
        elif not progress.entered and not run_state.aborted:
            if interpreter.has_hooks:
                return self._begin("hooks")
            self._entered()
        elif run_state.ended:
            had_children = "each" in [node.kind for node in (run_state.node, *interpreter.hooks_due[0][:1])]
            if run_state.aborted and had_children and not progress.dismissed:
                return self._begin("dismiss")
            return replace(self._write("settled", run_state.ended), then="end", parent=self.head.parent)
        elif progress.crashed and interpreter.has_work:
            progress.crashed, work = False, run_state.work[run_state.state]
            interpreter.interrupted(work_key(self.head.root, run_state.run, work), self.now)
        elif self._take():
            pass
        elif self._is_due():
            self._fire()
        elif self._has_work():
            return self._work()
        else:
            return self._wait()
        return None

    def _work(self) -> Plan | None:
        progress, node = self.progress, self.run_state.node
        if self.allowed is not None and progress.spent >= self.allowed:
            progress.spent, progress.out_of_time = 0.0, True
        if self.interpreter.out_of_steps:
            self.interpreter.exhaust_steps(self.now)
        elif progress.out_of_time and node.role is None:
            self.interpreter.exhaust_time(self.now)
        else:
            return self._begin("join" if node.kind == "each" else "activity")
        return None

    def _wait(self) -> Plan | None:
        interpreter, node, progress = self.interpreter, self.run_state.node, self.progress
        at_rest = interpreter.awaits_external
        if self._take(at_rest=at_rest or node.role != "retry") or self._has_work():
            return None
        if not at_rest and interpreter.deadline is None:
            interpreter.on_deadlock(self.now, progress.stuck)
            progress.stuck = True
            return None
        if at_rest:
            self._begin_turn()
        plan = self._write("settled", "waiting" if at_rest else "running")
        return replace(plan, then="renew" if self.renew else "wait", deadline=interpreter.deadline)

    def _beside_the_job(self, job: Job, visit: int) -> Plan:
        """The journal is held, so this must write, if only to let the job go on."""
        if job in ("activity", "join") and self._is_current(visit):
            while not self._take() and self._is_due():
                self._fire()
                if not self._is_current(visit):
                    break
        elif not self.run_state.ended or job == "hooks":
            self._take(only_cancel=True)
        stop = job != "dismiss" and not self._is_current(visit)
        deaf = stop or job in ("hooks", "dismiss")
        plan = self._write("busy" if visit == self.run_state.entry_record.seq else "ready", always=True)
        return replace(
            plan, then="wait", stop=stop, deaf=deaf, deadline=None if deaf else self.interpreter.deadline
        )

    def _begin(self, job: Job) -> Plan:
        progress = self.progress
        # The job writes the records that lead to it, unless someone cannot wait for it to find a worker.
        if self.awaited or self.renew:
            plan = self._write("busy" if progress.crashed else "ready")
            return replace(plan, then="renew" if self.renew else "decide")
        progress.job, deaf = (job, progress.visit), job in ("hooks", "dismiss")
        plan = self._write("busy", always=True)
        assert plan.order is not None
        plan.order.job, plan.order.visit = progress.job
        leaves_each = job == "hooks" and any(node.kind == "each" for node in self.interpreter.hooks_due[0])
        plan.order.waits = leaves_each or job in ("join", "dismiss")
        if job == "join":
            plan.order.woken, progress.woken, progress.parked = progress.woken, (), False
        if self.allowed is not None and job in ("hooks", "activity"):
            plan.order.seconds = max(self.allowed - progress.spent, 0.0) or self.allowed
        return replace(plan, then="wait", deaf=deaf, deadline=None if deaf else self.interpreter.deadline)

    def _settle(self, ending: ActivityResult) -> None:
        interpreter, progress = self.interpreter, self.progress
        assert progress.job is not None
        (job, visit), progress.job = progress.job, None
        progress.spent += 0 if job == "join" else ending.seconds  # each child has a limit of its own
        result = self._event(ending.result) if ending.result else None
        failures = [event for event in map(self._event, ending.failures) if isinstance(event, Failed)]
        if job == "dismiss":
            progress.dismissed = ending.how == "done"
        elif not self._is_current(visit):
            if result is not None:
                interpreter.record_unhandled(result, self.now, "activity")
        elif ending.how in ("cut", "unbegun"):
            progress.crashed = progress.crashed or (job == "activity" and ending.how == "cut")
            progress.woken = None
        elif ending.how == "overtime":
            progress.entered, progress.spent, progress.out_of_time = True, 0.0, True
            interpreter.exhaust_time(self.now)
        else:
            progress.parked = progress.parked or ending.how == "waiting"
            if result is not None:
                interpreter.complete_activity(result, self.now)
                while self.run_state.ended and failures:  # a hook around the run cannot undo its ending
                    interpreter.record_unhandled(failures.pop(0), self.now, "engine")
            interpreter.hooks_failed(failures, self.now, progress.crashed)
            if job == "hooks":
                self._entered()

    def _entered(self) -> None:
        self.progress.entered = True
        if self.run_state.deferred and self._is_current(self.progress.visit):
            self.interpreter.dispatch_deferred(self.now)

    def _take(self, *, at_rest: bool = False, only_cancel: bool = False) -> bool:
        """Deal with letters in order until one moves the run, and say whether one did."""
        run_state = self.run_state
        before = (run_state.entry_record.seq, run_state.ended)
        for post in [p for p in self.posts if p.kind == "cancel" or not only_cancel]:
            while not only_cancel and self._is_due():
                self._fire()
                if (run_state.entry_record.seq, run_state.ended) != before:
                    return True
            try:
                self._open(post)
                refusal = None
            except (EventRefused, MachineChanged) as error:
                if post.patient and not at_rest:
                    continue
                refusal = str(error)
                if isinstance(error, EventRefused) and post.event is not None:
                    self.interpreter.refuse(self._event(post.event), self.now, Sender(**post.sender))
            self.posts.remove(post)
            self.answers[post.id], self.awaited = refusal, self.awaited or post.awaited
            if (run_state.entry_record.seq, run_state.ended) != before:
                return True
        return False

    def _open(self, post: WireEnvelope) -> None:
        if post.event is None:
            return self._wake(post.child)
        event, sender = self._event(post.event), Sender(**post.sender)
        key = (sender.via or post.run, sender.key or "")
        if post.kind == "late":
            self.interpreter.record_unhandled(event, self.now, "activity")
        elif isinstance(event, Cancelled):
            self.interpreter.cancel(event, self.now, sender)
        elif sender.key is None or key not in self.planner.keys:
            self.interpreter.dispatch_external(event, post.event[1], self.now, sender)
            self._begin_turn()
            if sender.key is not None:
                self.planner.keys.add(key)
        return None

    def _wake(self, child: str | None) -> None:
        progress, prefix = self.progress, fanout.prefix(self.run_state)
        if child is None or progress.woken is None:
            progress.woken = None
        elif (index := child.removeprefix(prefix)).isdecimal() and int(index) not in self.run_state.children:
            progress.woken = (*progress.woken, child)

    def _fire(self) -> None:
        node = self.run_state.node
        if node.role == "retry":
            self.progress.spent += (self.interpreter.deadline or self.now) - self.run_state.entry_record.time
        self.interpreter.fire_timer(self.now)
        if node.kind == "waiting" and node.role != "retry":
            self._begin_turn()

    def _begin_turn(self) -> None:
        self.progress.spent, self.progress.out_of_time = 0.0, False

    def _is_current(self, visit: int) -> bool:
        return self.run_state.entry_record.seq == visit and not self.run_state.aborted

    def _is_due(self) -> bool:
        return (deadline := self.interpreter.deadline) is not None and deadline <= self.now

    def _has_work(self) -> bool:
        return self.interpreter.has_work and not (self.progress.parked and self.progress.woken == ())

    def _event(self, packed: Packed) -> Event:
        return self.run_state.table.registry.decode(self.run_state.run, *packed)

    def _write(self, phase: Phase, status: Status = "running", *, always: bool = False) -> Plan:
        interpreter, run_state, old = self.interpreter, self.run_state, self.head
        records, interpreter.unsaved = [record for record, _ in interpreter.unsaved], []
        head = replace(
            old, status=status, state=run_state.state, phase=phase, seq=run_state.seq, deadline=interpreter.deadline,
            updated=records[-1].time if records else old.updated, degraded=run_state.degraded,
        )  # fmt: skip
        head.takes, head.awaits = waits_for(interpreter) if status == "waiting" else ((), 0)
        order = WriteCommand(
            run_state.run,
            replace(head, owner=None),
            records,
            snapshot_if_due(self.interpreter),
            run_state.seq,
        )
        return Plan(
            run_state.run, self.progress, order if always or head != old else None, answers=self.answers
        )
