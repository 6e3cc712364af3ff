"""A playback in which every call is answered from the recording, and which stops at the first difference.

Each run follows its stored run step by step. This module holds it to that: it sends the events, fires the timers, and
compares each step. `recorded_calls.py` and `recorded_work.py` do the same for calls and for activities.
"""

import contextlib
import dataclasses
import functools
import math
from typing import Any

from stateward.diagrams.differences import Difference
from stateward.engine.core.builtin import holds
from stateward.engine.core.codec import ANY_SIZE, encode
from stateward.engine.core.errors import EventRefused, StatewardError
from stateward.engine.core.events import Cancelled, Event, Failed
from stateward.engine.core.joins import ChildrenStarted, Joined
from stateward.engine.core.machine import Machine
from stateward.engine.core.records import Record, RecordKind, Sender
from stateward.engine.core.run_state import RunState
from stateward.engine.core.table import Node
from stateward.engine.core.vocabulary import Approve, Reject, Respond
from stateward.engine.runtime.envelope import Envelope
from stateward.engine.testing.evaluation import recorded_calls, recorded_work
from stateward.engine.testing.evaluation.comparing import difference
from stateward.engine.testing.evaluation.following import CUE, Follower
from stateward.engine.testing.evaluation.played import OpenCall, PlayedContext, PlayedInterpreter, Work
from stateward.engine.testing.evaluation.recording import is_dismissal, is_sent, is_timer
from stateward.engine.testing.evaluation.track import Track

_NEVER = 365 * 86_400.0
_WITHOUT_A_MOVE = {"stay": "leaves it there", "defer": "is deferred", "end": "ends the run"}


