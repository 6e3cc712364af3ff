"""The scheduler decides what a run does next. The local runtime and Temporal both use it, and only perform actions.

A backend calls `next_action`, performs what that returns, and reports how it went through `hooks_done`, `work_done`
and the like. While an action is in progress, it calls `interject` when an input arrives or a timer is due.

A visit goes in this order: the state's hooks, deferred events, recovery from a crash, waiting inputs, due timers, and
then the activity or the wait. A `Choice` is left straight after its hooks. A cancellation overtakes all of these.
A `Spawn` is left in the same way. Its children are started or cancelled before anything else in the visits that follow,
and their ends are offered after the waiting inputs, once there is no work to do.
The scheduler does no I/O and reads no clock.
"""

from typing import TYPE_CHECKING, Any, Literal, Protocol

from stateward.engine.core import fanout, withdrawal
from stateward.engine.core.errors import EventRefused
from stateward.engine.core.events import Cancelled, Event, Failed, ResumedOnRequest
from stateward.engine.core.inbox import Inbox, Input
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.keys import derive_key, key_seed
from stateward.engine.core.phases import TRANSITIONS, Phase, StoredPhase, Trigger
from stateward.engine.core.refusals import has_moved, not_for_runs_to_send

if TYPE_CHECKING:
    from stateward.engine.core.spawning import Spawner

Action = Literal[
    "continue", "run hooks", "run activity", "cancel children", "tend children", "sleep", "suspend", "release", "finish"
]  # fmt: skip
"""What a backend must do next. Before any but the first, it makes the new records durable.

continue         The scheduler took a step that needs no I/O. Ask again.
run hooks        Cancel the children of an `Each` that was just left, then run the exit and entry hooks.
run activity     Run the state's activity, which for an `Each` is to join its children.
cancel children  The run was aborted while it had children.
tend children    Start or cancel spawned children, and note those that have ended. The phase stays as it is.
sleep            Wait for the next timer, or for an input.
suspend          Store the run as waiting for the outside.
release          The backend is stopping. Leave the rest to the run's next owner.
finish           Store the run as ended.
"""


class TurnTimer(Protocol):
    """Measures a turn against `Limits(seconds=)`. Each backend has its own, since they keep time differently."""

    @property
    def expired(self) -> bool: ...
    def restart(self) -> None: ...
    def add_backoff(self, seconds: float) -> None:
        """Count the wait before a retry as part of the turn."""


def phase_on_load(interpreter: Interpreter, stored: StoredPhase, recheck_children: bool) -> Phase:
    """The phase in which a new owner carries on. With `recheck_children`, a suspended join runs again."""
    if stored != "settled":
        return Phase.REENTERING if stored == "busy" else Phase.ENTERING
    if interpreter.run_state.ended:
        return Phase.ENDED
    return Phase.AWAITING_CHILDREN if interpreter.has_work and not recheck_children else Phase.READY


