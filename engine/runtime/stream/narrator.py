"""Turning one run's records into updates. It does no I/O, and gives the same updates however often it is run.

Nothing is copied from a record but the fields that are named here, which is what keeps the stream safe to show.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from stateward.engine import updates as u
from stateward.engine.core.child_ids import index_of
from stateward.engine.core.errors import FailureKind
from stateward.engine.core.records import TAKEN, Record
from stateward.engine.core.vocabulary import UserQueryReceived
from stateward.engine.journal.status import RETRY_TURN
from stateward.engine.runtime.stream.outline import Outline
from stateward.engine.runtime.stream.tags import holds, is_failure, is_query
from stateward.engine.runtime.watcher import WITHHELD

_STATUSES: dict[str, Any] = {"ok": "ok", "rejected": "rejected", "unknown": "unknown"}
_NOT_AT_WORK = ("route", "awaiting_approval", "review", "decline", "awaiting_answer", "drop_question")
"""The states of a call's child run in which its tool is not running."""
_UNPASSED = '"did_not_pass_its_check"'
"""In the result of a sub-agent whose answer was degraded, which also has its check's feedback."""


@dataclass(frozen=True)
class WholeText:
    """All the text that a message now has. The reader turns it into what its client lacks."""

    message: str
    text: str


Told = Iterator[u.Update | WholeText]


@dataclass(frozen=True)
class Part:
    """A run's part in a chat. It is "call" for the child run of a tool's call, and "other" for one that only waits."""

    kind: Literal["chat", "call", "subagent", "other"]
    call: u.ToolCalled | None = None
    """The nearest call that it is inside."""


