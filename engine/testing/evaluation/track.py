"""How far a run of a playback has got along its stored run."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import trio

from stateward.diagrams.differences import Difference
from stateward.engine.core.records import Record
from stateward.engine.testing.evaluation.recording import StoredCall, StoredRun, Visit
from stateward.engine.testing.evaluation.results import Divergence


class Doubt(NamedTuple):
    """Something that the recording lacks. A difference that it `explains` makes the run unreplayable."""

    reason: str
    explains: Literal["any", "bug"]


class Track:
    """A stored run, and its counterpart's place in it. `id` is the counterpart's, once that has started."""

    def __init__(self, stored: StoredRun) -> None:
        self.stored, self.id = stored, stored.id
        self.taken = sum(step.seq <= stored.copied for step in stored.steps)
        """How many of the stored steps it has taken."""
        self.visit: Visit = stored.visits[max(seq for seq in stored.visits if seq <= max(stored.copied, 1))]
        self.position = stored.copied
        """The `seq` of the stored record at which its activity's present try began."""
        self.stored_seqs: dict[int, int] = {}
        """For the record that began each of its visits: the `seq` of the stored one."""
        self.matched = set(range(1, stored.copied + 1))
        """The `seq` of each stored note that it has written too, or need not write."""
        self.messages: list[dict[str, Any]] = [
            message
            for record in stored.records[: stored.copied]
            if record.type == "LLMRequestSent"
            for message in record.data["new"]
        ]
        self.deadlines = {timer[2] for record in stored.records for timer in record.detail.get("timers", ())}
        """Of the timers that the stored run set. One of these fires only when the stored one did."""
        self.firing: Record | None = None
        self.is_working = self.has_read_clock = self.is_beyond = False
        """`is_beyond` says that it has gone further than the stored run had got, so that nothing more is compared."""
        self.try_ends: Record | None = None
        self.doubt: Doubt | None = None
        """About this visit."""
        self._moved = trio.Event()
        self._first_unmatched: dict[str | None, int] = {}
        """By tag: where to start looking among the notes of this visit, which may have thousands."""

    @property
    def next_step(self) -> Record | None:
        steps = self.stored.steps
        return steps[self.taken] if self.taken < len(steps) and not self.is_beyond else None

    @property
    def end(self) -> Record | None:
        """The stored record that ends what it is doing: its activity's try, or else its visit."""
        return self.try_ends if self.is_working else self.visit.exit

    @property
    def end_seq(self) -> float:
        return math.inf if self.end is None else self.end.seq

    def advance(self, seq: int) -> None:
        """It has taken the next step, in its own record with this `seq`."""
        step = self.stored.steps[self.taken]
        self.taken, self.firing = self.taken + 1, None
        if step.target is not None:
            self.visit, self.position, self.stored_seqs[seq] = (
                self.stored.visits[step.seq],
                step.seq,
                step.seq,
            )
            self.is_working, self.has_read_clock, self.doubt = False, False, None
            self._first_unmatched = {}
        self._moved.set()

    def go_beyond(self) -> None:
        self.is_beyond = True

    def begin_try(self) -> Record | None:
        """Its activity begins. Returns the stored record that ended this try."""
        self.is_working, self.try_ends = True, self.visit.end_of_try(self.position)
        return self.try_ends

    def end_try(self, end: Record | None) -> None:
        if end is self.try_ends:
            self.is_working = False
        if end is not None:
            self.position = max(self.position, end.seq)

    def has_passed(self, record: Record) -> bool:
        return self.next_step is None or self.next_step.seq > record.seq

    async def reach(self, record: Record) -> None:
        """Wait until it has taken every step before this record."""
        while self.is_beyond or (self.next_step is not None and self.next_step.seq < record.seq):
            self._moved = trio.Event()
            await self._moved.wait()

    def unmatched_calls(self, key: str | None = None) -> Iterator[StoredCall]:
        """Those that it may still make in its present try or visit, in order."""
        end, calls = self.end_seq, self.visit.calls if key is None else self.visit.tries_of(key)
        return (call for call in calls if call.first.seq not in self.matched and call.first.seq < end)

    def unmatched_notes(self, tag: str | None = None) -> Iterator[Record]:
        end, notes, first = self.end_seq, self.visit.notes(tag), self._first_unmatched.get(tag, 0)
        while first < len(notes) and notes[first].seq in self.matched:
            first += 1
        self._first_unmatched[tag] = first
        for index in range(first, len(notes)):
            if notes[index].seq >= end:
                return
            if notes[index].seq not in self.matched:
                yield notes[index]

    def divergence(
        self,
        what: Difference | str,
        stored: Record | None = None,
        new: Record | None = None,
        kind: Any = None,
    ) -> Divergence:
        """At its present place. `stored` and `new` are the two records that differ, where there are any."""
        found: Literal["prompt", "call", "answer", "path"] = kind or getattr(what, "kind", "path")
        leaves = stored if stored is not None and stored.kind != "note" else self.visit.exit
        is_step = new is not None and new.kind != "note"
        calls = (call.first for call in self.unmatched_calls())
        instead = next(calls, None) or self.next_step or self.visit.entry
        return Divergence(
            kind=found,
            summary=str(what),
            run=self.stored.id,
            machine=self.stored.head.machine,
            seq=(stored or instead).seq,
            state=self.visit.entry.target or "",
            stored_row=leaves.row if leaves else None,
            stored_target=leaves.target if leaves else None,
            row=new.row if new and is_step else None,
            target=new.target if new and is_step else None,
            difference=None if isinstance(what, str) else what,
        )