class RecordedPlayback(Follower):
    """Sends each run its stored events when their turns come, and compares the steps that it takes."""

    def new_interpreter(self, machine: Machine, run_state: RunState) -> PlayedInterpreter:
        return _FollowingInterpreter(self, machine, run_state)

    async def direct(self) -> None:
        # A turn runs out of time only where the stored one did.
        self.services.definitions.turn_seconds = math.inf
        for track in self.tracks.values():
            if track.stored.copied:
                track.deadlines.update(self.interpreter_of(track.id).run_state.timers.values())
            if cues := list(track.stored.cues()):
                self.in_background(functools.partial(self._give_cues, track, cues))
        await self.turns.conduct(lambda: self.is_over, self._is_complete, self.recording.ended)
        behind = [
            (step.time, -track.id.count("/"), id)
            for id, track in self.tracks.items()
            if (step := track.next_step)
        ]
        for track in self.tracks.values():
            if track.next_step is None and track.taken and not track.is_beyond:
                self.require_calls(track, math.inf)
        for _, _, id in sorted(behind):
            self._diverge_at_missed_step(self.tracks[id])

    async def around(self, call: OpenCall, proceed: Work) -> Any:
        if call.point in ("model", "tool"):
            return await recorded_calls.around(self, call, proceed)
        return await recorded_work.around(self, call, proceed)

    async def within(self, call: OpenCall, proceed: Work) -> Any:
        if call.point in ("model", "tool"):
            return await recorded_calls.within(self, call, proceed)
        return await recorded_work.within(self, call, proceed)

    async def answer(self, call: OpenCall, really: Work) -> Any:
        return await recorded_calls.answer(self, call, really)

    def note(self, run: PlayedContext, event: Event, cause: int | None) -> Record | None:
        return recorded_calls.note(self, run, event, cause)

    async def send(self, run: PlayedContext, to: str, event: Event, really: Work) -> None:
        await recorded_work.send(self, run, to, event, really)

    def compare_step(self, track: Track, record: Record, interpreter: PlayedInterpreter) -> None:
        step = track.next_step
        if is_dismissal(record) and not (step and is_dismissal(step)):
            return track.go_beyond()  # the stored child got further before the news reached it
        if step is None:
            if track.is_beyond or not track.stored.is_at_rest:
                return track.go_beyond()
            return self.diverge_at(track, f"The stored run stopped here. Now {_told(record)}", None, record)
        is_new_failure = holds(record, Failed) and record.data["message"] != step.data.get("message")
        if not is_new_failure and (
            step.target is not None or step.kind == "end" or step.origin == "activity"
        ):
            self.require_calls(track, step.seq)
        if is_dismissal(step) and not is_dismissal(record):
            return None  # the stored child was dismissed before it got this far
        if step.type == record.type or step.origin == record.origin == "activity":
            if not (is_sent(step) or is_timer(step)) and (
                found := self.difference_of_events(track, step, record)
            ):
                return self.diverge_at(track, found, step, record)
        target = step.target and interpreter.run_state.table.name_now(step.target)
        if (step.type, step.kind, target, _ending(step)) != (
            record.type,
            record.kind,
            record.target,
            _ending(record),
        ):
            return self.diverge_at(
                track, f"In the stored run {_told(step)}. Now {_told(record)}", step, record
            )
        return track.advance(record.seq)

    def difference_of_events(self, track: Track, step: Record, record: Record) -> Difference | None:
        if step.type == record.type and step.payload == record.payload:
            return None
        stored = step
        # Compare the stored event as today's class reads it, with any fields that the class has gained.
        with contextlib.suppress(StatewardError):
            stored = dataclasses.replace(step, payload=encode(self.event_of(track.stored, step), ANY_SIZE))
        return difference(stored, record, self.allowance(track))

    def compare_children(self, track: Track, record: Record) -> None:
        stored = next(iter(track.visit.notes(ChildrenStarted.__tag__)), None)
        for index in range(len(record.data["inputs"])):
            self.track_of(f"{track.id}/{record.cause}.{index}")  # so that its stored id is known from now on
        if stored is not None and (then := len(stored.data["inputs"])) != (now := len(record.data["inputs"])):
            self.diverge_at(track, f"The stored run started {then:,} children. Now it starts {now:,}", stored)

    def _is_complete(self) -> bool:
        return all(track.next_step is None for track in self.tracks.values())

    async def _give_cues(self, track: Track, cues: list[Record]) -> None:
        for cue in cues:
            await track.reach(cue)
            await self.turn(track, cue, CUE)
            is_step, refusals = cue.kind not in ("late", "note"), list[str]()
            if track.is_beyond or (is_step and track.has_passed(cue)):
                continue
            self.in_background(functools.partial(self._give, track, cue, refusals))
            await self.turn(track, cue, CUE)
            track.firing = None
            if is_step and not track.has_passed(cue):
                self._diverge_at_missed_step(track, *refusals)

    async def _give(self, track: Track, cue: Record, refusals: list[str]) -> None:
        if is_timer(cue):
            track.firing = cue
            await self.backend.run_until_idle(track.id, envelope=Envelope(Event(), "", Sender(), "wake"))
            return
        event = self.event_of(track.stored, cue)
        if isinstance(event, Approve | Reject | Respond) and event.call in self.tracks:
            event = event.model_copy(update={"call": self.tracks[event.call].id})
        try:
            await self.deliver(track.id, event, cue)
        except EventRefused as refusal:
            refusals.append(str(refusal))

    def _diverge_at_missed_step(self, track: Track, refusal: str = "") -> None:
        """Nothing more happens, and the run has not taken its next step."""
        step = track.next_step
        if (
            step is None
            or is_dismissal(step)
            or (step.kind == "start" and is_dismissal(track.stored.steps[-1]))
        ):
            return
        self.require_calls(track, step.seq)
        if refusal:
            now = f"Now it is refused: {refusal.removesuffix('.')}"
        else:
            now = "Now no timer fires by then" if is_timer(step) else "Now that does not happen"
        self.diverge_at(track, f"In the stored run {_told(step)}. {now}", step)


