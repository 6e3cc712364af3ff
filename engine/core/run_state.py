"""A run's current state, as the fold of its records.

Live runs and replays go through the same `apply`, so a resumed run is by construction what its journal says.
It follows the recorded targets and never evaluates a guard.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from stateward.engine.core import added_timers, child_fold, doubts, work_fold
from stateward.engine.core.attempts import AttemptState
from stateward.engine.core.batches import ChildBatch
from stateward.engine.core.builtin import holds
from stateward.engine.core.code_digests import FoldDigest
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.events import Cancelled, Event, Forked, Resumed, Timeout
from stateward.engine.core.joins import Child, ChildEnded, ChildrenAbandoned, ChildrenStarted
from stateward.engine.core.keys import derive_key
from stateward.engine.core.log import Log
from stateward.engine.core.messages import NOTHING_USED, ONE_CALL, Usage, summed
from stateward.engine.core.passes import WHOLE_RUN, Passes
from stateward.engine.core.prompts import PromptHistory
from stateward.engine.core.records import Record, Status, adds_event
from stateward.engine.core.rules.events import ChildCallsCopied
from stateward.engine.core.rules.ledger import OWN, Ledger
from stateward.engine.core.schedules import Schedule
from stateward.engine.core.shared_log import ChildLogsCopied
from stateward.engine.core.table import Edge, Node, Table
from stateward.engine.core.vocabulary import (
    CallEvent,
    EventSent,
    LLMRequestFailed,
    LLMRequestSent,
    LLMResponseReceived,
)

if TYPE_CHECKING:
    from stateward.engine.core.chains import Chains
    from stateward.engine.core.rounds import Rounds
    from stateward.engine.core.spawned import SpawnedChildren

UNUSED: dict[str, Any] = dict(NOTHING_USED)
_NO_BATCHES: Mapping[int, ChildBatch] = {}
_NO_ANCESTORS: Mapping[str, int] = {}


@dataclass(slots=True, eq=False, repr=False)
class RunState:
    """Everything that a run's next step depends on. Only `apply` and `replay` advance it."""

    table: Table
    run: str
    seq: int = 0
    node: Node = field(init=False)
    state: str = field(init=False)
    entry_record: Record = field(init=False)
    """The record that began this visit."""
    entry_event: Event = field(init=False)
    event: Event = field(init=False)
    """The last event taken."""
    log: Log = field(init=False)
    fold_digest: FoldDigest = field(init=False)
    """A digest of what the declared folds depended on when they began, for the version of a snapshot."""
    path: list[str] | None = field(init=False)
    """The states entered so far, unless the machine has `forever=True`."""
    passes: Passes = field(init=False)
    ended: Status | None = None
    aborted: bool = False
    """Whether it ended by a failure or a cancellation, rather than in a final state."""
    work: dict[str, AttemptState] = field(default_factory=dict)
    activity_done: bool = False
    """Whether this visit's activity has returned."""
    resumes: int = 0
    timers: dict[tuple[str, str], float] = field(default_factory=dict)
    """Deadlines by (state or group, label). A timer that has fired for the last time is at infinity."""
    added_timers: tuple[tuple[str, str], ...] = ()
    """The keys of `timers` that no record set, because the machine gained those timers later."""
    last_scheduled: float = 0.0
    """The latest time for which a timer of `at` has fired."""
    timed_out: str | None = None
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """How often each bounded row was taken, by the scope of its bound and then by row."""
    deferred: dict[int, tuple[Event, Record]] = field(default_factory=dict)
    history: dict[str, str] = field(default_factory=dict)
    turn: int = 0
    steps: int = 0
    degraded: bool = False
    used: dict[str, Any] = field(init=False)
    """The fields of a `Usage`, as a dict because building a model at every call is slow."""
    turn_used: dict[str, Any] = field(init=False)
    created: float = 0.0
    start_tag: str = ""
    """The tag of the first event. Whoever sends another event of that type becomes the `requester`."""
    requester: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    _prompts: PromptHistory | None = None
    ancestors: Mapping[str, int] = field(default_factory=lambda: _NO_ANCESTORS)
    """For each machine that contains itself: how many of its runs were above this one at its start."""
    child_count: int | None = None
    children: dict[int, Child] = field(default_factory=dict)
    uncopied: dict[int, ChildBatch] = field(default_factory=dict)
    """By visit: the children that share this run's log, and whose events are not in it yet."""
    ledger: Ledger | None = None
    """What the rules on tools are judged by, if the table has any."""
    unreported: Mapping[int, ChildBatch] = field(default_factory=lambda: _NO_BATCHES)
    """By visit: the children whose calls are not in the ledger yet."""
    entered_in_original: int = 0
    """In a fork: a visit whose state hooks the original ran, by the `seq` of the record that began it."""
    spawned: "SpawnedChildren | None" = None
    """None unless the machine or a descendant has a `Spawn`."""
    rounds: "Rounds | None" = None
    """None unless the machine can send work back, or the run is a child of work that has been."""
    is_spawned: bool = False
    """Whether a `Spawn` started this run."""
    chains: "Chains | None" = None
    """None until the run sends a message, or one moves it."""

    def __post_init__(self) -> None:
        table = self.table
        self.log, self.fold_digest = Log(self.run, table.keep, table.folds), table.fold_digest()
        self.path, self.passes = None if table.keep else [], Passes(table.keep)
        self.used = self.turn_used = UNUSED
        if table.rulebook and table.rulebook.judged:
            self.ledger = Ledger(table.rulebook)
        if table.sent_back:
            self.track_rounds()
        if table.spawns:
            self.track_spawned()

    def track_spawned(self) -> "SpawnedChildren":
        from stateward.engine.core.spawned import SpawnedChildren

        self.spawned = SpawnedChildren()
        return self.spawned

    def track_rounds(self) -> "Rounds":
        from stateward.engine.core.rounds import Rounds

        self.rounds = self.rounds or Rounds()
        return self.rounds

    @property
    def prompts(self) -> PromptHistory:
        """Made on first use, which saves 400 bytes in a run that asks no model."""
        if self._prompts is None:
            self._prompts = PromptHistory()
        return self._prompts

    @property
    def turn_usage(self) -> Usage:
        """What it has used since the last outside event."""
        return Usage(**self.turn_used)

    @property
    def has_spawned(self) -> bool:
        """Whether it has spawned children whose ends are not in its log yet."""
        return self.spawned is not None and bool(self.spawned.pools)

    @property
    def may_have_children(self) -> bool:
        """False if it surely has no child that is unfinished."""
        return self.node.kind == "each" or self.has_spawned

    @property
    def chain_of_children(self) -> dict[str, Any] | None:
        """The chain of messages that a child started now would be part of."""
        return self.chains.current if self.chains else None

    def was_renewed_by(self, record: Record) -> bool:
        """Whether an outside event, which has just been applied, started the run's limits afresh."""
        return "chain" not in record.detail or (
            self.chains is not None and self.chains.renewed_at == record.seq
        )

    def start_chains(self, stored: dict[str, Any] | None = None) -> "Chains":
        from stateward.engine.core.chains import Chains

        self.chains = self.chains or Chains(**(stored or {}))
        return self.chains

    def set_ancestors(self, ancestors: Mapping[str, int]) -> None:
        self.ancestors = ancestors
        if self.ledger is not None:
            self.ledger = replace(self.ledger, level=ancestors.get(self.table.name, 0))

    def taken(self, edge: Edge) -> int:
        scope, counter = self.counter_for(edge)
        counts = self.counts.get(scope)
        return counts.get(counter, 0) if counts else 0

    def counter_for(self, edge: Edge) -> tuple[str, str]:
        """Where a bounded row is counted: its keys in `counts`, outer and inner."""
        owner = edge.owner
        whose = edge.effects.detail.get("revises", owner.name)
        return work_fold.scope_key(edge.row.per, whose), work_fold.counter_key(
            owner.name, owner.keys[edge.label]
        )

    def counter_of(self, record: Record) -> tuple[str, str]:
        """As `counter_for`, from a record that an earlier version of the table may have written."""
        detail, key = record.detail, record.row or ""
        owner = self.table.name_now(detail.get("owner", record.source or ""))
        if "counter" in detail:
            # Guards made in a loop are keyed by their place in it. If that has changed, follow the label.
            node = self.table.nodes.get(owner)
            key = node.keys[key] if node and key in node.keys else detail["counter"]
        whose = self.table.name_now(detail["revises"]) if "revises" in detail else owner
        return work_fold.scope_key(detail["per"], whose), work_fold.counter_key(owner, key)

    def schedule_of(self, timer: tuple[str, str]) -> Schedule | None:
        """The schedule of a key of `timers`, if today's table sets that timer with `at`."""
        node = self.table.nodes.get(timer[0])
        delay = node.timers.get(timer[1]) if node else None
        return delay if isinstance(delay, Schedule) else None

    def timeout_of(self, timer: tuple[str, str]) -> Timeout:
        """The event with which a running timer fires."""
        schedule = self.schedule_of(timer)
        scheduled = schedule.as_datetime(self.timers[timer]) if schedule else None
        return Timeout(state=timer[0], timer=timer[1], scheduled=scheduled)

    def replay(self, record: Record) -> None:
        if record.seq == 1:
            self.fold_digest = self.table.fold_digest()  # trying a snapshot may have refreshed it
        if record.kind == "late" and not holds(record, Timeout):
            self.seq, self.timed_out = record.seq, None
            self.deferred.pop(record.detail.get("held", 0), None)
            return
        event = self.table.registry.event_of(record)
        if self.added_timers and type(event) is Timeout and record.fingerprint != self.table.fingerprint:
            added_timers.skip_added_schedules(self, event)
        if record.target is None or record.fingerprint == self.table.fingerprint:
            self.apply(record, event)
            return
        added = added_timers.timers_added_since(self, record, event)
        self.apply(record, event)
        if not self.ended:
            self.timers |= added

    def last_scheduled_with(self, event: Event) -> float:
        """What `last_scheduled` is once this event has been applied."""
        if type(event) is Timeout and event.scheduled is not None:
            return max(self.last_scheduled, event.scheduled.timestamp())
        return self.last_scheduled

    def locate(self) -> None:
        """After a replay: find the recorded state in today's table."""
        if self.state not in self.table.nodes or self.table.nodes[self.state].kind in ("group", "anywhere"):
            raise MachineChanged(
                f"run {self.run!r} is in {self.state!r}, which machine {self.table.name!r} no longer has. "
                f'If it was renamed, pass Machine(renamed={{{self.state!r}: "new name"}}).'
            )
        self.node = self.table.nodes[self.state]
        if self.spawned is not None:
            self.spawned.require_states(self)

    def apply(self, record: Record, event: Event, is_new: bool = False) -> None:
        """Fold in one record. If it `is_new`, also decide which work it redoes, and add that to its `detail`."""
        self.seq = record.seq
        kind, detail = record.kind, record.detail
        if self.ledger is not None and adds_event(record):
            if type(event) is ChildCallsCopied:
                child_fold.take_calls(self, self.ledger, record, event)
                for check in doubts.checks(self.log):  # a child's call may be checked before it is copied
                    self.ledger.take(OWN, "noted", type(check), check)
            else:
                self.ledger.take(OWN, "noted" if kind == "note" else "taken", type(event), event)
        if kind == "note":
            if self.spawned is not None and self.spawned.take_note(self, record, event):
                return
            if type(event) is ChildLogsCopied:
                child_fold.take_logs(self, record, event)
            self.log._add(record.seq, record.time, event)
            self._note(record, event)
            if self.rounds is not None:
                self.rounds.take_note(self, record, event)
            return
        if kind == "defer":
            self.deferred[record.seq] = (event, record)
            return
        if type(event) is Timeout and "chosen" not in detail:
            self._timer_fired(record, event)
        if kind == "late":
            self.timed_out = None
            self.deferred.pop(detail.get("held", 0), None)
            return
        if "chosen" not in detail:
            self.log._add(record.seq, record.time, event)
        self.event = event
        if record.origin == "outside":
            self._begin_turn(record)
        if detail:
            self._apply_detail(record)
        if kind == "stay":
            self.activity_done = self.activity_done or record.origin == "activity"
        elif kind == "end":
            self.ended, self.aborted = "cancelled" if isinstance(event, Cancelled) else "failed", True
            self.timers.clear()
        else:
            self._move(record, event, is_new)
        if self.spawned is not None:
            self.spawned.take_row(self, record, event)

    def _timer_fired(self, record: Record, event: Timeout) -> None:
        timer = (self.table.name_now(event.state), event.timer)
        # An activity may return the `Timeout` that it was given, which must not stop a schedule that is set again.
        if timer not in self.timers or (event.scheduled is not None and record.origin != "engine"):
            return
        self.timers[timer], self.last_scheduled = math.inf, self.last_scheduled_with(event)
        if record.target is None:  # a move sets its timers later, once it has left its states
            self._set_timers(record.detail.get("timers", ()))

    def _set_timers(self, recorded: Sequence[Sequence[Any]]) -> None:
        for owner, label, deadline in recorded:
            self.timers[timer := (self.table.name_now(owner), label)] = deadline
            if self.chains and not ((schedule := self.schedule_of(timer)) and schedule.cron):
                self.chains.timer_set(*timer)  # a schedule's times do not depend on any message

    def _begin_turn(self, record: Record) -> None:
        if record.kind == "start":
            self.created, self.start_tag = record.time, record.type
        if record.type == self.start_tag:
            self.requester = record.actor
        self.metadata = record.metadata
        self.timed_out, chain = None, record.detail.get("chain")
        if chain is None or (record.kind != "stay" and self.start_chains().join(self.run, chain, record.seq)):
            self.steps, self.turn_used = 0, UNUSED
        if chain is None and self.chains:
            self.chains.leave()
        if record.kind == "move":
            self.turn += 1
            self.counts = {"run": self.counts["run"]} if "run" in self.counts else {}

    def _apply_detail(self, record: Record) -> None:
        detail = record.detail
        if "per" in detail:
            scope, counter = self.counter_of(record)
            counts = self.counts.setdefault(scope, {})
            counts[counter] = counts.get(counter, 0) + 1
        if "held" in detail:
            self.deferred.pop(detail["held"], None)
        if "degraded" in detail:
            self.degraded = True

    def _move(self, record: Record, event: Event, is_new: bool) -> None:
        detail, renamed = record.detail, self.table.renamed
        assert record.target is not None
        target = renamed.get(record.target, record.target)
        if record.kind == "move":
            self._leave_state(record, event, target, is_new)
        else:
            self._start(record, target)
        if self.passes.open or "enters" in detail:
            work_fold.begin_work_in_group(self, record, event, target, is_new)
        else:
            work_fold.begin_work(self, record, event, target)
        if self.rounds is not None:
            self.rounds.enter(self, record)
        if "timers" in detail:
            self._set_timers(detail["timers"])
        self.state, self.entry_record, self.entry_event = target, record, event
        self.activity_done, self.resumes, self.ended, self.aborted = False, 0, detail.get("status"), False
        if self.ended:
            self.timers.clear()
        if self.child_count is not None:
            self.child_count, self.children = None, {}
        if self.path is not None:
            self.path.append(record.target)
        if target in self.table.nodes:
            self.node = self.table.nodes[target]

    def _start(self, record: Record, first: str) -> None:
        """Take in what a child's first record says of the run above it."""
        detail = record.detail
        self.is_spawned = "spawned" in detail
        if "ancestors" in detail:
            self.set_ancestors(detail["ancestors"])
        if "round" in detail:
            self.track_rounds().restore({WHOLE_RUN: detail["round"]}, self.table, self.run)
        if "earlier_work" in detail:
            work_fold.take_earlier_work(self, detail["earlier_work"], first)

    def _leave_state(self, record: Record, event: Event, target: str, is_new: bool) -> None:
        detail, source = record.detail, self.state
        work_fold.end_work(self, record, event)
        if record.origin != "outside":
            self.steps += 1
        if type(event) is Timeout and "chosen" not in detail:
            self.timed_out = source
            if "rested" in detail:
                self.steps, self.turn_used = 0, UNUSED
            if self.chains and record.origin == "engine" and self.node.role != "retry":
                owner, id = self.table.name_now(event.state), derive_key(self.run, record.seq)
                self.chains.timer_fired(owner, event.timer, id, record.time)
        if self.timers or "exits" in detail:
            last = self.table.name_now(detail.get("came_from", source))
            self._exit(detail.get("exits", (source,)), last)
        if self.rounds is not None or "revises" in detail:
            self.track_rounds().leave(self, record, event, target)
            if is_new and self.track_rounds().gives_up(self):
                detail["degraded"] = self.degraded = True

    def names_now(self, recorded: Sequence[str]) -> Sequence[str]:
        return list(map(self.table.name_now, recorded)) if self.table.renamed else recorded

    def _exit(self, exits: Sequence[str], last: str) -> None:
        """Stop the timers of `exits`, a state and the groups around it, and make `last` those groups' history."""
        left = self.names_now(exits)
        if self.timers:
            self.timers = {key: at for key, at in self.timers.items() if key[0] not in left}
        for group in left[1:]:
            self.history[group] = last

    def _note(self, record: Record, event: Event) -> None:
        if isinstance(event, CallEvent):
            if work := self.work.get(self.table.name_now(record.source or "")):
                work.record_call(event)
            if type(event) is LLMRequestSent:
                self.prompts.add(event)
                self.add_usage(ONE_CALL)
            elif type(event) is LLMResponseReceived or type(event) is LLMRequestFailed:
                self.add_usage(event.usage)
            elif type(event) is EventSent:
                self.start_chains().count_sent(event.chain)
        elif isinstance(event, ChildEnded):
            child_fold.take_end(self, event)
        elif isinstance(event, ChildrenStarted) and event.spawn:
            # An earlier version of the machine had a `Spawn`.
            self.track_spawned().take_note(self, record, event)
        elif isinstance(event, ChildrenStarted):
            child_fold.take_start(self, event)
        elif isinstance(event, ChildrenAbandoned):
            self.add_usage(event.usage)
        elif isinstance(event, Resumed):
            self.resumes += 1
            self.work[self.state].before_crash = frozenset(self.work[self.state].calls)
        elif isinstance(event, Forked):
            self._take_fork(record, event)

    def _take_fork(self, record: Record, event: Forked) -> None:
        """The records so far were copied from another run, and the work that they began keeps that run's keys."""
        works = [*self.work.values(), *self.passes.works()]
        for begun in works if event.at else ():  # with nothing copied, the work is the fork's own
            begun.keep_keys_of(event.run)
        waiting = (*self.uncopied.values(), *self.unreported.values())
        for batch in (*waiting, *(batch for begun in works for batch in begun.batches)):
            batch.fork(event.run)
        if "entered" in record.detail:
            self.entered_in_original = self.entry_record.seq
        if "call" in record.detail:
            self.work[self.state].await_replacement(record.detail["call"])
        # A fork's timers have as long left as the original's had at that point, but 09:00 is still 09:00.
        shift = record.detail["shift"]
        self.timers = {key: at if self.schedule_of(key) else at + shift for key, at in self.timers.items()}

    def add_usage(self, usage: Usage) -> None:
        total = summed(self.used, usage)
        self.turn_used = total if self.turn_used is self.used else summed(self.turn_used, usage)
        self.used = total
