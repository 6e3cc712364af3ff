"""A stored run and its descendants, read into the steps, visits and calls that a playback looks up."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from stateward.engine.core import withdrawal
from stateward.engine.core.attempts import INTERRUPTED
from stateward.engine.core.builtin import holds
from stateward.engine.core.doubts import CallChecked
from stateward.engine.core.errors import StatewardError
from stateward.engine.core.events import Cancelled, Failed, Forked, Resumed, Timeout
from stateward.engine.core.joins import ChildEnded
from stateward.engine.core.records import Record
from stateward.engine.core.spawned import END_OF
from stateward.engine.journal.store import Head, Store, not_found

REQUESTS = ("LLMRequestSent", "ToolCallRequested", "ToolCallResumed")
RESULTS = ("LLMResponseReceived", "LLMRequestFailed", "ToolCallSucceeded", "ToolCallFailed", "ToolCallPaused")
_CUT_SHORT = "the answer was cut short, and is incomplete."
_WITHDRAWALS = (withdrawal.WITHDRAWN.reason, withdrawal.FORBIDDEN.reason)


class Unreplayable(StatewardError):
    """A stored run cannot be played, for the reason in the message."""


@dataclass(eq=False)
class StoredCall:
    """One try of a call. It has no request if a rule, hook or breaker answered, and no result if it was cut short."""

    point: Literal["model", "tool"]
    key: str
    request: Record | None
    asked: dict[str, Any]
    result: Record | None = None

    @property
    def first(self) -> Record:
        record = self.request or self.result
        assert record is not None
        return record

    @property
    def has_failed(self) -> bool:
        return self.result is not None and self.result.type.endswith("Failed")

    def was_refused_by_breaker(self, dependency: str | None) -> bool:
        """For a call that failed with no request. Only the message tells, as `BreakerGuard` words it."""
        return dependency is not None and bool(self.asked["message"].startswith(f"{dependency} is paused"))


@dataclass(eq=False)
class Visit:
    """One stay in a state."""

    entry: Record
    records: list[Record] = field(default_factory=list)
    """Those after `entry`, up to and with the one that left the state."""
    calls: list[StoredCall] = field(default_factory=list)

    @property
    def exit(self) -> Record | None:
        return self.records[-1] if self.records and self.records[-1].kind in ("move", "end") else None

    def notes(self, tag: str | None) -> list[Record]:
        """Those of one type, or all."""
        return self._notes.get(tag, [])

    def tries_of(self, key: str) -> list[StoredCall]:
        return self._tries.get(key, [])

    def end_of_child(self, index: int) -> Record | None:
        return self._ends.get(index)

    def end_of_try(self, after: int) -> Record | None:
        """The record that ended the activity which began after this `seq`: its result, a crash, or a move."""
        for record in self.records:
            is_result = record.origin == "activity" and record.kind == "stay"
            if record.seq > after and (is_result or record is self.exit or holds(record, Resumed)):
                return record
        return None

    def failure_of(self, key: str, after: int) -> Record | None:
        """The `Failed` that a call's error became, if the activity let it through."""
        return next(
            (record for its_key, record in self._failures if its_key == key and record.seq > after), None
        )

    def hooks_that(self, action: str, key: str, message: str | None = None) -> list[str]:
        """The ids of the hooks that did this to a call."""
        acts = self._acts.get(key, ())
        return [act["hook"] for act in acts if act["action"] == action and message in (None, act["message"])]

    @cached_property
    def _notes(self) -> dict[str | None, list[Record]]:
        notes: dict[str | None, list[Record]] = {
            None: [record for record in self.records if record.kind == "note"]
        }
        for record in notes[None]:
            notes.setdefault(record.type, []).append(record)
        return notes

    @cached_property
    def _tries(self) -> dict[str, list[StoredCall]]:
        tries: dict[str, list[StoredCall]] = {}
        for call in self.calls:
            tries.setdefault(call.key, []).append(call)
        return tries

    @cached_property
    def _ends(self) -> dict[int, Record]:
        ends = (record for record in self.notes(ChildEnded.__tag__) if END_OF not in record.detail)
        return {record.data["child"]["index"]: record for record in ends}

    @cached_property
    def _failures(self) -> list[tuple[str | None, Record]]:
        return [(r.data["key"], r) for r in self.records if r.kind != "note" and holds(r, Failed)]

    @cached_property
    def _acts(self) -> dict[str, list[dict[str, Any]]]:
        acts: dict[str, list[dict[str, Any]]] = {}
        for act in (record.data for record in self.notes("HookActed")):
            acts.setdefault(act["call"], []).append(act)
        return acts


