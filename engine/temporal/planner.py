"""The pure step, as a workflow takes it: from what has come in to the next `Plan`.

It visits a state in the local driver's order: hooks, held and waiting events, timers, then the work or the wait.
All that it remembers can be rebuilt from the journal and the last plan's `Progress`.
"""

from collections.abc import Sequence
from dataclasses import replace

from stateward.engine.core import fanout, snapshot
from stateward.engine.core.course import Course
from stateward.engine.core.errors import EventRefused, MachineChanged
from stateward.engine.core.events import Cancelled, Event, Failed
from stateward.engine.core.labels import in_seconds
from stateward.engine.core.records import Status
from stateward.engine.core.sender import Sender
from stateward.engine.journal.store import Head, Phase, addressee
from stateward.engine.runtime.context import work_key
from stateward.engine.runtime.ledger import snapshot_if_due, waits_for
from stateward.engine.runtime.world import World
from stateward.engine.temporal.wire import Ending, Job, Order, Packed, Plan, Post, Progress, Report


class Planner:
    """It uses only the pure parts of its world: the machines, the limits and the blame."""

    def __init__(self, world: World, run: str) -> None:
        self.world, self.run = world, run
        self.course: Course | None = None
        self.head: Head | None = None
        """As the store has it, or will."""
        self.keys: set[tuple[str, str]] = set()
        self._placed = False

    def decide(
        self,
        now: float,
        progress: Progress | None,
        reports: Sequence[Report],
        ending: Ending | None,
        posts: Sequence[Post],
        renew: bool,
    ) -> Plan:
        for report in reports:
            self._read(report)
        course, head = self.course, self.head
        if course is None or head is None or course.position.seq < head.seq:
            return Plan(
                self.run,
                progress,
                Order(self.run, after=course.position.seq if course else None),
                reading=True,
            )
        if not self._placed:
            course.resume()
            self._placed = True
        if progress is None:
            settled, visit = head.phase == "settled", course.position.entry.seq
            progress = Progress(visit, entered=settled, crashed=head.phase == "busy", woken=None)
        turn = _Turn(self, course, head, replace(progress), list(posts), now, renew)
        plan = turn.plan(ending)
        self.head = plan.order.head if plan.order else head
        return plan

    def _read(self, report: Report) -> None:
        if report.whole:
            self.course = self.world.new_course(self.world.machine_of(report.head), self.run)
            self.head, self.keys, self._placed = None, set(), False
            table = self.course.position.table
            if report.snapshot and (restored := snapshot.load(table, self.run, report.snapshot)):
                self.course.position, self.course.snapshot_seq = restored, restored.seq
        if self.course is None:
            return
        if self.head is None or report.head.seq >= self.head.seq:
            self.head = report.head
        position = self.course.position
        for record in report.records:
            if record.seq == position.seq + 1:
                position.replay(record)
                if record.key is not None:
                    self.keys.add((addressee(record), record.key))
                snapshot.compact_if_due(position, record)


