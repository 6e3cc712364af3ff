"""Replays stored runs on a changed machine. Guards run again; no activity or hook does, and nothing is written."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from stateward.engine.core import snapshot
from stateward.engine.core.builtin import holds
from stateward.engine.core.errors import EventRefused, MachineChanged, StatewardError
from stateward.engine.core.events import Cancelled, Event, Failed, Forked, Timeout
from stateward.engine.core.interpreter import NO_ROW, Interpreter
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import ENDED, Record, Sender, Status
from stateward.engine.core.spawned import END_OF
from stateward.engine.core.step import GuardRaised
from stateward.engine.journal.store import Head, Query
from stateward.engine.runtime.cache import replay
from stateward.engine.runtime.services import Services
from stateward.engine.views.counts import restarted_counts


@dataclass(frozen=True)
class Divergence:
    """The first record at which a run would do otherwise. What would follow it cannot be known."""

    seq: int
    state: str
    event: str
    was: str
    would: str


@dataclass(frozen=True)
class Finding:
    """How one run would fare. Its fields' names are the keys of `stateward diff --format json`."""

    run: str
    status: Status
    state: str
    parting: Divergence | None
    stranded: str | None
    """Why a run that has not ended could not go on."""
    restarted: tuple[str, ...] = ()
    """For a run that has not ended: each `at_most` count that it would lose, in words."""
    approvers: tuple[str, ...] = ()
    """For a call that waits for approval: each step that would be added, in words."""


def review(services: Services, root: str, now: float) -> Iterator[Finding]:
    """A finding for each run of the machine called `root` and for each of their children, oldest first."""
    for head in reversed(services.store.heads(Query(root))):
        stranded, restarted, approvers = (
            (None, (), ()) if head.status in ENDED else _on_resuming(services, head)
        )
        machine = services.machines.get(head.machine, services.machine if head.parent is None else None)
        divergence = _Replay(services, machine, head).first_divergence(now) if machine else None
        yield Finding(head.id, head.status, head.state, divergence, stranded, restarted, approvers)


def _on_resuming(services: Services, head: Head) -> tuple[str | None, tuple[str, ...], tuple[str, ...]]:
    """Why the run would be stranded, if it would, the counts that would restart, and the approvers to be added."""
    try:
        machine = services.definitions.machine_of(head)
        interpreter = replay(services.store, services.definitions.new_interpreter(machine, head.id), head)
    except MachineChanged as error:
        return str(error), (), ()
    run_state = interpreter.run_state
    added = run_state.node.state._steps_added
    steps = (added(run_state.log) if added else None) or ()
    approvers = tuple(f"would also need the approval of {step}" for step in steps)
    return _stranded(interpreter, head), restarted_counts(run_state, services.store), approvers


def _stranded(interpreter: Interpreter, head: Head) -> str | None:
    node = interpreter.run_state.node
    if node.kind == "final":
        return f"{node.name!r} is now final, and a run that is in it already would never end there."
    if head.phase == "settled" and head.takes and interpreter.has_work and node.kind == "working":
        return f"{node.name!r} now has an activity, which `serve` would not start for a run that waits in it."
    if head.status == "waiting" and head.takes and not node.takes:
        return f"it waits for {' or '.join(head.takes)}, and {node.name!r} now takes no outside event."
    if head.awaits > 0 and interpreter.run_state.child_count is None and not interpreter.awaits_external:
        return f"it waits for spawned children, and {node.name!r} now takes no ChildEnded."
    return node.state._why_incompatible(interpreter.run_state.log) if node.state._why_incompatible else None