class StoredRun:
    """One run of a recording."""

    def __init__(self, head: Head, records: list[Record]) -> None:
        self.id, self.head, self.records = head.id, head, records
        self.steps = [record for record in records if record.kind not in ("note", "late")]
        """The records of the events that it took."""
        self.visits: dict[int, Visit] = {}
        """By the `seq` of the record that began each."""
        self.messages: list[dict[str, Any]] = []
        """The numbered messages that its prompts are made of."""
        self.copied = _count_copied(records)
        """For a fork: how many of its records it was made with."""
        self.ends_heard = {record.detail[END_OF]: record.seq for record in records if END_OF in record.detail}
        """By each spawned child's step: the `seq` of the record of its end."""
        self._read_visits()

    @property
    def is_at_rest(self) -> bool:
        """Whether it had done all that it could. If not, it was at work, or had crashed, when it was read."""
        return self.head.status != "running" and self.head.phase == "settled" and not self.head.awaits

    def cues(self) -> Iterator[Record]:
        """The records of what the engine will not do by itself in a playback: outside events and timers."""
        return (
            record for record in self.records[max(self.copied, 1) :] if is_sent(record) or is_timer(record)
        )

    def _read_visits(self) -> None:
        visit, waiting = Visit(self.records[0]), dict[str, StoredCall]()
        self.visits[1] = visit
        for record in self.records[1:]:
            visit.records.append(record)
            if record.target is not None:
                visit = self.visits[record.seq] = Visit(record)
            elif record.kind != "note" or not is_built_in(record):
                continue
            elif record.type in REQUESTS:
                call = StoredCall(_point(record), (data := record.data)["call"], record, data)
                self.messages += data.get("new", ())
                visit.calls.append(call)
                waiting[call.key] = call
            elif record.type in RESULTS:
                data = record.data
                asked = waiting.pop(data["call"], None)
                if data.get("message") == _CUT_SHORT:
                    continue
                if asked is not None and record.cause == asked.first.seq:
                    asked.result = record
                else:
                    visit.calls.append(StoredCall(_point(record), data["call"], None, data, record))


class Recording:
    """A run and its descendants, by id. If the run is a child, their heads are made to say that it is the top."""

    def __init__(self, store: Store, head: Head) -> None:
        self.store = store
        self.root = head.root
        """The name of the machine at the top of the stored family, from which its idempotency keys derive."""
        self.runs: dict[str, StoredRun] = {}
        for member in store.family(head):
            records = list(store.read(member.id, 0, member.seq))
            if len(records) != member.seq:
                raise not_found(member.id)
            parent = None if member.id == head.id else member.parent
            self.runs[member.id] = StoredRun(replace(member, root=head.machine, parent=parent), records)
        self.top = self.runs[head.id]
        self.began = self.top.records[max(self.top.copied - 1, 0)].time
        self.ended = max(run.records[-1].time for run in self.runs.values())
        for run in self.runs.values():
            self._require_children(run)

    def originals(self) -> set[str]:
        """For a fork: the runs that it was copied from, which still have its earlier children."""
        copied = (record for run in self.runs.values() for record in run.records[: run.copied])
        return {record.data["run"] for record in copied if holds(record, Forked)}

    def _require_children(self, run: StoredRun) -> None:
        for record in run.records[run.copied :]:
            if holds(record, ChildEnded) and (child := record.data["child"])["state"]:
                if child["id"].startswith(f"{run.id}/") and child["id"] not in self.runs:
                    raise Unreplayable(f"its child {child['id']!r} is not in the store.")


def is_built_in(record: Record) -> bool:
    return bool(record.detail.get("class", "stateward.").startswith("stateward."))


def is_timer(record: Record) -> bool:
    return record.origin == "engine" and holds(record, Timeout) and "chosen" not in record.detail


def is_sent(record: Record) -> bool:
    """Whether a person, a program or another run sent the event just then."""
    is_outside = record.origin == "outside" and record.kind != "start" and "held" not in record.detail
    is_check = record.kind == "note" and record.origin == "engine" and holds(record, CallChecked)
    return is_check or (is_outside and not (is_dismissal(record) or _reason(record) in _WITHDRAWALS))


def is_dismissal(record: Record) -> bool:
    """Whether it is a parent's cancellation of a child that it no longer needs."""
    return _reason(record).startswith("its parent ") and _reason(record).endswith(" no longer needs it")


def accident(record: Record | None) -> Literal["crash", "time limit"] | None:
    """What cut an activity short, if this record says that it was no event."""
    if record is None:
        return None
    if holds(record, Resumed):
        return "crash"
    if record.origin != "activity" or not holds(record, Failed):
        return None
    failure = record.data
    is_the_engines = failure["source"] == "engine"
    if failure["code"] == INTERRUPTED or (is_the_engines and failure["code"] == "resumes"):
        return "crash"
    return "time limit" if is_the_engines and failure["code"] == "seconds" else None


def is_own_result(record: Record | None) -> bool:
    """Whether an activity ran to its end, and this is what it gave."""
    return record is not None and record.origin == "activity" and accident(record) is None


def _reason(record: Record) -> str:
    return str(record.data["reason"]) if record.kind == "end" and holds(record, Cancelled) else ""


def _point(record: Record) -> Literal["model", "tool"]:
    return "model" if record.type.startswith("LLM") else "tool"


def _count_copied(records: list[Record]) -> int:
    """A fork begins with the original's records, then `Forked`, then any replacement with the results beside it."""
    count = next((r.seq for r in reversed(records) if r.kind == "note" and holds(r, Forked)), 0)
    if not count or count == len(records) or "replaces" not in records[count].detail:
        return count
    made, count = records[count - 1].time, count + 1
    for last, record in zip(records[count - 1 :], records[count:], strict=False):
        is_kept = record.kind == "note" and record.type in (*RESULTS, "ToolCallRequested")
        if record.time != made or not (last.kind == "late" or (is_kept and last.target is None)):
            break
        count += 1
    return count