class Narrator:
    """Tells what a user may know of one run. `path` is what the run's id adds to the chat's."""

    def __init__(self, path: str, part: Part, scrub: Callable[[str], str]) -> None:
        self._path, self._part, self._scrub = path, part, scrub
        self.anchor = 0
        """The last move before which nothing was open. A new narrator that starts there tells the same from then on."""
        self.step: str | None = None
        """The id of the open message."""
        self.work_began = 0
        """The last record at which the activity was started. Text that was streamed before it is void."""
        self.wait: u.WaitStarted | None = None
        self.children: dict[str, Part] = {}
        """Those of the `Each` that it is in which are worth following, and have not ended, by step."""
        self.ended: u.TurnEnded | None = None
        """How it came to rest, unless it is in a turn."""
        self._visit = 0
        self._calls: dict[int, u.ToolCalled] = {}
        """The calls with no result yet, by their place in the reply."""
        self._indices: list[int] = []
        """Those places, for the calls that became children."""
        self._so_far: u.TurnEnded | None = None
        """How the turn would end if it ended now, if anything has a bearing on that."""
        self._may_show: bool | None = None
        """Whether the text of this visit's reply needs no check. None until there is a reply."""

    def tell(self, record: Record, outline: Outline, ends: Mapping[str, Record | None]) -> Told:
        """If the record leaves an `Each`, `ends` has the last record of each of `children`."""
        if record.kind == "note":
            yield from self._note(record, outline)
        elif record.kind in ("defer", "stay") and self._part.kind == "chat" and is_query(record):
            yield _query(u.QueryHeld if record.kind == "defer" else u.UserMessage, record)
        elif record.kind in TAKEN and record.kind != "stay":
            is_open = self.step or self.wait or self.children or self._calls or self._so_far
            if not self._visit or not (is_open or _cuts_turn_short(record, outline)):
                self.anchor = record.seq
            yield from self._move(record, outline, ends)

    def _note(self, record: Record, outline: Outline) -> Told:
        if holds(record, "ToolAnswered"):
            yield from self._result(record.data)
        elif holds(record, "LLMResponseReceived"):
            self._may_show = self._may_show is not False and WITHHELD not in record.detail
        elif holds(record, "LLMRequestFailed") or holds(record, "Resumed"):
            self.work_began = record.seq if record.type == "Resumed" else self.work_began
            yield from self._take_back()
        elif holds(record, "ChildrenStarted") and "spawn" not in (data := record.data):
            for n in range(len(data["inputs"])):
                if part := self._part_of_child(n, record.source in outline.followed):
                    self.children[f"{self._visit}.{n}"] = part
        elif step := self.child_ended_by(record):
            child = record.data["child"]
            del self.children[step]
            yield from self._end_of_child(child["index"], child["type"], child["payload"], child["state"])

    def child_ended_by(self, record: Record) -> str | None:
        if self.children and holds(record, "ChildEnded") and "spawn" not in (data := record.data):
            step = f"{self._visit}.{data['child']['index']}"
            return step if step in self.children else None
        return None

    def _part_of_child(self, n: int, may_wait: bool) -> Part | None:
        if n < len(self._indices):
            return Part("call", self._calls.get(self._indices[n]))
        if self._part.kind == "call" and self._part.call:
            return Part("subagent", self._part.call)
        return Part("other", self._part.call) if may_wait else None

    def _move(self, record: Record, outline: Outline, ends: Mapping[str, Record | None]) -> Told:
        is_chat, rests = self._part.kind == "chat", _rests_after(record, outline)
        if self.wait:
            yield _wait_ended(self.wait, record)
        for step in self.children:
            last = ends.get(step)
            end = (last.type, last.payload, last.source or "") if last else ("", "", "route")
            yield from self._end_of_child(index_of(step), *end)
        self.wait, self.children, self._indices = None, {}, []
        if is_chat:
            yield from self._begin_turn(record, outline)
        if record.target not in outline.choices:  # a choice passes its event on, in a record of its own
            yield from self._event(record, outline)
        if rests or record.target in outline.speaking:
            yield from self._close_calls()
        if is_chat:
            yield from self._enter(record, outline)
        if record.target in outline.takes:
            self.wait = self._wait(record, outline.takes[record.target])
            yield from filter(None, [self.wait])
        if is_chat and rests:
            self.ended, self._so_far = self._ending(record, outline), None
            if not _rested_before(record, outline) or "chosen" in record.detail or is_query(record):
                yield self.ended
        self._visit = self.work_began = record.seq
        self._may_show = self._may_show if record.target in outline.choices else None

    def _begin_turn(self, record: Record, outline: Outline) -> Told:
        was_resting, is_asked = _rested_before(record, outline), is_query(record)
        if self._visit and _cuts_turn_short(record, outline):
            yield from self._end_step()
            yield from self._close_calls()
            has_answered = self._so_far and self._so_far.text is not None
            yield self._so_far if self._so_far and has_answered else u.TurnEnded(outcome="interrupted")
        if is_asked or (was_resting and not _rests_after(record, outline)):
            self.ended = self._so_far = None
            yield u.TurnStarted(turn=str(record.seq))
        if is_asked:
            yield _query(u.UserMessage, record)

    def _event(self, record: Record, outline: Outline) -> Told:
        if record.kind == "start" or self._part.kind not in ("chat", "subagent"):
            return
        data = record.data
        if holds(record, "ToolsRequested") and "message" in data:
            if not data.get("is_left_over"):
                yield from self._reply(record, data)
        elif holds(record, "ToolsAnswered"):
            for result in data.get("results", ()):
                yield from self._result(result)
        elif holds(record, "ApprovalsNeeded") and self._calls:
            self._indices = [call["index"] for call in data["calls"]]
        elif self._part.kind == "chat" and _is_answer(record) and record.target not in outline.unchecked:
            yield from self._answer(record, data, outline)

    def _reply(self, record: Record, data: dict[str, Any]) -> Told:
        yield from self._close_calls()
        outer = self._part.call
        if outer is None:
            yield from self._begin_step(record)
        message = outer.message if outer else str(self.step)
        if outer is None:
            yield WholeText(message, data["message"]["content"] if self._may_show else "")
        for index, call in enumerate(data["message"]["tool_calls"]):
            if index not in data.get("copies", ()):
                self._calls[index] = u.ToolCalled(
                    id=f"{self._path}/{record.seq}-{index}"[1:], call_id=call["id"], name=call["name"],
                    arguments=call["arguments"], message=message, parent=outer.id if outer else None,
                )  # fmt: skip
                yield self._calls[index]
        yield from self._end_step(keep=True)

    def _answer(self, record: Record, data: dict[str, Any], outline: Outline) -> Told:
        before, text = self._so_far or u.TurnEnded(outcome="done"), data["content"]
        if self.step or before.text != text:  # or a state has only passed the answer on
            yield from self._begin_step(record)
            yield WholeText(str(self.step), text)
            yield from self._end_step(keep=True)
        is_best = (
            record.detail.get("came_from", record.source) in outline.checks and "degraded" in record.detail
        )
        reason = before.reason if before.outcome == "degraded" else None
        reason = "not_passed" if is_best or holds(record, "DegradedAnswer") else reason
        outcome: u.TurnOutcome = "degraded" if reason else "answered"
        self._so_far = u.TurnEnded(outcome=outcome, reason=reason, text=text, output=data.get("output"))

    def _enter(self, record: Record, outline: Outline) -> Told:
        role = outline.roles.get(record.target or "")
        yield from self._end_step() if _rests_after(record, outline) else self._take_back()
        if record.target is not None:
            yield u.StateEntered(state=record.target, role=role)
        if record.target in outline.speaking and not _is_answer(record):
            yield from self._begin_step(record)
        so_far = self._so_far
        if role == "escalate" or holds(record, "HandedOver"):
            reason = _kind_of_failure(record) or (so_far.reason if so_far else None)
            self._so_far = u.TurnEnded(outcome="handed_over", reason=reason)
        elif "degraded" in record.detail and not (so_far and so_far.outcome == "degraded"):
            answer = so_far if so_far and so_far.outcome == "answered" else u.TurnEnded(outcome="degraded")
            reason = "fallback" if role == "degraded" else "incomplete"
            reason = "not_passed" if record.source in outline.checks else reason
            self._so_far = answer.model_copy(update={"outcome": "degraded", "reason": reason})

    def _ending(self, record: Record, outline: Outline) -> u.TurnEnded:
        so_far, kind = self._so_far, _kind_of_failure(record)
        if record.kind == "end":
            return u.TurnEnded(outcome="failed" if is_failure(record) else "cancelled", reason=kind)
        is_escalation = outline.roles.get(record.target or "") == "escalate" or not is_failure(record)
        if so_far and so_far.outcome == "handed_over" and is_escalation:
            return so_far
        if is_failure(record) or record.detail.get("status") == "failed":
            return u.TurnEnded(outcome="failed", reason=kind)
        if so_far and so_far.text is not None:
            return so_far
        if holds(record, "Interrupt"):
            return u.TurnEnded(outcome="interrupted")
        return u.TurnEnded(outcome="waiting") if self.wait else so_far or u.TurnEnded(outcome="done")

    def _begin_step(self, record: Record) -> Told:
        if self.step is None:
            self.step = f"a{record.seq}"
            yield u.StepStarted(message=self.step)

    def _take_back(self) -> Told:
        if self.step is not None:
            yield WholeText(self.step, "")

    def _end_step(self, keep: bool = False) -> Told:
        if self.step is not None:
            yield from () if keep else self._take_back()
            yield u.StepEnded(message=self.step)
            self.step = None

    def _result(self, result: dict[str, Any]) -> Told:
        status, content = _STATUSES.get(result.get("ending", ""), "error"), result.get("content", "")
        is_shown = status == "ok" and _UNPASSED not in content
        yield from self._return(result.get("index", -1), status, self._scrub(content) if is_shown else "")

    def _end_of_child(self, n: int, tag: str, payload: Any, state: str) -> Told:
        if n >= len(self._indices):
            return
        if tag == "ToolAnswered":
            yield from self._result(payload if isinstance(payload, dict) else json.loads(payload))
        else:
            yield from self._return(self._indices[n], "cancelled" if state in _NOT_AT_WORK else "unknown")

    def _close_calls(self) -> Told:
        for index in list(self._calls):
            yield from self._return(index, "unknown")

    def _return(self, index: int, status: Any, content: str = "") -> Told:
        if call := self._calls.pop(index, None):
            yield u.ToolReturned(
                id=call.id,
                call_id=call.call_id,
                name=call.name,
                parent=call.parent,
                status=status,
                content=content,
            )

    def _wait(self, record: Record, takes: tuple[str, ...]) -> u.WaitStarted | None:
        if UserQueryReceived.__tag__ in takes and set(takes) <= {UserQueryReceived.__tag__, RETRY_TURN}:
            return None
        deadlines = [timer[2] for timer in record.detail.get("timers", ()) if math.isfinite(timer[2])]
        fields: dict[str, Any] = {
            "id": f"{self._path}/w{record.seq}"[1:], "run": record.run, "seq": record.seq, "kind": "event",
            "state": record.target, "takes": takes, "deadline": min(deadlines, default=None),
        }  # fmt: skip
        if call := self._part.call:
            fields |= {"call": call.id, "call_id": call.call_id, "parent": call.parent, "name": call.name}
        if holds(record, "QuestionAsked") and "answer_schema" in (data := record.data):
            fields |= {name: data[name] for name in ("name", "arguments", "text", "answer_schema")}
            fields["kind"] = "question"
        elif holds(record, "ApprovalRequested") and {"name", "arguments", "index"} <= set(
            data := record.data
        ):
            fields |= {
                "kind": "approval",
                "arguments": data["arguments"],
                "edited": data.get("edited", False),
            }
            fields |= {"name": data["name"], "text": self._scrub(data.get("reason", ""))}
            if step := data.get("approver"):
                wait = u.WaitStarted(**fields, approver=step["name"])
                wait._set_rule(data)
                return wait
        return u.WaitStarted(**fields)