class Scheduler:
    """Takes one run through the phases of its visits. `root` is the name of the agent's machine, for keys."""

    __slots__ = ("_inbox", "_interpreter", "_root", "_spawner", "_timer", "phase", "visit", "woken")

    def __init__(
        self,
        interpreter: Interpreter,
        inbox: Inbox[Any],
        timer: TurnTimer,
        root: str,
        visit: int,
        phase: Phase,
        woken: tuple[str, ...] | None,
        news: tuple[str, ...] | None = (),
    ) -> None:
        self._interpreter, self._inbox, self._timer, self._root = interpreter, inbox, timer, root
        self.visit = visit
        """The `seq` of the record that began the visit that `phase` describes. It lags until `next_action`."""
        self.phase = phase
        self.woken = woken
        """The children that have ended since the join last looked, or None if any may have."""
        self._spawner: Spawner | None = None
        if interpreter.run_state.spawned is not None:
            from stateward.engine.core import spawning

            self._spawner = spawning.Spawner(interpreter, news)

    @property
    def news(self) -> tuple[str, ...] | None:
        """The spawned children that have ended or come to wait since the last tending, or None if any may have."""
        return () if self._spawner is None else self._spawner.news

    @property
    def is_current(self) -> bool:
        """False once the run has moved or been aborted, which makes the action in progress obsolete."""
        run_state = self._interpreter.run_state
        return run_state.entry_record.seq == self.visit and not run_state.aborted

    @property
    def stored_phase(self) -> StoredPhase:
        """What the head should say if the run were released now."""
        if self.phase is Phase.ENDED:
            return "settled"
        if not self.is_current or self._interpreter.run_state.ended or self.phase is Phase.ENTERING:
            return "ready"
        if self.phase in (Phase.REENTERING, Phase.INTERRUPTED, Phase.WORKING):
            return "busy"
        return "ready" if self._has_work() or (self._spawner and self._spawner.has_work()) else "settled"

    def next_action(self, now: float, stopping: bool = False) -> Action:
        """Call this only when no action is in progress. With `stopping`, no new work is begun."""
        interpreter, inbox = self._interpreter, self._inbox
        run_state = interpreter.run_state
        if run_state.entry_record.seq != self.visit:
            self.visit, self.woken = run_state.entry_record.seq, ()
            self._advance("moved")
        if inbox.waiting and not run_state.ended and self._take_inputs(now, only_cancellations=True):
            return "continue"
        if stopping and not run_state.ended and not self._is_about_to_suspend():
            return "release"
        if self._spawner is not None and self._must_tend_first(self._spawner, now):
            return "tend children"
        if self.phase in _HOOKS_DUE and not run_state.aborted:
            if interpreter.has_hooks and run_state.entered_in_original != self.visit:
                return "run hooks"
            self._advance("hooks done")
            if run_state.deferred:
                interpreter.dispatch_deferred(now)
                return "continue"
        if run_state.ended:
            return self._end(now)
        if self.phase in _CUT_SHORT:
            self._record_crash(now)
        elif run_state.node.kind == "choice":
            interpreter.choose(now)
        elif self._spawner is not None and run_state.node.kind == "spawn" and interpreter.has_work:
            self._spawner.spawn(now)
        elif inbox.waiting and self._take_inputs(now):
            pass  # one of them has moved the run
        elif self._spawner is not None and self._spawner.offer_end(now):
            self._timer.restart()  # each child has a time limit of its own
        elif run_state.timers and self._is_timer_due(now):
            self._fire_timer(now)
        elif not self._has_work():
            return self._wait(now, stopping)
        elif interpreter.out_of_steps:
            interpreter.exhaust_steps(now)
        elif self._timer.expired and run_state.node.role is None:  # one with a role still runs
            interpreter.exhaust_time(now)
        else:
            return "run activity"
        return "continue"

    def interject(self, now: float) -> bool:
        """Take what cannot wait for the action in progress. Returns whether that action must be stopped.

        An activity is open to inputs and timers. Anything else is open only to a cancellation, which must not
        wait for hooks, since they may be what is stuck.
        """
        if self.phase is not Phase.WORKING or not self.is_current:
            return self._take_inputs(now, only_cancellations=True)
        self._take_inputs(now)
        while self.is_current and self._is_timer_due(now):
            self._fire_timer(now)
        return not self.is_current

    def hooks_done(self, failures: list[Failed], now: float) -> None:
        if self.is_current:
            self._interpreter.hooks_failed(failures, now, after_crash=self.phase is Phase.REENTERING)
            self._advance("hooks done")
        if self.is_current:
            self._interpreter.dispatch_deferred(now)

    def work_started(self) -> None:
        self._advance("work started")

    def work_done(self, result: object, now: float) -> None:
        """Route the activity's result. If the run has moved on meanwhile, only record it."""
        if self.is_current:
            self._advance("work done")
            self._interpreter.complete_activity(result, now)
        elif isinstance(result, Event):
            self._interpreter.record_unhandled(result, now, "activity")

    def work_stopped(self, *, had_begun: bool) -> None:
        """The activity will give no result, as when its worker has died."""
        self._advance("work lost" if had_begun else "work withdrawn")
        self.wake(None)

    def children_suspended(self) -> None:
        """The join has no result yet, and has no child that can work now."""
        if self.is_current:
            self._advance("children suspended")
            if self.woken != ():  # one has ended since it last looked
                self._advance("child ended")

    def timed_out(self, now: float) -> None:
        """The turn's time limit has cut the hooks or the activity short."""
        self._advance("timed out")
        self._interpreter.exhaust_time(now)

    def children_cancelled(self) -> None:
        self._advance("children cancelled")

    def take_news(self) -> tuple[str, ...] | None:
        """Hand `news` over to whoever tends the children. If that is cut short, give it to `tending_stopped`."""
        return () if self._spawner is None else self._spawner.take_news()

    def tending_stopped(self, unread: tuple[str, ...] | None) -> None:
        assert self._spawner is not None
        self._spawner.tending_stopped(unread)

    def wake(self, child: str | None) -> None:
        """Have the join, or the next tending, look at a child that has ended, or with None at all of them."""
        run_state = self._interpreter.run_state
        if self._spawner is not None:
            self._spawner.hear_of(child)
        if child is not None:
            index = child.removeprefix(fanout.prefix(run_state))
            if not index.isdecimal() or int(index) in run_state.children:
                return  # it is from an earlier visit, or its end is on record
        self.woken = None if child is None or self.woken is None else (*self.woken, child)
        if self.phase is Phase.AWAITING_CHILDREN:
            self._advance("child ended")

    def take_woken(self) -> tuple[str, ...] | None:
        """Hand `woken` over to the join."""
        woken, self.woken = self.woken, ()
        return woken

    def _advance(self, trigger: Trigger) -> None:
        try:
            self.phase = TRANSITIONS[self.phase][trigger]
        except KeyError:
            raise RuntimeError(
                f"the scheduler has no move for '{trigger}' in the phase '{self.phase}'."
            ) from None

    def _has_work(self) -> bool:
        """Whether there is work to do now. A join whose children are all suspended has none."""
        return self._interpreter.has_work and self.phase is not _AWAITING_CHILDREN

    def _is_about_to_suspend(self) -> bool:
        interpreter = self._interpreter
        waits = interpreter.run_state.node.takes or interpreter.has_work or interpreter.takes_ends
        return not self._has_work() and bool(waits)

    def _must_tend_first(self, spawner: "Spawner", now: float) -> bool:
        """News of children goes before timers, so that a child that ended in time is not taken for late."""
        for item in self._inbox.pending() if self._inbox.waiting else ():
            if item.kind == "wake":
                self._take(item, now, is_idle=False)
        spawner.drop_unwanted(now)
        return spawner.must_tend_first()

    def _record_crash(self, now: float) -> None:
        if self.phase is Phase.WORKING:  # it was cancelled with no report, as by a hook around the run
            self.work_stopped(had_begun=True)
        self._advance("crash recorded")
        if self._interpreter.has_work:
            run_state = self._interpreter.run_state
            attempt = run_state.work[run_state.state]
            key = derive_key(key_seed(self._root, attempt.run or run_state.run, attempt.seq))
            self._interpreter.interrupted(key, now)

    def _wait(self, now: float, stopping: bool) -> Action:
        """There is no work to do: suspend, sleep until a timer, or report a deadlock."""
        interpreter = self._interpreter
        if self._spawner is not None and self._spawner.has_news():
            return "tend children"
        suspends = interpreter.awaits_external
        is_idle = suspends or interpreter.run_state.node.role != "retry"  # a backoff leads to more work
        if self._inbox.waiting and (self._take_inputs(now, is_idle=is_idle) or self._has_work()):
            return "continue"
        if suspends:
            self._timer.restart()
            return "suspend"
        if interpreter.deadline is not None:
            return "release" if stopping else "sleep"
        interpreter.on_deadlock(now, again=self.phase is Phase.STALLED)
        if self.phase is not Phase.STALLED:
            self._advance("deadlocked")
        return "continue"

    def _end(self, now: float) -> Action:
        if self.phase not in (Phase.ENDING, Phase.ENDED):
            self._advance("run ended")
        if self.phase is Phase.ENDING:
            # A final state cancels children along with its hooks. An aborted run has no hooks.
            if self._interpreter.run_state.aborted and self._interpreter.has_children_to_cancel:
                return "cancel children"
            self.children_cancelled()
        if self._interpreter.run_state.deferred:
            for sender, why in self._interpreter.give_up_deferred(now):
                self._inbox.not_taken(sender, why)
        self._take_inputs(now, is_idle=True)
        return "finish"

    def _is_timer_due(self, now: float) -> bool:
        return (deadline := self._interpreter.deadline) is not None and deadline <= now

    def _fire_timer(self, now: float) -> None:
        interpreter = self._interpreter
        node = interpreter.run_state.node
        if node.role == "retry":
            self._timer.add_backoff((interpreter.deadline or now) - interpreter.run_state.entry_record.time)
        interpreter.fire_timer(now)
        if node.kind == "waiting" and node.role != "retry":
            self._timer.restart()

    def _take_inputs(self, now: float, *, is_idle: bool = False, only_cancellations: bool = False) -> bool:
        """Take inputs in order until one moves or ends the run, and return whether one did.

        An overdue timer goes before an input. One that is due at this very instant goes after it.
        """
        interpreter = self._interpreter
        run_state = interpreter.run_state
        entry_record, ended = run_state.entry_record, run_state.ended

        def moved() -> bool:
            return run_state.entry_record is not entry_record or run_state.ended != ended

        held_up: set[str | None] = set()  # the senders whose earlier message waits
        for item in self._inbox.pending():
            if only_cancellations and not item.overtakes:
                continue
            while not only_cancellations and (due := interpreter.deadline) is not None and due < now:
                self._fire_timer(now)
                if moved():
                    return True
            if item.kind != "message":
                self._take(item, now, is_idle)
            elif item.sender.run in held_up or not self._take_message(item, now, is_idle):
                held_up.add(item.sender.run)
                self._inbox.put_off(item)
            if moved():
                return True
        return False

    def _take(self, item: Input, now: float, is_idle: bool) -> None:
        """Apply one input and resolve it, unless it is refused for now and is to be retried when idle."""
        interpreter, inbox, refusal = self._interpreter, self._inbox, None
        if item.kind == "wake":
            self.wake(item.child)
        elif item.kind == "late":
            interpreter.record_unhandled(item.event, now, "activity")
        elif item.sender.seen not in (None, interpreter.run_state.seq) and item.sender.via is None:
            refusal = has_moved(inbox.run)
        elif isinstance(item.event, ResumedOnRequest):
            interpreter.note_request(item.event, now, item.sender)
        elif isinstance(item.event, Cancelled):
            interpreter.cancel(item.event, now, item.sender)
        elif not inbox.is_duplicate(item.sender):
            try:
                interpreter.dispatch_external(item.event, item.payload, now, item.sender)
            except EventRefused as error:
                retry_when_idle = inbox.waiting[item]
                if retry_when_idle and not is_idle:
                    return
                interpreter.record_if_too_late(item.event, now, item.sender)
                refusal = error
            else:
                inbox.remember_key(item.sender)
                self._timer.restart()
                if interpreter.run_state.deferred and withdrawal.is_due(interpreter.run_state):
                    self.wake(None)
        inbox.resolve(item, refusal)

    def _take_message(self, item: Input, now: float, is_idle: bool) -> bool:
        """Apply a message, or record why not. Returns False if it must wait for a later state."""
        interpreter, inbox, refusal = self._interpreter, self._inbox, None
        if not inbox.is_duplicate(item.sender):
            forbidden = not_for_runs_to_send(item.event)
            try:
                if forbidden:  # a message that could not be read comes as the failure which says why
                    raise EventRefused(item.event.message if isinstance(item.event, Failed) else forbidden)
                interpreter.dispatch_external(item.event, item.payload, now, item.sender)
            except EventRefused as error:
                if not (is_idle or forbidden):
                    return False
                interpreter.record_unhandled(item.event, now, "outside", item.sender, str(error))
                refusal = error
            else:
                if self.phase is not Phase.WORKING or not self.is_current:  # work that goes on gets no longer
                    self._timer.restart()
                if interpreter.run_state.deferred and withdrawal.is_due(interpreter.run_state):
                    self.wake(None)
            inbox.remember_key(item.sender)
        inbox.resolve(item, refusal)
        return True


# Every step tests for these, and looking up a member of an enum is slow.
_AWAITING_CHILDREN = Phase.AWAITING_CHILDREN
_HOOKS_DUE = frozenset({Phase.ENTERING, Phase.REENTERING})
_CUT_SHORT = frozenset({Phase.INTERRUPTED, Phase.WORKING})
