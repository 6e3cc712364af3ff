"""A run's rules of play, with no I/O: each method takes what happened and the time, and writes records.

The runtime is a loop around a `Course`. It makes `unsaved` durable, does what the position then calls for,
and reports back.
"""

import json
import math
from collections.abc import Callable
from typing import Any

from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.errors import EventRefused, FailureKind, MachineChanged, NotStorable
from stateward.engine.core.events import Cancelled, Event, Failed, FailureSource, Resumed, Timeout
from stateward.engine.core.faults import accepted, accepts, not_an_event
from stateward.engine.core.joins import Joined
from stateward.engine.core.labels import in_seconds, name_of, roughly
from stateward.engine.core.limits import MOST_METADATA, Limits
from stateward.engine.core.log import Log
from stateward.engine.core.machine import Machine
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.position import Position
from stateward.engine.core.records import Origin, Record, RecordKind
from stateward.engine.core.refusals import came_too_late, refusal
from stateward.engine.core.sender import Sender
from stateward.engine.core.step import Choice, GuardRaised
from stateward.engine.core.table import Node, Passage
from stateward.engine.core.timers import deadline_of
from stateward.engine.core.work import INTERRUPTED

Blame = Callable[[BaseException, FailureSource, str], Failed]
"""Turns an exception, with the kind and name of what raised it, into an event."""

GRACE = 25
"""Steps past the limit in which a machine may still degrade or escalate."""


