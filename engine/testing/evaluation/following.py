"""What the parts of a recorded playback share: each run's track, the turns, and the ways to report a difference."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from stateward.diagrams.differences import Difference
from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import CHILD_STEP, visit_and_index
from stateward.engine.core.events import Failed
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import ToolCallFailed
from stateward.engine.correction.events import Health, Observed
from stateward.engine.testing.evaluation.causes import cause_of
from stateward.engine.testing.evaluation.comparing import Allowance, difference, whole_prompt
from stateward.engine.testing.evaluation.playback import NEEDS_ASYNCIO, Playback, Subject, needs_asyncio
from stateward.engine.testing.evaluation.played import OpenCall, PlayedContext, hang
from stateward.engine.testing.evaluation.recording import Recording, StoredCall, Unreplayable, is_own_result
from stateward.engine.testing.evaluation.track import Doubt, Track

CUE, REFUSAL = 1, 2
"""Ranks of turns. At one instant work goes first, then events are sent, and last a rule refuses what it refused."""


class Follower(Playback):
    """A playback whose runs follow their stored runs."""

    def __init__(self, subject: Subject, recording: Recording, is_stopped: Callable[[], bool]) -> None:
        self.tracks = {id: Track(run) for id, run in recording.runs.items()}
        """By the stored run's id."""
        self.renamed: dict[str, str] = {}
        """The stored id of each child that has another, because today's code writes more notes before starting it."""
        self.open_calls: dict[tuple[str, str], OpenCall] = {}
        """By run and key: the calls whose results are still to be journalled."""
        self._by_id: dict[str, Track | None] = {recording.top.id: self.tracks[recording.top.id]}
        super().__init__(subject, recording, is_stopped)

    def let_go(self) -> None:
        super().let_go()
        self.open_calls.clear()

    def track_of(self, id: str) -> Track | None:
        """The track of a run of the playback, unless the stored run never got as far as starting it."""
        if id not in self._by_id:
            above, _, step = id.rpartition("/")
            parent, track = self.track_of(above) if CHILD_STEP.fullmatch(f"/{step}") else None, None
            if parent is not None:
                visit, index = visit_and_index(step)
                seq = parent.stored_seqs.get(visit, visit if visit <= parent.stored.copied else 0)
                track = self.tracks.get(f"{parent.stored.id}/{seq}.{index}")
            if track is not None and track.id != id:
                self.renamed[id], track.id = track.id, id
            self._by_id[id] = track
        return self._by_id[id]

    async def followed(self, run: PlayedContext) -> Track:
        """The run's track. If the recording does not say what it did next, this waits for ever."""
        track = self.track_of(run.id)
        if track is None or track.is_beyond or self.is_over:
            await hang()
        return track

    async def turn(self, track: Track, record: Record | None, rank: int = 0, *, before: bool = False) -> None:
        """Wait until a stored record's turn, or just `before` it. None stands for the end of the recording."""
        seq, time = (record.seq, record.time) if record else (math.inf, self.recording.ended)
        await self.turns.wait(track.stored.id, seq - 0.5 * before, time, rank)

    def seed_of_keys(self, run: str, seq: int) -> tuple[str, int]:
        track = self._by_id.get(run)
        return (track.stored.id, track.stored_seqs.get(seq, seq)) if track else (run, seq)

    def read_clock(self, run: PlayedContext) -> float:
        if (track := self.track_of(run.id)) is None:
            return self.services.now()
        track.has_read_clock = True
        began, ended = self._span(track)
        return min(max(self.services.now(), began), ended)

    def health(self, run: PlayedContext, found: Health) -> Health:
        if (track := self.track_of(run.id)) is None:
            return found
        stored = (
            Observed.model_validate_json(note.payload).health for note in track.unmatched_notes("Observed")
        )
        same = (each for each in stored if (each.dependency, each.within) == (found.dependency, found.within))
        if (health := next(same, None)) is None:
            track.doubt = Doubt(
                f"{run.state!r} calls observe(), and the stored run has no record of that.", "any"
            )
        return health or found

    def allowance(self, track: Track) -> Allowance:
        began, ended = self._span(track)
        return Allowance(began, ended - began + 1e-3 if track.has_read_clock else 0.0, self.renamed)

    def is_cut_short(self, track: Track) -> bool:
        """Whether the stored run's work here was stopped, so that it may not have made all its calls."""
        end = track.end
        if track.is_working:
            return not is_own_result(end)
        return not track.stored.is_at_rest if end is None else end.kind == "end" and end.origin == "outside"

    def request_data(self, track: Track, call: StoredCall) -> dict[str, Any]:
        is_prompt = call.point == "model" and call.request is not None
        return whole_prompt(call.asked, track.stored.messages) if is_prompt else call.asked

    def missing_call(self, track: Track, before: float) -> StoredCall | None:
        """The first call that the stored run made in this visit, before some `seq`, and that has not been made."""
        made = (call for call in track.visit.calls if call.request and call.request.seq < before)
        return next((call for call in made if call.first.seq not in track.matched), None)

    def require_calls(self, track: Track, before: float) -> None:
        if call := self.missing_call(track, before):
            found = difference(call.request, None, Allowance(), self.request_data(track, call))
            self.diverge_at(track, found or "", call.request)
        for record in track.visit.records:
            if record.kind == "note" and record.type in _OTHER_CALLS and record.seq < before:
                if record.seq not in track.matched:
                    self.diverge_at(
                        track,
                        f"Only the stored run {in_words(record.type, record.data)}",
                        record,
                        kind="call",
                    )

    def diverge_at(
        self,
        track: Track,
        what: Difference | str,
        stored: Record | None = None,
        new: Record | None = None,
        kind: str | None = None,
    ) -> None:
        """Report a difference, unless it shows only that the run cannot be played."""
        if reason := self.excuse(track, new):
            self.give_up(Unreplayable(reason))
            return
        found = track.divergence(what, stored, new, kind)
        if isinstance(what, Difference) and (records := self.records.get(track.id)):
            if cause := cause_of(what, track, records):
                found = dataclasses.replace(found, summary=f"{cause}. {what}", _cause=cause)
        self.diverge(found)

    def excuse(self, track: Track, new: Record | None) -> str:
        """Why a difference that shows in this record is not the code's, if it is not."""
        failure = new.data if new is not None and (holds(new, Failed) or holds(new, ToolCallFailed)) else {}
        if needs_asyncio(failure):
            return NEEDS_ASYNCIO
        if failure.get("message", "").endswith("which this one was forked from, has been deleted."):
            return "the run that it was forked from has been deleted."
        return (
            track.doubt.reason if track.doubt and track.doubt.explains in ("any", failure.get("kind")) else ""
        )

    def _span(self, track: Track) -> tuple[float, float]:
        visit = track.visit
        return visit.entry.time, (track.end or (visit.records or [visit.entry])[-1]).time


_OTHER_CALLS = ("MemoryRead", "MemoryWritten", "EventSent")


def in_words(tag: str, data: dict[str, Any]) -> str:
    if tag == "EventSent":
        return f"sends {data['type']} {str(data['data'])[:100]} to {data['to']!r}"
    what = f"{data['key']!r} in " if "key" in data else ""
    return f"{'reads' if tag == 'MemoryRead' else 'writes'} {what}the memory {data['namespace']!r}"