def begins_turn(record: Record, outline: Outline) -> bool:
    is_move = record.kind in ("start", "move")
    return is_move and (
        is_query(record) or (_rested_before(record, outline) and not _rests_after(record, outline))
    )


def _cuts_turn_short(record: Record, outline: Outline) -> bool:
    return is_query(record) and not _rested_before(record, outline)


def _rested_before(record: Record, outline: Outline) -> bool:
    return record.kind == "start" or record.source in outline.takes


def _rests_after(record: Record, outline: Outline) -> bool:
    return record.kind == "end" or "status" in record.detail or record.target in outline.takes


def _is_answer(record: Record) -> bool:
    return holds(record, "FinalResponseReady") and isinstance(record.data.get("content"), str)


def _kind_of_failure(record: Record) -> str | None:
    kind = record.data.get("kind") if is_failure(record) or holds(record, "HandedOver") else None
    return kind if kind in get_args(FailureKind) else None


def _query(kind: type[u.UserMessage | u.QueryHeld], record: Record) -> u.Update:
    data = record.data
    return kind(
        id=f"u{record.detail.get('held', record.seq)}", text=data["content"], images=data.get("images", ()),
        documents=data.get("documents", ()), key=record.key,
    )  # fmt: skip


def _wait_ended(wait: u.WaitStarted, record: Record) -> u.WaitEnded:
    outcome: Any = "answered" if record.origin == "outside" and record.kind != "end" else "withdrawn"
    for tag, meaning in (("Approve", "approved"), ("Reject", "rejected"), ("Timeout", "timed_out")):
        outcome = meaning if holds(record, tag) else outcome
    arguments = record.data.get("arguments") if wait.kind == "approval" and outcome == "approved" else None
    return u.WaitEnded(
        id=wait.id, run=wait.run, outcome=outcome, call=wait.call, call_id=wait.call_id, arguments=arguments
    )