class Course:
    def __init__(self, machine: Machine, position: Position, limits: Limits, blame: Blame) -> None:
        self.machine = machine
        self.position = position
        self.limits = limits
        self.blame = blame
        self.unsaved: list[tuple[Record, Event]] = []
        self.hooks_due: tuple[tuple[Node, ...], tuple[Node, ...]] = ((), ())
        """The states that this visit exited and entered."""
        self.has_hooks = False
        """Whether this visit begins with state hooks, or with children to cancel."""
        self.snapshot_seq = 0
        self.scratch: dict[int, dict[str, Any]] = {}
        """What each call hook keeps for this run."""
        self.shared_log: Log | None = None
        """In a child that shares its parent's log: what `run.log` is in place of the position's own."""

    def start(self, event: Event, now: float, sender: Sender) -> None:
        table = self.position.table
        if not accepts(table.first, type(event)):
            raise EventRefused(
                f"machine {table.name!r} starts in {table.first.name!r}, which takes {accepted(table.first)}, "
                f"not {type(event).__name__}.{explain_namesake(type(event), table.first.accepts)}"
            )
        payload = encode(event, self.limits.payload)
        try:
            detail = self._detail(table.opening, event, now)
        except GuardRaised as raised:
            raise raised.error from None
        if sender.earlier_work:
            detail["earlier_work"] = sender.earlier_work
        self.hooks_due, self.has_hooks = ((), table.first_enters), table.opening.has_hooks
        self._write("start", event, payload, now, "outside", None, table.first.name, None, detail, sender)

    def resume(self) -> None:
        """After a replay: find the state, its hooks and its timers in today's table."""
        position, table = self.position, self.position.table
        position.locate()
        entry = position.entry
        exits = entry.detail.get("exits", (entry.source,) if entry.source is not None else ())
        named = [map(table.name_now, names) for names in (exits, _enters(entry))]
        found = [tuple(table.nodes[name] for name in names if name in table.nodes) for names in named]
        self.hooks_due, self.has_hooks = (found[0], found[1]), table.passage(*found).has_hooks
        if position.ended is None:
            known, position.timers = position.timers, {}
            for node in position.node.lineage:
                for label in node.timers:
                    deadline = known.get((node.name, label))
                    if deadline is None:
                        deadline = self._new_deadline(node, label)
                    position.timers[node.name, label] = deadline

    @property
    def deadline(self) -> float | None:
        """When the next timer is due."""
        due = min(self.position.timers.values(), default=math.inf)
        return None if due == math.inf else due

    @property
    def has_work(self) -> bool:
        """Whether the state has an activity or children that are still to finish."""
        return self.position.node.kind in ("working", "each") and not self.position.worked

    @property
    def at_rest(self) -> bool:
        """With no work to do now: whether it waits for the outside, rather than only for a timer."""
        node = self.position.node
        backs_off = node.role == "retry" and self.deadline is not None
        return (bool(node.takes) and not backs_off) or self.has_work

    @property
    def out_of_steps(self) -> bool:
        return self.position.steps >= self.limits.steps and self.position.node.role is None

    def note(self, event: Event, now: float, state: str | None = None, cause: int | None = None) -> Record:
        """Add an event to the log without routing it."""
        payload = encode(event, self.limits.payload)
        source = self.position.state if state is None else state
        return self._write("note", event, payload, now, "activity", source, None, None, {}, cause=cause)

    def note_any_size(self, event: Event, now: float) -> None:
        """Note an event of the engine's own, whose parts have each passed the payload limit."""
        self._write(
            "note", event, encode(event, ANY_SIZE), now, "engine", self.position.state, None, None, {}
        )

    def late(self, event: Event, now: float, origin: Origin, sender: Sender | None = None) -> None:
        """Record what nothing can take."""
        try:
            payload = encode(event, self.limits.payload)
        except NotStorable as error:
            event = self.blame(error, "engine", self.position.state)
            payload = encode(event, ANY_SIZE)
        self._write("late", event, payload, now, origin, self.position.state, None, None, {}, sender)

    def settle(self, result: object, now: float) -> None:
        """Route what the activity returned."""
        state, declared = self.position.state, self.position.node.returns
        if isinstance(result, Failed):
            return self.fail(result, now, "activity")
        if not isinstance(result, Event):
            return self.give_up("bug", not_an_event(state, result), now, "activity")
        if declared and type(result) not in declared and not isinstance(result, declared):
            names = " | ".join(kind.__name__ for kind in declared)
            problem = f"{state!r} is declared to return {names}, and returned {type(result).__name__}."
            fix = explain_namesake(type(result), declared) or " Add it to the annotation."
            return self.give_up("bug", problem + fix, now, "activity")
        try:
            payload = encode(result, self.limits.payload)
        except NotStorable as error:
            return self.fail(self.blame(error, "activity", state), now, "activity")
        try:
            if self._route(result, payload, now, "activity"):
                return None
        except GuardRaised as raised:
            return self._guard_raised(raised, result, now, "activity")
        self.late(result, now, "activity")
        problem = f"{state!r} returned {type(result).__name__}, and no row took it."
        routed = (edge.row.event for edge in self.position.node.edges)
        fix = explain_namesake(type(result), routed) or " Add a row with no guard."
        return self.give_up("bug", problem + fix, now, "activity")

    def give_up(
        self, kind: FailureKind, message: str, now: float, origin: Origin = "engine", code: str | None = None
    ) -> None:
        """Route a failure that the engine itself found."""
        self.fail(Failed(kind=kind, message=message, source="engine", code=code), now, origin)

    def exhaust_steps(self, now: float) -> None:
        problem = f"the run took {self.limits.steps:,} steps. Bound the loop, or raise Limits(steps=...)."
        self.give_up("exhausted", problem, now, "activity", "steps")

    def exhaust_time(self, now: float) -> None:
        spent = roughly(in_seconds(self.limits.seconds or 0))
        problem = f"the run worked for {spent}. If it needs longer, raise Limits(seconds=...)."
        self.give_up("exhausted", problem, now, "activity", "seconds")

    def stall(self, now: float, again: bool) -> None:
        """Nothing can happen in this state. The second time in one visit, the run ends."""
        state = self.position.node.name
        problem = f"nothing more can happen in {state!r}: no activity, timer or outside event. Add a row."
        stuck = Failed(kind="bug", message=problem, source="engine", state=state)
        (self.halt if again else self.fail)(stuck, now)

    def hooks_failed(self, failures: list[Failed], now: float, crashed: bool) -> None:
        # After a crash the activity's unknown outcome comes first: a retry for a hook would repeat it.
        routed = 0 if crashed and self.has_work and not self.position.node.state._repeatable else 1
        for failure in failures[routed:]:
            self.late(failure, now, "engine")
        for failure in failures[:routed]:
            self.fail(failure, now)

    def fail(self, failure: Failed, now: float, origin: Origin = "engine") -> None:
        """Route a failure. If no row takes it, the run ends."""
        position = self.position
        if not failure.state:
            failure = failure.model_copy(
                update={"state": position.state, "attempt": position.work[position.state].tries}
            )
        try:
            if position.ended is None and self._route(failure, encode(failure, ANY_SIZE), now, origin):
                return
        except GuardRaised as raised:
            if failure.source != "guard":
                return self._guard_raised(raised, failure, now, origin)
        self.halt(failure, now, origin)

    def halt(self, failure: Failed, now: float, origin: Origin = "engine") -> None:
        """End the run as failed, whatever its rows say."""
        payload = encode(failure, ANY_SIZE)
        self._write("end", failure, payload, now, origin, self.position.state, None, None, {})

    def interrupted(self, key: str, now: float) -> bool:
        """The activity was cut short by a crash. Returns whether to run it again."""
        position = self.position
        if position.node.kind == "each":
            return True
        if not position.node.state._repeatable:
            problem = f"{position.state!r} was interrupted, and whether its work took effect is not known."
            unknown = Failed(kind="unknown", message=problem, name=position.state, code=INTERRUPTED, key=key)
            self.fail(unknown, now, "activity")
            return False
        if position.resumes >= self.limits.resumes:
            problem = f"{position.state!r} was interrupted {position.resumes + 1} times. It may be the cause."
            self.give_up("exhausted", problem, now, "activity", "resumes")
            return False
        self.note(Resumed(), now)
        return True

    def fire(self, now: float) -> None:
        """Route the timer that is due first."""
        position = self.position
        owner, label = min(position.timers, key=position.timers.__getitem__)
        timeout = Timeout(state=owner, timer=label)
        rested = position.table.keep and position.node.kind == "waiting" and position.node.role != "retry"
        try:
            if self.out_of_steps and not rested:
                self.late(timeout, now, "engine")
                self.exhaust_steps(now)
            elif not self._route(timeout, encode(timeout, ANY_SIZE), now, "engine", rested=bool(rested)):
                self.late(timeout, now, "engine")
        except GuardRaised as raised:
            self._guard_raised(raised, timeout, now, "engine")

    def cancel(self, event: Cancelled, now: float, sender: Sender) -> None:
        if self.position.ended is None:
            payload = encode(event, self.limits.payload)
            self._write("end", event, payload, now, "outside", self.position.state, None, None, {}, sender)

    def would_take(self, event: Event, now: float) -> Choice | None:
        """The row that would take an event, with nothing written. A guard that raises counts as no."""
        try:
            return None if self.position.ended else self.machine._stepper.choose(self.position, event, now)
        except GuardRaised:
            return None

    def claims(self, event: Event, now: float) -> bool:
        """Whether an outside event is meant for this run: a row takes it, or a guard says what it lacks."""
        try:
            return not self.position.ended and bool(self.machine._stepper.choose(self.position, event, now))
        except GuardRaised as raised:
            return isinstance(raised.__cause__, EventRefused)

    def reserves(self, event: Event) -> bool:
        """Whether only the work still to finish may produce such an event."""
        return self.has_work and isinstance(event, self.position.node.returns)

    def offer(self, event: Event, payload: str, now: float, sender: Sender) -> None:
        """Route an outside event, or raise `EventRefused`."""
        position = self.position
        if sender.metadata and len(json.dumps({**position.metadata, **sender.metadata})) > max(
            MOST_METADATA, len(json.dumps(position.metadata))
        ):
            raise EventRefused(
                f"with this event's, the metadata of run {position.run!r} would be over {MOST_METADATA:,} bytes. "
                "Every record repeats it, so use the same few names, and put other data in events."
            )
        if position.ended is None and not self.reserves(event):
            due = [key for key, deadline in position.timers.items() if deadline <= now]
            try:
                if self._route(event, payload, now, "outside", sender):
                    for state, label in due:
                        if (state, label) not in position.timers:
                            self.late(Timeout(state=state, timer=label), now, "engine")
                    return
            except GuardRaised as raised:
                if isinstance(raised.__cause__, EventRefused):
                    raise raised.__cause__ from None
                return self._guard_raised(raised, event, now, "outside", sender)
        raise refusal(self, event, now)

    def refuse(self, event: Event, now: float, sender: Sender) -> None:
        """Record a refused event if it only lost a race with a timer."""
        if came_too_late(self.position, event):
            self.late(event, now, "outside", Sender(sender.actor, None, sender.metadata))

    def release_held(self, now: float) -> None:
        """Offer the deferred events to this state, oldest first, until one moves the run."""
        position, visit = self.position, self.position.entry
        for seq, (event, record) in list(position.held.items()):
            if position.entry is not visit or position.ended:
                return
            if not self.reserves(event):
                sender = Sender(record.actor, None, record.metadata)
                try:
                    self._route(event, record.payload, now, "outside", sender, held=seq)
                except GuardRaised as raised:
                    failure = self.blame(raised.error, "guard", raised.name)
                    self.fail(failure, now)

    def _guard_raised(
        self, raised: GuardRaised, event: Event, now: float, origin: Origin, sender: Sender | None = None
    ) -> None:
        self.late(event, now, origin, sender)
        failure = self.blame(raised.error, "guard", raised.name)
        self.fail(failure, now, "engine" if origin == "outside" else origin)

    def _route(
        self,
        event: Event,
        payload: str,
        now: float,
        origin: Origin,
        sender: Sender | None = None,
        held: int | None = None,
        rested: bool = False,
    ) -> bool:
        position = self.position
        if position.steps >= self.limits.steps + GRACE and origin != "outside":
            return False
        choice = self.machine._stepper.choose(position, event, now)
        if choice is None:
            return False
        edge = choice.edge
        row, target = edge.row, edge.target
        if row.action == "defer":
            if origin != "outside" or held is not None:
                return False
            if len(position.held) >= self.limits.queue:
                raise EventRefused(
                    f"run {position.run!r} already holds {len(position.held):,} deferred events. "
                    "Send it later, or raise Limits(queue=...)."
                )
        detail = self._detail(edge.passage, event, now)
        if row.again and target and target.name not in position.work and not accepts(target, type(event)):
            problem = f"{target.name!r} has not been entered before, so again=True has no input for it."
            raise GuardRaised(edge.label) from LookupError(problem)
        if choice.refused:
            detail["refused"] = choice.refused
        if held is not None:
            detail["held"] = held
        if rested:
            detail["rested"] = True
        if type(event) is Joined and not event.ok:
            detail["degraded"] = True
        if target:
            self.hooks_due, self.has_hooks = (choice.exits, choice.enters), edge.passage.has_hooks
        name = target.name if target else None
        self._write(
            row.action, event, payload, now, origin, position.state, name, edge.label, detail, sender, held
        )
        return True

    def _detail(self, passage: Passage, event: Event, now: float) -> dict[str, Any]:
        detail = passage.detail.copy()
        if "exits" in detail:
            detail["exits"], detail["enters"] = detail["exits"][:], detail["enters"][:]
        for node, label in passage.timers:
            detail.setdefault("timers", []).append(
                [node.name, label, self._deadline(node, label, event, now)]
            )
        return detail

    def _deadline(self, node: Node, label: str, event: Event, now: float) -> float:
        delay = node.timers[label]
        try:
            return deadline_of(delay, self.position.log, event, now)
        except Exception as error:
            raise GuardRaised(name_of(delay)) from error

    def _new_deadline(self, node: Node, label: str) -> float:
        """For a timer that the replay could not set: try once more, on the log as it is now."""
        position = self.position
        try:
            return self._deadline(node, label, position.entering, position.entry.time)
        except GuardRaised as raised:
            why = self.blame(raised.error, "guard", raised.name).message
            raise MachineChanged(
                f"{node.name!r} has a new timer, {raised.name!r}, which fails for run {position.run!r}: {why}"
            ) from None

    def _write(
        self,
        kind: RecordKind,
        event: Event,
        payload: str,
        now: float,
        origin: Origin,
        source: str | None,
        target: str | None,
        row: str | None,
        detail: dict[str, Any],
        sender: Sender | None = None,
        cause: int | None = None,
    ) -> Record:
        position, table = self.position, self.position.table
        tag, hint = table.catalog.name(type(event))
        if hint:
            detail["class"] = hint
        actor = key = None
        metadata = position.metadata
        if sender is not None:
            actor, key = sender.actor, sender.key
            metadata = {**metadata, **sender.metadata} if sender.metadata else metadata
            if sender.via is not None:
                detail["via"] = sender.via
        if cause is None and position.seq:
            cause = position.entry.seq
        record = Record(
            position.run, position.seq + 1, now, kind, tag, payload, source, target, row, origin, cause, actor, key,
            metadata, table.fingerprint, detail,
        )  # fmt: skip
        position.apply(record, event, True)
        self.unsaved.append((record, event))
        return record


def _enters(entry: Record) -> list[str]:
    return list(entry.detail.get("enters", (entry.target,)))
