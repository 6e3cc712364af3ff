"""The tool calls of a run and its descendants, and which of them came before which."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from stateward.engine.core.child_ids import visit_of
from stateward.engine.core.records import Record
from stateward.engine.core.spawned import END_OF
from stateward.engine.testing.evaluation.recording import is_built_in

When = Literal["before", "during", "after"]


@dataclass(eq=False)
class MadeCall:
    """One call, with all its tries. `visit`, `began` and `ended` are the `seq` of records of its run."""

    run: str
    name: str
    identity: str
    repeatable: bool
    is_the_models: bool
    """Whether a model asked for it. Otherwise the machine's own code made it, as a check does."""
    state: str
    visit: int
    began: int
    ended: float = math.inf
    may_have_effects: bool = True
    has_succeeded: bool = False
    is_faked: bool = False


class CallHistory:
    """Reads the records of one family, stored or replayed. `identity` makes one text of a call's name and arguments."""

    def __init__(self, top: str, identity: Callable[[str, dict[str, Any]], str]) -> None:
        self._top, self._identity = top, identity
        self.calls = defaultdict[str, dict[str, MadeCall]](dict)
        """By run and key."""
        self._visits: dict[str, Record] = {}
        """By run: the record that began its latest visit."""
        self._asked_for = defaultdict[str, set[str]](set)
        """By run: the tools that its model's latest reply called."""
        self._children = defaultdict[str, dict[int, list[str]]](dict)
        """By run and visit."""
        self._spawns: set[tuple[str, int]] = set()
        self._heard: dict[str, int] = {}
        """By spawned child: the `seq` at which its parent heard of its end."""

    def __iter__(self) -> Iterator[MadeCall]:
        return (call for calls in self.calls.values() for call in calls.values())

    def read(self, record: Record) -> None:
        """Take a run's next record."""
        run = record.run
        if record.target is not None:
            self._visits[run] = record
        if END_OF in record.detail:
            self._heard[f"{run}/{record.detail[END_OF]}"] = record.seq
        if record.kind == "start" and run != self._top:
            self._children[run.rpartition("/")[0]].setdefault(visit_of(run), []).append(run)
            if record.type in ("ApprovalRequested", "CallRequested"):
                self._asked_for[run] = {record.data.get("call", record.data)["name"]}
        elif record.kind == "note" and is_built_in(record):
            self._read_note(record)

    def beside(self, run: str, seq: int) -> Iterator[tuple[MadeCall, When]]:
        """The family's calls, with when each was made, seen from one record.

        The children of one visit run in no set order, so the calls of the run's siblings are left out.
        """
        own_visit = None
        while True:
            for call in self.calls[run].values():
                yield call, "before" if call.ended < seq else "during" if call.began < seq else "after"
            for visit, children in self._children[run].items():
                for child in children if visit != own_visit else ():
                    has_ended = (run, visit) not in self._spawns or self._heard.get(child, math.inf) < seq
                    when: When = "after" if visit > seq else "before" if has_ended else "during"
                    yield from ((call, when) for call in self._below(child))
            if run == self._top:
                return
            run, seq = run.rpartition("/")[0], (own_visit := visit_of(run))

    def _below(self, run: str) -> Iterator[MadeCall]:
        yield from self.calls[run].values()
        for children in self._children[run].values():
            for child in children:
                yield from self._below(child)

    def _read_note(self, record: Record) -> None:
        run, visit = record.run, self._visits[record.run]
        if record.type == "LLMResponseReceived":
            self._asked_for[run] = {call["name"] for call in record.data["reply"]["message"]["tool_calls"]}
        elif record.type == "ChildrenStarted" and "spawn" in record.data:
            self._spawns.add((run, visit.seq))
        elif record.type == "ToolCallRequested" and (data := record.data)["call"] not in self.calls[run]:
            name = data["name"]
            self.calls[run][data["call"]] = MadeCall(
                run, name, self._identity(name, data["arguments"]), data["repeatable"],
                name in self._asked_for[run], visit.target or "", visit.seq, record.seq,
            )  # fmt: skip
        elif record.type.startswith("ToolCall") and (call := self.calls[run].get(record.data["call"])):
            self._read_try(call, record)

    def _read_try(self, call: MadeCall, record: Record) -> None:
        if record.type == "ToolCallRequested":
            call.ended, call.may_have_effects = math.inf, True
        elif record.type == "ToolCallSucceeded":
            call.ended, call.has_succeeded = record.seq, True
        elif record.type == "ToolCallFailed":
            call.ended, call.may_have_effects = record.seq, record.data["kind"] == "unknown"
        elif record.type == "ToolCallPaused" and record.data["question"] is None:
            call.may_have_effects = False  # a sub-agent's own calls stand for it
