"""Making a run's records, and rebuilding the run from those that are stored. `Interpreter` says which to make."""

import math
from collections.abc import Callable
from typing import Any

from stateward.engine.core import doubts, snapshot
from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.errors import EventRefused, MachineChanged, NotStorable
from stateward.engine.core.events import Event, Failed, FailureSource, Timeout
from stateward.engine.core.introspect import name_of
from stateward.engine.core.joins import Joined
from stateward.engine.core.limits import Limits
from stateward.engine.core.log import Log
from stateward.engine.core.machine import Machine
from stateward.engine.core.namesakes import explain_namesake
from stateward.engine.core.records import Origin, Record, RecordKind, Sender, came_from, how_it_came
from stateward.engine.core.run_state import RunState
from stateward.engine.core.schedules import Schedule
from stateward.engine.core.step import GuardRaised
from stateward.engine.core.table import Node, TransitionEffects
from stateward.engine.core.timers import deadline_of, function_of
from stateward.engine.core.validation import accepted, accepts

ToFailed = Callable[[BaseException, FailureSource, str], Failed]
"""Turns an exception, with the kind and name of what raised it, into an event."""

GRACE_STEPS = 25
"""Steps past the limit in which a machine may still degrade or escalate."""


class Recorder:
    """Writes an event down with the row that takes it, and keeps the records that are not stored yet."""

    def __init__(self, machine: Machine, run_state: RunState, limits: Limits, to_failed: ToFailed) -> None:
        self.machine = machine
        self.run_state = run_state
        self.limits = limits
        self.to_failed = to_failed
        self.unsaved: list[tuple[Record, Event]] = []
        self.hooks_due: tuple[tuple[Node, ...], tuple[Node, ...]] = ((), ())
        """The states that this visit exited and entered."""
        self.has_hooks = False
        """Whether this visit begins with state hooks, or with children to cancel."""
        self._snapshot_seq, self._snapshot_was_loaded = 0, False
        self.scratch: dict[int, dict[str, Any]] = {}
        """What each call hook keeps for this run."""
        self.shared_log: Log | None = None
        """In a child that shares its parent's log: what `run.log` is in place of the run's own."""

    def start(self, event: Event, now: float, sender: Sender) -> None:
        table = self.run_state.table
        if not accepts(table.first, type(event)):
            raise EventRefused(
                f"machine {table.name!r} starts in {table.first.name!r}, which takes {accepted(table.first)}, "
                f"not {type(event).__name__}.{explain_namesake(type(event), table.first.accepts)}"
            )
        payload = encode(event, self.limits.payload)
        try:
            detail = self._detail(table.start_effects, event, now)
        except GuardRaised as raised:
            raise raised.error from None
        if sender.earlier_work:
            detail["earlier_work"] = sender.earlier_work
        if sender.round:
            detail["round"] = sender.round
        if sender.ancestors:
            detail["ancestors"] = dict(sender.ancestors)
        if sender.is_spawned:
            detail["spawned"] = True
        self.hooks_due, self.has_hooks = ((), table.first_enters), table.start_effects.has_hooks
        self._write("start", event, payload, now, "outside", sender, target=table.first.name, detail=detail)

    def restore(self, saved: str, upto: int) -> None:
        """Skip ahead to a snapshot, if it fits today's table and is no later than the record numbered `upto`."""
        restored = snapshot.load(self.run_state.table, self.run_state.run, saved)
        if restored and self.run_state.seq < restored.seq <= upto:
            self.run_state, self._snapshot_seq, self._snapshot_was_loaded = restored, restored.seq, True
        self._snapshot_seq = max(self._snapshot_seq, snapshot.skipped_at(saved))

    def replay(self, record: Record) -> None:
        """Apply a stored record. Call `resume` after the last."""
        self.run_state.replay(record)
        snapshot.compact_if_due(self.run_state, record)

    def snapshot_if_due(self, may_be_whole: bool) -> str | None:
        run_state = self.run_state
        if not snapshot.is_due(run_state, self._snapshot_seq, may_be_whole, self._snapshot_was_loaded):
            return None
        self._snapshot_seq, self._snapshot_was_loaded = run_state.seq, False
        return snapshot.dump(run_state)

    def take_unsaved(self, count: int | None = None) -> list[tuple[Record, Event]]:
        """Remove and return the oldest `count` unsaved records, or all of them."""
        unsaved = self.unsaved
        self.unsaved = [] if count is None else unsaved[count:]
        return unsaved if count is None else unsaved[:count]

    def share_log(self, log: Log | None) -> None:
        self.shared_log = log

    def classify_with(self, to_failed: ToFailed) -> None:
        """With `deps_for`, each run has secrets of its own to keep out of its failures."""
        self.to_failed = to_failed

    def resume(self) -> None:
        """After a replay: find the state, its hooks and its timers in today's table."""
        run_state, table = self.run_state, self.run_state.table
        run_state.locate()
        entry = run_state.entry_record
        exits = entry.detail.get("exits", (entry.source,) if entry.source is not None else ())
        enters = entry.detail.get("enters", (entry.target,))
        named = [map(table.name_now, names) for names in (exits, enters)]
        found = [tuple(table.nodes[name] for name in names if name in table.nodes) for names in named]
        self.hooks_due, self.has_hooks = (found[0], found[1]), table.effects_of(*found).has_hooks
        if run_state.ended is None:
            known, run_state.timers = run_state.timers, {}
            for node in run_state.node.self_and_ancestors:
                for label in node.timers:
                    deadline = known.get((node.name, label))
                    if deadline is None:
                        deadline = self._new_deadline(node, label)
                    run_state.timers[node.name, label] = deadline

    def note(self, event: Event, now: float, state: str | None = None, cause: int | None = None) -> Record:
        """Add an event to the log without routing it."""
        payload = encode(event, self.limits.payload)
        return self._write("note", event, payload, now, "activity", cause=cause, source=state)

    def note_any_size(self, event: Event, now: float, detail: dict[str, Any] | None = None) -> None:
        """Note an event of the engine's own, whose parts have each passed the payload limit."""
        self._write("note", event, encode(event, ANY_SIZE), now, "engine", detail=detail)

    def note_request(self, event: Event, now: float, sender: Sender) -> None:
        """Note who asked for something that no row is needed for."""
        self._write("note", event, encode(event, ANY_SIZE), now, "engine", sender)

    def record_unhandled(
        self, event: Event, now: float, origin: Origin, sender: Sender | None = None, why: str = ""
    ) -> None:
        """Record an event that no row can take any more. `why` is for a message, whose sender is not told."""
        try:
            payload = encode(event, self.limits.payload)
        except NotStorable as error:
            event = self.to_failed(error, "engine", self.run_state.state)
            payload = encode(event, ANY_SIZE)
        self._write("late", event, payload, now, origin, sender, detail={"why": why} if why else None)

    def offer(self, event: Event, now: float, marks: dict[str, Any]) -> bool:
        """Route an event of the engine's own, with `marks` in its record's detail. False if no row takes it now."""
        return self._route(event, encode(event, ANY_SIZE), now, "engine", marks=marks)

    def _route(
        self,
        event: Event,
        payload: str,
        now: float,
        origin: Origin,
        sender: Sender | None = None,
        deferred_seq: int | None = None,
        resets_steps: bool = False,
        chosen: bool = False,
        marks: dict[str, Any] | None = None,
    ) -> bool:
        """Record the event with the row that takes it, and return False if none does.

        `deferred_seq` is the record in which the event was deferred, if it was. `chosen` is for a choice's input.
        """
        run_state = self.run_state
        if run_state.steps >= self.limits.steps + GRACE_STEPS and origin != "outside":
            return False
        match = self.machine._stepper.choose(run_state, event, now, sender)
        if match is None:
            return False
        edge = match.edge
        row, target = edge.row, edge.target
        if row.action == "defer":
            if origin != "outside" or deferred_seq is not None:
                return False
            if len(run_state.deferred) >= self.limits.queue:
                raise EventRefused(
                    f"run {run_state.run!r} already holds {len(run_state.deferred):,} deferred events. "
                    "Send it later, or raise Limits(queue=...)."
                )
        detail = self._detail(edge.effects, event, now)
        is_first_visit = row.again and target and target.name not in run_state.work
        if is_first_visit and target and target.kind != "choice" and not accepts(target, type(event)):
            problem = f"{target.name!r} has not been entered before, so again=True has no input for it."
            raise GuardRaised(edge.label) from LookupError(problem)
        if marks:
            detail |= marks
        if match.refused:
            detail["refused"] = match.refused
            if match.spent is not None:
                detail["spent"] = match.spent
        if deferred_seq is not None:
            detail["held"] = deferred_seq
        if resets_steps:
            detail["rested"] = True
        if chosen:
            entry = run_state.entry_record
            detail["chosen"], detail["came_from"] = how_it_came(entry), came_from(entry)
        if type(event) is Joined and not event.ok:
            detail["degraded"] = True
        if target:
            self.hooks_due, self.has_hooks = (edge.exits, edge.enters), edge.effects.has_hooks
        name = target.name if target else None
        is_stopped = origin != "activity" or isinstance(event, Failed)
        notes_doubts = is_stopped and target and run_state.node.state._notes_doubts
        left = doubts.left_by(run_state.log, run_state.work[run_state.state].calls) if notes_doubts else ()
        self._write(row.action, event, payload, now, origin, sender, deferred_seq, name, edge.label, detail)
        for call in () if run_state.ended else left:
            self.note_any_size(call, now)
        return True

    def _detail(self, effects: TransitionEffects, event: Event, now: float) -> dict[str, Any]:
        detail = effects.detail.copy()
        if "exits" in detail:
            detail["exits"], detail["enters"] = detail["exits"][:], detail["enters"][:]
        for node, label in effects.timers:
            detail.setdefault("timers", []).append(
                [node.name, label, self._deadline(node, label, event, now)]
            )
        return detail

    def _deadline(self, node: Node, label: str, event: Event, now: float) -> float:
        run_state, delay = self.run_state, node.timers[label]
        if isinstance(delay, Schedule) and delay.cron:
            # A row that leaves a state and comes straight back must not lose a time that is due.
            due = run_state.timers.get((node.name, label), math.inf)
            if due <= now and event != run_state.timeout_of((node.name, label)):
                return due
        try:
            return deadline_of(delay, run_state.log, event, now, run_state.last_scheduled_with(event))
        except Exception as error:
            raise GuardRaised(name_of(function_of(delay))) from error

    def _repeat_schedule(self, fired: Timeout, now: float, moves: bool, detail: dict[str, Any]) -> None:
        """If a cron schedule has fired and the run is still in its state or group, add its next time to `detail`."""
        run_state, timer = self.run_state, (fired.state, fired.timer)
        schedule = run_state.schedule_of(timer)
        has_left = moves and fired.state in detail.get("exits", (run_state.state,))
        if schedule and schedule.cron and timer in run_state.timers and not has_left:
            deadline = schedule.next_after(max(now, run_state.last_scheduled_with(fired)))
            detail.setdefault("timers", []).append([*timer, deadline])

    def _new_deadline(self, node: Node, label: str) -> float:
        """For a timer that the replay could not set: try once more, on the log as it is now."""
        run_state = self.run_state
        try:
            return self._deadline(node, label, run_state.entry_event, run_state.entry_record.time)
        except GuardRaised as raised:
            why = self.to_failed(raised.error, "guard", raised.name).message
            raise MachineChanged(
                f"{node.name!r} has a new timer, {raised.name!r}, which fails for run {run_state.run!r}: {why}"
            ) from None

    def _write(
        self,
        kind: RecordKind,
        event: Event,
        payload: str,
        now: float,
        origin: Origin,
        sender: Sender | None = None,
        cause: int | None = None,
        target: str | None = None,
        row: str | None = None,
        detail: dict[str, Any] | None = None,
        source: str | None = None,
    ) -> Record:
        """Make a record and apply it. `source` defaults to the current state, and `cause` to the visit's entry."""
        run_state, table = self.run_state, self.run_state.table
        detail = {} if detail is None else detail
        if type(event) is Timeout and origin == "engine" and "chosen" not in detail:
            self._repeat_schedule(event, now, target is not None, detail)
        tag, path = table.registry.name(type(event))
        if path:
            detail["class"] = path
        actor = key = None
        metadata = run_state.metadata
        if sender is not None:
            actor, key = sender.actor, sender.key
            metadata = {**metadata, **sender.metadata} if sender.metadata else metadata
            if sender.via is not None:
                detail["via"] = sender.via
            if sender.chain is not None:
                detail["chain"] = sender.chain
            if sender.run is not None:
                detail["sent_by"] = sender.run
        if run_state.seq:  # the first record has neither
            source, cause = source or run_state.state, cause or run_state.entry_record.seq
        record = Record(
            run_state.run, run_state.seq + 1, now, kind, tag, payload, source, target, row, origin, cause, actor, key,
            metadata, table.fingerprint, detail,
        )  # fmt: skip
        run_state.apply(record, event, True)
        self.unsaved.append((record, event))
        return record
