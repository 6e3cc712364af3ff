"""The records and heads of a fork and of its children."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from stateward.engine.core.builtin import holds
from stateward.engine.core.child_ids import index_of, visit_of
from stateward.engine.core.events import Forked
from stateward.engine.core.fanout import prefix
from stateward.engine.core.phases import StoredPhase
from stateward.engine.core.records import ENDED, Record, Status
from stateward.engine.journal.starters import FORKED_BY
from stateward.engine.journal.store import Head, Query, Write, wake_body
from stateward.engine.runtime.forks import effects, messages
from stateward.engine.runtime.forks.point import Point
from stateward.engine.runtime.forks.replacing import Replacement
from stateward.engine.runtime.heads import make_head
from stateward.engine.runtime.services import Services


class Copy:
    """One run of a fork, with its children, in memory. With `whole`, all of the original's records are copied."""

    def __init__(
        self,
        services: Services,
        point: Point,
        original: Head,
        new: str,
        *,
        whole: bool = False,
        top: str | None = None,
    ) -> None:
        self._services, self._point, self._original, self._id = services, point, original, new
        self._now, self._top = services.now(), top or original.id
        self._interpreter = services.definitions.new_interpreter(
            services.definitions.machine_of(original), new
        )
        self._originals = records = list(services.store.read(original.id, 0, original.seq))
        self._count = count = original.seq if whole else point.count_to_copy(records)
        self._records = [
            replace(r, run=new, detail={k: v for k, v in r.detail.items() if k != "via"})
            for r in records[:count]
        ]
        for record in self._records:
            self._interpreter.run_state.replay(record)
        replacement = None
        if point.replaces and point.run == original.id:
            replacement = Replacement(services, self._interpreter, point, records, self._now)
        if count:
            self._interpreter.resume()
        elif replacement is not None:
            self._records.append(replacement.start(is_child=original.parent is not None))
        if top is None and point.by.actor is not None:
            self._records[0].detail[FORKED_BY] = point.by.actor
        self._visit = self._interpreter.run_state.entry_record.seq if count else 0
        """The last visit that is copied."""
        self._children, redone, past = self._copy_children()
        self._repeats: list[str] = []
        self._note_earlier_fork()
        self._note = self._note_fork(replacement)
        if replacement is not None and count:
            self._records += replacement.put()
        self._repeats += self._effects_to_repeat(redone, replacement)
        self._repeats += (self._inherited_effects(past) - Counter(self._repeats)).elements()

    def writes(self, hold: bool) -> list[Write]:
        """For the top of the fork. With `hold`, nothing in it begins until it is resumed."""
        writes = self._writes(None, is_held=False, wakes_parent=False)
        posts = messages.under_way(writes)
        if hold or self._stays_held or (self._repeats and (posts or self._would_work_unasked)):
            if not self._point.replaces:
                theirs = Counter(effect for child in self._descendants() for effect in child._repeats)
                self._repeats += (theirs - Counter(self._repeats)).elements()
            writes = self._writes(None, is_held=True, wakes_parent=False)
        # Messages go with the last write, when all their receivers exist.
        return [*writes[:-1], replace(writes[-1], posts=posts)]

    @property
    def _would_work_unasked(self) -> bool:
        """Whether a hook, an activity, a timer or a child would run with no outside event."""
        interpreter, run_state = self._interpreter, self._interpreter.run_state
        if self._has_moved and interpreter.has_hooks:
            return True
        if run_state.ended:
            return False
        has_input = self._has_moved and bool(run_state.deferred)
        return not self._waits or interpreter.deadline is not None or run_state.has_spawned or has_input

    @property
    def _stays_held(self) -> bool:
        """Whether it is a plain copy of a fork that is held."""
        return self._original.phase == "held" and self._is_whole and not self._point.replaces

    def _writes(self, parent: str | None, *, is_held: bool, wakes_parent: bool) -> list[Write]:
        status, phase = self._status()
        if (is_held or self._stays_held) and status not in ENDED:
            if phase == "settled":
                self._note.detail["entered"] = True
            status, phase = "running" if self._interpreter.run_state.ended else "waiting", "held"
        head = make_head(self._interpreter, self._original.root, parent, status, phase, None, self._now)
        wake = wake_body(self._id) if wakes_parent and status in ENDED else None
        writes = [Write(head, self._records, None, wake=wake)]
        for child in self._children:
            is_awaited = self._is_spawned(child._id) or (
                head.awaits > 0 and not self._has_recorded_end_of(child._id)
            )
            writes += child._writes(self._id, is_held=is_held, wakes_parent=is_awaited)
        return writes

    def _status(self) -> tuple[Status, StoredPhase]:
        """What the head says, unless it is held."""
        interpreter, original = self._interpreter, self._original
        ended = interpreter.run_state.ended
        if self._stays_held:
            return "running", "ready"
        if ended:
            must_cancel = any(not child._interpreter.run_state.ended for child in self._children)
            must_cancel |= interpreter.run_state.has_spawned
            has_hooks = self._has_moved and interpreter.has_hooks
            return ("running", "ready") if must_cancel or has_hooks else (ended, "settled")
        has_spawned = interpreter.run_state.has_spawned
        if self._has_moved or (has_spawned and (self._point.replaces or not self._is_whole)):
            return "running", "ready"
        if self._waits and not has_spawned:
            return "waiting", "settled"
        if self._count < original.seq or (self._point.replaces and self._children):
            return "running", "ready" if interpreter.has_work else "settled"
        return original.status, original.phase

    @property
    def _has_moved(self) -> bool:
        """Whether the replacement has begun a visit."""
        return self._interpreter.run_state.entry_record.seq != self._visit

    @property
    def _is_whole(self) -> bool:
        return self._count == self._original.seq

    @property
    def _waits(self) -> bool:
        return bool(self._interpreter.run_state.node.takes) and not self._interpreter.has_work

    def _descendants(self) -> Iterator["Copy"]:
        for child in self._children:
            yield child
            yield from child._descendants()

    def _is_spawned(self, child: str) -> bool:
        """Whether this child of the fork is one of a `Spawn`'s that is alive."""
        spawned = self._interpreter.run_state.spawned
        return spawned is not None and spawned.pool_of(self._id, child) is not None

    def _has_recorded_end_of(self, child: str) -> bool:
        return index_of(child) in self._interpreter.run_state.children

    def _copy_children(self) -> tuple[list["Copy"], list[Head], list[Head]]:
        """The children that come along, the original's that the fork may start afresh, and those that are past.

        Those of the last visit come along at the end of the original, and with a replacement if they had begun.
        So do the spawned children that are alive.
        """
        original, point, copies, redone = self._original, self._point, list[Copy](), list[Head]()
        past = list[Head]()
        visit = original.id + prefix(self._interpreter.run_state).removeprefix(self._id)
        for head in self._services.store.heads(Query(parent=original.id)):
            new = self._id + head.id.removeprefix(original.id)
            is_spawned = self._is_spawned(new)
            is_of_visit = is_spawned or (bool(self._count) and head.id.startswith(visit))
            has_ended = is_of_visit and not is_spawned and self._has_recorded_end_of(head.id)
            if point.replaces:
                had_begun = head.created <= point.time or f"{point.run}/".startswith(f"{head.id}/")
                is_kept = has_ended or (
                    had_begun and (is_spawned or self._interpreter.run_state.child_count is not None)
                )
            else:
                is_kept = self._count == original.seq
            if is_of_visit and is_kept:
                copies.append(Copy(self._services, point, head, new, whole=has_ended, top=self._top))
            elif is_spawned or (visit_of(head.id) >= self._visit and not has_ended):
                redone.append(head)
            else:
                past.append(head)
        return copies, redone, past

    def _effects_to_repeat(self, redone: list[Head], replacement: Replacement | None) -> list[str]:
        services, interpreter, original = self._services, self._interpreter, self._original
        in_mid_work = (
            interpreter.has_work
            and interpreter.run_state.ended is None
            and (self._count < original.seq or original.phase == "busy")
            and not self._has_moved
        )
        again = [interpreter.run_state.entry_record] * in_mid_work
        again += replacement.requests_undone() if replacement else []
        kept = {record.seq for record in replacement.kept} if replacement else set()
        again += (record for record in self._originals[self._count :] if record.seq not in kept)
        repeats = effects.begun(interpreter.machine, self._top, again)
        for head in (member for child in redone for member in services.store.family(child)):
            theirs = list(services.store.read(head.id, 0, head.seq))
            repeats += effects.begun(services.definitions.machine_of(head), self._top, theirs)
        if self._point.replaces:
            repeats += (effect for child in self._children for effect in child._repeats)
        return repeats

    def _inherited_effects(self, past: list[Head]) -> Counter[str]:
        """If the original is itself a fork: the effects of the runs up its line that lie after the point."""
        services, interpreter, ahead = self._services, self._interpreter, Counter[str]()
        if not interpreter.run_state.ended or self._has_moved or self._stays_held:
            ahead = effects.still_ahead(interpreter.machine, self._top, self._originals[: self._count])
        for head in (member for child in past if ahead for member in services.store.family(child)):
            theirs = list(services.store.read(head.id, 0, head.seq))
            ahead -= effects.had_since_fork(services.definitions.machine_of(head), self._top, theirs)
        for record in self._originals[self._count :]:
            if holds(record, Forked):
                ahead |= Counter(record.detail["repeats"])
        return ahead

    def _note_earlier_fork(self) -> None:
        """If the original had itself copied these records, note whose they are, so that their work keeps its keys."""
        earlier = next((record for record in self._originals[self._count :] if holds(record, Forked)), None)
        if earlier is None or not 0 < self._count <= earlier.data["at"]:
            return
        run_state, last = self._interpreter.run_state, self._records[-1]
        fork = Forked(run=earlier.data["run"], at=self._count)
        note = replace(
            earlier, run=self._id, seq=last.seq + 1, time=last.time, payload=fork.model_dump_json(),
            source=run_state.state, cause=last.seq, metadata=last.metadata, detail={"repeats": [], "shift": 0.0},
        )  # fmt: skip
        run_state.apply(note, fork)
        self._records.append(note)

    def _note_fork(self, replacement: Replacement | None) -> Record:
        """Add the `Forked` note. It goes before the replacement, so that the work which that begins has new keys."""
        run_state, point, last = self._interpreter.run_state, self._point, self._records[-1]
        fork = Forked(run=self._original.id, at=self._count)
        left_at = max(point.time, last.time) if point.replaces else last.time
        detail = {"repeats": self._repeats, "shift": self._now - left_at}
        if point.replaces and self._count and (self._count < self._original.seq or self._waits):
            detail["entered"] = True
        if replacement is not None and replacement.is_of_a_call:
            detail["call"] = replacement.describe_call()
        note = replace(
            last, seq=last.seq + 1, time=self._now, kind="note", type=fork.__tag__, payload=fork.model_dump_json(),
            source=run_state.state, target=None, row=None, origin="engine", cause=last.seq, actor=point.by.actor,
            key=None, fingerprint=self._interpreter.machine.fingerprint, detail=detail,
        )  # fmt: skip
        run_state.apply(note, fork)
        self._records.append(note)
        return note