class _Turn:
    """One decision: as many steps as need no I/O."""

    def __init__(
        self,
        planner: Planner,
        course: Course,
        head: Head,
        progress: Progress,
        posts: list[Post],
        now: float,
        renew: bool,
    ) -> None:
        self.planner, self.course, self.position, self.head = planner, course, course.position, head
        self.progress, self.posts, self.now, self.renew = progress, posts, now, renew
        self.answers: dict[str, str | None] = {}
        self.awaited = False
        """Whether a sender is waiting to hear that this decision is durable."""
        seconds = course.limits.seconds
        self.allowed = None if seconds is None else in_seconds(seconds)

    def plan(self, ending: Ending | None) -> Plan:
        if ending is not None:
            self._settle(ending)
        elif self.progress.job is not None:
            return self._beside_the_job(*self.progress.job)
        if not self.position.ended:
            self._take(only_cancel=True)
        while (plan := self._step()) is None:
            pass
        return plan

    def _step(self) -> Plan | None:
        course, position, progress = self.course, self.position, self.progress
        if progress.visit != position.entry.seq:
            self.progress = Progress(
                position.entry.seq, spent=progress.spent, out_of_time=progress.out_of_time
            )
        elif not progress.entered and not position.halted:
            if course.has_hooks:
                return self._begin("hooks")
            self._entered()
        elif position.ended:
            had_children = "each" in [node.kind for node in (position.node, *course.hooks_due[0][:1])]
            if position.halted and had_children and not progress.dismissed:
                return self._begin("dismiss")
            return replace(self._write("settled", position.ended), then="end", parent=self.head.parent)
        elif progress.crashed and course.has_work:
            progress.crashed, work = False, position.work[position.state]
            course.interrupted(work_key(self.head.root, position.run, work), self.now)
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
        progress, node = self.progress, self.position.node
        if self.allowed is not None and progress.spent >= self.allowed:
            progress.spent, progress.out_of_time = 0.0, True
        if self.course.out_of_steps:
            self.course.exhaust_steps(self.now)
        elif progress.out_of_time and node.role is None:
            self.course.exhaust_time(self.now)
        else:
            return self._begin("join" if node.kind == "each" else "activity")
        return None

    def _wait(self) -> Plan | None:
        course, node, progress = self.course, self.position.node, self.progress
        at_rest = course.at_rest
        if self._take(at_rest=at_rest or node.role != "retry") or self._has_work():
            return None
        if not at_rest and course.deadline is None:
            course.stall(self.now, progress.stuck)
            progress.stuck = True
            return None
        if at_rest:
            self._begin_turn()
        plan = self._write("settled", "waiting" if at_rest else "running")
        return replace(plan, then="renew" if self.renew else "wait", deadline=course.deadline)

    def _beside_the_job(self, job: Job, visit: int) -> Plan:
        """The journal is held, so this must write, if only to let the job go on."""
        if job in ("activity", "join") and self._is_current(visit):
            while not self._take() and self._is_due():
                self._fire()
                if not self._is_current(visit):
                    break
        elif not self.position.ended or job == "hooks":
            self._take(only_cancel=True)
        stop = job != "dismiss" and not self._is_current(visit)
        deaf = stop or job in ("hooks", "dismiss")
        plan = self._write("busy" if visit == self.position.entry.seq else "ready", always=True)
        return replace(
            plan, then="wait", stop=stop, deaf=deaf, deadline=None if deaf else self.course.deadline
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
        leaves_each = job == "hooks" and any(node.kind == "each" for node in self.course.hooks_due[0])
        plan.order.waits = leaves_each or job in ("join", "dismiss")
        if job == "join":
            plan.order.woken, progress.woken, progress.parked = progress.woken, (), False
        if self.allowed is not None and job in ("hooks", "activity"):
            plan.order.seconds = max(self.allowed - progress.spent, 0.0) or self.allowed
        return replace(plan, then="wait", deaf=deaf, deadline=None if deaf else self.course.deadline)

    def _settle(self, ending: Ending) -> None:
        course, progress = self.course, self.progress
        assert progress.job is not None
        (job, visit), progress.job = progress.job, None
        progress.spent += 0 if job == "join" else ending.seconds  # each child has a limit of its own
        result = self._event(ending.result) if ending.result else None
        failures = [event for event in map(self._event, ending.failures) if isinstance(event, Failed)]
        if job == "dismiss":
            progress.dismissed = ending.how == "done"
        elif not self._is_current(visit):
            if result is not None:
                course.late(result, self.now, "activity")
        elif ending.how in ("cut", "unbegun"):
            progress.crashed = progress.crashed or (job == "activity" and ending.how == "cut")
            progress.woken = None
        elif ending.how == "overtime":
            progress.entered, progress.spent, progress.out_of_time = True, 0.0, True
            course.exhaust_time(self.now)
        else:
            progress.parked = progress.parked or ending.how == "waiting"
            if result is not None:
                course.settle(result, self.now)
                while self.position.ended and failures:  # a hook around the run cannot undo its ending
                    course.late(failures.pop(0), self.now, "engine")
            course.hooks_failed(failures, self.now, progress.crashed)
            if job == "hooks":
                self._entered()

    def _entered(self) -> None:
        self.progress.entered = True
        if self.position.held and self._is_current(self.progress.visit):
            self.course.release_held(self.now)

    def _take(self, *, at_rest: bool = False, only_cancel: bool = False) -> bool:
        """Deal with letters in order until one moves the run, and say whether one did."""
        position = self.position
        before = (position.entry.seq, position.ended)
        for post in [p for p in self.posts if p.kind == "cancel" or not only_cancel]:
            while not only_cancel and self._is_due():
                self._fire()
                if (position.entry.seq, position.ended) != before:
                    return True
            try:
                self._open(post)
                refusal = None
            except (EventRefused, MachineChanged) as error:
                if post.patient and not at_rest:
                    continue
                refusal = str(error)
                if isinstance(error, EventRefused) and post.event is not None:
                    self.course.refuse(self._event(post.event), self.now, Sender(**post.sender))
            self.posts.remove(post)
            self.answers[post.id], self.awaited = refusal, self.awaited or post.awaited
            if (position.entry.seq, position.ended) != before:
                return True
        return False

    def _open(self, post: Post) -> None:
        if post.event is None:
            return self._wake(post.child)
        event, sender = self._event(post.event), Sender(**post.sender)
        key = (sender.via or post.run, sender.key or "")
        if post.kind == "late":
            self.course.late(event, self.now, "activity")
        elif isinstance(event, Cancelled):
            self.course.cancel(event, self.now, sender)
        elif sender.key is None or key not in self.planner.keys:
            self.course.offer(event, post.event[1], self.now, sender)
            self._begin_turn()
            if sender.key is not None:
                self.planner.keys.add(key)
        return None

    def _wake(self, child: str | None) -> None:
        progress, prefix = self.progress, fanout.prefix(self.position)
        if child is None or progress.woken is None:
            progress.woken = None
        elif (index := child.removeprefix(prefix)).isdecimal() and int(index) not in self.position.children:
            progress.woken = (*progress.woken, child)

    def _fire(self) -> None:
        node = self.position.node
        if node.role == "retry":
            self.progress.spent += (self.course.deadline or self.now) - self.position.entry.time
        self.course.fire(self.now)
        if node.kind == "waiting" and node.role != "retry":
            self._begin_turn()

    def _begin_turn(self) -> None:
        self.progress.spent, self.progress.out_of_time = 0.0, False

    def _is_current(self, visit: int) -> bool:
        return self.position.entry.seq == visit and not self.position.halted

    def _is_due(self) -> bool:
        return (deadline := self.course.deadline) is not None and deadline <= self.now

    def _has_work(self) -> bool:
        return self.course.has_work and not (self.progress.parked and self.progress.woken == ())

    def _event(self, packed: Packed) -> Event:
        return self.position.table.catalog.decode(self.position.run, *packed)

    def _write(self, phase: Phase, status: Status = "running", *, always: bool = False) -> Plan:
        course, position, old = self.course, self.position, self.head
        records, course.unsaved = [record for record, _ in course.unsaved], []
        head = replace(
            old, status=status, state=position.state, phase=phase, seq=position.seq, deadline=course.deadline,
            updated=records[-1].time if records else old.updated, degraded=position.degraded,
        )  # fmt: skip
        head.takes, head.awaits = waits_for(course) if status == "waiting" else ((), 0)
        order = Order(
            position.run, replace(head, owner=None), records, snapshot_if_due(self.course), position.seq
        )
        return Plan(
            position.run, self.progress, order if always or head != old else None, answers=self.answers
        )
