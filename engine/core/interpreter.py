"""Applying events to a run. Each method takes what happened and the time, and emits records. There is no I/O.

The scheduler decides which method to call and when. The backend makes the records durable.
"""

import json
import math

from stateward.engine.core import doubts, withdrawal
from stateward.engine.core.attempts import INTERRUPTED
from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.durations import in_seconds, roughly
from stateward.engine.core.errors import EventRefused, FailureKind, NotStorable
from stateward.engine.core.events import Cancelled, Event, Failed, Resumed
from stateward.engine.core.limits import MAX_METADATA
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.recorder import GRACE_STEPS, Recorder
from stateward.engine.core.records import Origin, Sender
from stateward.engine.core.refusals import came_too_late, refusal
from stateward.engine.core.step import GuardRaised, Match
from stateward.engine.core.validation import not_an_event

NO_ROW = "no_row"
"""The `Failed.code` of a choice whose input no row took."""


_WITH_WORK = ("working", "each", "choice", "spawn")


class Interpreter(Recorder):
    """What each thing that can happen to a run means: a result, a failure, a timer, an outside event."""

    @property
    def deadline(self) -> float | None:
        """When the next timer is due."""
        due = min(self.run_state.timers.values(), default=math.inf)
        return None if due == math.inf else due

    @property
    def has_work(self) -> bool:
        """Whether the state has an activity or children that are still to finish, or a choice or a spawn to make."""
        return self.run_state.node.kind in _WITH_WORK and not self.run_state.activity_done

    @property
    def takes_ends(self) -> bool:
        """Whether the end of a spawned child would be offered to the rows now."""
        return self.run_state.node.takes_ends and not self.has_work and not self.run_state.ended

    @property
    def awaits_spawned(self) -> bool:
        """Whether it waits for a spawned child that is alive."""
        spawned = self.run_state.spawned
        return spawned is not None and self.takes_ends and spawned.alive > 0

    @property
    def has_children_to_cancel(self) -> bool:
        """Whether the run has just left an `Each`, or was aborted in one."""
        run_state, exits = self.run_state, self.hooks_due[0]
        return bool(exits and exits[0].kind == "each") or (
            run_state.node.kind == "each" and run_state.aborted
        )

    @property
    def awaits_external(self) -> bool:
        """For a run with nothing to do now: whether it waits for an outside event or a child, and not only a timer."""
        node = self.run_state.node
        backs_off = node.role == "retry" and self.deadline is not None
        return (bool(node.takes) and not backs_off) or self.has_work or self.awaits_spawned

    @property
    def out_of_steps(self) -> bool:
        return self.run_state.steps >= self.limits.steps and self.run_state.node.role is None

    def complete_activity(self, result: object, now: float) -> None:
        """Route what the activity returned."""
        state, declared = self.run_state.state, self.run_state.node.returns
        if isinstance(result, Failed):
            return self.fail(result, now, "activity")
        if not isinstance(result, Event):
            return self.fail_internal("bug", not_an_event(state, result), now, "activity")
        if declared and type(result) not in declared and not isinstance(result, declared):
            names = " | ".join(kind.__name__ for kind in declared)
            problem = f"{state!r} is declared to return {names}, and returned {type(result).__name__}."
            fix = explain_namesake(type(result), declared) or " Add it to the annotation."
            return self.fail_internal("bug", problem + fix, now, "activity")
        try:
            payload = encode(result, self.limits.payload)
        except NotStorable as error:
            return self.fail(self.to_failed(error, "activity", state), now, "activity")
        try:
            if self._route(result, payload, now, "activity"):
                return None
        except GuardRaised as raised:
            return self._guard_raised(raised, result, now, "activity")
        self.record_unhandled(result, now, "activity")
        node = self.run_state.node
        if isinstance(result, node.optional) and not isinstance(result, node.reserved):
            # Its row would have taken it when the activity asked, but the time or the log has changed since.
            return self.complete_activity(node.state._otherwise, now)
        problem = f"{state!r} returned {type(result).__name__}, and no row took it."
        routed = (edge.row.event for edge in self.run_state.node.edges)
        fix = explain_namesake(type(result), routed) or " Add a row with no guard."
        return self.fail_internal("bug", problem + fix, now, "activity")

    def choose(self, now: float) -> None:
        """Pass on the input of a `Choice`. The record repeats the event and its actor, and is marked "chosen"."""
        run_state = self.run_state
        entry, event = run_state.entry_record, run_state.work[run_state.state].input
        payload = entry.payload if event is run_state.entry_event else encode(event, ANY_SIZE)
        try:
            if self._route(event, payload, now, "engine", Sender(entry.actor), chosen=True):
                return None
        except GuardRaised as raised:
            return self.fail(self.to_failed(raised.error, "guard", raised.name), now)
        if run_state.steps >= self.limits.steps + GRACE_STEPS:
            return self.exhaust_steps(now)
        name = type(event).__name__
        given = f"{name} ({event.kind}: {event.message})" if isinstance(event, Failed) else name
        fix = explain_namesake(type(event), (edge.row.event for edge in run_state.node.edges))
        problem = f"the choice {run_state.state!r} was given {given}, and no row took it."
        fix = fix or f" Add {run_state.state}.on({name}).to(...), with no guard or bound."
        return self.fail_internal("bug", problem + fix, now, code=NO_ROW)

    def fail_internal(
        self, kind: FailureKind, message: str, now: float, origin: Origin = "engine", code: str | None = None
    ) -> None:
        """Route a failure that the engine itself found."""
        self.fail(Failed(kind=kind, message=message, source="engine", code=code), now, origin)

    def exhaust_steps(self, now: float) -> None:
        problem = f"the run took {self.limits.steps:,} steps. Bound the loop, or raise Limits(steps=...)."
        self.fail_internal("exhausted", problem, now, "activity", "steps")

    def exhaust_time(self, now: float) -> None:
        spent = roughly(in_seconds(self.limits.seconds or 0))
        problem = f"the run worked for {spent}. If it needs longer, raise Limits(seconds=...)."
        self.fail_internal("exhausted", problem, now, "activity", "seconds")

    def on_deadlock(self, now: float, again: bool) -> None:
        """Nothing can happen in this state. The second time in one visit, the run ends."""
        state = self.run_state.node.name
        problem = f"nothing more can happen in {state!r}: no activity, timer or outside event. Add a row."
        if self.run_state.node.takes_ends:
            problem = (
                f"{state!r} waits for ChildEnded, and no spawned child is left. Add a row for the last end."
            )
        stuck = Failed(kind="bug", message=problem, source="engine", state=state)
        (self.abort if again else self.fail)(stuck, now)

    def hooks_failed(self, failures: list[Failed], now: float, *, after_crash: bool = False) -> None:
        """Route the first failure, and record the rest."""
        # After a crash the activity's unknown outcome comes first: a retry for a hook would repeat it.
        node = self.run_state.node
        may_have_acted = after_crash and self.has_work and node.kind not in ("choice", "spawn")
        routed = 0 if may_have_acted and not node.state._repeatable else 1
        for failure in failures[routed:]:
            self.record_unhandled(failure, now, "engine")
        for failure in failures[:routed]:
            self.fail(failure, now)

    def fail(self, failure: Failed, now: float, origin: Origin = "engine") -> None:
        """Route a failure. If no row takes it, the run ends."""
        run_state = self.run_state
        if not failure.state:
            failure = failure.model_copy(
                update={"state": run_state.state, "attempt": run_state.work[run_state.state].tries}
            )
        try:
            if run_state.ended is None and self._route(failure, encode(failure, ANY_SIZE), now, origin):
                return
        except GuardRaised as raised:
            if failure.source != "guard":
                return self._guard_raised(raised, failure, now, origin)
        self.abort(failure, now, origin)

    def abort(self, failure: Failed, now: float, origin: Origin = "engine") -> None:
        """End the run as failed, whatever its rows say."""
        self._write("end", failure, encode(failure, ANY_SIZE), now, origin)

    def interrupted(self, key: str, now: float) -> None:
        """A crash cut the activity short. Note that it is resumed, or if it may not be, route a failure."""
        run_state = self.run_state
        if run_state.node.kind in ("each", "choice", "spawn"):
            return  # each child recovers by itself, and the others are pure
        if not run_state.node.state._repeatable:
            problem = f"{run_state.state!r} was interrupted, and whether its work took effect is not known."
            unknown = Failed(kind="unknown", message=problem, name=run_state.state, code=INTERRUPTED, key=key)
            self.fail(unknown, now, "activity")
        elif run_state.resumes >= self.limits.resumes:
            problem = (
                f"{run_state.state!r} was interrupted {run_state.resumes + 1} times. It may be the cause."
            )
            self.fail_internal("exhausted", problem, now, "activity", "resumes")
        else:
            self.note(Resumed(), now)

    def fire_timer(self, now: float) -> None:
        """Route the timer that is due first."""
        run_state, node = self.run_state, self.run_state.node
        timeout = run_state.timeout_of(min(run_state.timers, key=run_state.timers.__getitem__))
        # In a machine with `forever=True`, a wait that ends by a timer resets the step count.
        resets_steps = bool(run_state.table.keep) and node.kind == "waiting" and node.role != "retry"
        try:
            if self.out_of_steps and not resets_steps:
                self.record_unhandled(timeout, now, "engine")
                self.exhaust_steps(now)
            elif not self._route(
                timeout, encode(timeout, ANY_SIZE), now, "engine", resets_steps=resets_steps
            ):
                self.record_unhandled(timeout, now, "engine")
        except GuardRaised as raised:
            self._guard_raised(raised, timeout, now, "engine")

    def cancel(self, event: Cancelled, now: float, sender: Sender) -> None:
        if isinstance(event, withdrawal.CancelIfUnapproved):
            if not withdrawal.awaits_approval(self.run_state):
                return
            event = withdrawal.FORBIDDEN if event.reason else withdrawal.WITHDRAWN
        if self.run_state.ended is None:
            self._write("end", event, encode(event, self.limits.payload), now, "outside", sender)

    def would_take(self, event: Event, now: float) -> Match | None:
        """The row that would take an event, with nothing written. A guard that raises counts as no."""
        try:
            return None if self.run_state.ended else self.machine._stepper.choose(self.run_state, event, now)
        except GuardRaised:
            return None

    def would_leave_by(self, event: Event, now: float) -> bool:
        """Whether the activity should return this event of a tool's. If a guard raises it should, to report that."""
        if not isinstance(event, self.run_state.node.optional):
            return False
        try:
            match = self.machine._stepper.choose(self.run_state, event, now)
        except GuardRaised:
            return True
        return match is not None and match.edge.row.action == "move"

    def would_accept(self, event: Event, now: float) -> bool:
        """Whether an outside event is meant for this run: a row takes it, or a guard says what it lacks."""
        try:
            return not self.run_state.ended and bool(self.machine._stepper.choose(self.run_state, event, now))
        except GuardRaised as raised:
            return isinstance(raised.__cause__, EventRefused)

    def is_activity_result(self, event: Event) -> bool:
        """Whether the unfinished activity returns such events, so that nobody outside may send one."""
        node = self.run_state.node
        return self.has_work and (isinstance(event, node.reserved) or node.kind == "choice")

    def dispatch_external(self, event: Event, payload: str, now: float, sender: Sender) -> None:
        """Route an outside event, or raise `EventRefused`."""
        run_state = self.run_state
        if sender.metadata and len(json.dumps({**run_state.metadata, **sender.metadata})) > max(
            MAX_METADATA, len(json.dumps(run_state.metadata))
        ):
            raise EventRefused(
                f"with this event's, the metadata of run {run_state.run!r} would be over {MAX_METADATA:,} bytes. "
                "Every record repeats it, so use the same few names, and put other data in events."
            )
        if type(event) is doubts.CallChecked and run_state.ended is None:
            doubts.require_unchecked(run_state.log, event.key)
            return self.note_request(event, now, sender)
        if run_state.ended is None and not self.is_activity_result(event):
            due = [run_state.timeout_of(key) for key, at in run_state.timers.items() if at <= now]
            try:
                if self._route(event, payload, now, "outside", sender):
                    for timeout in due:  # the timers that lost a tie with the event
                        if (timeout.state, timeout.timer) not in run_state.timers:
                            self.record_unhandled(timeout, now, "engine")
                    return
            except GuardRaised as raised:
                if isinstance(raised.__cause__, EventRefused):
                    raise raised.__cause__ from None
                return self._guard_raised(raised, event, now, "outside", sender)
        raise refusal(run_state, event, now, self.has_work, self.deadline)

    def record_if_too_late(self, event: Event, now: float, sender: Sender) -> None:
        """Record a refused event if it only lost a race with a timer."""
        if came_too_late(self.run_state, event):
            self.record_unhandled(event, now, "outside", Sender(sender.actor, None, sender.metadata))

    def dispatch_deferred(self, now: float) -> None:
        """Offer the deferred events to this state, oldest first, until one moves the run."""
        run_state, visit = self.run_state, self.run_state.entry_record
        for seq, (event, record) in list(run_state.deferred.items()):
            if run_state.entry_record is not visit or run_state.ended:
                return
            if not self.is_activity_result(event):
                sender = Sender.of(record)
                try:
                    self._route(event, record.payload, now, "outside", sender, deferred_seq=seq)
                except GuardRaised as raised:
                    failure = self.to_failed(raised.error, "guard", raised.name)
                    self.fail(failure, now)

    def give_up_deferred(self, now: float) -> list[tuple[str, str]]:
        """The run has ended: record its deferred messages as not taken. Returns each one's sender, and why."""
        run_state, lost = self.run_state, []
        for seq, (event, record) in list(run_state.deferred.items()):
            if (sender := Sender.of(record)).run is not None:
                why = f"run {run_state.run!r} deferred {type(event).__name__}, and ended before any state took it."
                detail = {"why": why, "held": seq}
                self._write("late", event, record.payload, now, "outside", sender, seq, detail=detail)
                lost.append((sender.run, why))
        return lost

    def _guard_raised(
        self, raised: GuardRaised, event: Event, now: float, origin: Origin, sender: Sender | None = None
    ) -> None:
        why = f"{raised.name} raised an error." if sender and sender.run else ""
        self.record_unhandled(event, now, origin, sender, why)
        failure = self.to_failed(raised.error, "guard", raised.name)
        self.fail(failure, now, "engine" if origin == "outside" else origin)