class _Replay:
    """Writes the run afresh on the new table, from its recorded events, for as long as the two agree."""

    def __init__(self, services: Services, machine: Machine, head: Head) -> None:
        interpreter = services.definitions.new_interpreter(machine, head.id)
        self._services, self._interpreter, self._head = services, interpreter, head
        self._run_state, self._renamed = interpreter.run_state, interpreter.run_state.table.name_now
        self._new_timers: set[tuple[str, str]] = set()
        """The timers that the stored run did not have, or had with another deadline."""

    def first_divergence(self, now: float) -> Divergence | None:
        head, run_state, store = self._head, self._run_state, self._services.store
        # What a fork copied was decided under another id, which guards and jitter may depend on.
        copied = max((r.seq for r in store.read(head.id, 0, head.seq) if holds(r, Forked)), default=0)
        for record, following in pairwise(chain(store.read(head.id, 0, head.seq), [None])):
            assert record is not None
            try:
                if record.seq <= copied:
                    self._copy(record, copied)
                    would = None
                else:
                    would = self._decide(record, following)
            except GuardRaised as raised:
                would = f"fail, as {raised.name} raises {raised.__cause__!r}"
            except StatewardError as error:
                would = f"stop: {error}"
            if would is not None:
                was = _WAS[record.kind].format(record.target)
                return Divergence(record.seq, record.source or "", record.type, was, would)
            self._interpreter.unsaved.clear()
            snapshot.compact_if_due(run_state, record)
        if head.status not in ENDED and (would := self._new_timeout_before(now, None)):
            return Divergence(head.seq + 1, head.state, Timeout.__tag__, "has not come", would)
        return None

    def _copy(self, record: Record, last: int) -> None:
        self._run_state.replay(record)
        if record.seq == last:
            self._interpreter.resume()

    def _decide(self, record: Record, following: Record | None) -> str | None:
        """None if the new table does the same with this record, and else what it would do."""
        interpreter, run_state = self._interpreter, self._run_state
        if record.kind == "note" or not self._was_dispatched(record, following):
            if would := self._new_timeout_before(record.time, None):
                return would
            if END_OF in record.detail and (would := self._end_now_taken(record)):
                return would
            run_state.replay(record)
            return None
        if record.kind != "start" and run_state.node.kind == "choice" and _ends_a_choice(record):
            interpreter.choose(record.time)
            return self._compare(record)
        event = self._event(record)
        sender = Sender.of(record, record.key)
        if record.kind == "start":
            try:
                interpreter.start(event, record.time, sender)
            except StatewardError:
                raise
            except Exception as error:
                raise GuardRaised("a timer") from error
            return self._compare(record)
        own = (event.state, event.timer) if isinstance(event, Timeout) else None
        if would := self._new_timeout_before(record.time, own):
            return would
        was_taken, held, rested = record.row is not None, record.detail.get("held"), "rested" in record.detail
        marks = {END_OF: record.detail[END_OF]} if END_OF in record.detail else None
        if marks and not (interpreter.takes_ends and interpreter.would_take(event, record.time)):
            return "be left for a later state, or only noted"
        try:
            if interpreter._route(
                event, record.payload, record.time, record.origin, sender, held, rested, marks=marks
            ):
                return self._compare(record)
        except (GuardRaised, EventRefused):
            if was_taken:
                raise
        if not was_taken:
            run_state.replay(record)
            return None
        if own is not None:
            return "go on waiting"
        return "be refused" if record.origin == "outside" else "end the run as failed, since no row takes it"

    def _end_now_taken(self, record: Record) -> str | None:
        """What a row would now do with the end of a spawned child, which was only noted."""
        interpreter, spawned = self._interpreter, self._run_state.spawned
        pool = spawned.pools.get(self._renamed(record.data["spawn"])) if spawned else None
        if pool is None or pool.is_left or not interpreter.takes_ends:
            return None
        match = interpreter.would_take(self._event(record), record.time)
        if match is None:
            return None
        return _WOULD[match.edge.row.action].format(match.edge.target and match.edge.target.name)

    def _was_dispatched(self, record: Record, following: Record | None) -> bool:
        """Whether rows were tried for this event. For a "late" one, a due timer or the failure after it shows so."""
        if record.kind == "end":
            return not holds(record, Cancelled)
        if record.kind != "late":
            return True
        if holds(record, Timeout):
            timer = (self._renamed(record.data["state"]), record.data["timer"])
            return (
                self._run_state.timers.get(timer, math.inf) <= record.time
                and not self._interpreter.out_of_steps
            )
        if following is None or not holds(following, Failed) or following.time != record.time:
            return False
        return following.data["kind"] == "bug" and following.data["source"] in ("guard", "engine")

    def _event(self, record: Record) -> Event:
        event = self._services.definitions.decode(record, self._interpreter.machine)
        if not isinstance(event, Timeout):
            return event
        owner, timers = self._renamed(event.state), self._run_state.timers
        # A timer's label is its length or its schedule, so one that was changed has a new label.
        relabelled = [
            key for key in timers if key in self._new_timers and key[0] == owner and timers[key] < math.inf
        ]
        if relabelled and (owner, event.timer) not in timers:
            return self._run_state.timeout_of(min(relabelled, key=timers.__getitem__))
        return event.model_copy(update={"state": owner})

    def _compare(self, record: Record) -> str | None:
        """None if the record just written matches the stored one, and else what the run would do."""
        written = self._interpreter.unsaved[-1][0]
        if (written.kind, written.target) != (record.kind, record.target and self._renamed(record.target)):
            return _WOULD[written.kind].format(written.target)
        if written.detail.get("status") != record.detail.get("status"):
            ending = f"ends as {written.detail['status']}" if "status" in written.detail else "is not final"
            return f"{_WOULD[written.kind].format(written.target)}, which now {ending}"
        had = {(self._renamed(owner), label): at for owner, label, at in record.detail.get("timers", ())}
        for owner, label, at in written.detail.get("timers", ()):
            if had.get((owner, label)) == at:
                self._new_timers.discard((owner, label))
            else:
                self._new_timers.add((owner, label))
        return None

    def _new_timeout_before(self, time: float, other_than: tuple[str, str] | None) -> str | None:
        """What the run would have done instead, if one of `_new_timers` would have moved it before `time`."""
        if not self._new_timers:
            return None
        run_state = self._run_state
        timers = run_state.timers
        while due := [
            key for key in timers if key in self._new_timers and key != other_than and timers[key] < time
        ]:
            key = min(due, key=timers.__getitem__)
            match = self._interpreter.would_take(run_state.timeout_of(key), timers[key])
            if match is not None and match.edge.target is not None:
                return f"have timed out ({key[1]}) and gone to {match.edge.target.name}"
            always_stays = match is not None and match.edge.row.is_certain and not match.refused
            if (schedule := run_state.schedule_of(key)) and schedule.cron and not always_stays:
                timers[key] = schedule.next_after(timers[key])  # a guard may say otherwise next time
            else:
                self._new_timers.discard(key)
        return None


def _ends_a_choice(record: Record) -> bool:
    """Whether it says how a choice went: its input was passed on, no row took that, or a guard raised."""
    if "chosen" in record.detail:
        return True
    return holds(record, Failed) and (record.data["code"] == NO_ROW or record.data["source"] == "guard")


_WOULD = {
    "start": "start in {}",
    "move": "go to {}",
    "stay": "stay",
    "defer": "be deferred",
    "end": "end the run as failed, since no row takes it",
}
_WAS = {
    "start": "started in {}",
    "move": "went to {}",
    "stay": "stayed",
    "defer": "was deferred",
    "note": "was noted",
    "late": "was not taken",
    "end": "ended the run",
}
