"""Answering a live replay's tool calls from the recording, by their names and arguments and in any order."""

from collections import Counter, defaultdict, deque
from typing import Any

from stateward.diagrams.exchanges import canonical
from stateward.engine.core.builtin import holds
from stateward.engine.core.keys import derive_key, key_seed
from stateward.engine.core.records import Record
from stateward.engine.core.vocabulary import ToolCallRequested, ToolCallSucceeded
from stateward.engine.runtime.activity.tools import Recorded
from stateward.engine.testing.evaluation import answers
from stateward.engine.testing.evaluation.played import OpenCall, Work
from stateward.engine.testing.evaluation.recording import Recording, StoredCall, Visit

Try = tuple[Visit, StoredCall]


class Identities:
    """Makes one text of a call's name and arguments, so that calls of the two runs can be matched."""

    def __init__(self, machine: str, recording: Recording) -> None:
        self._machine = machine
        self._keys = {
            derive_key(key_seed(machine, run.id, seq))
            for run in recording.runs.values()
            for seq in run.visits
        }

    def of(self, name: str, arguments: dict[str, Any], keys: set[str] | None = None) -> str:
        """An idempotency key among the arguments is left out, since it changes with the length of the run."""
        keys = self._keys | (keys or set())
        shown = {
            k: "<key>" if isinstance(value, str) and value in keys else value
            for k, value in arguments.items()
        }
        return f"{name} {canonical(shown)}"

    def effects(self, family: list[list[Record]]) -> Counter[str]:
        """The calls that are not repeatable and succeeded. A sub-agent's own calls stand for it."""
        self._keys |= {
            derive_key(key_seed(self._machine, r.run, r.seq)) for run in family for r in run if r.target
        }
        requests, effects = dict[str, str](), Counter[str]()
        for record in (record for records in family for record in records):
            if holds(record, ToolCallRequested) and not (call := record.data)["repeatable"]:
                requests[call["call"]] = self.of(call["name"], call["arguments"])
            elif record.type == "ToolCallPaused" and record.data["question"] is None:
                requests.pop(record.data["call"], None)
            elif holds(record, ToolCallSucceeded) and record.data["call"] in requests:
                effects[requests.pop(record.data["call"])] += 1
        return effects


class StoredTools:
    """The results of the recording's tool calls. Each is given once, unless its tool is repeatable."""

    def __init__(self, recording: Recording, identities: Identities) -> None:
        self._unused = defaultdict[str, deque[Try]](deque)
        """By the call's identity. The later parts of a call that paused are under its stored key."""
        self._last_taken: dict[str, Try] = {}
        self._paused: dict[str, str] = {}
        self._used: dict[OpenCall, Visit] = {}
        for visit in (visit for run in recording.runs.values() for visit in run.visits.values()):
            for call in visit.calls:
                if call.point == "tool" and call.request is not None and call.result is not None:
                    asked, is_first_part = call.asked, "arguments" in call.asked
                    identity = identities.of(asked["name"], asked["arguments"]) if is_first_part else call.key
                    self._unused[identity].append((visit, call))

    def identity_of_paused(self, call: OpenCall) -> str:
        """What the rest of a call that has paused is found under."""
        return self._paused.get(call.key, "")

    def take(self, identity: str, *, repeatable: bool) -> Try | None:
        if self._unused[identity]:
            self._last_taken[identity] = self._unused[identity].popleft()
        elif not repeatable:
            return None
        return self._last_taken.get(identity)

    def was_taken(self, identity: str) -> bool:
        return identity in self._last_taken

    def give(self, call: OpenCall, visit: Visit, stored: StoredCall) -> Any:
        """Return or raise what the tool did in this stored try."""
        assert stored.result is not None and call.tool is not None
        if stored.has_failed:
            raise answers.error_of(stored.result, visit.failure_of(stored.key, stored.result.seq), call)
        value = answers.value_of(stored.result, call.tool)
        if stored.result.type == "ToolCallPaused":
            self._paused[call.key] = stored.key
        else:
            call.stored, call.given, self._used[call] = stored, [value], visit
        return value

    async def through_hooks(self, call: OpenCall, proceed: Work) -> Any:
        """Make a call. Its stored result stands, unless a hook changes it now and none did then."""
        try:
            result = await proceed()
        finally:
            visit = self._used.pop(call, None)
        if visit is None or call.stored is None or call.stored.result is None or not call.given:
            return result
        if result is not call.given[0] and not visit.hooks_that("changed", call.stored.key, "the result"):
            return result
        event = ToolCallSucceeded.model_validate_json(call.stored.result.payload)
        return Recorded(event.model_copy(update={"call": call.key}))