class _FollowingInterpreter(PlayedInterpreter):
    """Takes each step at the stored step's time and under its number, and fires a timer when the stored one fired."""

    def __init__(self, playback: RecordedPlayback, machine: Machine, run_state: RunState) -> None:
        super().__init__(playback, machine, run_state)
        self._follower, self._track = playback, playback.track_of(run_state.run)

    @property
    def deadline(self) -> float | None:
        due, track = super().deadline, self._track
        if due is None or (track is not None and not track.is_beyond and due not in track.deadlines):
            return due
        if track is not None and track.firing is not None and due <= track.firing.time:
            return min(due, self._follower.services.now())
        return max(due, self._follower.recording.ended) + _NEVER

    @property
    def takes_ends(self) -> bool:
        """A spawned child's end is offered where the stored run heard of it, however long ago the child ended."""
        track, spawned = self._track, self.run_state.spawned
        if not super().takes_ends or track is None or spawned is None or track.next_step is None:
            return super().takes_ends
        held = [
            (self._heard_at(track, step), step, pool) for pool in spawned.pools.values() for step in pool.held
        ]
        if not held:
            return True
        seq, step, pool = min(held, key=lambda each: each[0])
        pool.held.move_to_end(step, last=False)
        return seq <= track.next_step.seq

    @property
    def awaits_spawned(self) -> bool:
        spawned = self.run_state.spawned
        return spawned is not None and super().takes_ends and spawned.alive > 0

    def _heard_at(self, track: Track, step: str) -> float:
        child = self._follower.track_of(f"{track.id}/{step}")
        return track.stored.ends_heard.get(child.stored.id.rpartition("/")[2] if child else step, math.inf)

    def fire_timer(self, now: float) -> None:
        if self._track is not None and self._track.firing is not None:
            now, self._track.firing = self._track.firing.time, None
        super().fire_timer(now)

    def start(self, event: Event, now: float, sender: Sender) -> None:
        super().start(event, self._time_of(event, now), sender)

    def cancel(self, event: Cancelled, now: float, sender: Sender) -> None:
        super().cancel(event, self._time_of(Cancelled(), now), sender)

    def complete_activity(self, result: object, now: float) -> None:
        """A result that is as the stored one is replaced by it, so that times and a breaker's evidence are exact."""
        track, step = self._track, self._track and self._track.next_step
        if track and step and isinstance(result, Event) and step.origin == "activity":
            if step.type == result.__tag__ and not isinstance(result, Joined):
                with contextlib.suppress(StatewardError):
                    new = dataclasses.replace(step, payload=encode(result, ANY_SIZE))
                    is_same_code = not isinstance(result, Failed) or result.code == step.data.get("code")
                    has_other_ids = any(id in new.payload for id in self._follower.renamed)
                    if new.payload != step.payload and is_same_code and not has_other_ids:
                        if self._follower.difference_of_events(track, step, new) is None:
                            result = self._follower.event_of(track.stored, step)
        super().complete_activity(result, now)

    def _route(self, event: Event, payload: str, now: float, *args: Any, **kwargs: Any) -> bool:
        return super()._route(event, payload, self._time_of(event, now), *args, **kwargs)

    def _deadline(self, node: Node, label: str, event: Event, now: float) -> float:
        """A backoff lasts as long as it did, whatever its jitter would be now."""
        step = self._track.next_step if self._track else None
        if node.role == "retry" and step is not None:
            for owner, _, deadline in step.detail.get("timers", ()):
                if self.run_state.table.name_now(owner) == node.name:
                    return float(deadline)
        return super()._deadline(node, label, event, now)

    def _write(self, kind: RecordKind, *args: Any, **kwargs: Any) -> Record:
        track, playback = self._track, self._follower
        if track is None or playback.is_over:
            return super()._write(kind, *args, **kwargs)
        if kind == "move" and (step := track.next_step) is not None:
            self._pad(track, step.seq - 1)
        record = super()._write(kind, *args, **kwargs)
        if kind not in ("note", "late"):
            playback.compare_step(track, record, self)
            self._hold_back_hooks()
        elif record.type == "LLMRequestSent":
            track.messages += record.data["new"]
        elif holds(record, ChildrenStarted) and not track.is_beyond:
            playback.compare_children(track, record)
        return record

    def _pad(self, track: Track, count: int) -> None:
        """Make up for the stored notes that a playback does not write, since keys and children's ids derive from `seq`.

        The filler is of the kind "late", which changes nothing in a run.
        """
        if self.run_state.seq >= count:
            return
        spare = [r for r in track.visit.records if r.kind in ("note", "late") and r.seq not in track.matched]
        for stored in spare[self.run_state.seq - count :]:
            record = dataclasses.replace(
                stored, run=self.run_state.run, seq=self.run_state.seq + 1, kind="late"
            )
            self.run_state.apply(record, Event())
            self.unsaved.append((record, Event()))
            self._follower.wrote(self, record)

    def _time_of(self, event: Event, now: float) -> float:
        step = self._track and self._track.next_step
        return step.time if step and step.type == event.__tag__ else now


def _ending(record: Record) -> tuple[object, bool]:
    return record.detail.get("status"), "degraded" in record.detail


def _told(record: Record) -> str:
    """A step in words, such as "Approve leads to 'ship'"."""
    event = record.type
    if holds(record, Failed):
        event = f"Failed ({record.data['kind']}: {record.data['message'][:120]})"
    if record.target is None:
        return f"{event} {_WITHOUT_A_MOVE[record.kind]}"
    status, degraded = _ending(record)
    marks = ", ".join(filter(None, (str(status or ""), "degraded" * degraded)))
    return f"{event} leads to {record.target!r}{f' ({marks})' if marks else ''}"
